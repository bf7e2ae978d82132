//! Questions that only one machine can answer. Those for logs and readings go [`direct`] where
//! agents have TLS, and all others through the store.
//!
//! There the asker puts `node/MACHINE/asks/LEASE` under a lease of its own. The machine, which
//! watches that prefix anyway, puts `node/MACHINE/answers/LEASE` under the same lease. Both keys go
//! with the lease, whichever side dies.

pub(crate) mod direct;
mod flood;
mod journal;
mod output;
pub(crate) mod readings;
mod search;
mod trigger;

pub use flood::FloodGuard;
pub use output::sweep;
pub use search::search;
pub use trigger::Start as TriggerStart;

use crate::log::{self, Topic};
use crate::schema::{self, Key, decode, encode};
use crate::shared::Shared;
use crate::store::{self, Guard, Lease, Notice, Op, Range, Txn};
use fleet_model::trigger::Follow;
use fleet_model::{Machine, MachineId, UnitName, logs, run};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use tokio::sync::Semaphore;

/// For an answer, beyond the question's own wait. It is under fleetctl's request timeout.
const PATIENCE: Duration = Duration::from_secs(12);
/// The encoded size of an answer, well under etcd's limit on a request.
const ANSWER_BYTES: usize = 768 * 1024;
/// Questions of each kind that a machine works on at once, each with a thread and perhaps a process.
const AT_ONCE: usize = 32;
/// The answer of every release to a question of a later one.
const UNREADABLE: &str = "it cannot read the question; upgrade fleet-node there";

static READING_LOGS: Semaphore = Semaphore::const_new(AT_ONCE);
static AWAITING_OUTPUT: Semaphore = Semaphore::const_new(AT_ONCE);
static FOLLOWING_JOBS: Semaphore = Semaphore::const_new(AT_ONCE);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Question {
    Logs(logs::Request),
    Output(run::Request),
    Trigger(TriggerStart),
    TriggerNews(Follow),
    Usage(MachineId),
    Timers(MachineId),
    Search(logs::Search),
}

