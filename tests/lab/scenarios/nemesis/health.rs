//! P10: `fleetctl health` is asked all the time, and each "all is well" is held to the facts.

use fleet_lab::{Host, Job};

use super::check::{Findings, LATE};
use super::clients::{GLOBAL, JOB};
use super::dice::Dice;
use super::faults::Kind;
use super::history::{Answer, HOSTS, History, Span, now};

const PAUSE: f64 = 1.5;

/// Asks one host at a time.
pub struct Monitor {
    dice: Dice,
    due: f64,
    busy: Option<(Job, usize, f64)>,
}

impl Monitor {
    pub fn new(seed: u64) -> Self {
        Self {
            dice: Dice::new(seed, "health"),
            due: 0.0,
            busy: None,
        }
    }

    pub fn poll(&mut self, hosts: &[Host], answers: &mut Vec<Answer>) {
        if let Some((job, host, from)) = self.busy.take_if(|(job, ..)| !job.is_running()) {
            let (output, to) = (job.wait(), now());
            answers.push(Answer {
                span: Span { host, from, to },
                all_well: output.ok(),
                said: output.stdout + &output.stderr,
            });
            self.due = to + PAUSE;
        }
        let host = self.dice.within(0..HOSTS);
        if self.busy.is_none() && now() >= self.due && hosts[host].is_on() {
            let from = now();
            self.busy = Some((hosts[host].spawn("fleetctl health"), host, from));
        }
    }
}

impl History {
    pub(super) fn check_health(&self, found: &mut Findings) {
        for answer in self.answers.iter().filter(|answer| answer.all_well) {
            let asked = answer.span;
            let mut untrue = |why| found.add("P10", format!("{why}, during {answer:?}"));
            for fault in &self.faults {
                let Span { host, from, to } = fault.span;
                let shows_from = match fault.kind {
                    Kind::StalledEtcdLeader | Kind::StalledEtcdFollower | Kind::FullEtcd => from,
                    Kind::EmptiedEtcd => from,
                    Kind::FullDisk => from + LATE,
                    // What this machine knows cannot be current.
                    kind if kind.cuts_network() && host == asked.host => from,
                    _ => continue,
                };
                if shows_from <= asked.from && asked.to <= to {
                    untrue(format!("there was {fault:?}"));
                }
            }
            for absence in self
                .absences
                .iter()
                .filter(|span| self.misses_a_copy(span, asked))
            {
                untrue(format!("etcd lacked a machine with units: {absence:?}"));
            }
            for unit in self.units().into_iter().filter(|unit| *unit != JOB) {
                if self.wanted_throughout(unit, asked.from, asked.to) && self.is_down(unit, asked) {
                    untrue(format!("{unit} was wanted, and ran nowhere"));
                }
            }
        }
    }

    fn wanted_throughout(&self, unit: &str, from: f64, to: f64) -> bool {
        let records = || self.records_for(unit);
        let before = records().take_while(|record| record.seen < from).last();
        let mut during = records().filter(|record| (from..to + LATE).contains(&record.seen));
        before.is_some_and(|record| record.launched) && during.all(|record| record.launched)
    }

    /// Whether the machine was absent all through `asked`, and had a copy of the global unit.
    fn misses_a_copy(&self, absence: &Span, asked: Span) -> bool {
        let mut copies = self.runs.iter().filter(|run| run.unit == GLOBAL);
        absence.from < asked.from
            && asked.to < absence.to - LATE
            && copies.any(|run| {
                run.host == absence.host
                    && run.first < asked.from
                    && self.wanted_throughout(GLOBAL, run.first - LATE, asked.to)
            })
    }

    /// Whether the unit ran nowhere all through `asked`, and the cluster could have known.
    fn is_down(&self, unit: &str, asked: Span) -> bool {
        let runs = self.runs.iter().filter(|run| run.unit == unit);
        let begun = runs.filter(|run| run.first <= asked.to);
        let Some(last) = begun.max_by(|a, b| a.last.total_cmp(&b.last)) else {
            return true;
        };
        // A machine that has gone silent looks well until its lease lapses.
        let silenced = self.faults.iter().any(|fault| {
            fault.kind.silences()
                && fault.span.host == last.host
                && fault.span.meets(last.last, asked.to)
        });
        let noticed =
            |span: &Span| span.host == last.host && (last.last..asked.from).contains(&span.from);
        last.last < asked.from - LATE && (!silenced || self.absences.iter().any(noticed))
    }
}
