//! `StartAfter=`, also beside rollouts, drains and rolling restarts.

use super::{start, starts, why};
use crate::rig::{id, name};
use crate::world::{Fault, World, service};
use fleet_model::deploy::Stage;
use fleet_model::{Overrides, State};
use fleet_planner::deploy::Ask;
use fleet_planner::place::forecast_drain;

#[test]
fn a_start_waits_until_its_prerequisite_is_ready_and_a_boot_does_not() {
    let mut world = World::new(2);
    start(
        &mut world,
        "app",
        "v1",
        "StartAfter=db@.service\nMachineID=m1",
    );
    world.run(2);
    assert_eq!(
        why(&world, "app"),
        "StartAfter=db@.service names no unit that exists"
    );
    start(&mut world, "db@1", "v1", "MachineID=m2");
    start(&mut world, "db@2", "hang", "MachineID=m2");
    world.run(3);
    assert_eq!(starts(&mut world), "db@1 v1, db@2 hang");
    world.run(5);
    assert_eq!(
        (starts(&mut world), why(&world, "app")),
        ("app v1".into(), "".into())
    );

    world.break_machine("m2", Fault::PowerCut);
    world.break_machine("m1", Fault::Reboot);
    world.run(12);
    assert_eq!(starts(&mut world), "app v1");
}

#[test]
fn a_circle_that_two_requests_closed_is_named() {
    let mut world = World::new(1);
    start(&mut world, "a", "v1", "StartAfter=b.service");
    start(&mut world, "b", "v1", "StartAfter=a.service");
    world.run(3);
    assert_eq!(
        why(&world, "a"),
        "its StartAfter=b.service leads in a circle"
    );
    assert_eq!(
        why(&world, "b"),
        "its StartAfter=a.service leads in a circle"
    );
}

fn release(world: &mut World, db: &str, app: &str) {
    world.apply(&[
        ("app@", service(app, "Instances=2\nStartAfter=db@.service")),
        ("db@", service(db, "Instances=2")),
    ]);
    world.run(60);
}

#[test]
fn a_template_rolls_after_all_of_its_prerequisite_and_not_if_that_fails() {
    let mut world = World::new(2);
    release(&mut world, "v1", "v1");
    world.starts.clear();
    release(&mut world, "v2", "v2");
    assert_eq!(starts(&mut world), "db@1 v2, db@2 v2, app@1 v2, app@2 v2");
    release(&mut world, "bad", "v3");
    assert_eq!(starts(&mut world), "db@1 bad, db@1 v2");
    assert_eq!(world.stage(), Some(Stage::RolledBack));
}

#[test]
fn an_update_waits_for_a_prerequisite_that_moves_with_its_old_version() {
    for is_drained in [true, false] {
        let mut world = World::new(3);
        for version in ["v1", "v2"] {
            world.apply(&[
                (
                    "app",
                    service(version, "StartAfter=db@.service\nMachineID=m1"),
                ),
                (
                    "db@",
                    service(version, "Instances=2\nCanary=1\nFailover=fenced"),
                ),
            ]);
            world.run(30);
        }
        assert_eq!(world.up("db"), ["v2 m2", "v1 m3"]);
        match is_drained {
            true => world.drain("m3", true),
            false => world.break_machine("m3", Fault::PowerCut),
        }
        world.run(90);
        assert_eq!(world.up("app"), ["v1 m1"], "drained: {is_drained}");
    }
}

#[test]
fn a_drain_does_not_stop_a_unit_that_could_not_start_elsewhere() {
    let mut world = World::new(2);
    start(&mut world, "db", "v1", "MachineID=m2");
    start(&mut world, "app", "v1", "StartAfter=db.service");
    world.run(15);
    world.want("db", Some(&service("v1", "MachineID=m2")), State::Loaded);
    world.run(3);
    world.drain("m1", true);
    world.run(10);
    assert_eq!(world.up("app"), ["v1 m1"]);
    start(&mut world, "db", "v1", "MachineID=m2");
    world.run(15);
    assert_eq!(world.up("app"), ["v1 m2"]);
}

/// The units that a dry run moves off `m1`, and those that it leaves there.
fn foreseen(world: &World) -> (String, String) {
    let drained = Overrides {
        drained: true,
        ..Overrides::default()
    };
    let forecast = forecast_drain(world.reload(), &[(id("m1"), drained)]);
    let shifts = forecast.shifts.iter().map(|it| it.name.stem());
    let stays = forecast.stays.iter().map(|it| it.origin.name.stem());
    (
        Vec::from_iter(shifts).join(" "),
        Vec::from_iter(stays).join(" "),
    )
}

