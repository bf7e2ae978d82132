//! Slices and handlers are wherever their users are.

use crate::rig::{id, name};
use crate::world::{Fault, World, service};
use fleet_model::deploy::Stage;
use fleet_model::moves::{self, Follow, News, Origin};
use fleet_model::{Cause, State};
use fleet_planner::deploy::Ask;
use fleet_planner::trigger;
use fleet_planner::verdict::{Moves, Obstacles};

const SLICE: &str = "[Slice]\nTasksMax=100\n";
const ALERT: &str = "[Service]\nType=oneshot\nExecStart=/alert\n";
const USES: &str = "[Unit]\nOnFailure=alert@%n.service\n[Service]\nSlice=shop.slice\n";

fn user(rules: &str) -> String {
    format!("{USES}{}", service("v1", rules))
}

fn shop(world: &mut World, slice: &str, rules: &str) {
    world.apply(&[
        ("shop.slice", slice.into()),
        ("alert@", ALERT.into()),
        ("web@", user(rules)),
    ]);
}

fn running(machines: usize, rules: &str) -> World {
    let mut world = World::new(machines);
    shop(&mut world, SLICE, rules);
    world.run(7);
    world
}

fn start(world: &mut World, unit: &str, text: &str) {
    world.want(unit, Some(text), State::Launched);
}

/// The machines that are assigned the unit, and not to give it up.
fn on<'a>(world: &'a World, unit: &str) -> Vec<&'a str> {
    let all = world.store.assignments.iter();
    let live = all.filter(|((_, other), it)| *other == name(unit) && it.withdrawn.is_none());
    live.map(|((id, _), _)| id.as_str()).collect()
}

#[track_caller]
fn assert_both_on(world: &World, machines: &[&str]) {
    assert_eq!(
        [on(world, "shop.slice"), on(world, "alert@")],
        [machines; 2]
    );
    world.assert_a_new_leader_agrees();
}

#[test]
fn companions_come_with_their_users_and_go_nowhere_else() {
    let mut world = World::new(3);
    shop(&mut world, SLICE, "Instances=2");
    world.settle();
    assert_both_on(&world, &["m1", "m2"]);
    assert_eq!(world.store.assignments.len(), 6);

    let template = name("web@");
    world.ask(&Ask::Scale { template, count: 3 });
    world.settle();
    assert_both_on(&world, &["m1", "m2", "m3"]);
}

#[test]
fn companions_follow_a_failover_and_leave_the_lost_machine() {
    let mut world = running(2, "Instances=1");
    world.break_machine("m1", Fault::PowerCut);
    world.settle();
    assert_both_on(&world, &["m2"]);
    assert_eq!(world.store.assignments.len(), 3);
}

#[test]
fn a_companion_leaves_a_drained_machine_only_after_its_last_user_has_stopped() {
    let mut world = running(1, "Instances=2");
    world.join("m2");
    world.drain("m1", true);
    for _ in 0..20 {
        world.run(1);
        let mut keys = world.store.assignments.keys();
        if keys.any(|(on, unit)| *on == id("m1") && unit.prefix() == "web") {
            assert_eq!(on(&world, "shop.slice")[0], "m1");
        }
    }
    assert_both_on(&world, &["m2"]);
    assert_eq!((world.store.assignments.len(), world.most_down), (4, 1));
}

#[test]
fn a_companion_stays_with_a_user_that_cannot_leave() {
    let mut world = World::new(2);
    start(
        &mut world,
        "shop.slice",
        &format!("{SLICE}[X-Fleet]\nMachineMetadata=role=web"),
    );
    world.run(1);
    start(&mut world, "db", &user("MachineID=m1"));
    world.run(7);
    world.starts.clear();
    world.drain("m1", true);
    world.run(10);
    assert_eq!(on(&world, "shop.slice"), ["m1", "m2"]);
    assert_eq!(world.starts, ["shop  m2"]);
}

#[test]
fn a_slice_that_leaves_users_behind_goes_where_the_rebalance_sends_it() {
    let mut world = World::new(1);
    let slice = format!("{SLICE}[X-Fleet]\nConflicts=other.slice");
    start(&mut world, "shop.slice", &slice);
    start(&mut world, "db", &user("MachineID=m1"));
    start(&mut world, "cache", &service("v1", "MachineID=m1"));
    world.run(7);
    world.join("m2");
    world.rebalance();
    // With these, the machine that the slice leaves is the emptier one.
    for unit in ["a", "b", "c"] {
        start(&mut world, unit, &service("v1", "MachineID=m2"));
    }
    world.run(7);
    assert_eq!(world.plan("shop.slice").machines, [id("m2")]);
    assert_eq!(world.plan("shop.slice").companions, [id("m1")]);
    assert_eq!(world.plan("shop.slice").moving(), None);
}

