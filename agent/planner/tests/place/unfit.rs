//! Machines that say that they cannot act.

use crate::rig::id;
use crate::world::{Fault, World, service};
use fleet_model::deploy::Stage;
use fleet_model::moves::Stay;
use fleet_model::{Reason, State};

fn start(world: &mut World, unit: &str, rules: &str) {
    world.want(unit, Some(&service("v1", rules)), State::Launched);
}

#[test]
fn it_takes_no_new_unit_and_no_failover() {
    for fault in [Fault::FullDisk, Fault::NoBus] {
        let mut world = World::new(3);
        start(&mut world, "web", "");
        world.run(1);
        world.break_machine("m2", fault);
        world.run(3);
        world.break_machine("m1", Fault::PowerCut);
        start(&mut world, "pinned", "MachineID=m2");
        world.settle();
        assert_eq!(world.plan("web").machines, [id("m3")]);
        let why = world.plan("pinned").pending.clone().unwrap();
        assert!(why.to_string().contains("it is broken"), "{why}");
        world.mend("m2");
        world.run(2);
        assert_eq!(world.up("pinned"), ["v1 m2"]);
    }
}

#[test]
fn what_it_could_not_load_goes_elsewhere_and_what_it_runs_stays() {
    for fault in [Fault::FullDisk, Fault::NoBus] {
        let mut world = World::new(1);
        start(&mut world, "old", "");
        world.run(7);
        world.break_machine("m1", fault);
        start(&mut world, "new", "");
        start(&mut world, "new-side", "MachineOf=new.service");
        start(&mut world, "tied", "Failover=no");
        world.run(5);
        assert_eq!(
            world.plan("new").machines,
            [id("m1")],
            "it has nowhere else to go"
        );
        world.join("m2");
        world.run(3);
        assert_eq!(world.up(""), ["v1 m2", "v1 m2", "v1 m1"]);
        assert_eq!(world.plan("tied").machines, [id("m1")]);
        world.assert_a_new_leader_agrees();
    }
}

#[test]
fn a_group_stays_while_a_member_runs_there() {
    let mut world = World::new(2);
    start(&mut world, "web", "");
    world.run(1);
    world.break_machine("m1", Fault::FullDisk);
    start(&mut world, "web-side", "MachineOf=web.service");
    world.run(9);
    assert_eq!(world.starts, ["web v1 m1"]);
}

#[test]
fn a_drain_leaves_it_only_if_it_can_stop_units() {
    let unfit = Reason::MachineUnfit { machine: id("m1") };
    for (fault, runs, stays) in [
        (Fault::FullDisk, "v1 m2", None),
        (Fault::NoBus, "v1 m1", Some(Stay::Nowhere { reason: unfit })),
    ] {
        let mut world = World::new(2);
        start(&mut world, "web", "");
        world.run(7);
        world.break_machine("m1", fault);
        world.run(3);
        world.drain("m1", true);
        world.run(9);
        assert_eq!(world.up("web"), [runs]);
        assert_eq!(world.plan("web").stays(), stays.as_ref());
    }
}

#[test]
fn a_rollout_does_the_rest_and_then_names_it() {
    let mut world = World::new(3);
    let files = |program| [("web@", service(program, "Instances=3"))];
    world.apply(&files("v1"));
    world.run(7);
    world.break_machine("m1", Fault::FullDisk);
    world.run(3);
    world.apply(&files("v2"));
    world.run(30);
    assert_eq!(world.up("web"), ["v1 m1", "v2 m2", "v2 m3"]);
    let blocked = world.store.rollout.clone().unwrap().blocked.unwrap();
    assert_eq!(blocked.reason, Reason::MachineUnfit { machine: id("m1") });

    world.drain("m1", true);
    world.run(10);
    assert_eq!(world.stage(), Some(Stage::Done));
}
