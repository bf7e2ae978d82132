//! The lease unit's last command, which kills what outlasts the grace.
//!
//! While it runs the lease unit is deactivating, so no fenced service can start.

use super::bound::{self, Bound};
use super::term::{DIR, Term, now};
use crate::log::{self, Topic};
use anyhow::ensure;
use fleet_generator::helper;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

/// Between two questions to systemd.
const SURVEY_PAUSE: Duration = Duration::from_millis(100);
/// Between two kills, and so about the longest that a later stop command lives.
const KILL_PAUSE: Duration = Duration::from_millis(10);
/// The unit has no time limit, so this keeps a dead systemd from being awaited for ever. It is
/// longer than the 90 s that generators may add to a reload.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// Returns once every fenced unit has stopped or has been killed.
pub fn enforce() -> anyhow::Result<()> {
    let began = now()?;
    // Without a readable term, nothing says that there is time left.
    let kill_at = Term::read(Path::new(DIR)).map_or(began, |term| term.kill_at(began));
    let surveys = surveys()?;
    let (mut units, mut heard_at) = (None, kill_at);
    let mut killed = BTreeSet::new();
    loop {
        let pause = kill_at.saturating_sub(now()?).max(KILL_PAUSE);
        if let Ok(survey) = surveys.recv_timeout(pause) {
            (units, heard_at) = (Some(survey), now()?.max(kill_at));
        }
        ensure!(
            now()?.saturating_sub(heard_at) < LONGEST_SILENCE,
            "systemd does not say whether the fenced units have stopped"
        );
        let Some(units) = &units else { continue };
        // A helper stops before its unit, and waits for connections. The grace is the unit's.
        for helper in units.iter().filter(|it| helper::is_helper(&it.name)) {
            helper.kill();
        }
        let due = now()? >= kill_at;
        if due {
            // All are killed before any is logged, since the journal can block.
            let hit: Vec<&Bound> = units.iter().filter(|unit| unit.kill()).collect();
            for unit in hit {
                if killed.insert(unit.name.clone()) {
                    report(unit);
                }
            }
        }
        // A process that SIGKILL has not ended yet will run no more code of its own.
        let awaited = |unit: &Bound| unit.is_stopping() || (!due && unit.has_processes());
        if !units.iter().any(awaited) {
            return Ok(());
        }
    }
}

/// Asks from another thread, so that a systemd that is busy reloading cannot delay the kill.
fn surveys() -> std::io::Result<Receiver<Vec<Bound>>> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let (mut stops_asked, mut complained) = (false, false);
        loop {
            let outcome = bound::survey().and_then(|units| {
                let names = (!stops_asked).then(|| bound::still_up(&units));
                // Nobody listens only when the process is about to exit.
                let _ = sender.send(units);
                names.map_or(Ok(()), |names| bound::stop_irreversibly(&names))
            });
            match outcome {
                Ok(()) => stops_asked = true,
                Err(error) if !std::mem::replace(&mut complained, true) => {
                    log::warning(Topic::Unit, format_args!("{error:#}; trying again")).send();
                }
                Err(_) => {}
            }
            thread::sleep(SURVEY_PAUSE);
        }
    })?;
    Ok(receiver)
}

fn report(unit: &Bound) {
    let message = format!(
        "killed {}: it is fenced, and outlasted fence_grace",
        unit.name
    );
    let entry = log::warning(Topic::Unit, message);
    match unit.name.parse() {
        Ok(name) => entry.unit(&name).send(),
        Err(_) => entry.send(),
    }
}
