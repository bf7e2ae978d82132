//! When following a drain ends.

use crate::rig::{disk_full, id, name, no_bus};
use fleet_model::moves::{Follow, Motive, Move, MoveState, News, Stage, Stay};
use fleet_model::{Hold, HoldCause, HoldStage, Plan, Reason};
use fleet_planner::verdict::{Moves, Obstacles, Timer};
use std::time::Duration;

/// `m1` is drained: `a` is stopping there, and `b` waits for its turn.
fn draining() -> Moves {
    let mut moves = Moves::new(Follow {
        machines: vec![id("m1")],
        ..Follow::default()
    });
    moves.set_drained(&id("m1"), true);
    let (mut stopping, mut waiting) = (Plan::default(), Plan::default());
    (stopping.leaving, waiting.machines) = (vec![id("m1")], vec![id("m1")]);
    moves.set_plan(&name("a"), Some(&stopping));
    moves.set_plan(&name("b"), Some(&waiting));
    assert!(!moves.news(&Obstacles::default()).1);
    moves
}

/// Why each unit stays, if the stream ends.
fn ending(obstacles: &Obstacles) -> Option<Vec<String>> {
    let (news, is_over) = draining().news(obstacles);
    let message = |news| match news {
        News::Unit {
            stage: Stage::Stays { message, .. },
            ..
        } => Some(message),
        _ => None,
    };
    is_over.then(|| news.into_iter().filter_map(message).collect())
}

fn unfit(machine: &str, reason: Reason) -> Obstacles {
    Obstacles {
        unfit: [(id(machine), reason)].into(),
        trouble_lasts: true,
        ..Obstacles::default()
    }
}

#[test]
fn a_drain_is_not_followed_past_what_it_cannot_overcome() {
    let full = Obstacles {
        store_full: Some("etcd is full".into()),
        ..Obstacles::default()
    };
    assert_eq!(ending(&full).unwrap(), ["etcd is full"; 2]);
    assert_eq!(
        ending(&unfit("m1", no_bus())).unwrap(),
        vec![no_bus().to_string(); 2]
    );
}

#[test]
fn a_drain_is_followed_past_what_does_not_stop_it() {
    assert_eq!(ending(&unfit("m1", disk_full())), None);
    assert_eq!(ending(&unfit("m2", no_bus())), None);
}

#[test]
fn trouble_must_last_without_a_break() {
    let (mut timer, mut obstacles) = (Timer::new(Duration::ZERO), Obstacles::default());
    let ticks = [
        (0, true),
        (4, true),
        (5, false),
        (6, true),
        (10, true),
        (11, true),
    ];
    let lasts = ticks.map(|(second, has_unreadable)| {
        timer.tick(
            &mut obstacles,
            true,
            has_unreadable,
            Duration::from_secs(second),
        );
        obstacles.trouble_lasts
    });
    assert_eq!(lasts, [false, false, false, false, false, true]);
}

fn last_stages(moves: &mut Moves, obstacles: &Obstacles) -> Vec<Stage> {
    let (news, is_over) = moves.news(obstacles);
    assert!(is_over);
    let stage = |news| match news {
        News::Unit { stage, .. } => Some(stage),
        _ => None,
    };
    news.into_iter().filter_map(stage).collect()
}

#[test]
fn a_machine_on_hold_is_not_drained_though_no_plan_names_it() {
    let mut moves = Moves::new(Follow {
        machines: vec![id("m1")],
        ..Follow::default()
    });
    moves.set_drained(&id("m1"), true);
    let hold = Hold {
        cause: HoldCause::OtherCluster,
        stage: HoldStage::Held,
        units: [name("a")].into(),
        receipt: 1,
        unknown: Default::default(),
    };
    moves.set_hold(&id("m1"), Some(hold));
    let reason = Reason::MachineOnHold { machine: id("m1") };
    let stages = last_stages(&mut moves, &Obstacles::default());
    assert_eq!(stages, [Stage::stays(Stay::Nowhere { reason })]);
}

#[test]
fn a_unit_that_has_moved_is_not_blamed_for_a_full_store() {
    let mut moves = draining();
    let moving = Some(Move::new(Motive::Drain, id("m1")));
    let plan = Plan {
        machines: vec![id("m2")],
        travel: Some(Box::new(MoveState {
            moving,
            ..MoveState::default()
        })),
        ..Plan::default()
    };
    moves.set_plan(&name("a"), Some(&plan));
    let full = Obstacles {
        store_full: Some("etcd is full".into()),
        ..Obstacles::default()
    };
    let stages = last_stages(&mut moves, &full);
    assert!(matches!(stages[0], Stage::Failed { .. }) && !stages[0].is_own_failure());
}
