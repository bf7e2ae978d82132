//! Records that cannot be read.

use crate::rig::{Rig, TTL, id, name};

/// `db` and its sidekick are on `m1`, and `web` is on `m2`.
fn three() -> Rig {
    let mut rig = Rig::new(3);
    rig.start("db", "");
    rig.start("side", "MachineOf=db.service");
    rig.start("web", "");
    rig.place();
    assert_eq!([rig.on("side"), rig.on("web")], [["m1"], ["m2"]]);
    rig
}

#[test]
fn a_unit_that_is_set_aside_keeps_its_group_in_place_and_holds_up_no_other() {
    for unit in ["db", "side"] {
        let mut rig = three();
        rig.change_leader();
        rig.cluster.set_unit(&name(unit), None);
        rig.cluster.set_aside(&name(unit), true);
        rig.drain("m1", true);
        rig.lapse("m2");
        rig.place();
        let homes = ["db", "side", "web"].map(|unit| rig.on(unit));
        assert_eq!(homes, [["m1"], ["m1"], ["m3"]], "{unit}");
    }
}

#[test]
fn a_machine_that_is_set_aside_keeps_its_units_takes_none_and_is_never_lost() {
    let mut rig = three();
    rig.cluster.set_machine_aside(&id("m3"), true);
    rig.cluster.set_machine_aside(&id("m1"), true);
    rig.lapse("m1");
    rig.start("new", "");
    rig.wait(TTL * 9);
    assert_eq!([rig.on("db"), rig.on("new")], [["m1"], ["m2"]]);

    rig.cluster.set_machine_aside(&id("m1"), false);
    rig.place();
    assert_eq!(rig.on("db"), ["m2"]);
}
