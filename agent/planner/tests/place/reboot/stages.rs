//! One machine's way through the stages, and what ends it early.

use super::{Roll, TIMEOUT, boot, machines, serve};
use crate::reports::READY;
use crate::rig::id;
use fleet_model::HoldCause;
use fleet_model::reboot::{Answer, End, Stage};
use fleet_planner::place::reboot::{Duty, Timer, duty};

#[test]
fn each_machine_is_drained_rebooted_and_undrained_before_the_next() {
    let mut rig = machines(2);
    serve(&mut rig, "web", "");
    let mut roll = Roll::new(rig, &["m1", "m2"], Some("upgrade"));
    roll.says("web.service to move");
    roll.rig.arrive(&["web"]);
    assert_eq!(roll.settle(), Stage::AwaitingCommand);
    assert_eq!(roll.answer(Answer::Needed), Stage::AwaitingCommand);
    assert_eq!(roll.answer(Answer::Done), Stage::Command);
    assert_eq!(
        duty(&roll.reboot, &id("m1"), "old"),
        Some(Duty::Run("upgrade"))
    );
    assert_eq!(roll.answer(Answer::Done), Stage::AwaitingReboot);
    assert_eq!(roll.answer(Answer::Done), Stage::Rebooting);

    let duties = [("m1", "old"), ("m1", "new"), ("m2", "old")];
    let duties = duties.map(|(machine, boot)| duty(&roll.reboot, &id(machine), boot));
    assert_eq!(duties, [Some(Duty::Reboot), None, None]);
    // An agent that only restarts has not rebooted.
    roll.rig.lapse("m1");
    roll.rig.change_leader();
    roll.timer = Timer::default();
    roll.settle();
    boot(&mut roll.rig, "m1", "old");
    assert_eq!(roll.settle(), Stage::Rebooting);
    assert!(roll.is_drained("m1") && !roll.is_drained("m2"));

    assert_eq!(roll.come_back("m1"), Stage::Draining);
    assert!(!roll.is_drained("m1") && roll.is_drained("m2"));
}

#[test]
fn a_machine_that_was_drained_stays_so() {
    let mut rig = machines(1);
    rig.drain("m1", true);
    let mut roll = Roll::new(rig, &["m1"], None);
    roll.answer(Answer::Done);
    roll.come_back("m1");
    assert_eq!(
        (roll.reboot.end, roll.is_drained("m1")),
        (Some(End::Done), true)
    );
}

#[test]
fn it_waits_while_the_record_of_the_drain_cannot_be_read() {
    let mut rig = machines(2);
    serve(&mut rig, "web", "");
    let mut roll = Roll::new(rig, &["m1"], None);
    let cluster = &mut roll.rig.cluster;
    cluster.set_overrides(&id("m1"), Default::default());
    cluster.set_machine_aside(&id("m1"), true);
    assert_eq!((roll.settle(), roll.reboot.end), (Stage::Draining, None));

    roll.rig.cluster.set_machine_aside(&id("m1"), false);
    roll.settle();
    roll.says("someone ended its drain");
}

#[test]
fn a_cancel_leaves_a_drain_whose_record_cannot_be_read() {
    let mut roll = Roll::new(machines(1), &["m1"], None);
    roll.rig.cluster.set_machine_aside(&id("m1"), true);
    roll.reboot.cancel = true;
    roll.settle();
    assert_eq!(
        (roll.reboot.end, roll.is_drained("m1")),
        (Some(End::Cancelled), true)
    );
}

#[test]
fn only_a_unit_that_was_well_before_stops_it() {
    for (failing, end) in [("old", End::Done), ("new", End::Failed)] {
        let mut rig = machines(1);
        serve(&mut rig, "old", "Failover=no");
        serve(&mut rig, "new", "Failover=no");
        rig.fails("old", 0, false);
        let mut roll = Roll::new(rig, &["m1"], None);
        roll.answer(Answer::Done);
        boot(&mut roll.rig, "m1", "new");
        // The statuses may be those of the last boot, until the machine says otherwise.
        assert_eq!(roll.wait(READY), Stage::Returning);
        roll.rig.fails(failing, 1, false);
        roll.answer(Answer::Done);
        assert_eq!(roll.reboot.end, Some(end));
        assert_eq!(roll.is_drained("m1"), end == End::Failed);
    }
}

