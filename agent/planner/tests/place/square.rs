//! Every planned change, together with every other one and with every fault of a machine.
//!
//! In each case the budget holds, a bad version goes back, a good one is not blamed, and nothing
//! waits for ever without a reason.

use crate::rig::{TTL, id, name};
use crate::world::{Fault, World, content, service};
use fleet_model::deploy::Stage;
use fleet_model::moves::{self, Origin, Stay};
use fleet_planner::deploy::Ask;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Update,
    BadUpdate,
    Rollback,
    ScaleUp,
    ScaleDown,
    Drain(&'static str),
    Rebalance,
    SetMetadata,
    Break(&'static str, Fault),
}

const CHANGES: [Step; 8] = [
    Step::Update,
    Step::BadUpdate,
    Step::Rollback,
    Step::ScaleUp,
    Step::ScaleDown,
    Step::Drain("m1"),
    Step::Rebalance,
    Step::SetMetadata,
];

/// Seconds between the two steps: at once, while the first instance stops, while it starts, and
/// while the second does.
const GAPS: [u64; 4] = [0, 1, 3, 9];

#[derive(Clone, Copy, Debug)]
struct Case {
    steps: [Step; 2],
    gap: u64,
    batch: usize,
}

impl Case {
    fn web(&self, program: &str) -> String {
        let batch = self.batch;
        let rules = format!("Instances=4\nUpdateBatch={batch}\nMachineMetadata=role=web");
        service(program, &rules)
    }

    fn apply(&self, world: &mut World, program: &str) {
        let side = service(&format!("side-{program}"), "MachineOf=web@%i.service");
        world.apply(&[("web@", self.web(program)), ("side@", side)]);
    }

    fn take(&self, world: &mut World, step: Step) {
        let template = name("web@");
        match step {
            Step::Update => self.apply(world, "v2"),
            Step::BadUpdate => self.apply(world, "bad"),
            Step::Rollback => world.ask(&Ask::Rollback {
                unit: template,
                content: content(&self.web("v0")),
            }),
            Step::ScaleUp => world.ask(&Ask::Scale { template, count: 6 }),
            Step::ScaleDown => world.ask(&Ask::Scale { template, count: 3 }),
            Step::Drain(machine) => world.drain(machine, true),
            Step::Rebalance => world.rebalance(),
            Step::SetMetadata => world.set_metadata("m2", "role", "db"),
            Step::Break(machine, fault) => world.break_machine(machine, fault),
        }
    }

    /// Four instances with a sidekick each are on `m1` and `m2`, and `m3` and `m4` are empty.
    fn run(&self) {
        let mut world = World::new(2);
        self.apply(&mut world, "v1");
        world.run(7);
        ["m3", "m4"].into_iter().for_each(|it| world.join(it));

        self.take(&mut world, self.steps[0]);
        world.run(self.gap);
        self.take(&mut world, self.steps[1]);
        world.run(2);
        world.assert_a_new_leader_agrees();
        world.cluster = world.reload();
        world.run(TTL.as_secs() + 45);
        self.assert_each_wait_has_a_reason(&world);

        for step in self.steps {
            if let Step::Break(machine, Fault::FullDisk | Fault::NoBus | Fault::Hold) = step {
                world.mend(machine);
                world.run(60);
            }
        }
        self.assert_all_is_done(&world);
        world.assert_a_new_leader_agrees();
    }

    fn assert_each_wait_has_a_reason(&self, world: &World) {
        let rollout = world.store.rollout.as_ref();
        let is_at_rest = rollout.is_none_or(|it| it.stage.is_over() || it.blocked.is_some());
        assert!(is_at_rest, "{rollout:?}");
        assert_eq!(world.store.rebalance, None);
        for (name, plan) in &world.store.plans {
            let left = plan.moving().map(|moving| &moving.from);
            let must_leave = plan
                .machines
                .iter()
                .filter(|id| !self.may_stay_on(id.as_str()));
            for from in must_leave.chain(left) {
                let (name, from) = (name.clone(), from.clone());
                let stage = moves::Stage::of(&Origin { name, from }, Some(plan));
                let is_blamed =
                    stage.is_own_failure() || matches!(plan.stays(), Some(Stay::Paused { .. }));
                let has_reason = !stage.is_transient()
                    || plan.pending.as_ref().is_some_and(|it| !it.is_transient());
                assert!(has_reason && !is_blamed, "{stage:?} {plan:?}");
            }
        }
    }

    fn may_stay_on(&self, machine: &str) -> bool {
        self.steps.iter().all(|step| match step {
            Step::Drain(drained) => machine != *drained,
            Step::SetMetadata => machine != "m2",
            _ => true,
        })
    }

    fn assert_all_is_done(&self, world: &World) {
        let versions = [Step::Update, Step::BadUpdate, Step::Rollback];
        let mut asked = self.steps.iter().filter(|step| versions.contains(step));
        // A rollout that takes another over goes back to what there was before both.
        let (program, stage) = match asked.next_back() {
            Some(Step::Update) => ("v2", Some(Stage::Done)),
            Some(Step::Rollback) => ("v0", Some(Stage::Done)),
            Some(_) => ("v1", Some(Stage::RolledBack)),
            None => ("v1", None),
        };
        assert_eq!(world.stage(), stage);
        assert!(!world.blamed || self.steps.contains(&Step::BadUpdate));

        let instances = world
            .store
            .units
            .keys()
            .filter(|it| it.instance().is_some());
        assert_eq!(world.up("").len(), instances.count(), "{:?}", world.up(""));
        for copy in world.up("web@") {
            let (runs, machine) = copy.split_once(' ').unwrap();
            assert!(runs == program && self.may_stay_on(machine), "{copy}");
        }
        for ((machine, name), assignment) in &world.store.assignments {
            assert_eq!(assignment.unit, world.store.units[name].for_machine());
            let plan = &world.store.plans[name];
            assert_eq!((&plan.pending, &plan.travel), (&None, &None), "{name}");
            assert_eq!(plan.machines, [id(machine.as_str())]);
        }
    }
}

/// Runs them all, and names each that fails.
fn check(steps: impl Iterator<Item = [Step; 2]>) {
    let with_gaps = steps.flat_map(|steps| GAPS.map(|gap| (steps, gap)));
    let cases = with_gaps.enumerate().map(|(index, (steps, gap))| Case {
        steps,
        gap,
        // Five and four have no common factor, so each gap meets each batch.
        batch: 1 + usize::from(index % 5 == 0),
    });
    let fails = |case: &Case| catch_unwind(AssertUnwindSafe(|| case.run())).is_err();
    let failed: Vec<String> = cases.filter(fails).map(|it| format!("{it:?}")).collect();
    assert!(failed.is_empty(), "{failed:#?}");
}

/// On a machine that has instances, and on the one that they would go to; before and after.
fn with_each_change(fault: impl Fn(&'static str) -> Step) {
    let pairs = |change| {
        let after = ["m1", "m2", "m3"].map(|machine| [change, fault(machine)]);
        after.into_iter().chain([[fault("m1"), change]])
    };
    check(CHANGES.into_iter().flat_map(pairs));
}

#[test]
fn every_pair_of_changes() {
    let pairs = |first| CHANGES.map(|second| [first, second]);
    check(CHANGES.into_iter().flat_map(pairs));
}

#[test]
fn every_change_with_a_reboot() {
    with_each_change(|machine| Step::Break(machine, Fault::Reboot));
}

#[test]
fn every_change_with_a_lost_machine() {
    with_each_change(|machine| Step::Break(machine, Fault::PowerCut));
}

#[test]
fn every_change_with_a_full_disk() {
    with_each_change(|machine| Step::Break(machine, Fault::FullDisk));
}

#[test]
fn every_change_with_no_bus() {
    with_each_change(|machine| Step::Break(machine, Fault::NoBus));
}

#[test]
fn every_change_with_a_hold() {
    with_each_change(|machine| Step::Break(machine, Fault::Hold));
}

#[test]
fn every_change_with_a_drained_machine() {
    with_each_change(Step::Drain);
}
