//! The pace that all planned changes share.

use crate::rig::{TTL, id, name};
use crate::web::{APART, GLOBAL, TWO, apply, blocked, running};
use crate::world::{APP, Fault, World, service};
use fleet_model::deploy::Stage;
use fleet_model::{Reason, State};
use fleet_planner::deploy::Ask;

#[test]
fn going_back_in_mid_rollout_begins_with_the_instance_that_is_not_ready() {
    let mut world = running(2, TWO);
    apply(&mut world, "v2", TWO);
    world.run(10);
    apply(&mut world, "v1", TWO);
    world.run(30);
    let starts = ["web@1 v2 m1", "web@2 v2 m2", "web@2 v1 m2", "web@1 v1 m1"];
    assert_eq!(world.starts, starts);
}

#[test]
fn an_apply_in_mid_drain_begins_with_the_instance_that_is_moving() {
    let mut world = running(2, TWO);
    world.drain("m2", true);
    world.run(3);
    apply(&mut world, "v2", TWO);
    world.run(30);
    assert_eq!(world.starts, ["web@2 v1 m1", "web@2 v2 m1", "web@1 v2 m1"]);
}

#[test]
fn instances_that_are_all_still_starting_are_not_restarted_together() {
    let mut world = World::new(3);
    apply(&mut world, "v1", "Instances=3");
    world.run(2);
    apply(&mut world, "v2", "Instances=3");
    world.run(3);
    assert_eq!(world.up("web"), ["v2 m1", "v1 m2", "v1 m3"]);
}

#[test]
fn instances_that_have_failed_go_first_and_together() {
    let mut world = running(3, "Instances=3");
    for unit in ["web@2", "web@3"] {
        world.want(unit, Some(&service("bad", "")), State::Launched);
    }
    world.checks_budget = false;
    world.run(6);
    apply(&mut world, "v2", "Instances=3");
    world.run(4);
    assert_eq!(world.up("web"), ["v1 m1", "v2 m2", "v2 m3"]);
    world.run(10);
    assert_eq!(world.stage(), Some(Stage::Done));
}

#[test]
fn an_instance_that_has_failed_holds_up_no_drain_of_another() {
    let mut world = running(3, TWO);
    world.want("web@2", Some(&service("bad", "")), State::Launched);
    world.checks_budget = false;
    world.run(6);
    world.drain("m1", true);
    world.run(3);
    assert_eq!(world.up("web"), ["v1 m3"]);
}

#[test]
fn a_change_waits_for_an_instance_that_is_failing_over() {
    let mut world = running(3, TWO);
    world.break_machine("m2", Fault::PowerCut);
    world.drain("m1", true);
    world.run(5);
    assert_eq!(world.up("web"), ["v1 m1", "v1 m3"]);
    world.run(5);
    assert_eq!(world.up("web"), ["v1 m3", "v1 m3"]);
}

#[test]
fn moves_use_the_whole_batch() {
    for leave in [
        |world: &mut World| world.drain("m1", true),
        |world: &mut World| world.set_metadata("m1", "role", "db"),
    ] {
        let mut world = running(1, "Instances=5\nUpdateBatch=2\nMachineMetadata=role=web");
        world.join("m2");
        leave(&mut world);
        world.run(25);
        assert_eq!(world.up("web"), ["v1 m2"; 5]);
        assert_eq!(world.most_down, 2);
    }
}

#[test]
fn instances_that_no_machine_suits_any_more_all_leave() {
    let mut world = running(1, "Instances=3\nMachineMetadata=role=web");
    world.checks_budget = false;
    world.set_metadata("m1", "role", "db");
    world.run(10);
    assert_eq!(world.up("web"), [""; 0]);
    assert!(world.store.plans.values().all(|it| it.travel.is_none()));
}

