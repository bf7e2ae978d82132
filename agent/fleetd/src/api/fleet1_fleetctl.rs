//! The one thing that fleet 1.0's own `fleetctl` needs from a server that is quicker than its own.
//!
//! Its `restart` asks for `loaded`, and then by mistake waits to see `launched`. If the unit has
//! stopped by its first look, it waits for ever. So that look is told `launched`.

use crate::shared::lock;
use fleet_model::{State, UnitName};
use hyper::{HeaderMap, header};
use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The look comes a quarter of a second after the PUT; any much later is another command's.
const MEMORY: Duration = Duration::from_secs(5);

pub fn is_asking(headers: &HeaderMap) -> bool {
    let agent = headers.get(header::USER_AGENT);
    agent.is_some_and(|agent| agent.as_bytes().starts_with(b"google-api-go-client/"))
}

/// The units that such a client has just lowered from `launched` to `loaded`.
#[derive(Default)]
pub struct Restarts(Mutex<HashMap<UnitName, Instant>>);

impl Restarts {
    pub fn note_put(&self, name: &UnitName, before: Option<State>, after: Option<State>) {
        let mut lowered = lock(&self.0);
        lowered.retain(|unit, at| unit != name && at.elapsed() < MEMORY);
        if (before, after) == (Some(State::Launched), Some(State::Loaded)) {
            lowered.insert(name.clone(), Instant::now());
        }
    }

    /// Whether this is the first look at such a unit.
    pub fn note_get(&self, name: &UnitName) -> bool {
        let lowered = lock(&self.0).remove(name);
        lowered.is_some_and(|at| at.elapsed() < MEMORY)
    }
}