#[test]
fn a_forecast_does_not_wait_for_a_prerequisite_that_moves_too() {
    let mut world = World::new(1);
    start(&mut world, "app", "v1", "StartAfter=db.service");
    start(&mut world, "db", "v1", "");
    start(&mut world, "pinned", "v1", "MachineID=m1");
    start(&mut world, "web", "v1", "StartAfter=db.service");
    world.run(15);
    world.join("m2");
    world.run(2);
    assert_eq!(foreseen(&world), ("app db web".into(), "pinned".into()));
}

#[test]
fn a_forecast_does_not_wait_for_a_rollout_or_an_arrival() {
    let mut world = World::new(1);
    world.apply(&[("web@", service("v1", "Instances=2"))]);
    world.run(15);
    world.join("m2");
    world.apply(&[("web@", service("v2", "Instances=2"))]);
    world.run(1);
    assert_eq!(world.stage(), Some(Stage::Rolling));
    assert_eq!(foreseen(&world), ("web@1 web@2".into(), "".into()));

    world.run(30);
    world.drain("m1", true);
    world.run(30);
    world.drain("m1", false);
    world.drain("m2", true);
    world.run(3);
    world.drain("m2", false);
    world.settle();
    assert!(world.plan("web@1").moving().is_some());
    assert_eq!(foreseen(&world), ("web@1".into(), "".into()));
}

#[test]
fn a_rolling_restart_keeps_to_the_budget_beside_a_drain() {
    let mut world = World::new(3);
    world.apply(&[("web@", service("v1", "Instances=4"))]);
    world.run(10);
    world.starts.clear();
    world.ask(&Ask::Restart { unit: name("web@") });
    world.drain("m3", true);
    world.run(80);
    let restarted = starts(&mut world);
    assert!((1..=4).all(|it| restarted.contains(&format!("web@{it} "))));
    assert_eq!((world.most_down, world.stage()), (1, Some(Stage::Done)));
}

fn release_with_job(world: &mut World, job: &str, app: &str) {
    world.apply(&[
        ("app@", service(app, "Instances=2\nStartAfter=job.service")),
        ("job", service(job, "RunOnce=yes\nMachineID=m1")),
    ]);
}

fn migrate(world: &mut World, job: &str, app: &str) {
    release_with_job(world, job, app);
    world.run(40);
}

#[test]
fn only_a_later_start_waits_for_a_job_whose_record_cannot_be_read() {
    let mut world = World::new(2);
    migrate(&mut world, "v1", "v1");
    world.cluster.set_unit(&name("job"), None);
    world.cluster.set_aside(&name("job"), true);
    start(&mut world, "later", "v2", "StartAfter=job.service");
    world.break_machine("m2", Fault::PowerCut);
    world.run(60);
    assert_eq!(world.up("app"), ["v1 m1", "v1 m1"]);
    assert_eq!(world.up("later"), [""; 0]);
    assert!(why(&world, "later").contains("job.service"));

    let job = world.store.units[&name("job")].clone();
    world.cluster.set_aside(&name("job"), false);
    world.cluster.set_unit(&name("job"), Some(job));
    world.run(10);
    assert_eq!(world.up("later"), ["v2 m1"]);
}

#[test]
fn an_update_stops_nothing_while_the_record_of_its_job_cannot_be_read() {
    let mut world = World::new(2);
    migrate(&mut world, "v1", "v1");
    world.cluster.set_aside(&name("job"), true);
    migrate(&mut world, "v1", "v2");
    assert_eq!(world.up("app"), ["v1 m1", "v1 m2"]);
    world.cluster.set_aside(&name("job"), false);
    world.run(40);
    assert_eq!(world.up("app"), ["v2 m1", "v2 m2"]);
}

#[test]
fn an_update_waits_for_an_instance_whose_record_cannot_be_read() {
    let mut world = World::new(2);
    let release = |world: &mut World, version| {
        world.apply(&[
            ("db@", service(version, "Instances=2")),
            ("web", service(version, "StartAfter=db@.service")),
        ]);
    };
    release(&mut world, "v1");
    world.run(20);
    release(&mut world, "v2");
    world.cluster.set_unit(&name("db@2"), None);
    world.cluster.set_aside(&name("db@2"), true);
    world.starts.clear();
    world.run(40);
    assert_eq!(starts(&mut world), "db@1 v2");
    let blocked = world.store.rollout.clone().unwrap().blocked.unwrap();
    assert!(blocked.reason.to_string().contains("db@2.service"));

    let db = world.store.units[&name("db@2")].clone();
    world.cluster.set_aside(&name("db@2"), false);
    world.cluster.set_unit(&name("db@2"), Some(db));
    world.run(40);
    assert_eq!(starts(&mut world), "db@2 v2, web v2");
}

