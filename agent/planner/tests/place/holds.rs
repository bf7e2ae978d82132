//! Machines that run units which the store cannot vouch for.

use crate::rig::{NOWHERE, Rig, TTL, id};
use fleet_model::HoldCause::{OlderStore, OtherCluster};
use fleet_model::{Cause, Reason, Rule, State};
use fleet_planner::place;

#[test]
fn a_held_unit_gets_no_second_copy_and_stays_where_it_is_once_accepted() {
    let mut rig = Rig::new(2);
    rig.hold("m2", OtherCluster, &["a", "forgotten", "submitted"]);
    rig.start("a", "");
    rig.start("pinned", "MachineID=m2");
    rig.want("submitted", "", State::Inactive);
    rig.place();
    assert_eq!(
        rig.why("a"),
        Some(Reason::MachineOnHold { machine: id("m2") })
    );
    assert!(rig.excluded("pinned").contains(&(Rule::OnHold, 1)));
    rig.accept("m2");
    assert_eq!(rig.place().release, [id("m2")]);
    assert_eq!(
        [rig.on("a"), rig.on("pinned"), rig.on("forgotten")],
        [vec!["m2"], vec!["m2"], vec![]]
    );
    assert!(rig.assignment("m2", "a").movable);
    assert_eq!(rig.cause("m2", "submitted"), Some(Cause::NotInStore));
    rig.finish();
}

#[test]
fn a_machine_on_hold_is_neither_lost_nor_released_while_it_is_away() {
    let mut rig = Rig::new(2);
    rig.start("a", "");
    rig.place();
    rig.hold("m1", OtherCluster, &["a"]);
    rig.accept("m1");
    rig.lapse("m1");
    assert_eq!(rig.wait(TTL * 9).release, []);
    assert_eq!(rig.on("a"), ["m1"]);
    rig.finish();
}

#[test]
fn after_a_restore_nothing_is_placed_for_a_ttl() {
    let mut rig = Rig::new(2);
    rig.hold("m1", OlderStore, &[]);
    rig.accept("m1");
    rig.start("a", "");
    assert_eq!(rig.place().wake_at, Some(rig.clock.now + TTL));
    assert_eq!(rig.why("a"), Some(Reason::StoreSettling));
    rig.wait(TTL);
    assert_eq!(rig.on("a"), ["m1"]);
    rig.finish();
}

#[test]
fn a_unit_that_moved_after_the_backup_stays_where_it_runs() {
    let mut rig = Rig::new(2);
    rig.start("a", "");
    rig.place();
    rig.hold("m1", OlderStore, &[]);
    rig.hold("m2", OlderStore, &["a"]);
    rig.accept("m1");
    rig.place();
    rig.wait(TTL);
    assert_eq!(rig.on("a"), NOWHERE);
    rig.accept("m2");
    rig.place();
    assert_eq!(rig.on("a"), ["m2"]);
    rig.finish();
}

#[test]
fn of_two_held_copies_one_stays() {
    let mut rig = Rig::new(2);
    rig.start("a", "");
    for machine in ["m1", "m2"] {
        rig.hold(machine, OtherCluster, &["a"]);
        rig.accept(machine);
    }
    rig.place();
    assert_eq!(rig.on("a"), ["m1"]);
    assert_eq!(rig.cause("m2", "a"), Some(Cause::NotInStore));
    rig.finish();
}

#[test]
fn a_release_is_taken_back_with_the_decisions_before_it() {
    let mut rig = Rig::new(2);
    rig.start("a", "");
    rig.hold("m2", OtherCluster, &["a"]);
    rig.accept("m2");
    for decision in place(&mut rig.cluster, rig.clock).decisions {
        rig.cluster.revert(&decision);
    }
    assert_eq!(rig.place().release, [id("m2")]);
    assert_eq!(rig.on("a"), ["m2"]);
    rig.finish();
}

