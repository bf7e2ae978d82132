//! Turns the outcomes of attempts into a verdict, and decides when to try again or to restart.

use super::memory::{Memory, Spell};
use crate::verdict::{State, Verdict};
use crate::words;
use std::time::{Duration, Instant};

/// The default of `CheckSec=`.
const INTERVAL: Duration = Duration::from_secs(5);
/// Between the first attempts, so that a quick start is seen quickly. It doubles.
const FIRST_START_PAUSE: Duration = Duration::from_millis(20);
/// The run of passes that ends a second spell of failing. It doubles with each further spell.
const FIRST_PROOF: Duration = Duration::from_secs(2);
/// So a check that flaps for ever changes its state about twice a minute at most.
const LONGEST_PROOF: Duration = Duration::from_secs(60);
/// Before a second restart, in case the cause is elsewhere and passes. It doubles.
const FIRST_RESTART_PAUSE: Duration = Duration::from_secs(5);
/// A copy that restarts do not cure is still given one this often.
const LONGEST_RESTART_PAUSE: Duration = Duration::from_secs(300);
/// After passing for this long, a failure is a new trouble rather than the old one.
const FORGET_AFTER: Duration = Duration::from_secs(600);

/// A failure holds the answer.
pub type Outcome = Result<(), String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rules {
    pub interval: Duration,
    pub failures: u32,
    pub ready_timeout: Option<Duration>,
    pub count_to: u32,
    pub restart: bool,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            interval: INTERVAL,
            failures: 3,
            ready_timeout: None,
            count_to: 0,
            restart: false,
        }
    }
}

pub struct Judge {
    rules: Rules,
    began: Instant,
    longest_start_pause: Duration,
    phase: Phase,
    has_passed: bool,
    answer: String,
    /// Failed attempts in a row, since the last run of them was complete.
    run: u32,
    failures: u32,
    /// What this spell has added to `failures`.
    counted: u32,
    spells: u32,
    restarts: u32,
}

#[derive(Clone, Copy)]
enum Phase {
    /// Failures do not count yet. After a restart the copy is `failing` all the same.
    Starting {
        pause: Duration,
        restarted: bool,
    },
    Passing {
        since: Instant,
    },
    Failing {
        /// How long a run of passes must be to end the spell.
        proof: Duration,
        passes_since: Option<Instant>,
        restart_at: Option<Instant>,
    },
}

impl Judge {
    pub fn new(rules: Rules, longest_start_pause: Duration, memory: Memory, now: Instant) -> Self {
        let (pause, restarted) = (FIRST_START_PAUSE, memory.spell.is_some());
        let spell = memory.spell.map(|spell| (spell.answer, spell.counted));
        let (answer, counted) = spell.unwrap_or_default();
        Self {
            rules,
            began: now,
            longest_start_pause,
            phase: Phase::Starting { pause, restarted },
            has_passed: false,
            answer,
            run: 0,
            failures: if rules.count_to == 0 {
                0
            } else {
                memory.failures
            },
            counted,
            spells: 0,
            restarts: memory.restarts,
        }
    }

    /// Goes on under other rules, with all that it has found.
    pub fn set_rules(&mut self, rules: Rules, now: Instant) {
        self.rules = rules;
        let (has_time, first_restart) = (self.overdue(now).is_none(), self.restart_time(now));
        match &mut self.phase {
            Phase::Failing { .. } if !self.has_passed && has_time => {
                let (pause, restarted) = (FIRST_START_PAUSE, false);
                self.phase = Phase::Starting { pause, restarted };
            }
            Phase::Failing { restart_at, .. } => {
                *restart_at = first_restart.map(|at| restart_at.unwrap_or(at));
            }
            Phase::Starting { .. } | Phase::Passing { .. } => {}
        }
    }

    /// The limit for a first pass, if that has been missed.
    fn overdue(&self, now: Instant) -> Option<Duration> {
        (self.rules.ready_timeout).filter(|&limit| !self.has_passed && now >= self.began + limit)
    }

    fn restart_time(&self, now: Instant) -> Option<Instant> {
        let pause = growing(self.restarts, FIRST_RESTART_PAUSE, LONGEST_RESTART_PAUSE);
        self.rules.restart.then_some(now + pause)
    }

