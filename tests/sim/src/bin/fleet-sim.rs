//! `fleet-sim SEED` prints one run's trace and verdict. `fleet-sim FROM TO` checks many seeds.

use fleet_sim::{check, simulate};
use std::io::{self, Write};
use std::process::ExitCode;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = std::env::args().skip(1).map(|word| word.parse()).collect();
    let outcome = match numbers.as_deref() {
        Ok(&[seed]) => run(seed..=seed, true),
        Ok(&[from, to]) if from <= to => run(from..=to, false),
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

/// Says whether every promise held.
fn run(seeds: impl Iterator<Item = u64>, trace: bool) -> io::Result<bool> {
    let mut out = io::stdout().lock();
    let (mut runs, mut failures) = (0, 0);
    for seed in seeds {
        let history = simulate(seed);
        if trace {
            write!(out, "{history}")?;
        }
        runs += 1;
        if let Err(violation) = check(&history) {
            failures += 1;
            writeln!(out, "seed {seed}: {violation}")?;
        }
    }
    writeln!(out, "{failures} of {runs} seeds broke a promise")?;
    Ok(failures == 0)
}
