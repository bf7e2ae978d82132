//! A machine's side of `fleetctl trigger`: it starts the job, and tells of its log and its end.
//!
//! Each run has a thread that watches it for as long as a client asks. Only memory holds that, so
//! a question about a run that nobody watches begins a watch anew.

mod course;
mod logged;
mod permit;
mod systemd;

use super::journal;
use crate::inbox::wall_clock;
use crate::shared::{Shared, lock};
use fleet_model::trigger::{End, Follow, News, Run};
use fleet_model::{MachineId, Serial, UnitName, logs};
use fleet_planner::trigger::{Obstacle, obstacle};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};
use systemd::Watch;
use tokio::sync::Semaphore;

/// For the node to finish loading the job. With the next, it leaves the asker time for the answer.
const LOADING_TIME: Duration = Duration::from_secs(4);
/// For systemd to queue the start.
const QUEUING_TIME: Duration = Duration::from_secs(7);
/// Between looks at what another thread is to bring about.
const PAUSE: Duration = Duration::from_millis(25);
/// A run that nobody has asked about for this long is no longer watched.
const WATCHED_FOR: Duration = Duration::from_secs(15);
/// And after this long its end is forgotten.
const KEPT_FOR: Duration = Duration::from_secs(600);
/// Each watch has a connection, and the bus allows root 256.
const AT_ONCE: usize = 64;

static WATCHING: Semaphore = Semaphore::const_new(AT_ONCE);
static RUNS: Mutex<BTreeMap<Key, Followed>> = Mutex::new(BTreeMap::new());

type Key = (UnitName, Run);

struct Followed {
    asked_at: Instant,
    /// Once the watch is over: what it saw, or why it broke.
    outcome: Option<Result<Ended, String>>,
}

#[derive(Clone)]
struct Ended {
    end: End,
    /// Later lines in the journal belong to another run.
    at_ms: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub unit: UnitName,
    pub machine: MachineId,
    /// That of the copy's assignment.
    pub serial: Serial,
}

pub fn start(shared: &Shared, request: &Start) -> Result<Run, String> {
    await_loaded(shared, request)?;
    let (unit, boot_id) = (request.unit.clone(), shared.local().machine.boot_id.clone());
    let (sender, started) = mpsc::channel();
    spawn(shared, async move || {
        let begin = async {
            let permit = permit::Permit::new(&unit)?;
            let mut watch = Watch::open(&unit).await?;
            let run = watch.start(boot_id).await?;
            Ok::<_, String>((watch, run, permit))
        };
        match begin.await {
            Err(why) => drop(sender.send(Err(why))),
            Ok((mut watch, run, _permit)) => {
                let key = (unit, run.clone());
                note_question(&key);
                let _ = sender.send(Ok(run));
                finish(&key, watch.end(&key.1, || is_wanted(&key)).await);
            }
        }
    })?;
    started.recv_timeout(QUEUING_TIME).unwrap_or_else(|_| {
        let unit = &request.unit;
        Err(format!(
            "systemd has yet to answer, and may still start the job; see `fleetctl journal {unit}`"
        ))
    })
}

fn await_loaded(shared: &Shared, Start { unit, serial, .. }: &Start) -> Result<(), String> {
    let deadline = Instant::now() + LOADING_TIME;
    loop {
        let local = shared.local();
        if local.hold.is_some() {
            return Err("it is on hold; see `fleetctl accept-store`".into());
        }
        match obstacle(local.units.get(unit), *serial) {
            None => return Ok(()),
            Some(Obstacle::Blocked(reason)) => {
                return Err(format!("{unit}: {reason}; {}", reason.advice(unit)));
            }
            Some(Obstacle::Changing) if Instant::now() >= deadline => {
                return Err(format!(
                    "{unit} is being loaded, stopped or replaced; try again, or see `fleetctl \
                     explain {unit}`"
                ));
            }
            Some(Obstacle::Changing) => drop(local),
        }
        std::thread::sleep(PAUSE);
    }
}

