use fleet_sim::{check, simulate};

const SEEDS: u64 = 3_000;

#[test]
fn every_history_keeps_the_promises() {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        for core in 0..cores {
            scope.spawn(move || (0..SEEDS).skip(core).step_by(cores).for_each(check_seed));
        }
    });
}

/// Each makes two copies overlap unless a rare case is handled: a hold that is accepted during a
/// stop, and a shutdown with a fenced unit that cannot move.
#[test]
fn rare_histories_keep_the_promises() {
    [27_670, 51_410].into_iter().for_each(check_seed);
}

fn check_seed(seed: u64) {
    let replay = format!("replay it with `cargo run -p fleet-sim -- {seed}`");
    match std::panic::catch_unwind(|| check(&simulate(seed))) {
        Ok(Ok(())) => {}
        Ok(Err(violation)) => panic!("seed {seed}: {violation}\n{replay}"),
        Err(_) => panic!("seed {seed} panicked; {replay}"),
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert!(
            simulate(seed).to_string() == simulate(seed).to_string(),
            "seed {seed} varies"
        );
    }
}
