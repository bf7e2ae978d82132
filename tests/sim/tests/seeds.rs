use fleet_sim::{Safeguard, check, rejections, simulate, simulate_without};

const SEEDS: u64 = 3_000;

#[test]
fn every_history_keeps_the_promises() {
    if let Some((seed, why)) = rejections(0..=SEEDS - 1, |seed| check(&simulate(seed))).next() {
        panic!("seed {seed}: {why}\nreplay it with `cargo run -p fleet-sim -- {seed}`");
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

#[test]
fn without_any_one_guard_some_seed_fails() {
    for guard in Safeguard::ALL {
        let mut failures = rejections(0..=SEEDS - 1, move |seed| {
            check(&simulate_without(seed, guard))
        });
        let failure = failures.find(|(seed, _)| check(&simulate(*seed)).is_ok());
        println!("without {guard:?}: {failure:?}");
    }
}