type Answer = Result<Value, String>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("machine {} is not present; see `fleetctl list-machines`", .0.short())]
    Absent(MachineId),
    #[error("machine {} did not answer; check `systemctl status fleet` there", .0.short())]
    Silent(MachineId),
    #[error("machine {} cannot be reached at {}; check `systemctl status fleet` there, and the firewall", .0.short(), .1)]
    Unreachable(MachineId, String),
    #[error("machine {} has a release that cannot {}; upgrade fleet-node there", .0.short(), .1)]
    Outdated(MachineId, &'static str),
    #[error("machine {}: {}", .0.short(), .1)]
    Failed(MachineId, String),
    #[error("{0}; it is a regular expression, so write \\( for a ( and the like")]
    BadPattern(String),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl Question {
    fn machine(&self) -> &MachineId {
        match self {
            Self::Logs(request) => &request.machine,
            Self::Output(request) => &request.machine,
            Self::Trigger(request) => &request.machine,
            Self::TriggerNews(request) => &request.machine,
            Self::Search(search) => &search.machine,
            Self::Usage(id) | Self::Timers(id) => id,
        }
    }

    /// It only reads, so it may be asked again another way.
    fn may_go_direct(&self) -> bool {
        matches!(
            self,
            Self::Logs(_) | Self::Search(_) | Self::Usage(_) | Self::Timers(_)
        )
    }

    /// Those whose log or output it reads, or that it starts.
    pub fn units(&self) -> impl Iterator<Item = &UnitName> {
        let (unit, also) = match self {
            Self::Logs(request) => (Some(&request.unit), &request.also[..]),
            Self::Output(request) => (Some(&request.unit), &[][..]),
            Self::Trigger(request) => (Some(&request.unit), &[][..]),
            Self::TriggerNews(request) => (Some(&request.unit), &[][..]),
            Self::Search(search) => (None, &search.units[..]),
            Self::Usage(_) | Self::Timers(_) => (None, &[][..]),
        };
        unit.into_iter().chain(also)
    }

    fn wait(&self) -> Duration {
        let wait_ms = match self {
            Self::Logs(request) => request.wait_ms,
            Self::Search(search) => search.wait_ms,
            Self::Output(request) => request.wait_ms,
            Self::Trigger(_) | Self::Usage(_) | Self::Timers(_) => None,
            Self::TriggerNews(request) => request.wait_ms,
        };
        Duration::from_millis(wait_ms.unwrap_or(0).min(logs::WAIT_MS))
    }

    pub fn check(&self) -> Result<(), String> {
        match self {
            Self::Logs(request) => request.check(),
            Self::Search(search) => search.check(),
            Self::Output(request) if run::is_run(&request.unit) => Ok(()),
            Self::Output(_) => Err(format!(
                "only a unit named {}* has output; ask for its logs",
                run::PREFIX
            )),
            Self::Trigger(_) | Self::Usage(_) | Self::Timers(_) => Ok(()),
            Self::TriggerNews(request) => request.check(),
        }
    }

    fn answer(&self, shared: &Shared) -> Answer {
        self.check()?;
        let answer = match self {
            Self::Logs(request) => {
                let _slot = READING_LOGS.try_acquire().map_err(|_| too_busy())?;
                serde_json::to_value(journal::read(request, self.wait())?)
            }
            Self::Search(search) => {
                let _slot = READING_LOGS.try_acquire().map_err(|_| too_busy())?;
                serde_json::to_value(journal::search(search, self.wait())?)
            }
            Self::Output(request) => {
                // Only waiting takes a slot. A refusal would make the client end a healthy command.
                let slot = AWAITING_OUTPUT.try_acquire();
                let wait = slot.as_ref().map_or(Duration::ZERO, |_| self.wait());
                serde_json::to_value(output::read(shared, request, wait)?)
            }
            Self::Trigger(request) => serde_json::to_value(trigger::start(shared, request)?),
            Self::TriggerNews(request) => {
                let slot = FOLLOWING_JOBS.try_acquire();
                let wait = slot.as_ref().map_or(Duration::ZERO, |_| self.wait());
                serde_json::to_value(trigger::follow(shared, request, wait)?)
            }
            Self::Usage(_) => serde_json::to_value(readings::usage(shared)?),
            Self::Timers(_) => serde_json::to_value(readings::timers(shared)?),
        };
        answer.map_err(|error| error.to_string())
    }
}

/// Blocks until the machine has answered. This machine's own answer needs no store.
pub fn ask(shared: &Shared, question: &Question) -> Result<Value, Error> {
    let id = question.machine();
    let answer = if *id == shared.id {
        question.answer(shared)
    } else {
        let presence = Range::Key(Key::Machine(id.clone()).to_string());
        let presence = shared.store.read(&[presence])?.entries.pop();
        let presence = presence.ok_or_else(|| Error::Absent(id.clone()))?;
        let machine: Machine = decode(&presence.key, &presence.value)?;
        match direct::ask(shared, &machine, question)? {
            Some(answer) => answer,
            None => ask_through_store(shared, question)?,
        }
    };
    answer.map_err(|why| Error::Failed(id.clone(), why))
}

fn ask_through_store(shared: &Shared, question: &Question) -> Result<Answer, Error> {
    let patience = PATIENCE + question.wait();
    let lease = shared.store.grant(patience + PATIENCE)?;
    let answer = exchange(shared, question, lease, patience);
    // The lease ends by itself if this fails.
    let _ = shared.store.revoke(lease);
    answer
}

fn exchange(
    shared: &Shared,
    question: &Question,
    lease: Lease,
    patience: Duration,
) -> Result<Answer, Error> {
    let id = question.machine();
    let (key, (sender, receiver)) = (answer_key(id, lease), mpsc::channel());
    let wanted = key.clone();
    let sink = move |notice| {
        let value = match notice {
            Notice::Gap => Some(None),
            Notice::Changes(changes) => (changes.into_iter())
                .find(|change| change.key == wanted)
                .map(|change| change.value),
        };
        let _ = value.map(|value| sender.send(value));
    };
    let _watch = shared.store.watch(&key, Box::new(sink))?;
    shared.store.commit(&Txn {
        guards: Vec::new(),
        ops: vec![Op::PutLeased(ask_key(id, lease), encode(question), lease)],
    })?;
    match receiver.recv_timeout(patience) {
        Ok(Some(value)) => Ok(decode(&key, &value)?),
        Ok(None) => {
            let why = "the watch on the store broke; try again";
            Err(store::Error::Unavailable(why.into()).into())
        }
        Err(_) => Err(Error::Silent(id.clone())),
    }
}

/// Answers on a thread of its own, if the key is a question to this machine.
pub fn notice(shared: &Arc<Shared>, key: &str, value: Option<&[u8]>) {
    let lease = key.rsplit_once("/asks/").and_then(|(_, n)| n.parse().ok());
    let (Some(lease), Some(value)) = (lease.map(Lease), value) else {
        return;
    };
    let question = serde_json::from_slice::<Question>(value);
    let shared = shared.clone();
    let work = move || {
        let answer = match question {
            Ok(question) => question.answer(&shared),
            Err(_) => Err(UNREADABLE.into()),
        };
        let id = &shared.id;
        let txn = Txn {
            guards: vec![Guard::Leased(ask_key(id, lease), lease)],
            ops: vec![Op::PutLeased(answer_key(id, lease), encode(&answer), lease)],
        };
        if let Err(error) = shared.store.commit(&txn) {
            log::debug(Topic::Request, format_args!("cannot answer: {error}"));
        }
    };
    if let Err(error) = std::thread::Builder::new()
        .name("answer".into())
        .spawn(work)
    {
        log::warning(Topic::Request, format_args!("cannot answer: {error}")).send();
    }
}

fn too_busy() -> String {
    format!("it is at its limit of {AT_ONCE} requests for logs at once; try again")
}

fn ask_key(id: &MachineId, lease: Lease) -> String {
    format!("{}asks/{}", schema::node_prefix(id), lease.0)
}

fn answer_key(id: &MachineId, lease: Lease) -> String {
    format!("{}answers/{}", schema::node_prefix(id), lease.0)
}
