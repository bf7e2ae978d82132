//! Each `[X-Fleet]` rule but `MachineOf=`, under each of its names.

use crate::rig::{NOWHERE, Rig, id, name};
use fleet_model::{Cause, Overrides, Reason, Rule, State};

const LONG: &str = "f0123456789abcdef0123456789abcde";

#[test]
fn machine_id_takes_the_whole_id_or_its_first_eight() {
    for key in [
        "MachineID",
        "X-ConditionMachineID",
        "X-ConditionMachineBootID",
    ] {
        let mut rig = Rig::new(2);
        rig.join(LONG, "");
        rig.start("a", &format!("{key}={LONG}"));
        rig.start("b", &format!("{key}=f0123456\n{key}=m1"));
        rig.start("c", &format!("{key}=f01234567"));
        rig.place();
        assert_eq!([rig.on("a"), rig.on("b")], [[LONG], [LONG]]);
        assert!(!rig.assignment(LONG, "a").movable);
        assert_eq!(
            rig.excluded("c"),
            [(
                Rule::MachineId {
                    wanted: "f01234567".into()
                },
                3
            )]
        );
        rig.finish();
    }
}

#[test]
fn metadata_is_and_across_keys_and_or_within_one() {
    for key in ["MachineMetadata", "X-ConditionMachineMetadata"] {
        let mut rig = Rig::new(1);
        rig.join("m2", "zone=b");
        rig.join("m3", "zone=c disk=ssd");
        rig.start("a", &format!("{key}=\"zone=a\" \"disk=ssd\"\n{key}=zone=b"));
        rig.place();
        let unmet = |wanted: &str| Rule::Metadata {
            wanted: wanted.into(),
        };
        assert_eq!(
            rig.excluded("a"),
            [(unmet("disk=ssd"), 1), (unmet("zone=a or zone=b"), 2)]
        );
        rig.join("m4", "zone=b disk=ssd");
        rig.place();
        assert_eq!((rig.on("a"), rig.why("a")), (vec!["m4"], None));
        rig.finish();
    }
}

#[test]
fn specifiers_pin_instances() {
    let mut rig = Rig::new(0);
    rig.join("m1", "host=one");
    rig.join("m2", "host=two");
    rig.start("a@two", "MachineMetadata=host=%i");
    rig.start("b@m2", "MachineID=%i");
    rig.place();
    assert_eq!([rig.on("a@two"), rig.on("b@m2")], [["m2"], ["m2"]]);
    rig.finish();
}

#[test]
fn a_change_of_metadata_moves_a_unit_once_it_has_stopped() {
    let mut rig = Rig::new(0);
    rig.join("m1", "role=web");
    rig.join("m2", "role=web");
    rig.start("a", "MachineMetadata=role=web");
    rig.place();
    let metadata = [("role".to_owned(), None)].into();
    rig.cluster.set_overrides(
        &id("m1"),
        Overrides {
            metadata,
            ..Overrides::default()
        },
    );
    rig.place();
    let rule = Rule::Metadata {
        wanted: "role=web".into(),
    };
    assert_eq!(rig.cause("m1", "a"), Some(Cause::Ineligible { rule }));
    assert_eq!(
        rig.why("a"),
        Some(Reason::AwaitingStop {
            unit: name("a"),
            machine: id("m1")
        })
    );
    rig.confirm();
    assert_eq!(rig.on("a"), ["m2"]);
    rig.finish();
}

#[test]
fn five_clashing_units_fill_three_machines() {
    for key in ["Conflicts", "X-Conflicts"] {
        let mut rig = Rig::new(3);
        for number in 1..=5 {
            rig.start(&format!("a@{number}"), &format!("{key}=other.service a@*"));
        }
        rig.place();
        assert_eq!(
            [rig.on("a@1"), rig.on("a@2"), rig.on("a@3")],
            [["m1"], ["m2"], ["m3"]]
        );
        assert_eq!(
            rig.excluded("a@5")[0],
            (Rule::Conflict { with: name("a@1") }, 1)
        );
        assert_eq!(rig.cluster.pending(), 2);
        rig.finish();
    }
}

#[test]
fn a_one_sided_conflict_holds_until_the_stop_is_over() {
    for (first, second) in [("Conflicts=a.service", ""), ("", "Conflicts=z.service")] {
        let mut rig = Rig::new(1);
        rig.start("z", first);
        rig.place();
        rig.start("a", second);
        rig.place();
        assert_eq!(rig.excluded("a"), [(Rule::Conflict { with: name("z") }, 1)]);
        rig.destroy("z");
        rig.place();
        assert_eq!(
            rig.excluded("a"),
            [(Rule::ConflictStopping { with: name("z") }, 1)]
        );
        rig.confirm();
        assert_eq!(rig.on("a"), ["m1"]);
        rig.finish();
    }
}

#[test]
fn the_unit_whose_new_text_clashes_is_the_one_that_leaves() {
    for (edited, other) in [("a", "b"), ("b", "a")] {
        let mut rig = Rig::new(1);
        rig.start("a", "");
        rig.start("b", "");
        rig.place();
        rig.join("m2", "");
        rig.start(edited, &format!("Conflicts={other}.service"));
        rig.place();
        rig.confirm();
        assert_eq!([rig.on(other), rig.on(edited)], [["m1"], ["m2"]]);
        rig.finish();
    }
}

