//! A timer's last run, jobs that a change waits for, clean exits, and the end of going back.

use crate::rig::{Rig, TTL, id, name};
use crate::world::{World, service};
use fleet_model::deploy::{Copy, Stage};
use fleet_model::readiness::Readiness;
use fleet_model::{Cause, Finish, Parting, Progress, Reason, Status, Step};

impl Rig {
    /// The unit's machine says that it is ready, but for `change`.
    fn says(&mut self, unit: &str, change: impl FnOnce(&mut Status)) {
        let key = (id(self.on(unit)[0]), name(unit));
        if !self.statuses.contains_key(&key) {
            self.is_up(unit, 0);
        }
        let status = self.statuses.get_mut(&key).unwrap();
        status.readiness = Some(Readiness::Ready);
        change(status);
        self.cluster.set_status(&key.0, &key.1, Some(status));
    }
}

fn left_m1(last_run: u64) -> Option<Parting> {
    Some(Parting {
        machine: id("m1"),
        serial: 1,
        last_run: Some(last_run),
        cut: false,
    })
}

#[test]
fn a_run_costs_the_engine_nothing_and_fails_over_with_the_unit() {
    let mut rig = Rig::new(2);
    rig.crowd(&["bill"], "");
    rig.says("bill", |status| status.last_run = Some(5));
    rig.place();
    let work = rig.cluster.work();
    rig.says("bill", |status| status.last_run = Some(7));
    assert_eq!((rig.place().decisions, rig.cluster.work()), (vec![], work));

    let old = rig.assignment("m1", "bill").clone();
    rig.lapse("m1");
    rig.change_leader();
    rig.place();
    rig.wait(TTL);
    assert_eq!(rig.assignment("m2", "bill").last_run, Some(7));
    let parting = rig.cluster.parting(&id("m1"), &name("bill"), &old);
    assert_eq!(parting, left_m1(7));
    rig.start_again("bill");
    rig.place();
    assert_eq!(rig.assignment("m2", "bill").last_run, Some(7));
    rig.finish();
}

#[test]
fn a_leader_that_saw_no_status_takes_the_last_run_from_the_parting() {
    let mut rig = Rig::new(2);
    rig.crowd(&["bill"], "");
    rig.drain("m1", true);
    rig.place();
    rig.give_back("m1", "bill");
    rig.change_leader();
    rig.cluster.set_parting(&name("bill"), left_m1(9));
    assert_eq!(rig.place().forget, []);
    assert_eq!(rig.assignment("m2", "bill").last_run, Some(9));

    rig.destroy("bill");
    assert_eq!(rig.place().forget, [name("bill")]);
    rig.cluster.set_parting(&name("bill"), None);
    assert_eq!(rig.place().forget, []);
}

#[test]
fn a_destroy_reaches_a_machine_that_the_unit_is_moving_off() {
    let mut rig = Rig::new(2);
    rig.crowd(&["bill"], "");
    rig.drain("m1", true);
    rig.place();
    assert_eq!(rig.assignment("m1", "bill").withdrawn, Some(Cause::Drained));
    rig.start_again("bill");
    rig.place();
    assert_eq!(rig.assignment("m1", "bill").withdrawn, Some(Cause::Drained));
    rig.destroy("bill");
    rig.place();
    assert_eq!(
        rig.assignment("m1", "bill").withdrawn,
        Some(Cause::Destroyed)
    );
}

#[test]
fn a_global_timer_carries_nothing() {
    let mut rig = Rig::new(1);
    rig.crowd(&["bill"], "Global=true");
    rig.says("bill", |status| status.last_run = Some(5));
    rig.join("m2", "");
    rig.place();
    assert_eq!(rig.assignment("m2", "bill").last_run, None);
    let (m1, bill) = (id("m1"), name("bill"));
    let status = rig.statuses.values().next();
    let parting = Parting::of(&bill, &m1, rig.assignment("m1", "bill"), status, None);
    assert_eq!(parting, None);
}

