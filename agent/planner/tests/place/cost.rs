//! P8: one change costs the same in a cluster of any size. Cost is counted in units looked at.

use crate::rig::Rig;

/// The work of starting and destroying one unit beside `count` instances with these rules.
fn cost_beside(count: usize, rules: &str, prepare: fn(&mut Rig)) -> u64 {
    let mut rig = Rig::new(0);
    rig.join_sized("m1", 4, 1);
    rig.join_sized("m2", 4, 1);
    (0..count).for_each(|number| rig.start(&format!("web@{number}"), rules));
    rig.place();
    prepare(&mut rig);
    rig.place();
    let before = rig.cluster.work();
    rig.start("one", "");
    rig.place();
    rig.is_up("one", 0);
    rig.destroy("one");
    rig.place();
    let machine = rig.plans[&crate::rig::name("one")].leaving[0].clone();
    rig.give_back(machine.as_str(), "one");
    rig.place();
    rig.cluster.work() - before
}

#[test]
fn a_start_costs_the_same_beside_1000_and_10000_units_that_wait_on_a_glob() {
    let cost = |count| cost_beside(count, "MachineOf=db@*.service", |_| {});
    let beside_none = cost(0);
    assert!(beside_none > 0);
    assert_eq!([cost(1_000), cost(10_000)], [beside_none; 2]);
}

#[test]
fn nor_does_any_other_kind_of_wait_add_to_it() {
    let idle: fn(&mut Rig) = |_| {};
    let draining: fn(&mut Rig) = |rig| rig.drain("m1", true);
    for (rules, prepare) in [
        ("MachineOf=db.service", idle),
        ("MachineOf=*-%i.service", idle),
        ("Conflicts=web@*", idle),
        ("ReserveMemory=3G", idle),
        ("MachineMetadata=role=db", idle),
        ("", draining),
    ] {
        let cost = |count| cost_beside(count, rules, prepare);
        assert_eq!(cost(200), cost(0), "{rules}");
    }
}

#[test]
fn a_match_for_the_glob_wakes_all_that_wait_on_it() {
    let mut rig = Rig::new(2);
    (0..100).for_each(|number| rig.start(&format!("web@{number}"), "MachineOf=db@*"));
    rig.place();
    assert_eq!(rig.cluster.pending(), 100);
    rig.start("db@1", "");
    rig.place();
    assert_eq!((rig.cluster.pending(), rig.on("web@99")), (0, vec!["m1"]));
}

#[test]
fn a_long_chain_is_spread_over_several_passes() {
    let mut rig = Rig::new(1);
    // Each follows the next by a glob, so one round places only one of them.
    for number in 100..200 {
        let next = number + 1;
        rig.start(&format!("link{number}"), &format!("MachineOf=link{next}*"));
    }
    rig.start("link200", "");
    let wake_at = rig.place().wake_at.expect("there is more to do");
    assert!(rig.on("link100").is_empty() && !rig.on("link199").is_empty());
    assert_eq!(rig.wait(wake_at - rig.clock.now).wake_at, None);
    assert_eq!(rig.on("link100"), ["m1"]);
    rig.finish();
}
