//! `Port=` and `ForwardTo=`.

use super::{start, starts, why};
use crate::rig::name;
use crate::world::{World, service};
use fleet_model::State;
use fleet_model::deploy::Stage;

#[test]
fn a_fixed_port_is_free_only_once_its_unit_has_stopped() {
    let mut world = World::new(1);
    start(&mut world, "a", "v1", "Port=80");
    start(&mut world, "auto", "v1", "Port=auto");
    world.run(2);
    start(&mut world, "b", "v1", "Port=auto\nPort=web:80");
    world.run(2);
    assert!(why(&world, "b").contains("sharing Port=80 with a.service excludes m1"));

    world.want("a", None, State::Inactive);
    world.settle();
    assert!(why(&world, "b").contains("a.service (stopping)"));
    world.run(4);
    assert_eq!(starts(&mut world), "a v1, auto v1, b v1");
}

#[test]
fn an_older_machine_gets_no_unit_with_these_keys() {
    let mut world = World::new(1);
    world.set_older("m1", true);
    start(&mut world, "a", "v1", "Port=auto");
    world.run(2);
    assert!(why(&world, "a").contains("running an older release"));
    world.set_older("m1", false);
    world.run(2);
    assert_eq!(starts(&mut world), "a v1");
}

/// The world takes a service for a socket.
fn route(world: &mut World, front: &str, blue: &str, green: &str) {
    world.apply(&[
        (
            "front",
            service("v1", &format!("ForwardTo={front}.service")),
        ),
        ("blue", service("v1", blue)),
        ("green", service(green, "Port=auto")),
    ]);
    world.run(40);
}

fn given(world: &World, unit: &str) -> String {
    let mut all = world.store.assignments.iter();
    let (_, assignment) = all.find(|((_, it), _)| *it == name(unit)).unwrap();
    assignment.unit.text.as_str().to_owned()
}

#[test]
fn a_forwarder_keeps_its_target_until_the_new_one_serves() {
    let mut world = World::new(1);
    route(&mut world, "blue", "Port=auto", "bad");
    route(&mut world, "green", "Port=auto", "bad");
    assert!(given(&world, "front").contains("blue"));
    assert!(world.store.rollout.as_ref().unwrap().blocked.is_some());
    route(&mut world, "green", "Port=auto", "v1");
    assert!(given(&world, "front").contains("green"));
}

#[test]
fn a_port_is_dropped_only_when_nothing_forwards_to_it() {
    let mut world = World::new(1);
    route(&mut world, "blue", "Port=auto", "v1");
    route(&mut world, "blue", "", "v1");
    assert!(given(&world, "blue").contains("Port="));
    let blocked = world.store.rollout.as_ref().unwrap().blocked.as_ref();
    assert!(
        blocked
            .unwrap()
            .reason
            .to_string()
            .contains("ForwardTo=blue.service")
    );
    route(&mut world, "green", "", "v1");
    assert!(!given(&world, "blue").contains("Port="));
    assert_eq!(world.stage(), Some(Stage::Done));
}