#[test]
fn a_global_unit_is_on_every_machine_that_suits_it() {
    let mut rig = Rig::new(1);
    rig.join("m2", "role=web");
    rig.start("all", "Global=no\nGlobal=T");
    rig.start("one", "Global=y");
    rig.start("web", "Global=true\nMachineMetadata=role=web");
    rig.place();
    rig.join("m3", "role=web");
    rig.place();
    assert_eq!(rig.on("all"), ["m1", "m2", "m3"]);
    assert_eq!(rig.on("web"), ["m2", "m3"]);
    assert_eq!(rig.on("one"), ["m1"]);
    rig.finish();
}

#[test]
fn a_global_unit_yields_to_what_is_there_and_then_to_the_smaller_name() {
    let mut rig = Rig::new(2);
    rig.start("z", "");
    rig.place();
    rig.start("b", "Global=true\nConflicts=a.service z.service");
    rig.start("a", "Global=true\nConflicts=z.service");
    rig.place();
    assert_eq!(
        [rig.on("z"), rig.on("a"), rig.on("b")],
        [vec!["m1"], vec!["m2"], vec![]]
    );
    rig.destroy("z");
    rig.place();
    rig.confirm();
    assert_eq!(rig.on("a"), ["m1", "m2"]);
    rig.finish();
}

#[test]
fn a_unit_that_stops_being_global_waits_for_every_copy_to_stop() {
    let mut rig = Rig::new(3);
    rig.start("a", "Global=true");
    rig.place();
    rig.lapse("m1");
    rig.start("a", "");
    rig.place();
    assert_eq!(rig.on("a"), NOWHERE);
    rig.confirm();
    assert_eq!((rig.on("a"), rig.why("a")), (vec!["m2"], None));
    rig.finish();
}

#[test]
fn replaces_moves_the_named_unit_once_there_is_an_eligible_machine() {
    let mut rig = Rig::new(0);
    rig.join("m1", "role=web");
    rig.start("old", "MachineMetadata=role=web");
    rig.place();
    rig.start("new", "Replaces=o*");
    rig.place();
    rig.join("m2", "");
    rig.place();
    assert_eq!([rig.on("new"), rig.on("old")], [["m1"], ["m1"]]);
    rig.join("m3", "role=web");
    rig.place();
    assert_eq!(
        rig.cause("m1", "old"),
        Some(Cause::ReplacedBy { unit: name("new") })
    );
    rig.confirm();
    assert_eq!([rig.on("new"), rig.on("old")], [["m1"], ["m3"]]);
    rig.finish();
}

#[test]
fn units_that_replace_each_other_stay() {
    let mut rig = Rig::new(1);
    rig.start("a", "Replaces=b.service");
    rig.start("b", "Replaces=a.service");
    rig.place();
    rig.join("m2", "");
    rig.place();
    assert_eq!([rig.on("a"), rig.on("b")], [["m1"], ["m1"]]);
    rig.finish();
}

#[test]
fn a_longer_circle_of_replaces_comes_to_rest() {
    let mut rig = Rig::new(2);
    for (unit, other) in [("a", "b"), ("b", "c"), ("c", "a")] {
        rig.start(unit, &format!("Replaces={other}.service"));
    }
    rig.place();
    (0..6).for_each(|_| rig.confirm());
    assert_eq!(["a", "b", "c"].map(|unit| rig.on(unit).len()), [1; 3]);
    rig.finish();
}

#[test]
fn only_loaded_and_launched_units_are_placed() {
    let mut rig = Rig::new(1);
    rig.want("a", "Global=true\nConflicts=*", State::Inactive);
    rig.want("b", "", State::Loaded);
    rig.place();
    assert_eq!(rig.plans.keys().collect::<Vec<_>>(), [&name("b")]);
    rig.want("b", "", State::Inactive);
    rig.place();
    assert_eq!(rig.cause("m1", "b"), Some(Cause::Unloaded));
    rig.confirm();
    assert!(rig.plans.is_empty() && rig.assignments.is_empty());
    rig.finish();
}

#[test]
fn a_namesake_waits_for_the_destroyed_unit_to_stop() {
    let mut rig = Rig::new(2);
    rig.start("a", "");
    rig.place();
    rig.destroy("a");
    rig.place();
    rig.start("a", "MachineID=m2");
    rig.place();
    assert_eq!(rig.on("a"), NOWHERE);
    assert_eq!(rig.cause("m1", "a"), Some(Cause::Destroyed));
    rig.confirm();
    assert_eq!(rig.on("a"), ["m2"]);
    rig.finish();
}

#[test]
fn a_reason_stays_short_in_a_large_cluster() {
    let mut rig = Rig::new(0);
    rig.start("a", "MachineMetadata=role=db");
    rig.place();
    assert_eq!(rig.why("a"), Some(Reason::NoMachines));
    (10..50).for_each(|number| rig.join(&format!("m{number}"), ""));
    rig.place();
    assert_eq!(
        rig.why("a").unwrap().to_string(),
        "no machine is eligible: MachineMetadata=role=db excludes m10, m11, m12, m13, m14, m15 and 34 more"
    );
    rig.finish();
}
