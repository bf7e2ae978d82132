//! Draining a machine.

use crate::reports::READY;
use crate::rig::{NOWHERE, Rig, TTL, id, name};
use fleet_model::moves::{Stage, Stay};
use fleet_model::{Cause, Reason, Rule, State};
use fleet_planner::place;
use std::time::Duration;

/// The units are on `m1`, which is drained, and `m2` is empty.
fn draining(units: &[&str], rules: &str) -> Rig {
    let mut rig = Rig::new(1);
    rig.crowd(units, rules);
    rig.join("m2", "");
    rig.drain("m1", true);
    rig.place();
    rig
}

#[test]
fn each_instance_is_ready_before_the_next_leaves() {
    let mut rig = draining(&["web@1", "web@2", "db"], "");
    assert_eq!(rig.moving(), ["db", "web@1"]);
    assert_eq!(rig.cause("m1", "web@1"), Some(Cause::Drained));
    assert_eq!(rig.on("web@1"), NOWHERE);

    rig.confirm();
    assert_eq!(rig.stage("web@1", "m1"), Stage::Starting { to: id("m2") });
    rig.wait(READY * 9);
    rig.is_up("web@1", 0);
    let almost = rig.wait(READY - Duration::from_millis(1));
    assert_eq!(
        (rig.on("web@2"), rig.stage("web@2", "m1")),
        (vec!["m1"], Stage::Waiting)
    );
    assert_eq!(
        almost.wake_at,
        Some(rig.clock.now + Duration::from_millis(1))
    );

    rig.wait(Duration::from_millis(1));
    assert_eq!(rig.stage("web@1", "m1"), Stage::Moved { to: id("m2") });
    assert_eq!(rig.moving(), ["db", "web@2"]);
    rig.arrive(&["web@2", "db"]);
    assert!(rig.plans.values().all(|plan| plan.travel.is_none()));
    assert_eq!(rig.place().wake_at, None);
    rig.finish();
}

#[test]
fn a_group_moves_whole_and_its_sidekick_must_be_ready_too() {
    let mut rig = Rig::new(1);
    rig.crowd(&["web@1", "web@2"], "");
    rig.crowd(&["side@1", "side@2"], "MachineOf=web@%i.service");
    rig.join("m2", "");
    rig.drain("m1", true);
    rig.place();
    rig.give_back("m1", "web@1");
    rig.place();
    assert_eq!(rig.on("web@1"), NOWHERE);
    rig.arrive(&["web@1"]);
    assert_eq!(
        (rig.on("side@1"), rig.moving()),
        (vec!["m2"], vec!["side@1", "web@1"])
    );
    rig.arrive(&["side@1"]);
    assert_eq!(rig.moving(), ["side@2", "web@2"]);
    rig.finish();
}

#[test]
fn two_drains_share_one_turn_and_a_new_leader_keeps_it() {
    let mut rig = Rig::new(2);
    rig.start("web@1", "");
    rig.start("web@2", "");
    rig.place();
    rig.join("m3", "");
    rig.drain("m1", true);
    rig.drain("m2", true);
    rig.place();
    for _ in 0..2 {
        rig.change_leader();
        assert_eq!(rig.place().decisions, []);
        assert_eq!((rig.moving(), rig.on("web@2")), (vec!["web@1"], vec!["m2"]));
        rig.confirm();
    }
    rig.arrive(&["web@1"]);
    rig.arrive(&["web@2"]);
    assert_eq!([rig.on("web@1"), rig.on("web@2")], [["m3"], ["m3"]]);
    rig.finish();
}

#[test]
fn what_cannot_move_stays_and_says_why() {
    let mut rig = Rig::empty(false);
    rig.join("m1", "disk=ssd");
    rig.crowd(&["log"], "Global=true");
    rig.crowd(&["by-id"], "MachineID=m1\nFailover=fenced");
    rig.crowd(&["db"], "Failover=no");
    rig.crowd(&["backup"], "MachineOf=db.service");
    rig.crowd(&["cache"], "MachineMetadata=disk=ssd");
    rig.join("m2", "");
    rig.drain("m1", true);
    rig.place();
    assert!(rig.assignments.values().all(|it| it.withdrawn.is_none()));
    let why = |unit| rig.stays(unit).unwrap().to_string();
    assert_eq!(why("log"), "it is global");
    assert_eq!(
        why("by-id"),
        "MachineID= in by-id.service ties it to the machine"
    );
    assert_eq!(
        why("backup"),
        "Failover=no in db.service ties it to the machine"
    );
    assert_eq!(
        why("cache"),
        "no machine is eligible: MachineMetadata=disk=ssd excludes m2; being drained excludes m1"
    );

    rig.join("m3", "disk=ssd");
    rig.place();
    rig.arrive(&["cache"]);
    assert_eq!(rig.on("cache"), ["m3"]);
    rig.drain("m1", false);
    rig.place();
    assert!(rig.plans.values().all(|plan| plan.travel.is_none()));
    rig.finish();
}

