//! The commands that show why: `explain`, `health`, `events`, `lint` and the merged `journal`.

mod events;
mod explain;
mod health;
mod journal;
mod lint;

pub use events::{Events, events};
pub use explain::{Explain, explain, status_as_json};
pub use health::health;
pub use journal::{can_merge, merged};
pub use lint::{Lint, lint};

use crate::client::{self, Client};
use crate::units::{self, Argument};
use anyhow::Result;
use fleet_model::UnitName;
use std::time::{Duration, Instant, UNIX_EPOCH};

/// The unit that a person means, which need not exist.
fn unit_named(client: &Client, typed: &str) -> Result<UnitName> {
    let found = units::unit_or_template(client, typed)?;
    Ok(found.unwrap_or(Argument::parse(typed)?.name))
}

/// In UTC, since the machines may be in any zone.
fn timestamp(since_1970: Duration, precise: bool) -> String {
    // humantime writes no year after 9999.
    let time = UNIX_EPOCH + since_1970.min(Duration::from_secs(253_402_300_799));
    match precise {
        true => humantime::format_rfc3339_micros(time).to_string(),
        false => humantime::format_rfc3339_seconds(time).to_string(),
    }
}

/// Carries a command that follows something over a restart of the agent or an election in etcd.
#[derive(Default)]
pub struct Patience(Option<Instant>);

impl Patience {
    const OUTAGE: Duration = Duration::from_secs(30);
    const PAUSE: Duration = Duration::from_millis(250);

    pub fn restore(&mut self) {
        self.0 = None;
    }

    /// Pauses before another try, or gives the error back.
    pub fn bear(&mut self, error: client::Error) -> Result<(), client::Error> {
        // A machine whose lease has lapsed may be back in a moment.
        let passing = error.may_pass() || matches!(error, client::Error::Refused { code: 404, .. });
        if !passing || self.0.get_or_insert_with(Instant::now).elapsed() > Self::OUTAGE {
            return Err(error);
        }
        crate::out::debug(error);
        std::thread::sleep(Self::PAUSE);
        Ok(())
    }
}
