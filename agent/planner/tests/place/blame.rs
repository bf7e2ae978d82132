//! What a rollout holds against a version.

use crate::rig::{TTL, id, name};
use crate::web::{APART, GLOBAL, TWO, apply, blocked, running};
use crate::world::{APP, Fault, World, content, service};
use fleet_model::Reason;
use fleet_model::deploy::Stage;
use fleet_model::moves::{self, Origin, Stay};
use fleet_planner::deploy::Ask;

#[test]
fn an_instance_that_was_between_machines_tests_the_version_too() {
    for stays_drained in [true, false] {
        let mut world = running(2, TWO);
        world.drain("m2", true);
        world.run(1);
        apply(&mut world, "bad", TWO);
        world.run(2);
        world.drain("m2", stays_drained);
        world.run(20);
        assert_eq!(world.stage(), Some(Stage::RolledBack));
        assert_eq!(world.starts, ["web@2 bad m1", "web@2 v1 m1"]);
    }
}

#[test]
fn a_reboot_of_either_machine_condemns_no_version() {
    for machine in ["m1", "m2"] {
        let mut world = running(2, APART);
        apply(&mut world, "v2", APART);
        world.run(3);
        world.break_machine(machine, Fault::Reboot);
        world.run(40);
        assert_eq!(world.up("web"), ["v2 m1", "v2 m2"], "{machine}");
        assert_eq!((world.stage(), world.blamed), (Some(Stage::Done), false));
    }
}

#[test]
fn an_unmet_condition_is_no_failure() {
    let mut world = World::new(3);
    apply(&mut world, "gpu1", GLOBAL);
    world.run(7);
    apply(&mut world, "gpu2", GLOBAL);
    world.run(10);
    assert_eq!(world.up("web"), ["gpu2 m1"]);
    assert_eq!(world.stage(), Some(Stage::Done));
}

#[test]
fn a_hold_that_bars_a_displaced_copy_condemns_no_version() {
    let mut world = running(3, "Instances=1");
    world.set_metadata("m2", "role", "db");
    apply(&mut world, "v2", "Instances=1\nMachineMetadata=role=db");
    world.run(1);
    world.hold_with("m3", "web@1");
    world.run(20);
    let machine = id("m3");
    assert_eq!(blocked(&world), Some(Reason::MachineOnHold { machine }));
    assert!(!world.blamed);
}

#[test]
fn a_version_that_suits_only_a_drained_machine_waits_for_it() {
    let mut world = running(2, "Instances=1");
    world.set_metadata("m2", "role", "db");
    world.drain("m2", true);
    apply(&mut world, "v2", "Instances=1\nMachineMetadata=role=db");
    world.run(20);
    assert_eq!(world.up("web"), ["v1 m1"]);
    assert!(blocked(&world).unwrap().to_string().contains("drained"));
    world.drain("m2", false);
    world.run(10);
    assert_eq!(
        (world.up("web"), world.blamed),
        (vec!["v2 m2".into()], false)
    );
}

#[test]
fn a_version_that_fits_nowhere_goes_back() {
    for rules in [TWO, GLOBAL] {
        let mut world = running(2, rules);
        apply(&mut world, "v2", &format!("{rules}\nReserveMemory=9G"));
        world.run(30);
        assert_eq!(world.stage(), Some(Stage::RolledBack), "{rules}");
        assert_eq!(world.up("web"), ["v1 m1", "v1 m2"]);
    }
}

#[test]
fn a_unit_whose_new_machine_loses_power_has_not_failed() {
    let mut world = running(1, TWO);
    world.join("m2");
    world.drain("m1", true);
    world.run(3);
    world.break_machine("m2", Fault::PowerCut);
    world.run(TTL.as_secs() * 2);
    let origin = Origin {
        name: name("web@1"),
        from: id("m1"),
    };
    let stage = moves::Stage::of(&origin, Some(world.plan("web@1")));
    assert!(
        !stage.is_transient() && !stage.is_own_failure(),
        "{stage:?}"
    );
    assert!(matches!(
        world.plan("web@2").stays(),
        Some(Stay::Behind { .. })
    ));

    // The one instance that serves is not stopped for an update either.
    apply(&mut world, "v2", TWO);
    world.run(10);
    assert_eq!(world.up("web"), ["v1 m1"]);
    assert!(blocked(&world).is_some());

    world.mend("m2");
    world.run(40);
    assert_eq!(world.up("web"), ["v2 m2", "v2 m2"]);
}

#[test]
fn a_version_that_could_be_tried_only_on_lost_machines_still_goes_back_when_they_return() {
    let mut world = running(2, GLOBAL);
    let all = ["m1", "m2"];
    all.iter()
        .for_each(|it| world.break_machine(it, Fault::Partition));
    apply(&mut world, "bad", GLOBAL);
    world.run(2);
    assert_eq!(
        (world.stage(), blocked(&world)),
        (Some(Stage::Rolling), None)
    );
    world.run(TTL.as_secs());
    assert_eq!(
        blocked(&world),
        Some(Reason::MachineAway { machine: id("m1") })
    );
    all.iter().for_each(|it| world.mend(it));
    world.run(20);
    assert_eq!(world.stage(), Some(Stage::RolledBack));
    assert_eq!(world.starts, ["web@1 bad m1", "web@1 v1 m1"]);
}

#[test]
fn a_unit_that_only_a_timer_starts_keeps_no_rollout_open_for_its_lost_machine() {
    let apply = |world: &mut World, program| {
        let timer = "[Timer]\nOnCalendar=daily\n[X-Fleet]\nFailover=no\n";
        let files = [
            ("job.service", service(program, "Failover=no")),
            ("job.timer", timer.to_owned()),
        ];
        let sources = files.map(|(unit, text)| (unit.parse().unwrap(), content(&text)));
        world.ask(&Ask::Apply {
            owner: APP.into(),
            sources: sources.into(),
            prune: false,
        });
    };
    let mut world = World::new(2);
    apply(&mut world, "v1");
    world.run(7);
    world.break_machine("m1", Fault::PowerCut);
    apply(&mut world, "v2");
    world.run(3 * TTL.as_secs());
    assert_eq!(world.stage(), Some(Stage::Done));
}

#[test]
fn a_single_unit_that_is_between_machines_goes_back_too() {
    let mut world = running(2, "Instances=1");
    world.drain("m1", true);
    world.run(1);
    apply(&mut world, "bad", "Instances=1");
    world.run(20);
    assert_eq!(world.stage(), Some(Stage::RolledBack));
    assert_eq!(world.up("web"), ["v1 m2"]);
}

#[test]
fn a_version_is_not_blamed_when_its_machine_closes_while_the_old_one_stops() {
    let mut world = running(2, "Instances=1");
    world.set_metadata("m2", "role", "db");
    apply(&mut world, "v2", "Instances=1\nMachineMetadata=role=db");
    world.run(1);
    world.drain("m2", true);
    world.run(20);
    assert!(blocked(&world).unwrap().to_string().contains("drained"));
    world.drain("m2", false);
    world.run(10);
    assert_eq!(
        (world.up("web"), world.blamed),
        (vec!["v2 m2".into()], false)
    );
}