#[test]
fn an_import_leaves_a_machine_the_units_that_it_had() {
    let mut rig = Rig::new(2);
    rig.start("old", "");
    rig.place();
    rig.hold("m1", fleet_model::HoldCause::Imported, &["new"]);
    rig.start("new", "");
    rig.accept("m1");
    rig.place();
    assert_eq!([rig.on("old"), rig.on("new")], [["m1"], ["m1"]]);
    rig.finish();
}

#[test]
fn nothing_sets_out_until_it_could_arrive() {
    let mut rig = Rig::new(4);
    for unit in ["drained", "replaced"] {
        rig.start(unit, "");
    }
    rig.start("rival", "MachineMetadata=name=two");
    rig.join("m2", "name=two");
    rig.place();
    rig.hold("m4", OlderStore, &[]);
    rig.drain("m1", true);
    rig.start(
        "rival",
        "MachineMetadata=name=two\nReplaces=replaced.service",
    );
    rig.place();
    rig.confirm();
    assert_eq!([rig.on("drained"), rig.on("replaced")], [["m1"], ["m2"]]);

    rig.wait(TTL);
    rig.confirm();
    assert_eq!([rig.on("drained"), rig.on("replaced")], [["m3"], ["m3"]]);
}

#[test]
fn an_accepted_machine_does_not_start_what_another_is_still_stopping() {
    let mut rig = Rig::new(2);
    rig.start("a", "");
    rig.place();
    rig.want("a", "", State::Inactive);
    rig.place();
    rig.hold("m2", OtherCluster, &["a"]);
    rig.start("a", "");
    rig.accept("m2");
    rig.place();
    assert_eq!(rig.on("a"), NOWHERE);
    rig.confirm();
    assert_eq!(rig.on("a").len(), 1);
    rig.finish();
}

#[test]
fn a_drain_leaves_a_unit_that_a_hold_bars_from_other_machines() {
    let mut rig = Rig::new(3);
    rig.start("a", "");
    rig.place();
    rig.hold("m3", OtherCluster, &["a"]);
    rig.drain("m1", true);
    rig.place();
    assert_eq!(rig.on("a"), ["m1"]);
    rig.accept("m3");
    rig.place();
    rig.confirm();
    assert_eq!(rig.on("a"), ["m2"]);
}

#[test]
fn a_hold_that_came_back_with_a_backup_takes_no_unit_from_a_machine_on_hold() {
    for cause in [OlderStore, OtherCluster] {
        let mut rig = Rig::new(2);
        rig.start("a", "");
        rig.hold("m1", OtherCluster, &["a"]);
        rig.accept("m1");
        rig.hold("m2", cause, &["a"]);
        assert_eq!(rig.place().release, []);
        assert_eq!(rig.on("a"), NOWHERE);

        rig.hold("m1", cause, &[]);
        rig.accept("m1");
        rig.accept("m2");
        rig.place();
        assert_eq!(rig.on("a"), ["m2"]);
        rig.finish();
    }
}

#[test]
fn a_unit_that_another_machine_on_hold_has_too_delays_a_release_for_one_ttl() {
    let mut rig = Rig::new(2);
    rig.start("a", "");
    rig.hold("m1", OtherCluster, &["a"]);
    rig.hold("m2", OtherCluster, &["a"]);
    rig.accept("m1");
    let placed = rig.place();
    assert_eq!(placed.release, []);
    assert_eq!(placed.wake_at, Some(rig.clock.now + TTL));
    assert_eq!(rig.wait(TTL).release, [id("m1")]);
    assert_eq!(rig.on("a"), ["m1"]);
    rig.finish();
}

#[test]
fn the_machine_that_is_accepted_first_keeps_a_unit_that_two_have() {
    for [first, second] in [["m1", "m2"], ["m2", "m1"]] {
        let mut rig = Rig::new(2);
        rig.start("a", "");
        rig.hold("m1", OtherCluster, &["a"]);
        rig.hold("m2", OtherCluster, &["a"]);
        rig.accept(first);
        rig.place();
        rig.accept(second);
        rig.place();
        assert_eq!(rig.on("a"), [first]);
    }
}