#[test]
fn a_stuck_drain_stops_it_unless_the_unit_is_down_anyway() {
    for has_failed in [false, true] {
        let mut rig = machines(1);
        serve(&mut rig, "web", "");
        if has_failed {
            rig.fails("web", 0, false);
        }
        let roll = Roll::new(rig, &["m1"], None);
        assert_eq!(roll.reboot.end, (!has_failed).then_some(End::Failed));
        roll.says(if has_failed {
            "etcd"
        } else {
            "web.service cannot leave"
        });
    }
}

#[test]
fn a_machine_that_does_not_come_back_stops_it() {
    let mut roll = Roll::new(machines(2), &["m1", "m2"], None);
    roll.answer(Answer::Done);
    roll.rig.lapse("m1");
    roll.wait(TIMEOUT / 2);
    assert_eq!(roll.reboot.end, None);
    roll.wait(TIMEOUT / 2);
    roll.says("waited 100 s in vain for it to come back");
    assert_eq!(
        (roll.reboot.end, roll.is_drained("m1")),
        (Some(End::Failed), true)
    );
    assert!(
        roll.reboot
            .advice()
            .contains("`fleetctl reboot m2` goes on")
    );
}

#[test]
fn a_record_from_a_backup_reboots_no_machine_again() {
    let mut roll = Roll::new(machines(2), &["m1", "m2"], None);
    boot(&mut roll.rig, "m2", "new");
    roll.answer(Answer::Done);
    roll.come_back("m1");
    roll.says("is not rebooted again");
    assert_eq!(
        (roll.reboot.end, roll.is_drained("m2")),
        (Some(End::Failed), false)
    );

    let mut roll = Roll::new(machines(2), &["m1"], None);
    roll.rig.hold("m2", HoldCause::OlderStore, &[]);
    roll.answer(Answer::Done);
    roll.says("host-m2 (m2) is on hold");
    assert_eq!(duty(&roll.reboot, &id("m1"), "old"), None);
}

#[test]
fn a_cancel_undrains_only_a_machine_that_nothing_was_done_to() {
    let mut roll = Roll::new(machines(1), &["m1"], None);
    roll.reboot.cancel = true;
    roll.settle();
    assert_eq!(
        (roll.reboot.end, roll.is_drained("m1")),
        (Some(End::Cancelled), false)
    );

    let mut roll = Roll::new(machines(1), &["m1"], None);
    roll.answer(Answer::Done);
    roll.reboot.cancel = true;
    roll.settle();
    assert_eq!(roll.reboot.end, None);
    roll.rig.lapse("m1");
    roll.settle();
    assert_eq!(
        (roll.reboot.end, roll.is_drained("m1")),
        (Some(End::Cancelled), true)
    );
}

#[test]
fn what_a_newer_release_wrote_is_kept_or_left_alone() {
    let mut roll = Roll::new(machines(1), &["m1"], None);
    let mut record = serde_json::to_value(&roll.reboot).unwrap();
    (record["window"], record["machines"][0]["rack"]) = (1.into(), 2.into());
    roll.reboot = serde_json::from_value(record.clone()).unwrap();
    assert_eq!(roll.answer(Answer::Done), Stage::Rebooting);
    let rewritten = serde_json::to_value(&roll.reboot).unwrap();
    assert!(rewritten["window"] == 1 && rewritten["machines"][0]["rack"] == 2);

    for (field, value) in [
        ("stage", serde_json::json!("flashing")),
        ("format", 2.into()),
    ] {
        let mut newer = record.clone();
        newer[field] = value;
        roll.reboot = serde_json::from_value(newer.clone()).unwrap();
        roll.settle();
        roll.wait(TIMEOUT);
        assert_eq!(serde_json::to_value(&roll.reboot).unwrap(), newer);
        assert_eq!(duty(&roll.reboot, &id("m1"), "old"), None);
    }
}
