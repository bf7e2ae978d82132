//! Tries many seeds, on every core.

use crate::check::Violation;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, mpsc};

/// The seeds that `try_seed` rejects or panics on, each with why, as they are found. Dropping the
/// iterator ends the search.
pub fn rejections(
    seeds: RangeInclusive<u64>,
    try_seed: impl Fn(u64) -> Result<(), Violation> + Copy + Send + std::panic::RefUnwindSafe + 'static,
) -> impl Iterator<Item = (u64, String)> {
    let (seeds, (sender, verdicts)) = (Arc::new(Mutex::new(seeds)), mpsc::channel());
    for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
        let (seeds, sender) = (seeds.clone(), sender.clone());
        std::thread::spawn(move || {
            let next = || seeds.lock().ok()?.next();
            while let Some(seed) = next() {
                let rejection = match std::panic::catch_unwind(|| try_seed(seed)) {
                    Ok(verdict) => verdict.err().map(|why| (seed, why.to_string())),
                    Err(_) => Some((seed, "it panicked".into())),
                };
                if sender.send(rejection).is_err() {
                    return;
                }
            }
        });
    }
    verdicts.into_iter().flatten()
}
