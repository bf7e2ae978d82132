//! What is said while a change waits for a job, and when a job that follows a drain may go on.

use crate::rig::{Rig, id, name, status};
use fleet_model::moves::{Follow, MoveState, News, Origin, Stage, Stay};
use fleet_model::why::ProblemKind;
use fleet_model::{Cause, Finish, Parting, Plan, Progress, Reason, State, Status, Step};
use fleet_planner::health::explain;
use fleet_planner::verdict::{Moves, Obstacles, group_of};

fn awaiting_job() -> Status {
    Status {
        finish: Some(Finish::Waiting),
        ..status(5, State::Launched, Progress::Working(Step::Stopping))
    }
}

#[test]
fn a_wait_for_a_job_is_neither_a_failure_nor_a_stop_that_hangs() {
    let mut rig = Rig::new();
    *rig.status() = awaiting_job();
    rig.has_only(ProblemKind::Stopping, "FinishSec=");

    let assignment = rig.records.assignments.values_mut().next().unwrap();
    assignment.withdrawn = Some(Cause::Drained);
    let plan = rig.records.plans.values_mut().next().unwrap();
    plan.leaving = std::mem::take(&mut plan.machines);
    let (unit, machine) = (name("web"), id("m1"));
    plan.pending = Some(Reason::AwaitingStop { unit, machine });
    rig.has_only(
        ProblemKind::Stopping,
        "drained, and it waits for a running job",
    );
    let explained = explain(&rig.records, &name("web"), Vec::new()).unwrap();
    let why = explained.copies[0].why.as_ref().unwrap();
    assert_eq!(why.reason, Reason::AwaitingJob);
}

fn on_m1(unit: &str) -> Origin {
    let (name, from) = (name(unit), id("m1"));
    Origin { name, from }
}

/// A drain of `m1`, which `caller` follows. `side` moves with `job@1`.
fn draining(caller: Option<&str>) -> Moves {
    let mut moves = Moves::new(Follow {
        machines: vec![id("m1")],
        caller: caller.map(on_m1),
        ..Follow::default()
    });
    moves.set_drained(&id("m1"), true);
    let links = [(name("side"), name("job@1")), (name("db"), name("web"))];
    moves.set_callers_group(group_of([&name("job@1")], &links));
    moves
}

fn stopping() -> Plan {
    let leaving = vec![id("m1")];
    Plan {
        leaving,
        ..Plan::default()
    }
}

fn on(machine: &str, stays: Option<Stay>) -> Plan {
    let state = MoveState {
        stays,
        ..MoveState::default()
    };
    Plan {
        machines: vec![id(machine)],
        travel: Some(state.into()),
        ..Plan::default()
    }
}

fn finishes(moves: &mut Moves) -> Vec<Option<Finish>> {
    let news = moves.news(&Obstacles::default()).0.into_iter();
    let finishes = news.filter_map(|news| match news {
        News::Unit { finish, .. } => Some(finish),
        _ => None,
    });
    finishes.collect()
}

fn is_over(moves: &mut Moves) -> bool {
    moves.news(&Obstacles::default()).1
}

#[test]
fn a_drain_tells_of_the_wait_and_of_its_own_cut_only() {
    let cut = Some(Parting {
        machine: id("m1"),
        serial: 1,
        last_run: None,
        cut: true,
    });
    for (parting, finish) in [(None, None), (cut.clone(), Some(Finish::Cut))] {
        let (mut moves, job) = (draining(None), name("job@1"));
        moves.set_parting(&job, cut.clone());
        moves.set_plan(&job, Some(&stopping()));
        assert_eq!(finishes(&mut moves), [None]);
        moves.set_status(on_m1("job@1"), Some(&awaiting_job()));
        assert_eq!(finishes(&mut moves), [Some(Finish::Waiting)]);
        assert!(!is_over(&mut moves));

        moves.set_status(on_m1("job@1"), None);
        moves.set_parting(&job, parting);
        moves.set_plan(&job, Some(&on("m2", None)));
        assert_eq!(finishes(&mut moves), [finish]);
    }
}

#[test]
fn a_job_that_drains_its_machine_waits_for_all_that_does_not_wait_for_it() {
    let mut moves = draining(Some("job@1"));
    for unit in ["job@1", "side", "web"] {
        moves.set_plan(&name(unit), Some(&stopping()));
    }
    for unit in ["job@2", "app@2"] {
        moves.set_plan(&name(unit), Some(&on("m1", Some(Stay::Queued))));
    }
    for unit in ["web", "app@2"] {
        assert!(!is_over(&mut moves), "{unit}");
        moves.set_plan(&name(unit), Some(&on("m2", None)));
    }
    let (news, is_over) = moves.news(&Obstacles::default());
    let sibling = News::Unit {
        origin: on_m1("job@2"),
        stage: Stage::stays(Stay::Queued),
        finish: None,
    };
    assert!(is_over && news.contains(&sibling), "{news:?}");
}

#[test]
fn a_job_whose_update_holds_the_drain_up_does_not_wait_for_it() {
    let mut moves = draining(Some("job@1"));
    moves.set_status(on_m1("job@1"), Some(&awaiting_job()));
    moves.set_plan(&name("web"), Some(&on("m1", None)));
    assert!(!is_over(&mut moves), "the engine has yet to look at it");
    moves.set_plan(&name("web"), Some(&on("m1", Some(Stay::Queued))));
    assert!(is_over(&mut moves));
}
