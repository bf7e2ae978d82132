//! All machines have the new code before a rollout stops anything.

use crate::rig::{id, name};
use crate::world::{Fault, World, service};
use fleet_model::Reason;
use fleet_model::artifact::Fetched;
use fleet_model::deploy::Stage;

fn apply(world: &mut World, digit: &str) {
    let rules = format!(
        "Instances=3\nArtifact=http://h/a sha256:{}",
        digit.repeat(64)
    );
    world.apply(&[("web@", service(&format!("v{digit}"), &rules))]);
    world.run(7);
}

/// Three instances run, and two of their machines have fetched the next version's code.
fn fetching() -> World {
    let mut world = World::new(3);
    apply(&mut world, "1");
    world.starts.clear();
    apply(&mut world, "2");
    answer(&mut world, 1, None);
    answer(&mut world, 2, None);
    world.run(7);
    assert_eq!(world.starts, [""; 0]);
    assert_eq!(world.store.rollout.as_ref().unwrap().fetching.len(), 1);
    world
}

fn answer(world: &mut World, number: u32, failure: Option<Reason>) {
    let key = (id(&format!("m{number}")), name(&format!("web@{number}")));
    let artifact = *world.store.assignments[&key].next_artifact.clone().unwrap();
    let mut status = world.store.statuses[&key].clone();
    status.next_artifact = Some(Fetched { artifact, failure }.into());
    world.write_status(&key.0, &key.1, Some(status));
}

#[track_caller]
fn assert_ends(mut world: World, stage: Stage, up: [&str; 3]) -> World {
    world.run(90);
    assert_eq!(world.store.rollout.as_ref().unwrap().stage, stage);
    assert_eq!(world.up("web"), up);
    assert!(
        world
            .store
            .assignments
            .values()
            .all(|it| it.next_artifact.is_none())
    );
    world
}

#[test]
fn the_first_turn_follows_the_last_answer() {
    let mut world = fetching();
    answer(&mut world, 3, None);
    assert_ends(world, Stage::Done, ["v2 m1", "v2 m2", "v2 m3"]);
}

#[test]
fn one_machine_that_cannot_fetch_fails_the_rollout_with_no_stop() {
    let mut world = fetching();
    let (asset, error) = ("the artifact".into(), "no room".into());
    answer(&mut world, 3, Some(Reason::AssetFailed { asset, error }));
    let world = assert_ends(world, Stage::RolledBack, ["v1 m1", "v1 m2", "v1 m3"]);
    assert_eq!(world.starts, [""; 0]);
}

#[test]
fn a_machine_that_is_lost_is_not_waited_for() {
    let mut world = fetching();
    world.break_machine("m3", Fault::PowerCut);
    assert_ends(world, Stage::Done, ["v2 m1", "v2 m2", "v2 m1"]);
}