#[test]
fn a_companion_that_comes_later_goes_to_users_that_were_started_by_hand() {
    let mut world = World::new(3);
    start(&mut world, "a", &user(""));
    start(&mut world, "b", &user(""));
    world.run(7);
    start(&mut world, "shop.slice", SLICE);
    world.want("alert@", Some(ALERT), State::Inactive);
    world.run(1);
    assert_both_on(&world, &["m1", "m2"]);

    world.want("shop.slice", Some(SLICE), State::Inactive);
    world.want("alert@", None, State::Inactive);
    world.run(3);
    assert_eq!(
        (world.store.assignments.len(), world.store.plans.len()),
        (2, 2)
    );
}

#[test]
fn a_handler_that_is_launched_runs_once_and_is_loaded_beside_its_users() {
    let mut world = World::new(2);
    let text = format!(
        "[Unit]\nOnSuccess=next.service\n{}",
        service("v1", "Instances=2")
    );
    world.apply(&[("next", service("next", "")), ("web@", text)]);
    world.run(7);
    assert_eq!(on(&world, "next"), ["m1", "m2"]);
    assert_eq!(world.up("next"), ["next m1"]);
}

#[test]
fn handlers_bring_their_own_companions_but_do_not_keep_each_other() {
    let mut world = World::new(2);
    let names = |other| format!("[Unit]\nOnFailure={other}.service\n{ALERT}Slice=a-b.slice\n");
    world.want("ping", Some(&names("pong")), State::Loaded);
    world.want("pong", Some(&names("ping")), State::Loaded);
    start(&mut world, "a.slice", SLICE);
    start(
        &mut world,
        "web",
        &format!("[Unit]\nOnFailure=ping.service\n{}", service("v1", "")),
    );
    world.run(7);
    assert_eq!([on(&world, "pong"), on(&world, "a.slice")], [["m1"]; 2]);
    world.drain("m1", true);
    world.run(10);
    assert!(world.store.assignments.keys().all(|it| it.0 == id("m2")));
}

#[test]
fn a_companion_that_is_leaving_is_called_back_for_a_new_user() {
    let mut world = running(2, "Instances=2");
    world.want("web@2", None, State::Inactive);
    let cause = |world: &World| {
        let key = (id("m2"), name("shop.slice"));
        world.store.assignments[&key].withdrawn.clone()
    };
    world.run(2);
    assert_eq!(cause(&world), Some(Cause::Unused));
    start(&mut world, "db", &user("MachineID=m2"));
    world.settle();
    assert_eq!(cause(&world), None);
}

#[test]
fn a_new_version_of_a_companion_needs_no_turn_and_a_rollout_waits_for_it() {
    let mut world = running(3, "Instances=3");
    shop(&mut world, "[Slice]\nTasksMax=200\n", "Instances=3");
    world.settle();
    let slices = world
        .store
        .assignments
        .iter()
        .filter(|it| it.0.1 == name("shop.slice"));
    assert_eq!(
        slices
            .filter(|it| it.1.unit.text.as_str().contains("200"))
            .count(),
        3
    );
    assert_eq!(world.stage(), Some(Stage::Rolling));
    world.checks_budget = false;
    world.run(8);
    assert_eq!(world.stage(), Some(Stage::Done));
}

#[test]
fn users_that_no_longer_follow_their_slice_still_roll_one_at_a_time() {
    let mut world = running(2, "Instances=3\nMachineOf=shop.slice");
    shop(&mut world, SLICE, "Instances=3");
    world.run(30);
    assert_eq!((world.stage(), world.most_down), (Some(Stage::Done), 1));
    assert!(world.plan("shop.slice").only_companion);
}

#[test]
fn companions_wait_for_the_last_older_machine_and_then_restart_nothing() {
    let mut world = World::new(3);
    world.set_older("m3", true);
    start(&mut world, "shop.slice", SLICE);
    start(&mut world, "web", &user(""));
    world.run(7);
    assert_eq!(
        [on(&world, "shop.slice"), on(&world, "web")],
        [["m1"], ["m2"]]
    );

    world.starts.clear();
    world.set_older("m3", false);
    world.run(7);
    assert_eq!(on(&world, "shop.slice"), ["m1", "m2"]);
    assert_eq!(world.starts, ["shop  m2"]);

    world.drain("m1", true);
    world.run(3);
    let (name, from) = (name("shop.slice"), id("m1"));
    let stage = moves::Stage::of(&Origin { name, from }, Some(world.plan("shop.slice")));
    assert_eq!(stage, moves::Stage::Moved { to: id("m2") });
    assert_eq!(on(&world, "shop.slice"), ["m2"]);
}

