//! Passes each of the node's reports on: to the member, the journal and the status line.

use super::{NodeReport, Output, under};
use crate::inbox::now;
use crate::log::{self, Topic};
use crate::shared::{Shared, Statuses};
use fleet_model::{Finish, Progress, Reason};
use fleet_planner::Time;
use fleet_planner::converge::Report;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

/// Most starts are over by then, and so cost the store no write for their first steps.
const FIRST_STEPS_WAIT: Duration = Duration::from_secs(1);

pub struct Reports {
    shared: Arc<Shared>,
    output: Box<dyn Fn(Output) + Send>,
    /// Where one-off commands leave their output.
    runs: PathBuf,
    last: Arc<Report>,
    unfit: Option<Reason>,
    /// The last report that the member was given.
    passed_on: Arc<Report>,
    /// A later one that waits for a better one, and until when.
    waiting: Option<(NodeReport, Time)>,
}

impl Reports {
    pub fn new(shared: Arc<Shared>, root: &Path, output: Box<dyn Fn(Output) + Send>) -> Self {
        Self {
            shared,
            output,
            runs: under(root, fleet_model::run::DIRECTORY),
            last: Arc::default(),
            unfit: None,
            passed_on: Arc::default(),
            waiting: None,
        }
    }

    pub fn send(&mut self, news: NodeReport) {
        let units = &news.report.units;
        // Without assignments, a unit that is not here may be about to come back.
        if news.sequence != 0 {
            crate::ask::sweep(&self.runs, |name| units.contains_key(name));
        }
        self.log_new_reasons(&news.report);
        self.log_cuts(&news.report);
        self.log_fitness(news.unfit.as_ref());
        self.shared.update(|local| {
            local.units = Statuses(news.report.clone());
            local.machine.unfit = news.unfit.clone();
        });
        let may_wait = news.unfit == self.unfit && news.report.only_begins_after(&self.passed_on);
        (self.last, self.unfit) = (news.report.clone(), news.unfit.clone());
        let until = match self.waiting.take() {
            _ if !may_wait => Time::ZERO,
            Some((_, until)) => until,
            None => now() + FIRST_STEPS_WAIT,
        };
        self.waiting = Some((news, until));
        self.pass_on(now());
    }

    /// Gives the member the report that is due, or else says when one will be.
    pub fn pass_on(&mut self, now: Time) -> Option<Time> {
        if let Some((news, _)) = self.waiting.take_if(|(_, until)| *until <= now) {
            self.passed_on = news.report.clone();
            (self.output)(Output::Report(news));
        }
        self.waiting.as_ref().map(|(_, until)| *until)
    }

    pub fn end(&mut self) {
        self.pass_on(Time::MAX);
        (self.output)(Output::Stopped);
    }

    fn log_new_reasons(&self, report: &Report) {
        for (name, status) in &report.units {
            let before = self.last.units.get(name).map(|status| &status.progress);
            if let Progress::Blocked(reason) = &status.progress
                && before != Some(&status.progress)
                && *reason != Reason::ShuttingDown
            {
                let message = format_args!("{name}: {reason}; {}", reason.advice(name));
                log::warning(Topic::Unit, message).unit(name).send();
            }
        }
    }

    fn log_cuts(&self, report: &Report) {
        let is_cut = |report: &Report, name| {
            let status = report.units.get(name).or(report.parting.get(name));
            status.is_some_and(|it| it.finish == Some(Finish::Cut))
        };
        for name in report.units.keys().chain(report.parting.keys()) {
            if is_cut(report, name) && !is_cut(&self.last, name) {
                let message = format_args!(
                    "{name}: a running job was stopped, because FinishSec= had run out; see to \
                     what it left undone"
                );
                log::warning(Topic::Unit, message).unit(name).send();
            }
        }
    }

    fn log_fitness(&self, unfit: Option<&Reason>) {
        match (&self.unfit, unfit) {
            (None, Some(Reason::DiskTrouble { error } | Reason::SystemdTrouble { error })) => {
                let message =
                    format_args!("this machine is unfit, and takes no new units: {error}");
                log::warning(Topic::Agent, message).send();
            }
            (Some(_), None) => log::info(Topic::Agent, "this machine is fit again").send(),
            _ => {}
        }
    }
}
