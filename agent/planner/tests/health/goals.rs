//! The verdict on a goal, from made-up facts.

use crate::rig::{disk_full, id, name, no_bus, status};
use fleet_model::State::{Inactive, Launched, Loaded};
use fleet_model::api::{self, Goal, Verdict};
use fleet_model::{Finish, MachineId, Plan, Progress, Reason, State, Step};
use fleet_planner::verdict::{Cluster, Facts, Wanted, verdict};

const SERIAL: u64 = 10;

struct Case(Goal, Facts, Cluster);

/// The write is stored, `m1` and `m2` are present, and nobody has answered yet.
fn asked(state: Option<State>) -> Case {
    let goal = Goal {
        name: name("a"),
        serial: SERIAL,
        state,
        from: Vec::new(),
        stop: false,
    };
    let mut cluster = Cluster::default();
    for id in ["m1", "m2"].map(id) {
        let machine = api::Machine {
            id: id.clone(),
            metadata: Default::default(),
            primary_ip: String::new(),
            hostname: String::new(),
        };
        cluster.present.insert(id, machine);
    }
    Case(goal, Facts::default(), cluster).unit(state, SERIAL)
}

impl Case {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn unit(self, state: Option<State>, serial: u64) -> Self {
        let wanted = |desired| Wanted {
            desired,
            serial,
            global: false,
        };
        self.with(|case| case.1.unit = state.map(wanted))
    }

    fn plan(mut self, serial: u64, machines: &[&str], leaving: &[&str]) -> Self {
        let ids = |ids: &[&str]| ids.iter().copied().map(id).collect::<Vec<_>>();
        self.1.seen.extend([ids(machines), ids(leaving)].concat());
        self.1.plan = Some(Plan {
            serial,
            machines: ids(machines),
            leaving: ids(leaving),
            ..Plan::default()
        });
        self
    }

    fn pending(self, reason: Reason) -> Self {
        self.with(|case| case.1.plan.as_mut().unwrap().pending = Some(reason))
    }

    fn status(mut self, machine: &str, serial: u64, progress: Progress) -> Self {
        self.1
            .statuses
            .insert(id(machine), status(serial, Loaded, progress));
        self
    }

    #[track_caller]
    fn is(self, expected: &str) -> Self {
        let kind = |reason: &Reason| format!("{reason:?}").split(' ').next().unwrap().to_owned();
        let words = match verdict(&self.0, &self.1, &self.2) {
            Verdict::Waiting { why: Some(why), .. } => format!("waiting {}", kind(&why.reason)),
            Verdict::Waiting {
                step: Some(step), ..
            } => step.to_string(),
            Verdict::Waiting { .. } => "waiting".into(),
            Verdict::Blocked { why } => format!("blocked {}", kind(&why.reason)),
            Verdict::Superseded => "superseded".into(),
            Verdict::Reached {
                machines,
                unconfirmed,
                cut,
            } => {
                let on = machines.iter().map(|machine| format!(" on {}", machine.id));
                let lost = unconfirmed
                    .iter()
                    .map(|id: &MachineId| format!(" without {id}"));
                let cut = cut.iter().map(|id| format!(" with a cut on {id}"));
                "reached".to_owned() + &on.chain(lost).chain(cut).collect::<String>()
            }
        };
        assert_eq!(words, expected);
        self
    }
}

fn failed() -> Progress {
    Progress::Blocked(Reason::Failed {
        detail: "exit-code".into(),
        restarting: false,
    })
}

#[test]
fn a_start_waits_for_answers_to_its_own_write() {
    let stale = asked(Some(Launched))
        .is("waiting")
        .plan(SERIAL - 1, &[], &[]);
    (stale.pending(Reason::NoMachines).is("waiting"))
        .plan(SERIAL, &["m1"], &[])
        .status("m1", SERIAL - 1, failed())
        .is("waiting")
        .status("m1", SERIAL, Progress::Working(Step::Starting))
        .is("starting")
        .status("m1", SERIAL, failed())
        .is("blocked Failed")
        .status("m1", SERIAL + 1, Progress::Settled)
        .is("reached on m1");
}