#[test]
fn only_crashes_count_towards_move_after_failures() {
    let mut rig = Rig::new(2);
    rig.crowd(&["poll"], "MoveAfterFailures=2");
    let restarts = |rig: &mut Rig, count, crashed: bool| {
        let failure = Reason::Failed {
            detail: "exit-code".into(),
            restarting: true,
        };
        rig.says("poll", |status| {
            status.restarts = count;
            status.readiness = Some(match crashed {
                true => Readiness::Unhealthy(failure),
                false => Readiness::Done,
            });
        });
        rig.place();
        rig.moving().len()
    };
    let runs = [(5, false), (6, true), (9, false), (10, true)];
    let moves = runs.map(|(count, crashed)| restarts(&mut rig, count, crashed));
    assert_eq!(moves, [0, 0, 0, 1]);
}

/// `web` was to go from `old` to a version that fails, and has had its turn in going back.
fn going_back(old: &str, rules: &str) -> World {
    let mut world = World::new(2);
    world.checks_budget = false;
    world.apply(&[("web@", service(old, rules))]);
    world.run(7);
    world.apply(&[("web@", service("bad", rules))]);
    while world.stage() != Some(Stage::GoingBack) {
        world.run(1);
    }
    world
}

#[test]
fn going_back_ends_though_the_old_version_is_never_ready() {
    for rules in ["Instances=1", "Instances=2", "Instances=1\nGlobal=true"] {
        let mut world = going_back("hang", rules);
        world.run(30);
        assert_eq!(world.stage(), Some(Stage::GoingBack), "{rules}");
        world.run(10);
        assert_eq!(world.stage(), Some(Stage::RolledBack), "{rules}");
        assert!(world.up("web").iter().all(|it| it.starts_with("hang")));
    }
}

/// Stands in for the machine of `web@1` for this long, which says that it is stopping the unit.
fn keep_stopping(world: &mut World, finish: Option<Finish>, seconds: u64) {
    let key = (id("m1"), name("web@1"));
    world.settle();
    let status = Status {
        serial: world.store.assignments[&key].unit.serial,
        progress: Progress::Working(Step::Stopping),
        readiness: Some(Readiness::Leaving),
        finish,
        ..world.store.statuses[&key].clone()
    };
    world.write_status(&key.0, &key.1, Some(status));
    world.settle();
    world.second += seconds;
    world.settle();
}

#[test]
fn going_back_says_that_a_stop_hangs_but_waits_for_a_job() {
    let mut world = going_back("v1", "Instances=1");
    let blocked = |world: &World| world.store.rollout.clone().unwrap().blocked;
    keep_stopping(&mut world, Some(Finish::Waiting), 3000);
    assert_eq!(blocked(&world), None);
    keep_stopping(&mut world, None, 31);
    let reason = blocked(&world).unwrap().reason;
    assert!(matches!(reason, Reason::AwaitingStop { .. }), "{reason}");
    world.run(10);
    assert_eq!(world.stage(), Some(Stage::RolledBack));
}

#[test]
fn a_rollout_names_the_job_that_it_waits_for_and_remembers_a_cut() {
    let mut world = World::new(1);
    world.apply(&[("web@", service("v1", "Instances=1"))]);
    world.run(7);
    world.apply(&[("web@", service("v2", "Instances=1"))]);
    let web = vec![Copy {
        unit: name("web@1"),
        machine: Some(id("m1")),
    }];
    let jobs = |world: &World| {
        let rollout = world.store.rollout.clone().unwrap();
        assert!(!rollout.is_stalled());
        (rollout.stage, rollout.awaiting_job, rollout.cut)
    };
    keep_stopping(&mut world, Some(Finish::Waiting), 3000);
    assert_eq!(jobs(&world), (Stage::Rolling, web.clone(), vec![]));
    keep_stopping(&mut world, Some(Finish::Cut), 0);
    world.run(10);
    assert_eq!(jobs(&world), (Stage::Done, vec![], web));
}
