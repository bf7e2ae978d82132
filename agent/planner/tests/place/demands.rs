//! `Spread=`, `ReserveMemory=`, `ReserveCPU=` and `MoveAfterFailures=`.

use crate::reports::READY;
use crate::rig::{NOWHERE, Rig, TTL, name};
use fleet_model::moves::Stay;
use fleet_model::{Cause, State, limits};

fn zoned(zones: &[&str]) -> Rig {
    let mut rig = Rig::empty(false);
    for (at, zone) in zones.iter().enumerate() {
        rig.join(&format!("m{}", at + 1), zone);
    }
    rig
}

#[test]
fn instances_go_to_the_emptiest_zone_and_then_its_emptiest_machine() {
    let mut rig = zoned(&["", "zone=a", "zone=a", "zone=a", "zone=b"]);
    for template in ["api", "web"] {
        let units = [1, 2, 3, 4].map(|number| format!("{template}@{number}"));
        units.iter().for_each(|unit| rig.start(unit, "Spread=zone"));
        rig.place();
        let mut homes = units.map(|unit| rig.on(&unit)[0]);
        homes.sort();
        let expected = if template == "api" {
            ["m2", "m3", "m5", "m5"]
        } else {
            ["m2", "m4", "m5", "m5"]
        };
        assert_eq!(homes, expected);
    }
    rig.finish();
}

#[test]
fn a_machine_without_the_key_is_the_last_resort() {
    let mut rig = zoned(&["", "zone=a"]);
    rig.start("web@1", "Spread=zone\nConflicts=web@*");
    rig.start("web@2", "Spread=zone\nConflicts=web@*");
    rig.place();
    assert_eq!([rig.on("web@1"), rig.on("web@2")], [["m2"], ["m1"]]);
    rig.finish();
}

#[test]
fn a_drained_instance_stays_in_its_zone() {
    let mut rig = zoned(&["zone=a", "zone=b", "zone=b", "zone=a"]);
    rig.start("web@1", "Spread=zone");
    rig.start("web@2", "Spread=zone");
    rig.place();
    rig.drain("m1", true);
    rig.place();
    rig.arrive(&["web@1"]);
    assert_eq!([rig.on("web@1"), rig.on("web@2")], [["m4"], ["m2"]]);
    rig.finish();
}

fn why(rig: &Rig, unit: &str) -> String {
    rig.why(unit)
        .unwrap()
        .to_string()
        .replace("no machine is eligible: ", "")
}

#[test]
fn a_unit_that_does_not_fit_says_by_how_much_and_takes_the_room_that_is_freed() {
    let mut rig = Rig::empty(false);
    rig.join_sized("m1", 4, 2);
    rig.join_sized("m2", 1, 2);
    rig.crowd(&["big"], "ReserveMemory=2.5G");
    rig.start("next", "ReserveMemory=2G");
    rig.start("hot", "ReserveCPU=225%");
    rig.place();
    assert_eq!(
        why(&rig, "next"),
        "ReserveMemory=2G (at least 512M short) excludes m1, m2"
    );
    assert_eq!(
        why(&rig, "hot"),
        "ReserveCPU=2.25 (at least 0.25 short) excludes m1, m2"
    );

    rig.destroy("big");
    rig.place();
    assert!(rig.why("next").unwrap().is_transient());
    rig.confirm();
    assert_eq!(rig.on("next"), ["m1"]);
    rig.finish();
}

#[test]
fn a_group_counts_whole() {
    let mut rig = Rig::empty(false);
    rig.join_sized("m1", 3, 1);
    rig.join_sized("m2", 4, 1);
    rig.start("db", "ReserveMemory=2G");
    rig.start("side", "ReserveMemory=2G\nMachineOf=db.service");
    rig.place();
    assert_eq!([rig.on("db"), rig.on("side")], [["m2"], ["m2"]]);
    rig.drain("m2", true);
    rig.place();
    let stays = rig.stays("db").unwrap().to_string();
    assert!(
        stays.contains("ReserveMemory=4G (at least 1G short) excludes m1"),
        "{stays}"
    );
    rig.finish();
}

#[test]
fn a_smaller_machine_evicts_nothing_and_a_larger_wish_must_fit() {
    let mut rig = Rig::empty(false);
    rig.join_sized("m1", 4, 1);
    rig.crowd(&["a", "b"], "ReserveMemory=2G");
    rig.join_sized("m1", 2, 1);
    rig.join_sized("m2", 8, 1);
    assert_eq!(rig.place().decisions, []);
    rig.start("a", "ReserveMemory=3G");
    rig.start("b", "ReserveMemory=1G");
    rig.place();
    rig.confirm();
    assert_eq!([rig.on("a"), rig.on("b")], [["m2"], ["m1"]]);
    rig.finish();
}

#[test]
fn a_reservation_that_grows_while_its_machine_is_away_must_fit_too() {
    let mut rig = Rig::empty(false);
    rig.join_sized("m1", 2, 1);
    rig.crowd(&["a"], "ReserveMemory=1G");
    rig.lapse("m1");
    rig.start("a", "ReserveMemory=3G");
    rig.place();
    rig.join_sized("m1", 2, 1);
    rig.place();
    rig.confirm();
    assert_eq!(
        why(&rig, "a"),
        "ReserveMemory=3G (at least 1G short) excludes m1"
    );
    rig.finish();
}

