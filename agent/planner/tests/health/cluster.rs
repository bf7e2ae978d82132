//! "All is well" is true.

use crate::rig::{Rig, disk_full, id, name};
use fleet_model::deploy::{Blocked, Copy, Rollout};
use fleet_model::moves::{MoveState, Stay};
use fleet_model::readiness::Readiness;
use fleet_model::store_health::StoreMember;
use fleet_model::why::{ProblemKind as Kind, SETTLING};
use fleet_model::{Cause, Progress, Reason, State, Step};
use fleet_planner::health::{Unreadable, explain, patience};
use std::time::Duration;

fn failed(restarting: bool) -> Readiness {
    let detail = "exit-code, status 1/FAILURE".into();
    Readiness::Unhealthy(Reason::Failed { detail, restarting })
}

#[test]
fn a_launched_unit_is_well_only_if_ready_done_or_skipped() {
    for (readiness, problem) in [
        (Readiness::Ready, None),
        (Readiness::Done, None),
        (Readiness::Skipped, None),
        (Readiness::Starting, Some((Kind::Starting, "ReadySec="))),
        (Readiness::Leaving, Some((Kind::Stopping, "still stopping"))),
        (Readiness::Stopped, Some((Kind::Stopped, "not running"))),
        (Readiness::Unknown, Some((Kind::Unknown, "cannot say"))),
        (failed(false), Some((Kind::Stopped, "not running"))),
        // systemd has it as active, between two crashes.
        (failed(true), Some((Kind::Failed, "restarting it"))),
    ] {
        let mut rig = Rig::new();
        rig.status().readiness = Some(readiness);
        match problem {
            Some((kind, words)) => rig.has_only(kind, words),
            None => rig.is_well(),
        }
    }
}

#[test]
fn a_loaded_unit_may_come_and_go_but_not_fail() {
    let mut rig = Rig::with_web(State::Loaded);
    for readiness in [Readiness::Stopped, Readiness::Starting, Readiness::Leaving] {
        rig.status().readiness = Some(readiness);
        rig.is_well();
    }
    rig.status().progress = Progress::Working(Step::Stopping);
    rig.has_only(Kind::Stopping, "still stopping");
    rig.status().progress = Progress::Settled;
    rig.status().readiness = Some(failed(false));
    rig.has_only(Kind::Failed, "its last run failed (exit-code");
}

#[test]
fn a_stopped_copy_that_waits_for_its_turn_is_not_well() {
    let mut rig = Rig::with_web(State::Loaded);
    rig.status().readiness = Some(Readiness::Stopped);
    let unit = rig.records.units.get_mut(&name("web")).unwrap();
    (unit.desired, unit.serial) = (State::Launched, 6);
    rig.has_only(Kind::Starting, "the engine has yet to place it");
    rig.records.plans.get_mut(&name("web")).unwrap().serial = 6;
    rig.has_only(Kind::Starting, "its turn in a rollout");
}

#[test]
fn an_answer_to_an_earlier_write_proves_nothing() {
    let mut rig = Rig::new();
    rig.records.units.get_mut(&name("web")).unwrap().serial = 6;
    rig.has_only(Kind::Starting, "the engine has yet to place it");
    rig.records.plans.get_mut(&name("web")).unwrap().serial = 6;
    // As in a rollout, in which the copy keeps its version until its turn.
    rig.is_well();
    let assignments = rig.records.assignments.values_mut();
    assignments.for_each(|assignment| assignment.unit.serial = 6);
    rig.has_only(Kind::Starting, "its machine has yet to report");
    rig.records.assignments.clear();
    rig.has_only(Kind::Starting, "the engine has yet to place it");
}

#[test]
fn a_destroyed_unit_shows_until_it_has_stopped() {
    let mut rig = Rig::new();
    rig.records.units.clear();
    rig.has_only(Kind::Stopping, "it was destroyed, and it is still stopping");

    let plan = rig.records.plans.get_mut(&name("web")).unwrap();
    plan.leaving = std::mem::take(&mut plan.machines);
    let assignments = rig.records.assignments.values_mut();
    assignments.for_each(|assignment| assignment.withdrawn = Some(Cause::Destroyed));
    rig.has_only(Kind::Stopping, "systemctl kill -s KILL web.service");
    let explained = explain(&rig.records, &name("web"), Vec::new()).unwrap();
    assert!(explained.destroyed && explained.copies[0].leaving.is_some());

    rig.records.assignments.clear();
    rig.records.plans.clear();
    rig.is_well();
    assert!(explain(&rig.records, &name("web"), Vec::new()).is_none());
}

