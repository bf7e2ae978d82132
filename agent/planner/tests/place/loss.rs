//! Machines that fall silent, are lost or shut down.

use crate::rig::{GRACE, Rig, TTL, id};
use fleet_model::{Machine, Reason, Rule};
use std::time::Duration;

const MOMENT: Duration = Duration::from_millis(1);
/// What a machine's fence has still to run, if etcd ends its lease just after a renewal.
const FENCE_LEFT: Duration = Duration::from_secs(TTL.as_secs() * 2 / 3);

/// A main unit with these rules and its sidekick, on the first of `machines`.
fn pair(machines: usize, rules: &str) -> Rig {
    let mut rig = Rig::new(machines);
    rig.start("main", rules);
    rig.start("side", "MachineOf=main.service");
    rig.place();
    assert_eq!(both(&rig), [["m1"]; 2]);
    rig
}

fn both(rig: &Rig) -> [Vec<&str>; 2] {
    [rig.on("main"), rig.on("side")]
}

#[test]
fn a_group_leaves_a_lost_machine_whole() {
    let mut rig = pair(3, "");
    rig.lapse("m1");
    rig.place();
    assert_eq!(both(&rig), [["m2"]; 2]);
    assert_eq!(rig.assignments.len(), 2);
    rig.finish();
}

#[test]
fn nothing_is_lost_until_the_engine_has_been_in_touch_for_a_ttl() {
    let mut rig = pair(2, "");
    rig.clock.contact_since = None;
    rig.lapse("m1");
    rig.wait(TTL * 3);
    assert_eq!(
        rig.why("main"),
        Some(Reason::MachineSilent { machine: id("m1") })
    );
    rig.clock.contact_since = Some(rig.clock.now);
    assert_eq!(rig.place().wake_at, Some(rig.clock.now + TTL));
    rig.wait(TTL - MOMENT);
    assert_eq!(both(&rig), [["m1"]; 2]);
    rig.wait(MOMENT);
    assert_eq!(both(&rig), [["m2"]; 2]);
    rig.finish();
}

#[test]
fn an_outage_that_ends_every_lease_changes_no_assignment() {
    let mut rig = pair(2, "");
    let before = rig.assignments.clone();
    rig.clock.contact_since = Some(rig.clock.now);
    rig.lapse("m1");
    rig.wait(TTL / 2);
    rig.join("m1", "");
    rig.wait(TTL);
    assert_eq!((&rig.assignments, rig.why("main")), (&before, None));
    rig.finish();
}

#[test]
fn a_group_with_nowhere_to_go_stays_assigned() {
    let mut rig = pair(1, "");
    let before = rig.assignments.clone();
    rig.lapse("m1");
    rig.place();
    assert_eq!(
        (&rig.assignments, rig.why("main")),
        (&before, Some(Reason::NoMachines))
    );
    rig.join("m2", "");
    rig.place();
    assert_eq!(both(&rig), [["m2"]; 2]);
    rig.finish();
}

#[test]
fn units_that_cannot_move_wait_for_their_machine() {
    for rules in [
        "Failover=no",
        "MachineID=m1",
        "MachineID=m1\nFailover=fenced",
    ] {
        let mut rig = pair(2, rules);
        rig.lapse("m1");
        rig.place();
        rig.wait(TTL * 9);
        assert_eq!(both(&rig), [["m1"]; 2]);
        assert_eq!(
            rig.why("side"),
            Some(Reason::MachineAway { machine: id("m1") })
        );
        rig.join("m1", "");
        rig.place();
        assert_eq!(rig.why("side"), None);
        rig.finish();
    }
}

#[test]
fn a_group_can_be_pinned_away_from_a_lost_machine() {
    let mut rig = pair(2, "MachineID=m1");
    rig.lapse("m1");
    rig.start("main", "MachineID=m2");
    rig.place();
    assert_eq!(both(&rig), [["m2"]; 2]);
    rig.finish();
}

#[test]
fn a_fenced_group_waits_for_the_longer_of_the_two_graces() {
    for (asked, grace) in [(GRACE / 2, GRACE), (GRACE * 2, GRACE * 2)] {
        let delay = FENCE_LEFT + grace;
        let mut rig = pair(2, "Failover=fenced");
        rig.cluster.set_fence_grace(&id("m1"), asked);
        rig.lapse("m1");
        assert_eq!(rig.place().wake_at, Some(rig.clock.now + delay));
        rig.wait(delay - MOMENT);
        assert_eq!(both(&rig), [["m1"]; 2]);
        rig.wait(MOMENT);
        assert_eq!(both(&rig), [["m2"]; 2]);
        rig.finish();
    }
}

#[test]
fn a_silent_machine_goes_by_the_terms_that_it_last_saw() {
    let mut rig = pair(2, "Failover=fenced");
    rig.lapse("m1");
    rig.start("main", "");
    rig.place();
    assert_eq!(both(&rig), [["m1"]; 2]);
    rig.wait(FENCE_LEFT + GRACE);
    assert_eq!(both(&rig), [["m2"]; 2]);
    rig.finish();
}

#[test]
fn the_tombstones_of_a_lost_machine_are_dropped() {
    let mut rig = pair(2, "Failover=no");
    rig.destroy("main");
    rig.destroy("side");
    rig.place();
    assert_eq!(rig.assignments.len(), 2);
    rig.lapse("m1");
    rig.place();
    assert!(rig.assignments.is_empty() && rig.plans.is_empty());
    rig.finish();
}

#[test]
fn a_machine_that_shuts_down_keeps_its_units_until_it_gives_them_back() {
    let mut rig = pair(2, "");
    rig.present(
        "m1",
        Machine {
            leaving: true,
            ..Machine::default()
        },
    );
    rig.start("pinned", "MachineID=m1");
    rig.place();
    assert_eq!(both(&rig), [["m1"]; 2]);
    assert!(rig.excluded("pinned").contains(&(Rule::ShuttingDown, 1)));
    rig.give_back("m1", "main");
    rig.give_back("m1", "side");
    rig.place();
    assert_eq!(both(&rig), [["m2"]; 2]);
    rig.finish();
}

#[test]
fn a_lone_machine_keeps_its_units_under_a_new_id() {
    let mut rig = Rig::empty(true);
    rig.join("m1", "");
    rig.start("a", "Failover=fenced");
    rig.start("all", "Global=true");
    rig.place();
    let order = rig.assignment("m1", "a");
    assert!(!order.movable && !order.fenced);
    rig.lapse("m1");
    rig.join("m2", "");
    rig.place();
    assert_eq!([rig.on("a"), rig.on("all")], [["m2"]; 2]);
    rig.finish();
}
