//! Ctrl-C and its like, for the commands that have something to do or say before they end.

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use std::time::{Duration, Instant};

/// Signals that come this soon after the first are the same request: timeout(1) signals its child
/// and then its process group, and a shell passes a hang-up on to jobs that already have it.
const ECHO: Duration = Duration::from_secs(1);

/// Calls `first` for the first signal, with its exit code. A later one calls `again`, and ends the
/// program. No other thread may exist yet.
pub fn catch(
    first: impl FnOnce(u8) + Send + 'static,
    again: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let mut signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    if !ignores_hangup() {
        signals.add(Signal::SIGHUP);
    }
    signals.thread_block()?;
    std::thread::spawn(move || {
        let mut codes = std::iter::from_fn(|| Some(killed_by(signals.wait().ok()? as u8)));
        let Some(code) = codes.next() else { return };
        first(code);
        let since = Instant::now();
        if let Some(code) = codes.find(|_| since.elapsed() > ECHO) {
            again();
            std::process::exit(code.into());
        }
    });
    Ok(())
}

/// The exit code for this signal, as a shell has it.
pub fn killed_by(signal: u8) -> u8 {
    signal.saturating_add(128)
}

/// As under nohup. A signal that is blocked is delivered even if it is ignored.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_some_and(|mask| mask & 1 == 1)
}