#[test]
fn an_accepted_hold_keeps_the_companions_of_each_machine() {
    let mut world = running(2, "Instances=2");
    world.starts.clear();
    for machine in ["m1", "m2"] {
        world.break_machine(machine, Fault::Hold);
    }
    for (id, name) in std::mem::take(&mut world.store.assignments).into_keys() {
        world.cluster.set_assignment(&id, &name, None);
    }
    world.run(1);
    world.mend("m1");
    world.mend("m2");
    world.settle();
    assert_both_on(&world, &["m1", "m2"]);
    world.run(3);
    assert_eq!(world.starts, [""; 0]);
}

#[test]
fn one_more_user_costs_the_same_in_a_cluster_of_any_size() {
    let cost = |machines: usize| {
        let mut world = running(machines, &format!("Instances={machines}"));
        world.join("new");
        world.settle();
        let before = world.cluster.work();
        start(&mut world, "one", &user(""));
        world.run(7);
        assert_eq!(on(&world, "shop.slice").len(), machines + 1);
        world.want("one", None, State::Inactive);
        world.run(5);
        world.cluster.work() - before
    };
    assert_eq!(cost(60), cost(2));
}

/// Drains `m1`, and returns the units that the drain reports on. It must end.
fn drain_and_follow(world: &mut World, leaves_out_companions: bool) -> Vec<String> {
    let copies = world.store.assignments.iter().filter(|((on, _), it)| {
        *on == id("m1") && (!leaves_out_companions || Moves::concern(Some(it)))
    });
    let origin = |(from, name)| Origin { name, from };
    let mut moves = Moves::new(Follow {
        machines: vec![id("m1")],
        units: copies.map(|(key, _)| origin(key.clone())).collect(),
        ..Follow::default()
    });
    moves.set_drained(&id("m1"), true);
    world.drain("m1", true);
    world.run(20);
    for (name, plan) in &world.store.plans {
        moves.set_plan(name, Some(plan));
    }
    let (news, is_over) = moves.news(&Obstacles::default());
    assert!(is_over, "{news:?}");
    let unit = |news| match news {
        News::Unit { origin, .. } => Some(origin.name.stem().to_owned()),
        _ => None,
    };
    news.into_iter().filter_map(unit).collect()
}

#[test]
fn a_drain_ends_though_it_follows_a_template_that_is_only_submitted() {
    let mut world = World::new(2);
    world.want("alert@", Some(ALERT), State::Inactive);
    start(&mut world, "web", &user(""));
    world.run(7);
    assert_eq!(drain_and_follow(&mut world, false), ["alert@", "web"]);
    assert_eq!(on(&world, "alert@"), ["m2"]);
}

#[test]
fn a_drain_says_nothing_of_a_handler_that_runs_elsewhere_or_nowhere() {
    for rule in ["MachineID=m2", "MachineID=m9"] {
        let mut world = World::new(2);
        let web = format!("[Unit]\nOnFailure=mail.service\n{}", service("v1", ""));
        start(&mut world, "web", &web);
        world.run(1);
        start(&mut world, "mail", &service("v1", rule));
        world.run(7);
        assert!(on(&world, "mail").contains(&"m1"));
        assert_eq!(drain_and_follow(&mut world, true), ["web"], "{rule}");
    }
}

#[test]
fn a_trigger_runs_a_handler_on_one_machine_of_its_users() {
    let mut world = World::new(3);
    let web = service("v1", "Instances=2");
    let web = format!("[Unit]\nOnFailure=alert.service\n{web}");
    world.apply(&[("alert", ALERT.into()), ("web@", web)]);
    world.run(7);
    let (alert, plan) = (name("alert"), world.plan("alert"));
    let machines = |only: Option<&str>| {
        let unit = world.store.units.get(&alert);
        trigger::machines(&alert, unit, plan, only.map(id).as_ref()).map_err(|it| it.to_string())
    };
    assert_eq!(machines(None), Ok(vec![id("m1")]));
    assert_eq!(machines(Some("m2")), Ok(vec![id("m2")]));
    let refusal = machines(Some("m3")).unwrap_err();
    assert!(refusal.contains("is not on machine m3"), "{refusal}");
}
