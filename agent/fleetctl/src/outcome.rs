//! `--timeout` and `-o json` of the commands that block. Those who follow a change note here what
//! they see, so that the one document at the end is whole however the wait ends.

use crate::format::{self, Format};
use crate::out;
use anyhow::Result;
use clap::Args;
use fleet_model::deploy::{Change, Copy, Failure};
use fleet_model::moves::{Origin, Stage};
use fleet_model::{UnitName, api, release};
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, Debug, Default, Args)]
pub struct Timeout {
    /// Stop waiting after this many seconds, or a span such as 10min, and exit with 1; the change
    /// goes on
    #[arg(long, value_name = "SECONDS", value_parser = span)]
    timeout: Option<Duration>,
}

fn span(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok();
    let seconds = seconds.and_then(|it| Duration::try_from_secs_f64(it).ok());
    (seconds.or_else(|| humantime::parse_duration(text).ok()))
        .ok_or("expected a number of seconds, or a span such as 10min; 0 sets no limit")
}

/// Of several that a command meets, the greatest counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    #[default]
    Done,
    /// The command did not wait.
    Stored,
    /// The rest waits for the job in which this command runs.
    Deferred,
    Paused,
    /// The command lost sight of the change.
    Unknown,
    NeedsHelp,
    Overtaken,
    Failed,
    RolledBack,
    TimedOut,
    /// There was nothing to wait for, because a request failed.
    Error,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    pub verdict: Verdict,
    /// The directory's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub release: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty", serialize_with = "updates")]
    units: BTreeMap<UnitName, api::Verdict>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty", serialize_with = "moves")]
    pub moves: BTreeMap<Origin, Stage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// The last lines of the failed unit's journal.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub log: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Default)]
struct State {
    outcome: Outcome,
    is_json: bool,
    limit: Option<Duration>,
    stage: Wait,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Wait {
    #[default]
    NotBegun,
    Running,
    Over,
}

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs a command that blocks. With JSON, all that it prints on the way goes to stderr.
pub fn run(
    format: Format,
    Timeout { timeout }: Timeout,
    command: impl FnOnce() -> Result<ExitCode>,
) -> Result<ExitCode> {
    {
        let mut state = state();
        (state.is_json, state.limit) = (format.is_json(), timeout.filter(|it| !it.is_zero()));
    }
    out::set_diverted(format.is_json());
    let ended = command();
    let mut state = state();
    let has_begun = std::mem::replace(&mut state.stage, Wait::Over) != Wait::NotBegun;
    let outcome = &mut state.outcome;
    outcome.verdict = match &ended {
        _ if outcome.verdict >= Verdict::Unknown => outcome.verdict,
        Ok(code) if *code == ExitCode::SUCCESS => outcome.verdict,
        Ok(_) => Verdict::Failed,
        Err(_) if has_begun => Verdict::Unknown,
        Err(_) => Verdict::Error,
    };
    outcome.error = ended.as_ref().err().map(|error| format!("{error:#}"));
    if state.is_json {
        format::json(&state.outcome)?;
    }
    ended
}

/// Starts the clock, unless it runs. `afterwards` is what to say when the time is up.
pub fn begin_wait(afterwards: impl Into<String>) {
    let mut state = state();
    if state.stage != Wait::NotBegun {
        return;
    }
    state.stage = Wait::Running;
    if let Some(limit) = state.limit {
        let afterwards = afterwards.into();
        // The command may be in a request that hangs, so it cannot watch the clock itself.
        std::thread::spawn(move || {
            std::thread::sleep(limit);
            time_out(limit, &afterwards);
        });
    }
}

/// The verdict is known, and what the command does from now on cannot time out.
pub fn end_wait() {
    state().stage = Wait::Over;
}

/// Whether `--timeout` will end the wait, so that nothing else has to.
pub fn is_timed() -> bool {
    let state = state();
    state.limit.is_some() && state.stage == Wait::Running
}

/// It keeps the lock to the end, so that the command prints no second document.
fn time_out(limit: Duration, afterwards: &str) {
    let mut state = state();
    if state.stage == Wait::Over {
        return;
    }
    let limit = humantime::format_duration(limit);
    let error = format!("Timed out after {limit}. {afterwards}");
    out::clear_progress();
    out::note(&error);
    (state.outcome.verdict, state.outcome.error) = (Verdict::TimedOut, Some(error));
    if state.is_json {
        let _ = format::json(&state.outcome);
    }
    std::process::exit(1);
}

pub fn with<T>(change: impl FnOnce(&mut Outcome) -> T) -> T {
    change(&mut state().outcome)
}

pub fn judge(verdict: Verdict) {
    with(|it| it.verdict = it.verdict.max(verdict));
}

/// Notes the latest word on a unit.
pub fn unit(name: &UnitName, verdict: &api::Verdict) {
    with(|it| it.units.insert(name.clone(), verdict.clone()));
}

/// Notes that waiting will not help this unit.
pub fn blocked(name: &UnitName, why: &api::Explained) {
    if release::Verdict::of_obstacle(&why.reason) != release::Verdict::Failed {
        return judge(Verdict::NeedsHelp);
    }
    judge(Verdict::Failed);
    let (unit, machine) = (name.clone(), why.machine.clone());
    let failure = Failure {
        copy: Copy { unit, machine },
        reason: why.reason.clone(),
        at_ms: (std::time::UNIX_EPOCH.elapsed().ok())
            .and_then(|it| it.as_millis().try_into().ok())
            .unwrap_or(0),
        unknown: Default::default(),
    };
    with(|it| it.failure = it.failure.take().or(Some(failure)));
}

/// As the lines of `POST /wait`.
fn updates<S: Serializer>(
    units: &BTreeMap<UnitName, api::Verdict>,
    to: S,
) -> Result<S::Ok, S::Error> {
    let units = units.clone().into_iter();
    to.collect_seq(units.map(|(name, verdict)| api::Update { name, verdict }))
}

fn moves<S: Serializer>(moves: &BTreeMap<Origin, Stage>, to: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Move<'a> {
        #[serde(flatten)]
        origin: &'a Origin,
        #[serde(flatten)]
        stage: &'a Stage,
    }
    to.collect_seq(moves.iter().map(|(origin, stage)| Move { origin, stage }))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_timeout_is_seconds_or_a_span() {
        let millis = |text| super::span(text).ok().map(|it| it.as_millis());
        let good = ["2.5", "10min", "1h 1s", "0"].map(millis);
        assert_eq!(good, [2500, 600_000, 3_601_000, 0].map(Some));
        assert_eq!(["", "-1", "nan", "inf", "soon"].map(millis), [None; 5]);
    }
}