#[test]
fn a_machine_that_cannot_act_is_named_even_with_no_units() {
    let mut rig = Rig::new();
    rig.records.machines.get_mut(&id("m2")).unwrap().unfit = Some(disk_full());
    rig.has_only(Kind::Unfit, "machine m2 cannot act");
    let mut rig = Rig::new();
    rig.records.machines.remove(&id("m1"));
    rig.has_only(Kind::Absent, "machine m1 is absent, and holds 1 unit");
}

#[test]
fn a_rollout_or_a_move_that_cannot_go_on_is_a_problem() {
    let mut rig = Rig::new();
    let mut rollout = Rollout::new(5, 5);
    rig.records.rollouts.insert("site".into(), rollout.clone());
    rig.is_well();
    let copy = Copy {
        unit: name("web"),
        machine: None,
    };
    rollout.blocked = Some(Blocked::new(copy, Reason::NoMachines));
    rig.records.rollouts.insert("site".into(), rollout);
    rig.has_only(Kind::Rollout, "rollout site waits for web.service");

    let mut rig = Rig::new();
    rig.records.plans.get_mut(&name("web")).unwrap().travel = Some(Box::new(MoveState {
        stays: Some(Stay::Paused { unit: name("db") }),
        ..MoveState::default()
    }));
    rig.has_only(Kind::Drain, "its move is stuck: db.service failed");
}

#[test]
fn the_store_must_be_whole_and_an_unsafe_version_is_only_noted() {
    let mut rig = Rig::new();
    let member = |name: &str| StoreMember {
        name: name.into(),
        unsafe_version: Some("3.5.1 is unsafe".into()),
        ..StoreMember::default()
    };
    rig.observer.store.members = vec![member("e1"), member("e2")];
    rig.is_well();
    assert_eq!(rig.health().notes, ["3.5.1 is unsafe (on e1, e2)"]);
    rig.observer.store.members[1].trouble = Some("it is down".into());
    rig.has_only(Kind::Store, "etcd member e2 does not serve: it is down");

    let mut rig = Rig::new();
    rig.observer.store.full = Some("defragment it".into());
    rig.has_only(Kind::Store, "defragment it");
}

#[test]
fn what_is_not_known_is_said() {
    let spoilt = |spoil: fn(&mut Rig)| {
        let mut rig = Rig::new();
        spoil(&mut rig);
        rig
    };
    spoilt(|rig| rig.observer.store.unknown = vec!["no list".into()])
        .has_only(Kind::Unknown, "no list");
    spoilt(|rig| rig.observer.apart = Some("no lease".into())).has_only(Kind::Unknown, "no lease");
    spoilt(|rig| rig.observer.is_starting = true).has_only(Kind::Starting, "just started");
    spoilt(|rig| rig.records.unfinished = ["commits/b".into()].into())
        .has_only(Kind::Starting, "commits/b");
}

#[test]
fn an_unreadable_unit_is_not_called_destroyed() {
    let mut rig = Rig::new();
    rig.records.units.clear();
    let record = Unreadable {
        unit: Some(name("web")),
        ..Unreadable::default()
    };
    rig.records
        .unreadable
        .insert("units/web.service".into(), record);
    rig.has_only(Kind::Unreadable, "units/web.service");
}

#[test]
fn waiting_is_worthwhile_only_if_nothing_else_is_wrong() {
    let mut rig = Rig::new();
    assert_eq!(patience(&rig.health()), Duration::ZERO);
    rig.status().readiness = Some(Readiness::Starting);
    assert_eq!(patience(&rig.health()), SETTLING);
    rig.observer.store.full = Some("full".into());
    assert_eq!(patience(&rig.health()), Duration::ZERO);
}

#[test]
fn a_snapshot_that_a_boot_cannot_read_is_a_problem() {
    let mut rig = Rig::new();
    let machine = rig.records.machines.get_mut(&id("m1")).unwrap();
    machine.boot_trouble = Some("/var is late".into());
    rig.has_only(Kind::Boot, "/var is late; make /etc/fleet/snapshot");
}