#[test]
fn nothing_new_lands_until_the_undrain() {
    let mut rig = Rig::new(1);
    rig.drain("m1", true);
    rig.start("web", "");
    rig.start("log", "Global=true");
    rig.lapse("m1");
    rig.place();
    rig.join("m1", "");
    rig.place();
    assert_eq!(
        [rig.excluded("web"), rig.excluded("log")],
        [[(Rule::Drained, 1)], [(Rule::Drained, 1)]]
    );
    rig.drain("m1", false);
    rig.place();
    assert_eq!([rig.on("web"), rig.on("log")], [["m1"], ["m1"]]);
    rig.finish();
}

#[test]
fn two_units_do_not_both_set_out_for_the_last_place() {
    let mut rig = Rig::new(2);
    rig.start("a", "Conflicts=b.service");
    rig.start("b", "");
    rig.place();
    rig.join("m3", "");
    rig.drain("m1", true);
    rig.drain("m2", true);
    rig.place();
    assert_eq!((rig.moving(), rig.on("b")), (vec!["a"], vec!["m2"]));
    // Nor does a newcomer take the place meanwhile.
    rig.start("c", "Conflicts=a.service");
    rig.place();
    rig.arrive(&["a"]);
    assert_eq!((rig.on("a"), rig.on("c")), (vec!["m3"], vec![]));
    rig.finish();
}

/// `web@1` has moved and failed, and `web@2` and `db@2` wait.
fn paused() -> Rig {
    let mut rig = draining(&["web@1", "web@2", "db@1", "db@2"], "");
    rig.confirm();
    rig.fails("web@1", 0, true);
    rig.arrive(&["db@1"]);
    for unit in ["web@2", "db@2"] {
        assert_eq!(
            rig.stays(unit),
            Some(Stay::Paused {
                unit: name("web@1")
            })
        );
        assert_eq!(rig.on(unit), ["m1"]);
    }
    rig
}

#[test]
fn a_failure_pauses_the_drain_until_the_unit_is_ready() {
    let mut rig = paused();
    rig.is_up("web@1", 1);
    assert!(matches!(rig.stage("web@1", "m1"), Stage::Failed { .. }));
    rig.wait(READY);
    assert_eq!(rig.moving(), ["db@2", "web@2"]);
    rig.finish();
}

#[test]
fn a_drain_is_not_called_off_while_its_record_cannot_be_read() {
    let mut rig = paused();
    rig.change_leader();
    rig.cluster.set_overrides(&id("m1"), Default::default());
    rig.cluster.set_machine_aside(&id("m1"), true);
    rig.place();
    assert_eq!(rig.moving(), ["web@1"]);

    rig.overrides.clear();
    rig.cluster.set_machine_aside(&id("m1"), false);
    rig.place();
    assert_eq!(rig.moving(), [""; 0]);
}

#[test]
fn a_start_makes_the_drain_wait_again() {
    let mut rig = paused();
    rig.start_again("web@1");
    rig.place();
    assert_eq!(rig.stays("web@2"), Some(Stay::Queued));
    rig.is_up("web@1", 0);
    assert!(rig.stage("web@1", "m1").is_transient());
    rig.fails("web@1", 0, false);
    assert!(matches!(rig.stays("web@2"), Some(Stay::Paused { .. })));
}

#[test]
fn an_undrain_or_a_stop_ends_the_pause() {
    let mut rig = paused();
    rig.drain("m1", false);
    rig.place();
    assert!(rig.plans.values().all(|plan| plan.travel.is_none()));
    rig.finish();

    let mut rig = paused();
    rig.want("web@1", "", State::Loaded);
    rig.place();
    rig.fails("web@1", 0, false);
    assert_eq!(rig.moving(), ["db@2", "web@2"]);
    rig.finish();
}

