//! P9 for the copies that go down with their machine.

use super::{Roll, TIMEOUT, machines, serve};
use crate::reports::READY;
use crate::rig::{NOWHERE, id, name};
use fleet_model::reboot::{Answer, Stage};

#[test]
fn it_waits_for_an_instance_that_is_not_ready_elsewhere() {
    for (batch, stage) in [(1, Stage::AwaitingReboot), (2, Stage::Rebooting)] {
        let mut rig = machines(2);
        serve(
            &mut rig,
            "db@1",
            &format!("MachineID=m1\nUpdateBatch={batch}"),
        );
        rig.start("db@2", "MachineID=m2");
        let mut roll = Roll::new(rig, &["m1"], None);
        assert_eq!(roll.answer(Answer::Done), stage);
        roll.says(if batch == 1 {
            "other copies of db@.service"
        } else {
            "shut down"
        });
        roll.rig.is_up("db@2", 0);
        assert_eq!(roll.wait(READY), Stage::Rebooting);
    }
}

#[test]
fn no_other_instance_goes_down_from_the_moment_that_the_machine_is_told() {
    let mut rig = machines(2);
    serve(&mut rig, "db@1", "MachineID=m1");
    serve(&mut rig, "db@2", "");
    super::boot(&mut rig, "m3", "old");
    let mut roll = Roll::new(rig, &["m1"], None);
    assert_eq!(roll.answer(Answer::Done), Stage::Rebooting);

    roll.rig.drain("m2", true);
    roll.settle();
    assert_eq!(roll.rig.on("db@2"), ["m2"]);
    roll.come_back("m1");
    assert_eq!(roll.rig.on("db@2"), NOWHERE);
}

#[test]
fn a_job_that_stays_has_its_finish_time_whatever_the_timeout() {
    let mut rig = machines(1);
    rig.start("bill", "Failover=no\n[Service]\nType=oneshot");
    rig.place();
    rig.is_up("bill", 0);
    let mut roll = Roll::new(rig, &["m1"], None);
    roll.answer(Answer::Done);
    assert_eq!(roll.wait(TIMEOUT * 2), Stage::AwaitingReboot);
    assert_eq!(
        (roll.reboot.end, &roll.reboot.job),
        (None, &Some(name("bill")))
    );
    let default_finish = std::time::Duration::from_secs(3600);
    assert_eq!((roll.wait(default_finish), roll.cut), (Stage::Rebooting, 1));
}

#[test]
fn a_job_that_runs_again_and_again_does_not_keep_the_timeout_from_running_out() {
    let mut rig = machines(1);
    rig.start("bill", "Failover=no\n[Service]\nType=oneshot");
    let mut roll = Roll::new(rig, &["m1"], None);
    for _ in 0..2 {
        assert_eq!(roll.reboot.end, None);
        roll.rig.is_up("bill", 0);
        roll.settle();
        roll.wait(TIMEOUT);
        roll.rig.fails("bill", 0, false);
        roll.settle();
        roll.wait(TIMEOUT / 2);
    }
    roll.says("waited 100 s in vain");
}

#[test]
fn a_drained_machine_takes_a_command_that_is_aimed_at_it_and_nothing_else() {
    let [aimed, free] = [1, 2].map(fleet_model::run::name);
    let mut rig = machines(1);
    rig.drain("m1", true);
    rig.start(&aimed, "MachineID=m1");
    rig.start(&free, "Failover=no");
    rig.start("db", "MachineID=m1");
    rig.place();
    let placed: Vec<_> = rig.assignments.keys().cloned().collect();
    assert_eq!(placed, [(id("m1"), name(&aimed))]);
    rig.finish();
}
