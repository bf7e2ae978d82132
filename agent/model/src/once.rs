//! `RunOnce=`: the store's record of the versions that a job has run.
//!
//! A machine claims a version there before it starts the job, and adds the outcome afterwards. So
//! whoever finds a claim with no outcome that is not its own knows that the job may have run.

use crate::{Hash, MachineId, Serial};
use serde::{Deserialize, Serialize};

/// More than the history keeps, so that no rollback finds its version forgotten.
const VERSIONS_KEPT: usize = 64;

/// The last attempt at each version, oldest first. It lasts until the unit is destroyed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Runs {
    pub attempts: Vec<Attempt>,
    #[serde(flatten)]
    pub unknown: crate::UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub version: Hash,
    /// The last request to start that it answers. A later one repeats an attempt that went wrong.
    pub start: Serial,
    /// Tells it from every other attempt at the version, also one from before a reboot.
    pub token: u64,
    /// Filled in as it is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine: Option<MachineId>,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[cfg_attr(feature = "schema", schemars(rename = "RunOutcome"))]
pub enum Outcome {
    Claimed,
    Done,
    Failed {
        detail: String,
    },
    /// Its machine was lost, or rebooted, before it could say.
    Unknown,
    /// It was called off before it began. This is never stored: the claim is taken back.
    NotRun,
    #[serde(untagged)]
    #[cfg_attr(feature = "schema", schemars(skip))]
    Other(crate::UnknownValue),
}

impl Attempt {
    /// The token of what a machine assumes while it cannot read the record.
    pub const STAND_IN: u64 = 1;

    /// The token of a success that no machine claimed: a rollback's or an import's.
    pub const UNCLAIMED: u64 = 0;

    pub fn is_stand_in(&self) -> bool {
        self.token == Self::STAND_IN
    }

    /// It is the stand-in, and no run by hand has given it an outcome.
    pub fn is_assumed(&self) -> bool {
        self.is_stand_in() && self.outcome == Outcome::Unknown
    }
}

impl Runs {
    pub fn of(&self, version: Hash) -> Option<&Attempt> {
        self.attempts.iter().find(|it| it.version == version)
    }

    pub fn is_done(&self, version: Hash) -> bool {
        self.of(version)
            .is_some_and(|it| it.outcome == Outcome::Done)
    }

    /// Whether this version is done, and is back only because a later one went wrong.
    pub fn has_gone_back_to(&self, version: Hash) -> bool {
        self.is_done(version)
            && self
                .attempts
                .last()
                .is_some_and(|it| it.outcome != Outcome::Done)
    }

    /// What is stored of this very attempt.
    pub fn outcome_of(&self, attempt: &Attempt) -> Option<&Outcome> {
        let stored = self.of(attempt.version);
        Some(&stored.filter(|it| it.token == attempt.token)?.outcome)
    }

    /// The record with a machine's attempt in it, if that changes it. `is_asked` says that the
    /// attempt answers the machine's assignment; any other only completes its own claim.
    /// An outcome meets an earlier attempt if a restore has lost its claim.
    pub fn with(&self, attempt: &Attempt, machine: &MachineId, is_asked: bool) -> Option<Self> {
        let old = self.of(attempt.version);
        let is_news = match old {
            _ if attempt.is_assumed() => false,
            Some(old) if old.outcome == Outcome::Done => false,
            Some(old) if old.token == attempt.token => {
                old.outcome != attempt.outcome || (is_asked && old.start != attempt.start)
            }
            Some(old) => {
                let had_claim = attempt.token != Attempt::UNCLAIMED && !attempt.is_stand_in();
                let is_later = had_claim && old.start < attempt.start;
                let is_own = had_claim && old.machine.as_ref() == Some(machine);
                is_asked
                    && match attempt.outcome {
                        Outcome::Claimed => true,
                        Outcome::Done => old.outcome != Outcome::Claimed || is_later || is_own,
                        Outcome::Failed { .. } | Outcome::Unknown => is_later,
                        Outcome::NotRun | Outcome::Other(_) => false,
                    }
            }
            None => is_asked && attempt.outcome != Outcome::NotRun,
        };
        is_news.then(|| {
            let mut next = self.clone();
            next.attempts.retain(|it| it.version != attempt.version);
            if attempt.outcome != Outcome::NotRun {
                let machine = attempt.machine.clone().or(Some(machine.clone()));
                next.attempts.push(Attempt {
                    machine,
                    ..attempt.clone()
                });
            }
            let surplus = next.attempts.len().saturating_sub(VERSIONS_KEPT);
            next.attempts.drain(..surplus);
            next
        })
    }
}
