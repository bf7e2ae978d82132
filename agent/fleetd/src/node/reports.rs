//! Passes each of the node's reports on: to the member, the journal and the status line.

use super::{NodeReport, Output, under};
use crate::log::{self, Topic};
use crate::shared::Shared;
use fleet_model::{Progress, Reason};
use fleet_planner::converge::Report;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub struct Reports {
    shared: Arc<Shared>,
    output: Box<dyn Fn(Output) + Send>,
    /// Where one-off commands leave their output.
    runs: PathBuf,
    last: Arc<Report>,
    unfit: Option<Reason>,
}

impl Reports {
    pub fn new(shared: Arc<Shared>, root: &Path, output: Box<dyn Fn(Output) + Send>) -> Self {
        Self {
            shared,
            output,
            runs: under(root, fleet_model::run::DIRECTORY),
            last: Arc::default(),
            unfit: None,
        }
    }

    pub fn send(&mut self, news: NodeReport) {
        let units = &news.report.units;
        // Without assignments, a unit that is not here may be about to come back.
        if news.sequence != 0 {
            crate::ask::sweep(&self.runs, |name| units.contains_key(name));
        }
        self.log_new_reasons(&news.report);
        self.log_fitness(news.unfit.as_ref());
        self.shared.update(|local| {
            (local.units, local.machine.unfit) = (units.clone(), news.unfit.clone());
        });
        (self.last, self.unfit) = (news.report.clone(), news.unfit.clone());
        (self.output)(Output::Report(news));
    }

    pub fn end(&self) {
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
