//! Rolling reboots, and commands on a drained machine.

mod budget;
mod requests;
mod stages;

use crate::reports::READY;
use crate::rig::{Rig, id};
use fleet_model::reboot::{Answer, Reboot, Request, Stage};
use fleet_model::{Machine, feature};
use fleet_planner::place::reboot::{Admitted, Timer, admit, advance};
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(100);

fn boot(rig: &mut Rig, machine: &str, boot_id: &str) {
    let presence = Machine {
        ip: machine.replace('m', "10.0.0."),
        hostname: format!("host-{machine}"),
        boot_id: boot_id.into(),
        features: feature::ALL.map(String::from).into(),
        ..Machine::default()
    };
    rig.present(machine, presence);
}

fn machines(count: usize) -> Rig {
    let mut rig = Rig::new(0);
    (1..=count).for_each(|number| boot(&mut rig, &format!("m{number}"), "old"));
    rig
}

/// Starts a unit, which is ready afterwards.
fn serve(rig: &mut Rig, unit: &str, rules: &str) {
    rig.start(unit, rules);
    rig.place();
    rig.arrive(&[unit]);
}

fn request(machines: &[&str], before: Option<&str>) -> Request {
    Request {
        machines: machines.iter().map(|it| id(it)).collect(),
        all: machines.is_empty(),
        before: before.map(String::from),
        timeout_sec: Some(TIMEOUT.as_secs()),
    }
}

/// A cluster with a reboot, whose every step is stored as the leader would.
struct Roll {
    rig: Rig,
    reboot: Reboot,
    timer: Timer,
    cut: usize,
}

impl Roll {
    fn new(rig: Rig, machines: &[&str], before: Option<&str>) -> Self {
        let request = request(machines, before);
        let Ok(Admitted::New(reboot)) = admit(&rig.cluster, &request, None, (&id("m1"), 1), None)
        else {
            panic!("the request is not taken");
        };
        let (timer, cut) = (Timer::default(), 0);
        let mut roll = Self {
            rig,
            reboot,
            timer,
            cut,
        };
        roll.settle();
        roll
    }

    fn settle(&mut self) -> Stage {
        loop {
            self.rig
                .cluster
                .set_reboot(Some(self.reboot.clone().into()));
            self.rig.place();
            let Some(next) = advance(&self.rig.cluster, &mut self.timer) else {
                return self.reboot.stage;
            };
            if let Some(drained) = next.drained {
                let machine = &self.reboot.target().unwrap().machine.id;
                self.rig.drain(machine.as_str(), drained);
            }
            self.cut += next.cut.len();
            self.reboot = next.reboot;
        }
    }

    fn answer(&mut self, answer: Answer) -> Stage {
        self.reboot.answer = Some(answer);
        self.settle()
    }

    fn wait(&mut self, time: Duration) -> Stage {
        self.rig.clock.now += time;
        self.settle()
    }

    /// The machine boots, and says so.
    fn come_back(&mut self, machine: &str) -> Stage {
        boot(&mut self.rig, machine, "new");
        assert_eq!(self.settle(), Stage::Returning);
        self.answer(Answer::Done);
        self.wait(READY)
    }

    fn is_drained(&self, machine: &str) -> bool {
        self.rig
            .overrides
            .get(&id(machine))
            .is_some_and(|it| it.drained)
    }

    #[track_caller]
    fn says(&self, words: &str) {
        assert!(self.reboot.reason.contains(words), "{:?}", self.reboot);
    }
}