#[test]
fn a_release_whose_job_has_no_machine_is_blocked_until_it_has_one() {
    let mut world = World::new(2);
    migrate(&mut world, "v1", "v1");
    world.break_machine("m1", Fault::PowerCut);
    world.run(60);
    migrate(&mut world, "v2", "v2");
    let blocked = world.store.rollout.as_ref().unwrap().blocked.as_ref();
    assert!(blocked.unwrap().reason.to_string().contains("job.service"));
    world.assert_a_new_leader_agrees();
    world.mend("m1");
    world.run(40);
    assert_eq!(world.up("app"), ["v2 m2", "v2 m2"]);
}

#[test]
fn a_failover_does_not_wait_for_the_next_migration() {
    for app in ["v1", "v2"] {
        let mut world = World::new(2);
        migrate(&mut world, "v1", "v1");
        migrate(&mut world, "hang", app);
        world.break_machine("m2", Fault::PowerCut);
        world.run(60);
        assert_eq!(world.up("app"), ["v1 m1", "v1 m1"], "{app}");
    }
}

#[test]
fn an_app_that_no_migration_has_prepared_for_waits_for_the_next() {
    let mut world = World::new(2);
    migrate(&mut world, "bad", "v1");
    migrate(&mut world, "hang", "v1");
    assert_eq!(world.up("app"), [""; 0]);
}

#[test]
fn a_failed_migration_holds_a_rolling_restart_up_and_restarts_nothing() {
    let mut world = World::new(2);
    migrate(&mut world, "v1", "v1");
    start(&mut world, "job", "bad", "RunOnce=yes\nMachineID=m1");
    world.run(10);
    world.starts.clear();
    world.ask(&Ask::Restart { unit: name("app@") });
    world.run(40);
    assert_eq!((starts(&mut world), world.blamed), ("".into(), false));
    assert!(world.store.rollout.as_ref().unwrap().blocked.is_some());
}

#[test]
fn a_unit_that_runs_is_told_when_its_prerequisite_is_gone() {
    let mut world = World::new(1);
    start(&mut world, "db", "v1", "");
    start(&mut world, "app", "v1", "StartAfter=db.service");
    world.run(15);
    world.want("db", None, State::Inactive);
    world.run(5);
    assert_eq!(
        why(&world, "app"),
        "StartAfter=db.service names no unit that exists"
    );
    assert_eq!(world.up("app"), ["v1 m1"]);
}

#[test]
fn a_copy_that_will_never_start_goes_back_beside_one_that_has_failed() {
    let mut world = World::new(2);
    let release = |world: &mut World, db, web| {
        let rules = "Instances=2\nStartAfter=db.service\nMachineMetadata=role=front";
        world.apply(&[
            ("db", service(db, "MachineID=m2")),
            ("web@", service(web, rules)),
        ]);
        world.run(10);
    };
    release(&mut world, "v1", "bad");
    // Accepting the hold gives both instances the new version, with their starts held.
    world.hold_with("m1", "web@1");
    world.hold_with("m1", "web@2");
    world.set_metadata("m1", "role", "front");
    release(&mut world, "hang", "v2");
    world.mend("m1");
    world.run(3);
    world.starts.clear();
    world.crash("db");
    world.run(60);
    assert_eq!(starts(&mut world), "db v1, web@1 bad, web@2 bad");
    assert_eq!(world.stage(), Some(Stage::RolledBack));
}

#[test]
fn an_instance_that_an_update_broke_counts_while_its_next_version_waits() {
    let mut world = World::new(2);
    migrate(&mut world, "v1", "bad");
    release_with_job(&mut world, "v1", "v2");
    world.run(10);
    let mut rollout = world.store.rollout.clone().unwrap();
    rollout.stage = Stage::Failed;
    world.write_rollout(rollout);
    world.run(40);
    assert_eq!(world.up("app"), ["v2 m2"]);

    migrate(&mut world, "bad", "v3");
    world.run(40);
    assert_eq!(world.up("app"), ["v2 m2"]);

    migrate(&mut world, "v4", "v4");
    assert_eq!(world.up("app"), ["v4 m1", "v4 m2"]);
    assert_eq!(world.stage(), Some(Stage::Done));
}