#[test]
fn instances_that_were_born_in_a_failed_rollout_go_back_one_at_a_time() {
    let mut world = running(2, TWO);
    let files = |last| [("web@", service("v2", TWO)), ("zed", service(last, ""))];
    world.apply(&[("zed", service("v1", ""))]);
    world.apply(&files("v1"));
    let template = name("web@");
    world.ask(&Ask::Scale { template, count: 5 });
    world.run(7);
    world.apply(&[("zed", service("bad", ""))]);
    world.run(20);
    assert_eq!(world.stage(), Some(Stage::GoingBack));
    world.run(30);
    assert_eq!(world.stage(), Some(Stage::RolledBack));
    assert!(world.up("web").iter().all(|it| it.starts_with("v1")));
}

#[test]
fn an_instance_that_fails_over_to_the_new_version_goes_by_its_rules() {
    let mut world = running(3, TWO);
    apply(&mut world, "v2", "Instances=2\nFailover=fenced");
    world.run(1);
    world.break_machine("m2", Fault::PowerCut);
    world.settle();
    assert!(world.store.assignments[&(id("m3"), name("web@2"))].fenced);
}

/// Both copies had their turn, and the engine has yet to hear that they are ready.
fn ready_together() -> World {
    let mut world = World::new(2);
    apply(&mut world, "bad", GLOBAL);
    world.run(4);
    apply(&mut world, "v2", GLOBAL);
    world.run(1);
    (0..6).for_each(|_| world.run_machines());
    world
}

#[test]
fn copies_that_became_ready_together_take_turns_again() {
    let mut world = ready_together();
    apply(&mut world, "v3", GLOBAL);
    world.run(3);
    assert_eq!(world.up("web"), ["v3 m1", "v2 m2"]);
}

#[test]
fn copies_whose_agents_have_yet_to_report_take_turns_again() {
    let mut world = ready_together();
    let set_unreported = |world: &mut World, is_unreported| {
        for machine in ["m1", "m2"] {
            world.set_unreported(machine, is_unreported);
        }
    };
    set_unreported(&mut world, true);
    apply(&mut world, "v3", GLOBAL);
    world.settle();
    set_unreported(&mut world, false);
    world.run(3);
    assert_eq!(world.up("web"), ["v3 m1", "v2 m2"]);
}

#[test]
fn a_version_that_is_pinned_elsewhere_waits_for_a_sidekick_that_is_set_aside() {
    let mut world = World::new(2);
    world.apply(&[("web", service("v1", ""))]);
    let side = service("side", "MachineOf=web.service");
    world.want("side", Some(&side), State::Launched);
    world.run(7);
    world.cluster.set_aside(&name("side"), true);
    world.apply(&[("web", service("v2", "MachineID=m2"))]);
    world.run(10);
    assert_eq!(world.up("web"), ["v1 m1"]);
    assert!(matches!(blocked(&world), Some(Reason::SetAside { .. })));
    world.cluster.set_aside(&name("side"), false);
    world.run(20);
    assert_eq!(world.up("web"), ["v2 m2"]);
}

#[test]
fn copies_on_machines_that_are_silent_or_held_take_turns_again() {
    for fault in [Fault::Partition, Fault::Hold] {
        let mut world = ready_together();
        for machine in ["m1", "m2"] {
            world.break_machine(machine, fault);
        }
        apply(&mut world, "v3", GLOBAL);
        world.settle();
        for machine in ["m1", "m2"] {
            world.mend(machine);
        }
        world.run(4);
        assert_eq!(world.up("web"), ["v3 m1", "v2 m2"], "{fault:?}");
    }
}

#[test]
fn an_instance_in_mid_update_counts_though_its_record_cannot_be_read() {
    let mut world = running(2, TWO);
    apply(&mut world, "v2", TWO);
    world.run(2);
    world.cluster.set_unit(&name("web@1"), None);
    world.cluster.set_aside(&name("web@1"), true);
    world.run(3);
    assert_eq!(world.up("web"), ["v2 m1", "v1 m2"]);
    world.run(5);
    assert_eq!(world.up("web"), ["v2 m1", "v2 m2"]);
}

