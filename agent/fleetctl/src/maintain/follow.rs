//! Follows a drain or a rebalance until nothing more moves, across restarts of the agent.

use super::names::Names;
use crate::change::Progress;
use crate::client::{self, Client};
use crate::outcome::{self, Verdict};
use crate::own_unit::OwnUnit;
use crate::retry::Outage;
use crate::{jobs, out};
use anyhow::{Result, bail};
use fleet_model::moves::{Follow, News, Origin, Stage, Stay};
use fleet_model::{Finish, Reason};
use std::collections::BTreeMap;
use std::time::Instant;

/// What came of the moves.
#[derive(Default)]
pub struct Outcome {
    pub moved: usize,
    /// Units that could have moved, and did not.
    pub stuck: usize,
    /// Units that left, and are not ready.
    pub unready: usize,
    /// One of those has failed, and does not just lack a machine that works.
    pub paused: bool,
    /// Units that wait for the job in which this command runs.
    pub later: usize,
}

impl Outcome {
    pub fn verdict(&self) -> Verdict {
        match self.later {
            _ if self.paused || self.stuck + self.unready > 0 => Verdict::NeedsHelp,
            0 => Verdict::Done,
            _ => Verdict::Deferred,
        }
    }

    /// What to add to the word that all has moved.
    pub fn exception(&self) -> &'static str {
        match self.later {
            0 => "",
            _ => ", but for what waits for this job",
        }
    }
}

/// Reports each move as it ends, and then the units that did not make it.
pub fn follow(client: &Client, mut follow: Follow, names: &Names) -> Result<Outcome> {
    if let Some(own) = OwnUnit::get() {
        follow.caller = Some(own.origin());
        follow.needs = own.needs().iter().cloned().collect();
    }
    let mut follower = Follower {
        progress: Progress::new(follow.units.iter().map(|origin| origin.name.clone())),
        stages: BTreeMap::new(),
        finishes: BTreeMap::new(),
        outage: Outage::default(),
        names,
    };
    let end = loop {
        let error = match follower.read(client, &follow) {
            Ok(end) => break end,
            Err(error) => error,
        };
        follower.progress.above(|| out::debug(&error));
        match follower
            .outage
            .pause(Instant::now())
            .filter(|_| error.may_pass())
        {
            Some(pause) => std::thread::sleep(pause),
            None => bail!(
                "Gave up waiting: {error}. The cluster carries on; run the command again to follow it"
            ),
        }
        follow.units.extend(follower.stages.keys().cloned());
        follow.units.sort();
        follow.units.dedup();
    };
    drop(follower.progress);
    match end {
        News::Undrained { machine } => {
            outcome::judge(Verdict::Overtaken);
            bail!(
                "The drain of {} was ended by `fleetctl undrain`",
                names.of(&machine)
            )
        }
        News::NoEngine => {
            outcome::judge(Verdict::NeedsHelp);
            bail!(
                "Gave up waiting: {}. The request stays in force; check `systemctl status fleet` \
                 and disable_engine on the machines",
                Reason::NoEngine
            )
        }
        _ => Ok(report(follower.stages, names)),
    }
}

struct Follower<'a> {
    progress: Progress,
    stages: BTreeMap<Origin, Stage>,
    /// What has been said of each move's job.
    finishes: BTreeMap<Origin, Finish>,
    outage: Outage,
    names: &'a Names,
}

impl Follower<'_> {
    /// Reads one stream up to its last line, and returns that.
    fn read(&mut self, client: &Client, follow: &Follow) -> Result<News, client::Error> {
        for news in client.moves(follow)? {
            match news? {
                Some(News::Unit {
                    origin,
                    stage,
                    finish,
                }) => {
                    finish
                        .into_iter()
                        .for_each(|it| self.say_finish(&origin, it));
                    self.take(origin, stage);
                }
                Some(end) => return Ok(end),
                None => self.progress.refresh(),
            }
        }
        Err(client::Error::Broken("the stream ended early".into()))
    }

    fn say_finish(&mut self, origin: &Origin, finish: Finish) {
        let copy = format!("{} on {}", origin.name, self.names.of(&origin.from));
        match finish {
            _ if self.finishes.insert(origin.clone(), finish) == Some(finish) => {}
            Finish::Waiting => self.progress.above(|| jobs::say_waiting(&copy)),
            Finish::Cut => self.progress.above(|| jobs::say_cut(&copy)),
            Finish::Other(_) => {}
        }
    }

    fn take(&mut self, origin: Origin, stage: Stage) {
        self.outage = Outage::default();
        let Origin { name, from } = &origin;
        let from = self.names.of(from);
        if self.stages.get(&origin) == Some(&stage) {
            return;
        }
        match &stage {
            Stage::Waiting => self.progress.set(name, "waiting for its turn".into()),
            Stage::Stopping => self.progress.set(name, format!("stopping on {from}")),
            Stage::Starting { to } => self
                .progress
                .set(name, format!("not yet ready on {}", self.names.of(to))),
            Stage::Moved { to } => {
                let to = self.names.of(to);
                self.progress
                    .above(|| out::line(format_args!("Unit {name} moved from {from} to {to}")));
                self.progress.done(name);
            }
            _ => self.progress.done(name),
        }
        outcome::with(|it| it.moves.insert(origin.clone(), stage.clone()));
        self.stages.insert(origin, stage);
    }
}

fn report(stages: BTreeMap<Origin, Stage>, names: &Names) -> Outcome {
    let mut outcome = Outcome::default();
    for (Origin { name, from }, stage) in stages {
        let from = names.of(&from);
        outcome.paused |= stage.is_own_failure();
        match stage {
            Stage::Moved { .. } => outcome.moved += 1,
            Stage::Stays { why, message } if why.is_by_design() => {
                out::line(format_args!("Unit {name} stays on {from}: {message}"));
            }
            Stage::Stays { why, message } => {
                outcome.stuck += 1;
                outcome.paused |= matches!(why, Stay::Paused { .. });
                out::note(format_args!(
                    "Unit {name} could not leave {from}: {message}"
                ));
            }
            Stage::Failed { why } => {
                outcome.unready += 1;
                let on = why
                    .machine
                    .map(|id| format!(" on {}", names.of(&id)))
                    .unwrap_or_default();
                let what = match why.reason {
                    Reason::Shadowed { .. } if on.is_empty() => format!("could not leave {from}"),
                    _ => format!("left {from}, and is not ready{on}"),
                };
                out::note(format_args!("Unit {name} {what}: {}", why.message));
                out::note(format_args!("What to do: {}", why.advice));
            }
            Stage::Waiting | Stage::Stopping => {
                outcome.later += 1;
                jobs::say_left_for_later(&format!("{name} on {from}"));
            }
            _ => {}
        }
    }
    outcome
}
