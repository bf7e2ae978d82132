//! `Canary=`: when a rollout pauses, and what a pause keeps from spreading.

use crate::rig::name;
use crate::serving::starts;
use crate::world::{Fault, World, service};
use fleet_model::State;
use fleet_model::deploy::Stage;
use fleet_planner::deploy::Ask;

fn paused() -> World {
    let mut world = World::new(3);
    for version in ["v1", "v2"] {
        world.apply(&[("web@", service(version, "Instances=3\nCanary=1"))]);
        world.run(30);
    }
    assert_eq!(world.up("web"), ["v2 m1", "v1 m2", "v1 m3"]);
    assert_eq!(world.store.rollout.as_ref().unwrap().paused, [name("web@")]);
    world
}

#[test]
fn a_failover_in_a_pause_keeps_each_instances_version() {
    for (machine, expected) in [("m1", ["v2", "v1", "v1"]), ("m2", ["v2", "v1", "v1"])] {
        let mut world = paused();
        world.break_machine(machine, Fault::PowerCut);
        world.run(60);
        let versions = world.up("web").into_iter().map(|it| it[..2].to_owned());
        assert_eq!(Vec::from_iter(versions), expected, "{machine}");
        world.assert_a_new_leader_agrees();

        world.ask(&Ask::Promote { unit: name("web@") });
        world.run(30);
        assert!(world.up("web").iter().all(|it| it.starts_with("v2")));
        assert_eq!(world.stage(), Some(Stage::Done));
    }
}

#[test]
fn a_newer_version_in_a_pause_replaces_the_canary_and_pauses_again() {
    let mut world = paused();
    world.apply(&[("web@", service("v3", "Instances=3\nCanary=1"))]);
    world.run(60);
    assert_eq!(world.up("web"), ["v3 m1", "v1 m2", "v1 m3"]);
}

#[test]
fn a_canary_that_is_stopped_makes_room_for_no_other() {
    let mut world = paused();
    world.want(
        "web@1",
        Some(&service("v2", "Instances=3\nCanary=1")),
        State::Loaded,
    );
    world.run(30);
    assert_eq!(world.up("web"), ["v1 m2", "v1 m3"]);
}

#[test]
fn a_rollout_whose_canary_was_lost_untried_is_blocked_and_not_paused() {
    for (web, side) in [("v2", "v1"), ("v1", "v2")] {
        let mut world = World::new(2);
        let release = |world: &mut World, web, side| {
            let rules = |tie| format!("Instances=2\nCanary=1\n{tie}");
            world.apply(&[
                ("side@", service(side, &rules("MachineOf=web@%i.service"))),
                ("web@", service(web, &rules("Conflicts=web@*"))),
            ]);
        };
        release(&mut world, "v1", "v1");
        world.run(10);
        release(&mut world, web, side);
        world.settle();
        world.break_machine("m1", Fault::PowerCut);
        world.run(70);
        let rollout = world.store.rollout.clone().unwrap();
        assert!(
            rollout.paused.is_empty() && rollout.blocked.is_some(),
            "{rollout:?}"
        );
        world.assert_a_new_leader_agrees();

        world.mend("m1");
        world.run(20);
        assert_eq!(world.store.rollout.unwrap().paused.len(), 1);
    }
}

#[test]
fn a_rollout_whose_canary_had_failed_before_it_is_blocked_and_not_paused() {
    let mut world = World::new(2);
    let web = |program| service(program, "Instances=2\nCanary=1");
    world.apply(&[("web@", web("v1"))]);
    world.run(10);
    world.want("web@1", Some(&web("bad")), State::Launched);
    world.run(10);
    // It ends up with the version that it has, and so is neither restarted nor blamed.
    world.apply(&[("web@", web("v2"))]);
    world.apply(&[("web@", web("bad"))]);
    world.run(20);
    let is_blocked = |world: &World| {
        let rollout = world.store.rollout.clone().unwrap();
        assert_eq!((rollout.stage, rollout.paused), (Stage::Rolling, vec![]));
        assert_eq!(rollout.blocked.unwrap().copy.unit, name("web@1"));
        world.assert_a_new_leader_agrees();
    };
    is_blocked(&world);
    for fault in [Fault::NoBus, Fault::Hold] {
        world.break_machine("m1", fault);
        world.run(10);
        is_blocked(&world);
        world.mend("m1");
        world.run(10);
        is_blocked(&world);
    }
}

#[test]
fn a_pause_outlasts_a_clean_shutdown_of_the_canarys_machine() {
    let mut world = World::new(2);
    for version in ["v1", "v2"] {
        let rules = "Instances=1\nGlobal=true\nCanary=1";
        world.apply(&[("web@", service(version, rules))]);
        world.run(30);
    }
    assert_eq!(world.up("web"), ["v2 m1", "v1 m2"]);
    world.break_machine("m1", Fault::Reboot);
    world.run(1);
    world.mend("m1");
    world.break_machine("m1", Fault::PowerCut);
    world.run(70);
    let rollout = world.store.rollout.unwrap();
    assert_eq!((rollout.paused.len(), rollout.blocked), (1, None));
}

/// Both instances have failed in an update that has nothing to go back to.
fn with_two_broken(rules: &str) -> World {
    let mut world = World::new(3);
    world.apply(&[("web@", service("v1", rules))]);
    world.run(10);
    world.ask(&Ask::Restart { unit: name("web@") });
    world.run(3);
    world.crash("web@1");
    world.crash("web@2");
    world.run(10);
    world.starts.clear();
    world
}

const TWO_AT_ONCE: &str = "Instances=3\nUpdateBatch=2\nCanary=1";

#[test]
fn an_instance_that_failed_in_an_earlier_turn_spreads_nothing_in_a_pause() {
    for is_drained in [true, false] {
        let mut world = with_two_broken(TWO_AT_ONCE);
        world.apply(&[("web@", service("v2", TWO_AT_ONCE))]);
        world.run(20);
        match is_drained {
            true => world.drain("m2", true),
            false => world.break_machine("m2", Fault::PowerCut),
        }
        world.run(60);
        assert_eq!(starts(&mut world), "web@1 v2, web@2 v1");
        world.assert_a_new_leader_agrees();
    }
}

#[test]
fn an_early_promotion_blames_no_version_for_an_earlier_failure() {
    let mut world = with_two_broken(TWO_AT_ONCE);
    world.apply(&[("web@", service("v2", TWO_AT_ONCE))]);
    let mut rollout = world.store.rollout.clone().unwrap();
    rollout.canaries.insert(name("other@"), 1);
    world.write_rollout(rollout);
    world.run(2);
    world.ask(&Ask::Promote { unit: name("web@") });
    world.run(30);
    assert_eq!((world.stage(), world.blamed), (Some(Stage::Done), false));
}
