//! The choice among eligible machines, and that it follows from the input alone.

use crate::rig::Rig;
use fleet_planner::place;
use proptest::prelude::*;

#[test]
fn fewest_instances_come_before_fewest_units_and_smallest_id() {
    let mut rig = Rig::new(3);
    for unit in ["x", "y", "z"] {
        rig.start(unit, "MachineID=m1");
    }
    rig.place();
    let units = ["a@1", "a@2", "a@3", "a@4", "b"];
    units.iter().for_each(|unit| rig.start(unit, ""));
    rig.place();
    assert_eq!(
        units.map(|unit| rig.on(unit)),
        [["m2"], ["m3"], ["m1"], ["m2"], ["m3"]]
    );
    rig.finish();
}

#[test]
fn instances_spread_evenly_over_a_large_cluster() {
    let mut rig = Rig::new(100);
    (0..300).for_each(|number| rig.start(&format!("a@{number}"), ""));
    rig.place();
    for number in 1..=100 {
        let here = rig
            .assignments
            .keys()
            .filter(|(id, _)| id.as_str() == format!("m{number}"));
        assert_eq!(here.count(), 3);
    }
    rig.finish();
}

#[test]
fn a_new_machine_moves_nothing() {
    let mut rig = Rig::new(1);
    rig.start("a@1", "");
    rig.start("a@2", "");
    rig.place();
    rig.join("m2", "");
    assert_eq!(rig.place().decisions, []);
    rig.finish();
}

#[test]
fn reverted_decisions_are_made_again() {
    let mut rig = Rig::new(2);
    UNITS
        .iter()
        .for_each(|(unit, rules)| rig.start(unit, rules));
    let first = place(&mut rig.cluster, rig.clock);
    first
        .decisions
        .iter()
        .for_each(|decision| rig.cluster.revert(decision));
    assert_eq!(rig.place(), first);
    rig.finish();
}

const UNITS: [(&str, &str); 9] = [
    ("web@1", "Conflicts=web@*"),
    ("web@2", "Conflicts=web@*"),
    ("web@3", "Conflicts=web@*"),
    ("web@4", "Conflicts=web@*"),
    ("side@1", "MachineOf=web@%i.service"),
    ("side@4", "MachineOf=web@%i.service"),
    ("log", "Global=true\nConflicts=db.service"),
    ("db", "MachineID=m2"),
    ("new", "Replaces=web@1.service"),
];

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn the_order_of_input_does_not_matter(order in Just(Vec::from_iter(0..UNITS.len() + 3)).prop_shuffle()) {
        let outcome = |order: &[usize]| {
            let mut rig = Rig::new(0);
            for &at in order {
                match UNITS.get(at) {
                    Some((unit, rules)) => rig.start(unit, rules),
                    None => rig.join(&format!("m{}", at + 1 - UNITS.len()), ""),
                }
            }
            rig.place();
            rig.confirm();
            let outcome = UNITS.map(|(unit, _)| (rig.on(unit).join(" "), rig.why(unit)));
            rig.finish();
            outcome
        };
        prop_assert_eq!(outcome(&order), outcome(&Vec::from_iter(0..order.len())));
    }
}
