//! Asks several machines for a reading, side by side.

use crate::client;
use fleet_model::MachineId;
use fleet_model::why::NamedMachine;
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

/// An agent passes on 256 questions at once, for all of its clients.
const AT_ONCE: usize = 32;

pub struct Readings<T> {
    pub answers: BTreeMap<MachineId, T>,
    pub missing: Vec<Missing>,
}

/// A machine that gave no reading.
#[derive(Debug, Serialize)]
pub struct Missing {
    pub machine: NamedMachine,
    #[serde(serialize_with = "in_words")]
    pub error: client::Error,
}

fn words(error: &client::Error) -> String {
    match error {
        client::Error::Refused { code: 404, .. } => {
            "it is not present; see `fleetctl machines`".into()
        }
        other => other.to_string(),
    }
}

fn in_words<S: Serializer>(error: &client::Error, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&words(error))
}

impl std::fmt::Display for Missing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "No answer from {}: {}",
            self.machine.name(),
            words(&self.error)
        )
    }
}

pub fn of_each<T: Send>(
    machines: &[&NamedMachine],
    read: impl Fn(&MachineId) -> Result<T, client::Error> + Sync,
) -> Readings<T> {
    let queue = Mutex::new(machines.iter());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || Vec::from_iter(std::iter::from_fn(next).map(|it| (*it, read(&it.id))));
    let results: Vec<_> = std::thread::scope(|scope| {
        let workers = Vec::from_iter((0..machines.len().min(AT_ONCE)).map(|_| scope.spawn(work)));
        workers
            .into_iter()
            .flat_map(|it| it.join())
            .flatten()
            .collect()
    });
    let (mut answers, mut missing) = (BTreeMap::new(), Vec::new());
    for (machine, result) in results {
        match result {
            Ok(answer) => drop(answers.insert(machine.id.clone(), answer)),
            Err(error) => missing.push(Missing {
                machine: machine.clone(),
                error,
            }),
        }
    }
    missing.sort_by(|a, b| a.machine.name().cmp(b.machine.name()));
    Readings { answers, missing }
}