#[test]
fn only_a_passing_reason_is_waited_out() {
    (asked(Some(Launched)).plan(SERIAL, &[], &[]))
        .pending(Reason::StoreSettling)
        .is("waiting StoreSettling")
        .pending(Reason::PeerCycle)
        .is("blocked PeerCycle")
        .plan(SERIAL, &["gone"], &[])
        .is("waiting MachineSilent")
        .with(|case| case.2.obstacles.no_engine = true)
        .is("blocked NoEngine")
        .plan(SERIAL, &["m1"], &[])
        .is("waiting")
        .with(|case| case.2.held = [id("m1")].into())
        .is("blocked MachineOnHold");
}

#[test]
fn a_global_unit_waits_for_every_present_machine() {
    (asked(Some(Launched)).plan(SERIAL, &["m1", "m2", "gone"], &[]))
        .with(|case| case.1.unit.as_mut().unwrap().global = true)
        .status("m1", SERIAL, failed())
        .is("waiting")
        .status("m2", SERIAL, Progress::Settled)
        .is("blocked Failed")
        .status("m1", SERIAL, Progress::Settled)
        .is("reached on m1 on m2 without gone");
}

#[test]
fn a_stop_is_content_with_what_blocks_a_load() {
    let taken = Progress::Blocked(Reason::NameTaken { by: "x".into() });
    (asked(Some(Loaded)).plan(SERIAL, &["m1"], &[]))
        .status("m1", SERIAL, failed())
        .is("reached on m1")
        .status("m1", SERIAL, taken)
        .is("blocked NameTaken")
        .with(|case| case.0.stop = true)
        .is("reached on m1")
        .plan(SERIAL, &[], &["m1"])
        .is("waiting")
        .plan(SERIAL, &[], &[])
        .pending(Reason::NoMachines)
        .is("reached")
        .with(|case| case.0.stop = false)
        .is("blocked NoMachines");
}

#[test]
fn a_removal_is_over_when_the_plan_is_gone() {
    for state in [None, Some(Inactive)] {
        let refused = Progress::Blocked(Reason::StopRefused { error: "no".into() });
        (asked(state).plan(1, &["m1"], &[]))
            .status("m1", 1, failed())
            .is("waiting")
            .plan(0, &[], &["m1"])
            .is("waiting")
            .status("m1", 1, Progress::Working(Step::Stopping))
            .is("stopping")
            .status("m1", 1, refused)
            .is("blocked StopRefused")
            .plan(0, &[], &["gone"])
            .is("waiting MachineSilent")
            .with(|case| case.1.plan = None)
            .is("reached without gone");
    }
}

#[test]
fn a_later_write_supersedes_all_but_a_destroy() {
    (asked(Some(Launched)).unit(Some(Loaded), SERIAL + 1))
        .is("superseded")
        .unit(None, 0)
        .is("superseded")
        .unit(Some(Launched), SERIAL - 1)
        .is("superseded");
    (asked(Some(Inactive)).unit(Some(Loaded), SERIAL + 1)).is("superseded");
    (asked(None).unit(Some(Launched), SERIAL + 1))
        .with(|case| case.0.from = vec![id("m1")])
        .plan(1, &["m1"], &[])
        .status("m1", 1, Progress::Settled)
        .is("waiting")
        .plan(SERIAL + 1, &["m1"], &[])
        .is("waiting")
        .status("m1", SERIAL + 1, Progress::Working(Step::Stopping))
        .is("stopping")
        .status("m1", SERIAL + 1, Progress::Working(Step::Starting))
        .is("reached");
}

#[test]
fn nothing_waits_for_a_full_store() {
    let full = |case: &mut Case| case.2.obstacles.store_full = Some("etcd is full".into());
    for state in [None, Some(Inactive), Some(Loaded), Some(Launched)] {
        (asked(state).plan(1, &["m1"], &[]).is("waiting"))
            .with(full)
            .is("blocked StoreFull");
    }
    (asked(Some(Launched)).plan(SERIAL, &["m1"], &[]))
        .status("m1", SERIAL, Progress::Settled)
        .with(full)
        .is("reached on m1");
}

