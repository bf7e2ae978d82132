//! The checker notices when a guard of the real transactions is taken out.

use fleet_sim::{Safeguard, check, rejections, simulate, simulate_without};

#[test]
fn without_any_one_guard_some_seed_fails() {
    for guard in Safeguard::ALL {
        let mut rejected = rejections(0..=20_000, move |seed| {
            check(&simulate_without(seed, guard))
        });
        let found = rejected.find(|(seed, _)| check(&simulate(*seed)).is_ok());
        assert!(found.is_some(), "no seed needs the guard {guard:?}");
    }
}