pub fn follow(shared: &Shared, request: &Follow, wait: Duration) -> Result<News, String> {
    let key = (request.unit.clone(), request.run.clone());
    if note_question(&key) {
        resume(shared, key.clone()).inspect_err(|_| drop(lock(&RUNS).remove(&key)))?;
    }
    let is_over = || {
        note_question(&key);
        outcome(&key).is_some()
    };
    let read = |logs: &logs::Request, wait| {
        journal::read_since(logs, Some(request.run.since_us), wait, &is_over)
    };
    if !is_over() {
        let deadline = Instant::now() + wait;
        let logs = read(&request.logs(), wait);
        while logs.is_err() && !is_over() && Instant::now() < deadline {
            std::thread::sleep(PAUSE);
        }
        if !is_over() {
            return Ok(news(logs, None));
        }
    }
    match outcome(&key) {
        None => Ok(News::default()),
        Some(Err(why)) => {
            lock(&RUNS).remove(&key);
            Err(format!("cannot watch {}: {why}", request.unit))
        }
        Some(Ok(Ended { end, at_ms })) => {
            let mut rest = request.logs();
            rest.until_ms = Some(at_ms);
            Ok(news(read(&rest, Duration::ZERO), Some(end)))
        }
    }
}

fn news(logs: Result<logs::Logs, String>, end: Option<End>) -> News {
    let log_error = logs.as_ref().err().cloned();
    let logs = logs.unwrap_or_default();
    let is_whole = !logs.truncated && logs.lines.len() < logs::LINES;
    News {
        lines: logs.lines,
        cursor: logs.cursor,
        log_error,
        end: end.filter(|_| is_whole),
    }
}

fn resume(shared: &Shared, key: Key) -> Result<(), String> {
    let boot_id = shared.local().machine.boot_id.clone();
    if boot_id.is_empty() {
        return Err("its agent is starting; try again".into());
    }
    spawn(shared, async move || {
        let (unit, run) = &key;
        let watched = async {
            if run.boot_id != boot_id {
                let cause = "the machine rebooted".into();
                return Ok(Some(End::Lost { cause }));
            }
            let mut watch = Watch::open(unit).await?;
            match watch.resume(run) {
                None => watch.end(run, || is_wanted(&key)).await,
                end => Ok(end),
            }
        };
        finish(&key, watched.await);
    })
}

/// Runs a watch on a thread of its own. The agent does not exit for idleness meanwhile.
fn spawn(shared: &Shared, watch: impl AsyncFnOnce() + Send + 'static) -> Result<(), String> {
    let slot = WATCHING.try_acquire().map_err(|_| {
        format!("it is at its limit of {AT_ONCE} triggered jobs at once; try again")
    })?;
    let busy = shared.activity.begin();
    let failed = |error| format!("cannot start a thread: {error}");
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build().map_err(failed)?;
    let work = move || {
        let _held = (slot, busy);
        runtime.block_on(watch());
    };
    let thread = std::thread::Builder::new().name("trigger".into());
    thread.spawn(work).map(drop).map_err(failed)
}

/// Says whether the run was unknown, and so has no watch.
fn note_question(key: &Key) -> bool {
    let mut runs = lock(&RUNS);
    runs.retain(|_, it| it.asked_at.elapsed() < KEPT_FOR);
    let known = runs.remove(key);
    let is_new = known.is_none();
    let followed = Followed {
        asked_at: Instant::now(),
        outcome: known.and_then(|it| it.outcome),
    };
    runs.insert(key.clone(), followed);
    is_new
}

fn is_wanted(key: &Key) -> bool {
    (lock(&RUNS).get(key)).is_some_and(|it| it.asked_at.elapsed() < WATCHED_FOR)
}

fn outcome(key: &Key) -> Option<Result<Ended, String>> {
    lock(&RUNS).get(key)?.outcome.clone()
}

fn finish(key: &Key, watched: Result<Option<End>, String>) {
    let Some(watched) = watched.transpose() else {
        // The next question then begins a watch anew.
        lock(&RUNS).remove(key);
        return;
    };
    let outcome = watched.map(|end| {
        logged::sync();
        let at_ms = u64::try_from(wall_clock().as_millis() + 1).unwrap_or(u64::MAX);
        Ended { end, at_ms }
    });
    if let Some(followed) = lock(&RUNS).get_mut(key) {
        followed.outcome = Some(outcome);
    }
}