    /// Returns the time of the next attempt, or nothing if the copy is to be restarted.
    pub fn observe(&mut self, outcome: Outcome, now: Instant) -> Option<Instant> {
        let next = now + self.rules.interval;
        let Err(answer) = outcome else {
            self.pass(now);
            return Some(next);
        };
        self.fail(&answer, now);
        let (pause, limit) = match &mut self.phase {
            Phase::Starting { pause, .. } => {
                let this = self
                    .longest_start_pause
                    .min(self.rules.interval)
                    .min(*pause);
                *pause = this * 2;
                (
                    this,
                    self.rules.ready_timeout.map(|limit| self.began + limit),
                )
            }
            Phase::Passing { .. } => return Some(next),
            Phase::Failing { restart_at, .. } => (self.rules.interval, *restart_at),
        };
        // An attempt falls on the limit itself, so that a fresh failure decides, and on time.
        let next = limit.map_or(now + pause, |limit| limit.min(now + pause));
        (now < next).then_some(next)
    }

    fn pass(&mut self, now: Instant) {
        (self.has_passed, self.run) = (true, 0);
        let recovered = match &mut self.phase {
            Phase::Starting { .. } => true,
            Phase::Passing { .. } => false,
            Phase::Failing {
                proof,
                passes_since,
                ..
            } => now >= *passes_since.get_or_insert(now) + *proof,
        };
        if recovered {
            (self.phase, self.counted) = (Phase::Passing { since: now }, 0);
        }
    }

    fn fail(&mut self, answer: &str, now: Instant) {
        let overdue = self.overdue(now);
        self.answer = words::one_line(&match overdue {
            Some(limit) => format!("not ready within {}: {answer}", words::span(limit)),
            None => answer.to_owned(),
        });
        self.run = self.run.saturating_add(1);
        let run_is_complete = self.run >= self.rules.failures;
        match &mut self.phase {
            Phase::Starting { .. } if overdue.is_some() => self.begin_spell(Duration::ZERO, now),
            Phase::Passing { .. } if run_is_complete => {
                if self.has_long_passed(now) {
                    (self.spells, self.restarts) = (0, 0);
                }
                self.begin_spell(growing(self.spells, FIRST_PROOF, LONGEST_PROOF), now);
                self.spells = self.spells.saturating_add(1);
            }
            Phase::Failing { passes_since, .. } => {
                *passes_since = None;
                if run_is_complete {
                    self.count();
                }
            }
            Phase::Starting { .. } | Phase::Passing { .. } => {}
        }
    }

    fn begin_spell(&mut self, proof: Duration, now: Instant) {
        self.phase = Phase::Failing {
            proof,
            passes_since: None,
            restart_at: self.restart_time(now),
        };
        self.count();
    }

    fn count(&mut self) {
        self.run = 0;
        if self.counted < self.rules.count_to {
            self.counted += 1;
            self.failures = self.failures.saturating_add(1);
        }
    }

    fn has_long_passed(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Passing { since } if now >= since + FORGET_AFTER)
    }

    pub fn has_passed(&self) -> bool {
        self.has_passed
    }

    pub fn verdict(&self) -> Verdict {
        let (state, answer) = match self.phase {
            Phase::Passing { .. } => (State::Passing, ""),
            Phase::Starting {
                restarted: false, ..
            } => (State::Waiting, self.answer.as_str()),
            Phase::Starting { .. } | Phase::Failing { .. } => {
                (State::Failing, self.answer.as_str())
            }
        };
        Verdict {
            state,
            failures: self.failures,
            answer: answer.to_owned(),
        }
    }

    pub fn memory(&self, now: Instant) -> Memory {
        Memory {
            restarts: if self.has_long_passed(now) {
                0
            } else {
                self.restarts
            },
            failures: self.failures,
            spell: None,
        }
    }

    pub fn memory_for_restart(&self) -> Memory {
        let (answer, counted) = (self.answer.clone(), self.counted);
        Memory {
            restarts: self.restarts.saturating_add(1),
            failures: self.failures,
            spell: Some(Spell { answer, counted }),
        }
    }
}

/// Nothing at step 0, then `first`, and then twice as much at each step.
fn growing(step: u32, first: Duration, longest: Duration) -> Duration {
    let factor = step.checked_sub(1).map_or(0, |n| 2u32.saturating_pow(n));
    longest.min(first.saturating_mul(factor))
}

#[cfg(test)]
mod tests;
