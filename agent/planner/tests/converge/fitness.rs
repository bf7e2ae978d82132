use crate::rig::{Rig, name};
use fleet_model::readiness::Readiness;
use fleet_model::{FileBytes, State};

#[test]
fn the_first_failure_makes_it_unfit_and_room_makes_it_fit() {
    let mut rig = Rig::default();
    rig.launch("old", "");
    rig.pass(10_000);
    assert_eq!(rig.machine.trials, 0);

    rig.machine.disk_is_full = true;
    rig.launch("new", "");
    rig.pass(20);
    assert!(rig.last().unfit.is_some());
    assert_eq!(rig.readiness("new"), Readiness::Unknown);
    assert_eq!(rig.readiness("old"), Readiness::Ready);

    // With that unit gone, nothing but the trial writes.
    rig.withdraw("new");
    rig.pass(60_000);
    assert!(rig.has_released("new") && rig.last().unfit.is_some());
    rig.machine.disk_is_full = false;
    rig.pass(2_100);
    assert_eq!((&rig.last().unfit, rig.wake_at), (&None, None));
}

#[test]
fn a_failure_on_an_unfit_machine_is_no_verdict() {
    let mut rig = Rig::default();
    rig.launch("old", "");
    rig.pass(10_000);
    rig.machine.disk_is_full = true;
    rig.launch("new", "");
    rig.fail("old");
    rig.pass(100);
    assert_eq!(rig.readiness("old"), Readiness::Unknown);
    rig.machine.disk_is_full = false;
    rig.pass(2_100);
    assert!(matches!(rig.readiness("old"), Readiness::Unhealthy(_)));
}

#[test]
fn a_unit_that_got_no_further_than_the_snapshot_is_given_back() {
    let mut rig = Rig::default();
    rig.machine.run_is_full = true;
    rig.launch_with("web", "", |it| it.movable = false);
    rig.pass(100);
    assert!(rig.last().unfit.is_some() && rig.machine.snapshot.len() == 1);
    rig.withdraw("web");
    rig.pass(100);
    assert!(rig.has_released("web") && rig.machine.snapshot.is_empty());
}

#[test]
fn a_full_disk_keeps_only_a_unit_that_a_boot_would_start() {
    let mut rig = Rig::default();
    rig.launch("movable", "");
    rig.launch_with("pinned", "", |it| it.movable = false);
    rig.pass(10_000);
    rig.machine.disk_is_full = true;
    rig.withdraw("movable");
    rig.withdraw("pinned");
    rig.pass(5_000);
    assert!(rig.has_released("movable") && !rig.has_released("pinned"));
    assert_eq!(rig.readiness("pinned"), Readiness::Leaving);
}

#[test]
fn a_replacement_on_a_full_disk_leaves_the_old_version_running() {
    let mut rig = Rig::default();
    rig.launch("web", "");
    rig.pass(10_000);
    rig.machine.disk_is_full = true;
    rig.launch("web", "[Service]\nNice=1");
    rig.pass(60_000);
    assert!(rig.statuses("web").last().unwrap().is_up());
    assert_eq!(rig.readiness("web"), Readiness::Unknown);
}

#[test]
fn one_units_own_fault_does_not_make_the_machine_unfit() {
    let mut rig = Rig::default();
    rig.machine.credentials_fail = true;
    rig.launch_with("web", "", |it| {
        let damaged = FileBytes::from_base64("?".into());
        it.unit.extras.files.insert("key".into(), damaged);
    });
    rig.launch("side", "MachineOf=web.service");
    rig.pass(60_000);
    assert!(rig.machine.trials > 0);
    // Nor is a write that failed any verdict on a unit that waits for this one.
    assert_eq!(rig.readiness("side"), Readiness::Unknown);
    assert!(rig.machine.reports.iter().all(|it| it.unfit.is_none()));
}

#[test]
fn a_unit_whose_assignment_cannot_be_read_runs_on_and_holds_up_nothing() {
    let mut rig = Rig::default();
    rig.launch("db", "");
    rig.pass(10_000);
    rig.set_aside("db");
    rig.launch("web", "[Unit]\nRequires=db.service");
    rig.pass(10_000);
    assert!(rig.statuses("db").last().unwrap().is_up() && !rig.has_released("db"));
    assert_eq!(rig.readiness("web"), Readiness::Ready);
}

#[test]
fn a_start_waits_for_a_unit_whose_assignment_becomes_unreadable_as_it_arrives() {
    for (db, web) in [
        ("", "MachineOf=db.service"),
        ("MachineOf=web.service", ""),
        ("", "[Unit]\nRequires=db.service"),
    ] {
        let mut rig = Rig::default();
        rig.launch_with("db", db, |it| it.unit.desired = State::Loaded);
        rig.launch("web", web);
        rig.machine.needs_reload.insert(name("db"));
        while rig.machine.snapshot.is_empty() {
            rig.take_turns(1);
        }
        rig.set_aside("db");
        rig.pass(10_000);
        assert_eq!(rig.actions(), "start web.service");
        let loaded = &rig.machine.loaded_at_last_start;
        assert!(loaded.contains(&name("db")), "{db}{web}");
    }
}