fn unfit(reason: Reason) -> impl FnOnce(&mut Case) {
    move |case| drop(case.2.obstacles.unfit.insert(id("m1"), reason))
}

fn lasting(case: &mut Case) {
    case.2.obstacles.trouble_lasts = true;
}

#[test]
fn nothing_waits_long_for_an_unfit_machine() {
    let awaited = Reason::AwaitingStop {
        unit: name("b"),
        machine: id("m1"),
    };
    for case in [
        asked(Some(Launched)).plan(SERIAL, &["m1"], &[]),
        asked(None).plan(0, &[], &["m1"]),
        (asked(Some(Launched)).plan(SERIAL, &[], &[])).pending(awaited),
    ] {
        (case.with(unfit(no_bus())).is("waiting SystemdTrouble"))
            .with(lasting)
            .is("blocked SystemdTrouble");
    }
}

#[test]
fn a_stop_on_a_full_disk_is_waited_for() {
    (asked(None).plan(0, &[], &["m1"]))
        .with(unfit(disk_full()))
        .with(lasting)
        .is("blocked DiskTrouble")
        .status("m1", 1, Progress::Working(Step::Stopping))
        .is("stopping");
}

#[test]
fn an_unreadable_record_is_not_taken_for_an_absent_one() {
    let unreadable = |key: &'static str, on: Option<&'static str>| {
        move |case: &mut Case| drop(case.1.unreadable.insert(key.into(), on.map(id)))
    };
    (asked(None).is("reached"))
        .with(unreadable("plans/a.service", None))
        .is("waiting Unreadable")
        .with(lasting)
        .is("blocked Unreadable");
    (asked(Some(Launched))
        .plan(SERIAL, &["m1"], &[])
        .with(lasting))
    .with(unreadable("status/a.service/m2", Some("m2")))
    .is("waiting")
    .with(unreadable("status/a.service/m1", Some("m1")))
    .is("blocked Unreadable");
}

#[test]
fn a_wait_covers_the_machines_that_have_the_unit_as_a_companion() {
    let beside = |case: &mut Case| {
        let plan = case.1.plan.as_mut().unwrap();
        (plan.companions, plan.only_companion) = (vec![id("m2")], plan.machines.is_empty());
    };
    let answered = |state, machines| asked(state).plan(SERIAL, machines, &[]);
    answered(Some(Loaded), &[])
        .with(beside)
        .is("waiting")
        .status("m2", SERIAL, Progress::Settled)
        .is("reached on m2");
    // A handler's last run elsewhere says nothing about its start.
    answered(Some(Launched), &["m1"])
        .with(beside)
        .status("m1", SERIAL, Progress::Settled)
        .is("waiting")
        .status("m2", SERIAL, failed())
        .is("reached on m1 on m2");
    answered(None, &[])
        .with(beside)
        .status("m2", SERIAL, Progress::Working(Step::Stopping))
        .is("stopping");
}

#[test]
fn a_replacement_tells_of_the_job_that_it_waits_for_and_of_its_own_cut_only() {
    let says = |finish| {
        move |case: &mut Case| {
            case.1
                .statuses
                .values_mut()
                .for_each(|it| it.finish = Some(finish))
        }
    };
    (asked(Some(Loaded)).plan(SERIAL, &["m1"], &[]))
        .status("m1", SERIAL, Progress::Working(Step::Stopping))
        .with(says(Finish::Waiting))
        .is("waiting AwaitingJob")
        .status("m1", SERIAL, Progress::Settled)
        .with(says(Finish::Cut))
        .with(|case| case.1.stop = SERIAL - 1)
        .is("reached on m1")
        .with(|case| case.1.stop = SERIAL)
        .is("reached on m1 with a cut on m1");
}