#[test]
fn an_update_counts_though_the_plan_has_no_record_of_it() {
    for fault in [None, Some(Fault::PowerCut), Some(Fault::Hold)] {
        let mut world = running(2, GLOBAL);
        apply(&mut world, "v2", GLOBAL);
        world.run(2);
        world
            .store
            .plans
            .values_mut()
            .for_each(|it| it.travel = None);
        world.cluster = world.reload();
        fault
            .into_iter()
            .for_each(|it| world.break_machine("m1", it));
        world.run(3);
        assert!(world.up("web").contains(&"v1 m2".into()), "{fault:?}");
    }
}

#[test]
fn a_rollout_waits_one_ttl_for_a_machine_that_goes_down_in_mid_update() {
    for rules in [APART, GLOBAL] {
        let mut world = running(2, rules);
        apply(&mut world, "v2", rules);
        world.run(3);
        world.break_machine("m1", Fault::PowerCut);
        world.run(TTL.as_secs() - 1);
        assert_eq!(world.up("web"), ["v1 m2"]);
        world.run(10);
        assert_eq!(world.up("web"), ["v2 m2"]);
        assert_eq!(world.stage(), Some(Stage::Done));
    }
}

#[test]
fn machines_that_missed_a_rollout_take_turns_when_they_are_back() {
    let mut world = running(3, GLOBAL);
    let absent = ["m2", "m3"];
    absent
        .into_iter()
        .for_each(|it| world.break_machine(it, Fault::Partition));
    apply(&mut world, "v2", GLOBAL);
    world.run(10);
    assert_eq!(world.stage(), Some(Stage::Done));

    absent.into_iter().for_each(|it| world.mend(it));
    world.run(4);
    assert_eq!(world.up("web"), ["v2 m1", "v2 m2", "v1 m3"]);
    world.run(10);
    assert_eq!(world.up("web"), ["v2 m1", "v2 m2", "v2 m3"]);
}

#[test]
fn a_hold_in_mid_update_keeps_the_other_instance_up_and_says_so() {
    let mut world = running(2, TWO);
    apply(&mut world, "v2", TWO);
    world.run(1);
    world.break_machine("m1", Fault::Hold);
    world.run(60);
    assert_eq!(world.up("web"), ["v1 m2"]);
    let machine = id("m1");
    assert_eq!(blocked(&world), Some(Reason::MachineOnHold { machine }));
    world.mend("m1");
    world.run(20);
    assert_eq!(world.stage(), Some(Stage::Done));
}

#[test]
fn a_rollout_that_is_set_aside_stands_still_and_its_units_fail_over_as_they_are() {
    for fault in [Fault::PowerCut, Fault::Reboot] {
        let mut world = running(4, "Instances=3");
        apply(&mut world, "v2", "Instances=3");
        world.run(3);
        world.cluster = world.reload();
        world.cluster.set_rollout(APP, None);
        world.cluster.set_rollout_aside(APP, true);
        world.break_machine("m1", fault);
        world.break_machine("m2", fault);
        world.run(30);
        let programs: Vec<_> = world
            .up("web")
            .iter()
            .map(|it| it[..2].to_owned())
            .collect();
        assert_eq!(programs, ["v2", "v1", "v1"], "{fault:?}");

        world.cluster.set_rollout(APP, world.store.rollout.clone());
        world.cluster.set_rollout_aside(APP, false);
        world.run(30);
        assert!(world.up("web").iter().all(|it| it.starts_with("v2")));
    }
}

#[test]
fn a_rollout_waits_for_the_failover_of_a_fenced_unit() {
    let rules = "Instances=1\nFailover=fenced";
    let mut world = running(2, rules);
    world.break_machine("m1", Fault::PowerCut);
    apply(&mut world, "bad", rules);
    world.run(TTL.as_secs() * 3);
    assert_eq!(world.stage(), Some(Stage::RolledBack));
    assert_eq!(world.up("web"), ["v1 m2"]);
}

