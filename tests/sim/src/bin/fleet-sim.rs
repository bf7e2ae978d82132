//! `fleet-sim SEED` prints one run's trace and verdict. `fleet-sim FROM TO` checks many seeds.

use fleet_sim::{check, rejections, simulate};
use std::io::{self, Write};
use std::ops::RangeInclusive;
use std::process::ExitCode;

/// With the system's allocator, a fifth of a run is spent there.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let outcome = match numbers.as_deref() {
        Ok(&[seed]) => trace(seed),
        Ok(&[from, to]) if from <= to => sweep(from..=to),
        _ => {
            eprintln!("usage: fleet-sim SEED, for a trace, or fleet-sim FROM TO, for many seeds");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) | Err(_) => ExitCode::FAILURE,
    }
}

fn trace(seed: u64) -> io::Result<bool> {
    write!(io::stdout().lock(), "{}", simulate(seed))?;
    sweep(seed..=seed)
}

/// Says whether every promise held.
fn sweep(seeds: RangeInclusive<u64>) -> io::Result<bool> {
    let (mut out, mut failures) = (io::stdout().lock(), 0);
    for (seed, why) in rejections(seeds.clone(), |seed| check(&simulate(seed))) {
        failures += 1;
        writeln!(out, "seed {seed}: {why}")?;
    }
    writeln!(out, "{failures} of {} seeds broke a promise", seeds.count())?;
    Ok(failures == 0)
}
