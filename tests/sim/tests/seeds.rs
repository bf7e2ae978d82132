use fleet_sim::{check, rejections, simulate};

const SEEDS: u64 = 3_000;

#[test]
fn every_history_keeps_the_promises() {
    if let Some((seed, why)) = rejections(0..=SEEDS - 1, |seed| check(&simulate(seed))).next() {
        panic!(
            "seed {seed}: {why}\nreplay it with `cargo run -p fleet-sim --profile sim -- {seed}`"
        );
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
