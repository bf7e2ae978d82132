//! Waiting for conditions, with failures that say what was awaited.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// The default limit of a wait: far above need, since scenarios share few cores.
pub const PATIENCE: Duration = secs(60);

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Polls, ever less often, until `probe` gives a value or `limit` has passed.
pub(crate) fn poll<T>(
    limit: Duration,
    longest_pause: Duration,
    mut probe: impl FnMut() -> Option<T>,
) -> Option<T> {
    let start = Instant::now();
    loop {
        let late = start.elapsed() > limit;
        let found = probe();
        if found.is_some() || late {
            return found;
        }
        sleep((start.elapsed() / 8).clamp(Duration::from_micros(500), longest_pause));
    }
}

/// Most probes start processes, which would starve the hosts if they ran back to back.
const PAUSE: Duration = Duration::from_millis(200);

/// Waits until `condition` holds, and returns how long that took.
#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) -> Duration {
    wait_within(PATIENCE, what, condition)
}

/// [`wait_until`] with another limit.
#[track_caller]
pub fn wait_within(limit: Duration, what: &str, mut condition: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    let met = poll(limit, PAUSE, || condition().then_some(()));
    assert!(met.is_some(), "waited {limit:?} in vain until {what}");
    start.elapsed()
}

/// Waits until `probe` gives `expected`. A failure shows the last value.
#[track_caller]
pub fn wait_eq<T: PartialEq<E> + Debug, E: Debug>(
    what: &str,
    expected: E,
    mut probe: impl FnMut() -> T,
) {
    let mut last = String::new();
    let met = poll(PATIENCE, PAUSE, || {
        let value = probe();
        last = format!("{value:?}");
        (value == expected).then_some(())
    });
    assert!(
        met.is_some(),
        "waited {PATIENCE:?} in vain for {what}\n expected: {expected:?}\nlast seen: {last}"
    );
}

/// Shows that something does not happen: `condition` must hold for the whole `period`.
#[track_caller]
pub fn holds_for(period: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    let broken = poll(period, PAUSE, || (!condition()).then_some(()));
    assert!(
        broken.is_none(),
        "after {:.1?} it was no longer true that {what}",
        start.elapsed()
    );
}
