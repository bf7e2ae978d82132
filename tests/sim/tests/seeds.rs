use fleet_sim::{check, simulate};

const SEEDS: u64 = 3_000;

#[test]
fn every_history_keeps_the_promises() {
    for seed in 0..SEEDS {
        let replay = format!("replay it with `cargo run -p fleet-sim -- {seed}`");
        match std::panic::catch_unwind(|| check(&simulate(seed))) {
            Ok(Ok(())) => {}
            Ok(Err(violation)) => panic!("seed {seed}: {violation}\n{replay}"),
            Err(_) => panic!("seed {seed} panicked; {replay}"),
        }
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