/// A drain has moved `web@1` with `side@1`, and `web@2` is next.
fn arriving_with_a_sidekick() -> Rig {
    let mut rig = Rig::new(1);
    rig.crowd(&["web@1", "web@2"], "");
    rig.crowd(&["side@1"], "MachineOf=web@1.service");
    rig.join("m2", "");
    rig.drain("m1", true);
    rig.place();
    rig.confirm();
    rig
}

#[test]
fn a_pause_names_the_member_that_has_still_failed() {
    let mut rig = arriving_with_a_sidekick();
    let paused_by = |unit| Some(Stay::Paused { unit: name(unit) });
    rig.fails("web@1", 0, false);
    rig.fails("side@1", 0, false);
    assert_eq!(rig.stays("web@2"), paused_by("web@1"));
    rig.want("web@1", "", State::Loaded);
    rig.place();
    rig.fails("web@1", 0, false);
    assert_eq!(rig.stays("web@2"), paused_by("side@1"));
    rig.finish();
}

#[test]
fn a_pause_does_not_name_a_member_that_is_gone() {
    let mut rig = arriving_with_a_sidekick();
    rig.fails("side@1", 0, false);
    rig.fails("web@1", 0, false);
    rig.destroy("side@1");
    rig.place();
    let unit = name("web@1");
    assert_eq!(rig.stays("web@2"), Some(Stay::Paused { unit }));
}

#[test]
fn a_crash_that_only_the_restart_count_shows_pauses_it_too() {
    let mut rig = draining(&["web@1", "web@2"], "");
    rig.confirm();
    rig.is_up("web@1", 1);
    assert_eq!(
        rig.stays("web@2"),
        Some(Stay::Paused {
            unit: name("web@1")
        })
    );
    rig.finish();
}

#[test]
fn a_unit_that_had_already_failed_pauses_nothing() {
    let mut rig = Rig::new(1);
    rig.crowd(&["web@1", "web@2"], "");
    rig.fails("web@1", 0, false);
    rig.join("m2", "");
    rig.drain("m1", true);
    rig.place();
    rig.confirm();
    rig.fails("web@1", 0, false);
    assert_eq!(rig.moving(), ["web@2"]);
    rig.finish();
}

#[test]
fn losing_the_only_destination_is_a_failure_and_no_endless_wait() {
    let mut rig = draining(&["web@1", "web@2"], "");
    rig.lapse("m2");
    rig.confirm();
    rig.wait(TTL);
    let Stage::Failed { why } = rig.stage("web@1", "m1") else {
        panic!("it still waits")
    };
    assert!(matches!(why.reason, Reason::NoEligibleMachine { .. }));
    assert!(!rig.stage("web@2", "m1").is_transient());
    rig.finish();
}

#[test]
fn a_follower_by_glob_is_part_of_the_drain() {
    let mut rig = Rig::new(1);
    rig.crowd(&["web@1"], "");
    rig.crowd(&["watch"], "MachineOf=web@*");
    rig.join("m2", "");
    rig.drain("m1", true);
    rig.place();
    assert_eq!(rig.moving(), ["watch", "web@1"]);
    rig.give_back("m1", "watch");
    rig.place();
    assert_eq!(rig.stage("watch", "m1"), Stage::Stopping);
    rig.arrive(&["web@1", "watch"]);
    assert_eq!(rig.stage("watch", "m1"), Stage::Moved { to: id("m2") });
    rig.finish();
}

#[test]
fn a_departure_that_was_not_stored_is_decided_again() {
    let mut rig = Rig::new(1);
    rig.crowd(&["web@1", "web@2"], "");
    rig.join("m2", "");
    rig.drain("m1", true);
    let first = place(&mut rig.cluster, rig.clock);
    first
        .decisions
        .iter()
        .rev()
        .for_each(|decision| rig.cluster.revert(decision));
    assert_eq!(rig.place(), first);
    rig.finish();
}

#[test]
fn a_machine_on_its_own_keeps_its_units() {
    let mut rig = Rig::empty(true);
    rig.join("m1", "");
    rig.crowd(&["web"], "");
    rig.drain("m1", true);
    rig.place();
    assert_eq!(
        (rig.on("web"), rig.stays("web")),
        (vec!["m1"], Some(Stay::Alone))
    );
    rig.finish();
}