#[test]
fn a_growing_reservation_does_not_delay_a_new_failover_rule() {
    let mut rig = Rig::new(2);
    rig.start("a", "");
    rig.place();
    rig.lapse("m1");
    rig.start("a", "ReserveMemory=1G\nFailover=no");
    rig.clock.contact_since = None;
    rig.place();
    rig.clock.contact_since = Some(rig.clock.now);
    rig.wait(TTL * 2);
    assert_eq!(rig.on("a"), ["m1"]);
    rig.finish();
}

#[test]
fn a_unit_that_is_global_no_more_leaves_a_lost_machine_whatever_it_reserves() {
    let mut rig = Rig::new(2);
    rig.start("g", "Global=true");
    rig.place();
    rig.lapse("m2");
    rig.wait(TTL * 2);
    rig.start("g", "ReserveMemory=1G");
    rig.place();
    rig.give_back("m1", "g");
    rig.place();
    assert_eq!(rig.on("g"), ["m1"]);
    rig.finish();
}

#[test]
fn a_global_unit_skips_full_machines_until_they_have_room() {
    let mut rig = Rig::empty(false);
    rig.join_sized("m1", 2, 1);
    rig.crowd(&["big"], "ReserveMemory=2G");
    rig.join("m2", "");
    rig.start("log", "Global=true\nReserveMemory=1G");
    rig.place();
    assert_eq!(rig.on("log"), ["m2"]);
    rig.destroy("big");
    rig.place();
    rig.confirm();
    assert_eq!(rig.on("log"), ["m1", "m2"]);
    rig.finish();
}

#[test]
fn the_last_room_in_a_large_cluster_is_found() {
    let mut rig = Rig::empty(false);
    (1..=120).for_each(|number| {
        rig.join_sized(
            &format!("m{number}"),
            if number % 60 == 0 { 8 } else { 1 },
            1,
        )
    });
    (1..=9).for_each(|number| rig.start(&format!("big{number}"), "ReserveMemory=2G"));
    rig.place();
    assert_eq!((rig.assignments.len(), rig.on("big9")), (8, vec![]));
    rig.destroy("big1");
    rig.place();
    rig.confirm();
    assert_eq!(rig.on("big9").len(), 1);
    rig.finish();
}

#[test]
fn restarts_count_once_each_and_across_leaders() {
    let mut rig = Rig::new(2);
    rig.crowd(&["web"], "MoveAfterFailures=3");
    rig.fails("web", 0, true);
    rig.is_up("web", 1);
    rig.change_leader();
    rig.fails("web", 1, true);
    rig.is_up("web", 2);
    rig.wait(READY);
    assert_eq!(rig.on("web"), ["m1"]);
    rig.is_up("web", 3);
    assert_eq!(
        rig.cause("m1", "web"),
        Some(Cause::KeptFailing {
            unit: name("web"),
            count: 3
        })
    );
    assert_eq!(rig.on("web"), NOWHERE);
    rig.arrive(&["web"]);
    assert_eq!(rig.on("web"), ["m2"]);
    rig.finish();
}

#[test]
fn failures_add_up_over_starts_by_hand() {
    let mut rig = Rig::new(2);
    rig.crowd(&["job"], "MoveAfterFailures=2");
    rig.fails("job", 0, false);
    rig.start_again("job");
    rig.place();
    rig.change_leader();
    rig.place();
    assert_eq!(rig.on("job"), ["m1"]);
    rig.fails("job", 0, false);
    assert_eq!(rig.moving(), ["job"]);
    rig.finish();
}

/// Fails wherever it is, and returns the machines that it has been on.
fn wander(rig: &mut Rig) -> Vec<String> {
    let mut homes = Vec::new();
    while rig.stays("web").is_none() {
        homes.push(rig.on("web")[0].to_owned());
        rig.fails("web", 0, false);
        rig.change_leader();
        rig.confirm();
        assert!(homes.len() < 20, "it goes round for ever");
    }
    homes
}

#[test]
fn a_unit_that_fails_everywhere_tries_each_machine_once_until_it_is_stopped() {
    let mut rig = Rig::new(3);
    rig.crowd(&["web"], "MoveAfterFailures=1");
    assert_eq!(wander(&mut rig), ["m1", "m2", "m3"]);
    let stays = rig.stays("web").unwrap().to_string();
    assert_eq!(
        stays,
        "no machine is eligible: having failed there excludes m1, m2, m3"
    );
    rig.want("web", "MoveAfterFailures=1", State::Loaded);
    rig.place();
    rig.fails("web", 0, false);
    assert_eq!((rig.on("web"), rig.stays("web")), (vec!["m3"], None));
    rig.start("web", "MoveAfterFailures=1");
    rig.place();
    assert_eq!(wander(&mut rig), ["m3", "m1", "m2"]);
    rig.finish();
}

#[test]
fn it_does_not_tour_a_large_cluster() {
    let mut rig = Rig::new(9);
    rig.crowd(&["web"], "MoveAfterFailures=1");
    assert_eq!(wander(&mut rig).len(), limits::FAILURE_MOVES + 1);
    assert_eq!(rig.stays("web"), Some(Stay::Exhausted));
    rig.finish();
}

#[test]
fn a_unit_that_got_well_meanwhile_is_left_in_peace() {
    let mut rig = Rig::new(1);
    rig.crowd(&["web"], "MoveAfterFailures=1");
    rig.is_up("web", 1);
    rig.wait(READY);
    rig.join("m2", "");
    rig.change_leader();
    rig.place();
    assert_eq!((rig.on("web"), rig.stays("web")), (vec!["m1"], None));
    rig.fails("web", 1, true);
    assert_eq!(rig.moving(), ["web"]);
    rig.finish();
}
