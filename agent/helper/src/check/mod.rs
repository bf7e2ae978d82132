//! `fleet-helper check`: judges one copy for as long as it runs, and holds up its stop until its
//! connections have ended.

mod announcer;
mod exec;
mod judge;
mod leaving;
mod memory;
mod output;
mod probe;
mod response;
mod sockets;
mod translation;
mod tuning;
mod waiter;

pub use judge::Rules;
pub use probe::Probe;
pub use tuning::Tuning;

use crate::verdict::{State, Verdict};
use crate::{Fatal, report, words};
use judge::Judge;
use leaving::{Leaving, Step};
use memory::MemoryFile;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use waiter::{Stop, Waiter};

/// `EX_TEMPFAIL`. systemd then restarts the checked unit, and this one with it.
const RESTART: u8 = 75;
/// Before that exit, for the agent to read the cause. systemd clears a status at the next start.
const TIME_TO_READ: Duration = Duration::from_millis(200);
/// Between two looks for new settings, at most. With the default `CheckSec=` it costs no wake-up.
const TUNING_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Options {
    pub probe: Probe,
    pub address_file: Option<PathBuf>,
    /// As at the start.
    pub tuning: Tuning,
    pub unit_file: Option<PathBuf>,
    pub linger_ports: Vec<u16>,
    pub listed_file: Option<PathBuf>,
}

pub fn run(options: &Options) -> Result<ExitCode, Fatal> {
    let mut waiter = Waiter::new()?;
    let mut file = MemoryFile::open();
    let pace = options.probe.longest_start_pause();
    let mut tuning = options.tuning;
    let mut judge = Judge::new(tuning.rules, pace, file.saved(), Instant::now());
    match check(options, &mut tuning, &mut judge, &mut file, &mut waiter) {
        Ok(()) => {
            file.save(judge.memory_for_restart());
            return Ok(ExitCode::from(RESTART));
        }
        Err(Stop::Now) => {}
        Err(Stop::Leave) => {
            file.save(judge.memory(Instant::now()));
            leave(options, tuning, &judge, &mut waiter);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns once the copy is to be restarted.
fn check(
    options: &Options,
    tuning: &mut Tuning,
    judge: &mut Judge,
    file: &mut MemoryFile,
    waiter: &mut Waiter,
) -> Result<(), Stop> {
    waiter.announce(judge.verdict());
    loop {
        let outcome = probe::attempt(options, tuning.timeout, waiter)?;
        let (before, now) = (judge.verdict().state, Instant::now());
        let next = judge.observe(outcome, now);
        let verdict = judge.verdict();
        file.save(judge.memory(now));
        match (before, verdict.state) {
            (State::Failing, State::Passing) => report::info("the check passes again"),
            (State::Waiting | State::Passing, State::Failing) => {
                report::warning(format_args!("the check fails: {}", verdict.answer));
            }
            _ => {}
        }
        let Some(next) = next else {
            waiter.announce_now(verdict);
            return waiter.sleep(Some(now + TIME_TO_READ));
        };
        let settled = matches!(options.probe, Probe::Accept(_)) && verdict.state == State::Passing;
        waiter.announce(verdict);
        if settled {
            return waiter.sleep(None);
        }
        if rest(options, tuning, next, waiter)? {
            judge.set_rules(tuning.rules, Instant::now());
        }
    }
}

/// Waits for the next attempt. New settings end that early, and it says whether there are any.
fn rest(
    options: &Options,
    tuning: &mut Tuning,
    until: Instant,
    waiter: &mut Waiter,
) -> Result<bool, Stop> {
    loop {
        waiter.sleep(Some(until.min(Instant::now() + TUNING_PAUSE)))?;
        let has_changed = tuning.follow(options.unit_file.as_deref());
        if has_changed || Instant::now() >= until {
            return Ok(has_changed);
        }
    }
}

fn leave(options: &Options, mut tuning: Tuning, judge: &Judge, waiter: &mut Waiter) {
    let verdict = |answer| Verdict {
        state: State::Leaving,
        answer,
        ..judge.verdict()
    };
    waiter.announce_now(verdict(String::new()));
    if !judge.has_passed() || options.linger_ports.is_empty() {
        return;
    }
    let mut leaving = Leaving::new(Instant::now());
    let address = probe::address(options.address_file.as_deref());
    let hides = |port: &u16| translation::hides_connections((address, *port).into());
    let is_translated = options.linger_ports.iter().any(hides);
    if is_translated {
        let answer = "its connections cannot be counted behind address translation";
        waiter.announce_now(verdict(answer.to_owned()));
    }
    let mut unreadable = report::Recurring::default();
    loop {
        tuning.follow(options.unit_file.as_deref());
        let listed = options
            .listed_file
            .as_ref()
            .is_some_and(|file| file.exists());
        let sample = (!is_translated).then(|| sockets::sample(&options.linger_ports));
        let now = Instant::now();
        if let Some(Err(error)) = &sample {
            unreadable.warn(now, format_args!("cannot count open connections: {error}"));
        }
        match leaving.step(sample.and_then(Result::ok), listed, tuning.linger, now) {
            Step::Done => return,
            Step::OutOfTime { open } => {
                let (linger, open) = (words::span(tuning.linger), words::open_connections(open));
                return report::warning(format_args!("stopping after {linger}, though {open}"));
            }
            Step::Wait { until, announce } => {
                if let Some(open) = announce {
                    waiter.announce_now(verdict(words::open_connections(open)));
                }
                if waiter.sleep(Some(until)) == Err(Stop::Now) {
                    return;
                }
            }
        }
    }
}
