//! A cluster that is rebuilt from its records looks at every unit. If it decides anything, the
//! agenda of the one that followed the changes has failed to wake a unit.

use crate::rig::name;
use crate::world::{Fault, World, service};
use fleet_model::State;
use fleet_planner::deploy::Ask;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

const MACHINES: [&str; 3] = ["m1", "m2", "m3"];
const UNITS: [&str; 8] = ["a", "b", "c", "db@1", "db@2", "db@3", "web@1", "s.slice"];
const SETTINGS: [&str; 6] = [
    "[Service]\nSlice=s.slice\n",
    "[Unit]\nOnFailure=b.service\n",
    "[Unit]\nOnSuccess=web@%p.service c.service\n",
    "[Unit]\nRequires=a.service\nX-FallsWith=a.service\n",
    "[Unit]\nPartOf=web@1.service\nX-FallsWith=web@1.service\n",
    "[Install]\nRequiredBy=a.service\n",
];
const RULES: [&str; 26] = [
    "MachineOf=s.slice",
    "MachineOf=a.service",
    "MachineOf=b.service",
    "MachineOf=db@*",
    "MachineOf=*@1.service",
    "MachineOf=db@%i.service",
    "Conflicts=db@*",
    "Conflicts=a.service web@*",
    "Replaces=b.service",
    "Replaces=db@*",
    "MachineID=m2",
    "MachineMetadata=role=web",
    "ReserveMemory=3G",
    "ReserveMemory=1G",
    "Global=true",
    "Failover=no",
    "MoveAfterFailures=1",
    "Port=80",
    "Port=81",
    "StartAfter=a.service",
    "StartAfter=db@.service",
    "StartAfter=web@.service",
    "Discover=b.service",
    "Canary=1",
    "RunOnce=yes",
    "ForwardTo=web@.service",
];

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a case has few steps")]
enum Step {
    Want(&'static str, Option<String>, State),
    Apply(String),
    Scale(u32),
    /// It may be refused.
    Ask(Ask),
    Drain(&'static str, bool),
    Role(&'static str, &'static str),
    Rebalance,
    Break(&'static str, Fault),
    Mend(&'static str),
    Older(&'static str, bool),
}

/// A unit's text, which the API would accept for any of the units.
fn text(more: &'static str) -> impl Strategy<Value = String> {
    let programs = select(&["v1", "v2", "v3", "bad"][..]);
    let parts = (
        programs,
        subsequence(&RULES[..], 0..3),
        subsequence(&SETTINGS[..], 0..3),
    );
    let texts = parts.prop_map(move |(it, rules, settings)| {
        settings.concat() + &service(it, &(rules.join("\n") + more))
    });
    texts.prop_filter("valid rules", |text| {
        let file = crate::world::content(text).file();
        fleet_model::Rules::validate(&name("db@1"), &file).is_ok()
    })
}

fn step() -> impl Strategy<Value = Step> {
    use {Fault::*, State::*};
    let (machine, unit) = (|| select(&MACHINES[..]), || select(&UNITS[..]));
    let state = select(&[Launched, Launched, Launched, Loaded, Inactive][..]);
    let fault = select(&[Reboot, PowerCut, Partition, FullDisk, NoBus, Hold][..]);
    prop_oneof![
        8 => (unit(), text(""), state).prop_map(|(a, b, c)| Step::Want(a, Some(b), c)),
        1 => unit().prop_map(|unit| Step::Want(unit, None, Inactive)),
        3 => text("\nInstances=3").prop_map(Step::Apply),
        1 => (0..5u32).prop_map(Step::Scale),
        2 => (machine(), any::<bool>()).prop_map(|(a, b)| Step::Drain(a, b)),
        2 => (machine(), select(&["web", "db"][..])).prop_map(|(a, b)| Step::Role(a, b)),
        1 => Just(Step::Rebalance),
        1 => Just(Step::Ask(Ask::Promote { unit: name("web@") })),
        1 => Just(Step::Ask(Ask::Restart { unit: name("web@") })),
        2 => (machine(), fault).prop_map(|(a, b)| Step::Break(a, b)),
        3 => machine().prop_map(Step::Mend),
        1 => (machine(), any::<bool>()).prop_map(|(a, b)| Step::Older(a, b)),
    ]
}

fn take(world: &mut World, step: Step) {
    let template = name("web@");
    match step {
        Step::Want(unit, text, state) => world.want(unit, text.as_deref(), state),
        Step::Apply(text) => world.apply(&[("web@", text)]),
        Step::Scale(count) if world.store.units.contains_key(&template) => {
            world.ask(&Ask::Scale { template, count })
        }
        Step::Scale(_) => {}
        Step::Ask(ask) => drop(world.try_ask(&ask)),
        Step::Drain(machine, drained) => world.drain(machine, drained),
        Step::Role(machine, role) => world.set_metadata(machine, "role", role),
        Step::Rebalance => world.rebalance(),
        Step::Break(machine, fault) => world.break_machine(machine, fault),
        Step::Mend(machine) => world.mend(machine),
        Step::Older(machine, is_older) => world.set_older(machine, is_older),
    }
}

/// Each step is followed by so many seconds.
#[track_caller]
fn agrees(steps: impl IntoIterator<Item = (Step, u64)>) {
    let mut world = World::new(MACHINES.len());
    world.checks_budget = false;
    for (step, seconds) in steps {
        take(&mut world, step);
        world.run(seconds);
        world.assert_a_new_leader_agrees();
    }
}

proptest! {
    // `PROPTEST_CASES` raises the number of cases.
    #![proptest_config(ProptestConfig { failure_persistence: None, max_shrink_iters: 300, ..ProptestConfig::default() })]

    #[test]
    fn a_cluster_that_is_rebuilt_from_its_records_decides_nothing_more(
        steps in prop::collection::vec((step(), select(&[0, 0, 1, 1, 2, 7u64][..])), 1..40),
    ) {
        agrees(steps);
    }
}

fn start(unit: &'static str, rules: &str) -> Step {
    Step::Want(unit, Some(service("v1", rules)), State::Launched)
}

fn unload(unit: &'static str) -> Step {
    Step::Want(unit, Some(service("v1", "")), State::Inactive)
}

fn apply(program: &str, rules: &str) -> Step {
    Step::Apply(service(program, &format!("{rules}\nInstances=3")))
}

#[test]
fn a_new_leader_does_not_wait_again_for_a_machine_that_a_copy_needs_to_go_back() {
    agrees([
        (start("a", ""), 0),
        (start("b", ""), 0),
        (apply("v2", ""), 0),
        (apply("v1", ""), 0),
        (Step::Break("m2", Fault::PowerCut), 7),
        (apply("bad", ""), 14),
        (start("web@1", "MachineID=m2"), 9),
    ]);
}

#[test]
fn a_copy_on_a_lost_machine_waits_by_the_rules_of_its_new_version() {
    agrees([
        (apply("v1", ""), 0),
        (apply("v1", "Conflicts=a.service web@*"), 0),
        (Step::Break("m2", Fault::PowerCut), 0),
        (start("a", ""), 0),
    ]);
}

#[test]
fn a_copy_that_waits_for_its_turn_notices_that_its_old_peer_is_unloaded() {
    agrees([
        (start("a", "Global=true"), 0),
        (apply("v1", "MachineOf=a.service"), 0),
        (Step::Break("m1", Fault::Hold), 0),
        (apply("v1", ""), 0),
        (start("a", ""), 0),
        (unload("a"), 0),
    ]);
}

#[test]
fn each_copy_of_a_unit_that_was_global_goes_by_the_rules_of_its_own_version() {
    agrees([
        (apply("v1", ""), 0),
        (start("a", ""), 2),
        (Step::Drain("m1", true), 0),
        (Step::Drain("m1", false), 0),
        (apply("v1", "ReserveMemory=1G\nGlobal=true"), 0),
        (start("a", ""), 0),
        (apply("v1", "Replaces=db@*"), 0),
        (start("a", "ReserveMemory=3G"), 0),
    ]);
}

#[test]
fn a_rollout_notices_that_an_unfit_machine_no_longer_suits_a_displaced_copy() {
    agrees([
        (start("db@2", ""), 0),
        (start("a", ""), 0),
        (Step::Break("m1", Fault::Reboot), 1),
        (apply("v1", ""), 0),
        (apply("v1", "Replaces=db@*"), 1),
        (Step::Break("m3", Fault::FullDisk), 0),
        (apply("v1", "MachineOf=db@*"), 2),
        (unload("db@2"), 0),
    ]);
}

#[test]
fn a_rollout_notices_room_for_the_new_version_of_a_global_unit() {
    agrees([
        (start("b", "ReserveMemory=1G\nGlobal=true"), 0),
        (apply("bad", ""), 0),
        (start("a", "ReserveMemory=1G"), 7),
        (apply("v1", "ReserveMemory=3G\nGlobal=true"), 1),
        (unload("a"), 0),
    ]);
}

const NEEDS_A: &str = "[Unit]\nRequires=a.service\nX-FallsWith=a.service\n";

fn apply_with(settings: &str) -> Step {
    Step::Apply(settings.to_owned() + &service("v1", "Instances=3"))
}

#[test]
fn a_move_that_lets_dependents_go_first_notices_that_the_chain_to_them_is_gone() {
    let slice = NEEDS_A.to_owned() + &service("v1", "MachineOf=a.service");
    agrees([
        (start("c", ""), 0),
        (apply("v1", ""), 0),
        (apply_with("[Service]\nSlice=s.slice\n"), 1),
        (start("a", ""), 0),
        (Step::Drain("m1", true), 17),
        (start("b", ""), 1),
        (start("db@1", ""), 2),
        (Step::Want("s.slice", Some(slice), State::Launched), 0),
        (Step::Break("m1", Fault::PowerCut), 0),
        (Step::Drain("m2", true), 0),
        (start("s.slice", ""), 0),
    ]);
}

#[test]
fn a_move_with_nowhere_to_go_notices_that_its_dependents_have_used_up_their_budget() {
    agrees([
        (Step::Break("m1", Fault::PowerCut), 0),
        (Step::Break("m3", Fault::FullDisk), 0),
        (start("db@1", ""), 0),
        (apply_with(NEEDS_A), 7),
        (start("a", ""), 0),
        (Step::Drain("m2", true), 7),
        (apply("v1", ""), 0),
        (apply("v1", "Conflicts=db@*"), 0),
        (start("b", ""), 2),
    ]);
}

#[test]
fn a_copy_that_went_back_long_ago_gets_its_time_again_when_it_is_restarted() {
    agrees([
        (apply_with(NEEDS_A), 0),
        (apply_with("[Service]\nSlice=s.slice\n"), 0),
        (start("db@3", ""), 0),
        (Step::Break("m3", Fault::PowerCut), 0),
        (apply("v1", "MachineOf=b.service"), 8),
        (start("a", ""), 2),
        (Step::Break("m2", Fault::NoBus), 16),
        (start("a", "MachineOf=db@*"), 7),
        (unload("db@3"), 1),
        (start("a", ""), 2),
        (start("b", ""), 1),
    ]);
}

#[test]
fn a_queued_move_notices_that_a_fallen_instance_no_longer_waits_for_its_cause() {
    let part = "[Unit]\nPartOf=web@1.service\nX-FallsWith=web@1.service\n".to_owned();
    let part = part + &service("bad", "");
    agrees([
        (start("b", ""), 0),
        (start("db@2", ""), 2),
        (apply("v1", "Global=true"), 2),
        (start("a", ""), 1),
        (Step::Want("db@3", Some(part), State::Launched), 2),
        (apply("v1", ""), 1),
        (Step::Drain("m2", true), 1),
    ]);
}

#[test]
fn an_instance_that_is_stuck_is_named_though_another_budget_only_calls_for_a_wait() {
    agrees([
        (start("db@1", "Failover=no"), 0),
        (start("db@2", "MachineOf=db@*"), 0),
        (apply("v1", "MachineOf=db@%i.service"), 0),
        (Step::Break("m1", Fault::PowerCut), 2),
        (apply("bad", ""), 7),
        (start("a", ""), 21),
    ]);
}

#[test]
fn a_template_that_starts_after_itself_does_not_keep_the_engine_busy() {
    agrees([
        (apply("v1", ""), 7),
        (apply("v1", "StartAfter=web@.service"), 7),
    ]);
}

#[test]
fn a_global_unit_gives_a_new_machine_an_old_version_only_if_that_suits_it() {
    for old in ["", "\nGlobal=true"] {
        agrees([
            (start("db@1", ""), 0),
            (apply("v1", &format!("Conflicts=db@*{old}")), 0),
            (apply("v1", "Global=true\nStartAfter=a.service"), 0),
        ]);
    }
}

#[test]
fn a_copy_that_goes_back_is_not_timed_while_its_start_is_held() {
    agrees([
        (apply("v1", "StartAfter=a.service"), 0),
        (apply("v1", "MachineOf=a.service"), 2),
        (Step::Want("a", Some(service("v1", "")), State::Loaded), 25),
        (start("a", ""), 10),
    ]);
}

#[test]
fn a_rollout_that_drops_a_port_notices_a_new_user_of_it() {
    agrees([
        (apply("v1", "Port=81"), 0),
        (start("a", ""), 0),
        (start("db@1", ""), 0),
        (apply("v1", "StartAfter=db@.service"), 1),
        (start("a", "ForwardTo=web@.service"), 0),
    ]);
}

#[test]
fn a_copy_in_mid_update_notices_that_the_canary_has_left_the_rollout() {
    agrees([
        (apply("bad", "MoveAfterFailures=1"), 0),
        (Step::Break("m2", Fault::Reboot), 2),
        (Step::Scale(2), 1),
        (Step::Break("m1", Fault::Reboot), 7),
        (apply("v1", ""), 0),
        (start("a", ""), 2),
        (apply("v1", "MachineID=m2\nCanary=1"), 0),
        (start("web@1", ""), 0),
    ]);
}

#[test]
fn a_template_that_becomes_a_companion_forgets_the_version_that_it_had() {
    let handled = "[Unit]\nOnSuccess=web@%p.service c.service\n".to_owned();
    agrees([
        (Step::Older("m2", true), 0),
        (apply("v1", ""), 0),
        (
            Step::Apply(handled + &service("v1", "Canary=1\nInstances=3")),
            0,
        ),
        (Step::Older("m2", false), 1),
    ]);
}

#[test]
fn an_updated_copy_on_a_lost_machine_keeps_its_version_under_a_new_leader() {
    let part = "[Unit]\nPartOf=web@1.service\nX-FallsWith=web@1.service\n".to_owned();
    agrees([
        (Step::Break("m1", Fault::PowerCut), 0),
        (apply("v1", ""), 0),
        (Step::Older("m2", true), 0),
        (
            Step::Apply(part + &service("v1", "StartAfter=web@.service\nInstances=3")),
            2,
        ),
        (start("a", ""), 3),
        (Step::Scale(2), 7),
        (Step::Break("m3", Fault::PowerCut), 0),
    ]);
}

#[test]
fn a_unit_notices_that_a_circle_has_opened_far_from_it() {
    agrees([
        (apply("v1", "StartAfter=a.service"), 0),
        (start("db@1", ""), 2),
        (start("db@2", "StartAfter=web@.service"), 0),
        (
            start("a", "StartAfter=db@.service\nForwardTo=web@.service"),
            4,
        ),
    ]);
}