#[test]
fn going_back_to_a_version_that_fails_spares_the_instances_that_serve() {
    let mut world = World::new(3);
    apply(&mut world, "bad", GLOBAL);
    world.run(4);
    apply(&mut world, "v2", GLOBAL);
    world.run(10);
    let mut rollout = world.store.rollout.clone().unwrap();
    rollout.stage = Stage::Failed;
    world.write_rollout(rollout);
    world.run(60);
    assert_eq!(world.up("web"), ["v2 m2", "v2 m3"]);
    assert!(matches!(blocked(&world), Some(Reason::Failed { .. })));

    apply(&mut world, "v3", GLOBAL);
    world.run(30);
    assert_eq!(world.up("web"), ["v3 m1", "v3 m2", "v3 m3"]);
}

#[test]
fn a_global_unit_leaves_no_machine_before_its_version_is_tried_on_another() {
    let mut world = running(3, GLOBAL);
    world.set_metadata("m3", "role", "db");
    apply(
        &mut world,
        "bad",
        &format!("{GLOBAL}\nMachineMetadata=role=db"),
    );
    world.run(30);
    assert_eq!(world.starts, ["web@1 bad m3", "web@1 v1 m3"]);
}

#[test]
fn a_start_that_changes_nothing_lets_no_instance_leave_before_another_is_ready() {
    let mut world = running(3, TWO);
    world.break_machine("m2", Fault::PowerCut);
    world.drain("m1", true);
    world.run(2);
    let (web, serial) = (name("web@1"), 99);
    world.write_unit(&web, Some(world.store.units[&web].started(serial)));
    world.run(3);
    assert_eq!(world.up("web"), ["v1 m1", "v1 m3"]);
}

#[test]
fn an_instance_that_fails_on_arrival_counts_until_it_has_gone_back() {
    let mut world = World::new(2);
    world.want("web@1", Some(&service("v1", "")), State::Launched);
    world.apply(&[("web@2", service("v1", ""))]);
    world.run(7);
    world.join("m3");
    world.drain("m2", true);
    world.settle();
    world.apply(&[("web@2", service("bad", ""))]);
    world.drain("m2", false);
    world.drain("m1", true);
    world.run(40);
    assert_eq!(
        (world.most_down, world.stage()),
        (1, Some(Stage::RolledBack))
    );
    assert_eq!(world.up("web"), ["v1 m2", "v1 m3"]);
}

#[test]
fn an_instance_that_is_replaced_by_hand_keeps_no_other_from_going_back() {
    let mut world = running(2, TWO);
    world.checks_budget = false;
    apply(&mut world, "v2", TWO);
    world.run(10);
    apply(&mut world, "v1", TWO);
    world.settle();
    let nowhere = service("v3", "MachineMetadata=role=none");
    world.want("web@2", Some(&nowhere), State::Launched);
    world.run(30);
    assert_eq!(world.up("web"), ["v1 m1"]);
}

#[test]
fn two_sidekicks_that_have_failed_beside_their_leads_both_go_back() {
    let mut world = World::new(3);
    let release = |world: &mut World, version| {
        let follows = "Instances=3\nMachineOf=web@%i.service";
        world.apply(&[
            ("side@", service(version, follows)),
            ("web@", service("v1", "Instances=3")),
        ]);
    };
    release(&mut world, "v1");
    world.run(10);
    release(&mut world, "v2");
    world.run(15);
    for sidekick in ["side@1", "side@2"] {
        world.crash(sidekick);
    }
    world.run(60);
    assert_eq!(world.stage(), Some(Stage::RolledBack));
    assert_eq!(world.up("side"), ["v1 m1", "v1 m2", "v1 m3"]);
}

#[test]
fn a_sidekicks_move_that_waited_for_another_instance_to_go_back_is_made() {
    let mut world = World::new(3);
    let near = "MachineOf=web@1.service\nMachineMetadata=role=web";
    apply(&mut world, "v1", TWO);
    world.want("side@1", Some(&service("v1", near)), State::Launched);
    world.run(10);
    world.want("web@1", Some(&service("own", "")), State::Launched);
    world.run(10);
    world.apply(&[("web@2", service("bad", ""))]);
    while (world.store.statuses.values()).all(|it| it.reason().is_none()) {
        world.settle();
        world.run_machines();
    }
    world.set_metadata("m1", "role", "db");
    world.run(60);
    assert_eq!(world.up("side"), [""; 0]);
}
