//! Records that cannot be read.

use crate::rig::{Rig, TTL, id, name};
use fleet_model::State;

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

#[test]
fn a_copy_whose_assignment_cannot_be_read_keeps_its_room_and_its_followers() {
    let mut rig = Rig::new(0);
    rig.join_sized("m1", 4, 1);
    rig.start("db@1", "ReserveMemory=3G");
    rig.start("watch", "MachineOf=db@*");
    rig.place();
    let unread = rig.assignments.remove(&(id("m1"), name("db@1")));
    rig.change_leader();
    rig.cluster.set_aside(&name("db@1"), true);
    rig.start("big", "ReserveMemory=2G");
    rig.place();
    assert_eq!([rig.on("watch"), rig.on("big")], [vec!["m1"], vec![]]);

    rig.cluster.set_assignment(&id("m1"), &name("db@1"), unread);
    rig.cluster.set_aside(&name("db@1"), false);
    assert_eq!(rig.place().decisions, []);
}

#[test]
fn the_sidekick_of_a_unit_that_is_set_aside_can_still_be_stopped_and_says_why_it_stays() {
    let mut rig = three();
    rig.cluster.set_unit(&name("db"), None);
    rig.cluster.set_aside(&name("db"), true);
    rig.want("side", "MachineOf=db.service", State::Loaded);
    rig.drain("m1", true);
    rig.place();
    assert_eq!(rig.assignment("m1", "side").unit.desired, State::Loaded);
    let why = rig.stays("side").unwrap().to_string();
    assert_eq!(why, "a record of db.service cannot be read");
}
