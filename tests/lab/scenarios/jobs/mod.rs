//! Jobs, timers and services that end by themselves, under moves and updates.

mod finish;
mod own_job;
mod restarts;
mod timers;

use fleet_lab::{Host, wait_eq};

/// A timer that fires once, as soon as it is started.
const AT_ONCE: &str = "[Timer]\nOnActiveSec=1ms\nAccuracySec=1ms\n";
/// A timer that never fires, for a job that the scenario starts by hand.
const NEVER: &str = "[Timer]\nOnActiveSec=1y\n";

/// Applies `d` with its units on `host`.
#[track_caller]
fn apply_on(host: &Host, others: &str) {
    host.run(format!(
        "fleetctl drain {others}; fleetctl apply d; fleetctl undrain {others}"
    ));
}

/// The lines that units have added to `/root/notes`.
fn notes(host: &Host) -> Vec<String> {
    let notes = host.out("cat /root/notes 2>/dev/null || true");
    notes.lines().map(String::from).collect()
}

#[track_caller]
fn wait_notes<const N: usize>(host: &Host, expected: [&str; N]) {
    wait_eq("the units' notes", expected, || notes(host));
}
