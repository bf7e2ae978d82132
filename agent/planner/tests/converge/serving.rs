use crate::rig::Rig;
use fleet_model::readiness::Readiness;
use fleet_model::{Assignment, RulesVersion};

fn with_keys(assignment: &mut Assignment) {
    assignment.unit.extras.rules = RulesVersion::SERVING;
}

fn pinned(assignment: &mut Assignment) {
    with_keys(assignment);
    assignment.movable = false;
}

fn pinned_and_held(assignment: &mut Assignment) {
    pinned(assignment);
    assignment.start_held = true;
}

/// `app` starts after another unit, cannot move, and runs.
fn with_pinned_app() -> Rig {
    let mut rig = Rig::default();
    rig.launch_with("app", "StartAfter=db.service", pinned);
    rig.pass(10_000);
    rig
}

#[test]
fn a_port_that_a_full_disk_keeps_taken_is_not_held_against_the_next_unit() {
    let mut rig = Rig::default();
    rig.launch_with("old", "Port=80", with_keys);
    rig.launch_with("new", "Port=80\nStartAfter=db.service", |it| {
        with_keys(it);
        it.start_held = true;
    });
    rig.pass(10_000);

    rig.machine.disk_is_full = true;
    rig.launch_with("old", "Port=81", with_keys);
    rig.edit("new", |it| it.start_held = false);
    rig.pass(100);
    rig.machine.disk_is_full = false;
    rig.pass(10_000);

    assert!(rig.actions().contains("start new.service"));
    let statuses = rig.statuses("new").into_iter();
    let mut reasons = statuses.filter_map(|it| it.reason());
    assert!(reasons.all(|it| Readiness::of_blocked(it) == Readiness::Unknown));
}

#[test]
fn a_copy_that_comes_back_over_its_tombstone_finds_its_port_free() {
    let mut rig = Rig::default();
    rig.launch_with("first", "Port=auto", with_keys);
    rig.pass(10_000);
    rig.withdraw("first");
    rig.pass(10_000);
    rig.launch_with("second", "Port=auto", with_keys);
    rig.pass(10_000);
    rig.launch_with("first", "Port=auto", with_keys);
    rig.pass(100);
    let statuses = rig.statuses("first");
    let reasons = Vec::from_iter(statuses.iter().filter_map(|it| it.reason()));
    assert!(reasons.is_empty(), "{reasons:?}");
    assert_eq!(rig.actions().matches("start first.service").count(), 2);
}

#[test]
fn a_copy_keeps_its_port_through_a_version_that_is_taken_back_before_it_is_loaded() {
    let mut rig = Rig::default();
    rig.launch_with("web", "Port=auto", with_keys);
    rig.pass(10_000);
    let (entry, mut running) = (rig.machine.snapshot[0].clone(), None);
    rig.edit("web", |it| running = Some(it.unit.clone()));

    rig.machine.disk_is_full = true;
    rig.launch_with("web", "Port=80", with_keys);
    rig.pass(100);
    rig.edit("web", |it| it.unit = running.unwrap());
    rig.machine.disk_is_full = false;
    rig.pass(10_000);
    assert_eq!(rig.machine.snapshot[0].auto_ports, entry.auto_ports);
    assert_eq!(rig.actions().matches("start web.service").count(), 1);
}

#[test]
fn an_agent_with_no_store_leaves_a_held_start_for_later() {
    let mut rig = with_pinned_app();
    rig.edit("app", |it| {
        (it.unit, it.start_held) = (it.unit.restarted(9), true)
    });
    rig.pass(10_000);
    rig.actions();

    rig.restart_agent_with_no_store();
    rig.pass(10_000);
    assert_eq!(rig.actions(), "");

    rig.edit("app", |it| it.start_held = false);
    rig.pass(100);
    assert_eq!(rig.actions(), "start app.service");
}

#[test]
fn a_held_start_does_not_follow_a_stop_that_is_under_way() {
    let mut rig = Rig::default();
    rig.launch_with("app", "StartAfter=db.service", with_keys);
    rig.pass(10_000);
    rig.actions();

    rig.begin_stop("app");
    rig.edit("app", |it| {
        (it.unit.serial, it.unit.start, it.start_held) = (9, 9, true)
    });
    rig.pass(100);
    rig.end_job("app");
    rig.pass(10_000);
    assert_eq!(rig.actions(), "");

    rig.edit("app", |it| it.start_held = false);
    rig.pass(100);
    assert_eq!(rig.actions(), "start app.service");
}

#[test]
fn an_update_that_ends_with_no_store_keeps_its_start_held() {
    for turns in 0..12 {
        let mut rig = with_pinned_app();
        rig.actions();
        rig.launch_with(
            "app",
            "StartAfter=db.service\n[Service]\nNice=1",
            pinned_and_held,
        );
        rig.take_turns(turns);
        rig.restart_agent_with_no_store();
        rig.pass(60_000);
        assert!(!rig.actions().contains("start"), "after {turns} turns");

        rig.edit("app", |it| it.start_held = false);
        rig.pass(10_000);
        assert!(rig.actions().ends_with("start app.service"));
    }
}

#[test]
fn no_boot_makes_the_first_start_of_a_copy_that_has_left_and_come_back() {
    for turns in 0..12 {
        let mut rig = with_pinned_app();
        assert!(rig.machine.snapshot[0].boot);
        rig.withdraw("app");
        rig.take_turns(turns);
        rig.launch_with("app", "StartAfter=db.service", pinned_and_held);
        rig.pass(10_000);
        assert!(!rig.machine.snapshot[0].boot, "after {turns} turns");

        rig.edit("app", |it| it.start_held = false);
        rig.pass(10_000);
        assert!(rig.machine.snapshot[0].boot);
    }
}

#[test]
fn no_boot_makes_the_first_start_of_a_copy_that_comes_back_with_no_tombstone() {
    for restarts in [false, true] {
        let mut rig = with_pinned_app();
        rig.unassign("app");
        while !rig.machine.snapshot[0].stopping {
            rig.take_turns(1);
        }
        if restarts {
            rig.restart_agent_with_no_store();
        }
        rig.launch_with("app", "StartAfter=db.service", pinned_and_held);
        rig.pass(10_000);
        assert!(!rig.machine.snapshot[0].boot, "restarts: {restarts}");
    }
}

#[test]
fn a_full_disk_keeps_no_unit_down_whose_held_update_is_released() {
    let mut rig = with_pinned_app();
    let rules = "StartAfter=db.service\n[Service]\nNice=1";
    rig.launch_with("app", rules, pinned_and_held);
    rig.pass(10_000);
    assert!(rig.actions().contains("stop app.service"));

    rig.machine.disk_is_full = true;
    rig.edit("app", |it| it.start_held = false);
    rig.pass(10_000);
    assert!(rig.actions().contains("start app.service"));

    rig.machine.disk_is_full = false;
    rig.pass(60_000);
    assert!(!rig.machine.snapshot[0].start_held);
}
