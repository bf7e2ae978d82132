//! `deploy` and the rollouts of `place`, together, as the API and the engine drive them.

mod handlers;
mod ownership;
mod report;
mod rig;

use fleet_model::deploy::Stage;
use fleet_model::{Hold, HoldCause, HoldStage, Overrides};
use fleet_planner::deploy::Ask;
use rig::{Rig, name};

const WEB: &str = "web@.service";

fn web(version: u32, rules: &str) -> (&'static str, String) {
    (
        WEB,
        format!("[Service]\nExecStart=/v{version}\n[X-Fleet]\nInstances=3\n{rules}"),
    )
}

fn three_running(rules: &str) -> Rig {
    let mut rig = Rig::new(3);
    rig.apply(&[web(1, rules)]);
    rig.run(10);
    rig.log.clear();
    rig
}

#[test]
fn each_instance_is_ready_before_the_next_changes() {
    let mut rig = three_running("");
    rig.apply(&[web(2, "")]);
    rig.run(30);
    assert_eq!(rig.log, ["0 web@1 /v2", "6 web@2 /v2", "12 web@3 /v2"]);
    assert_eq!(rig.stage(), Stage::Done);
    rig.finish();
}

fn hold(rig: &mut Rig, machine: &str, unit: &str, stage: HoldStage) {
    let hold = Hold {
        cause: HoldCause::OtherCluster,
        stage,
        units: [name(unit)].into(),
        receipt: 1,
        unknown: Default::default(),
    };
    rig.cluster.set_hold(&machine.parse().unwrap(), Some(hold));
}

#[test]
fn a_machine_on_hold_comes_last_and_holds_up_no_drain() {
    let mut rig = three_running("");
    hold(&mut rig, "m1", "web@1.service", HoldStage::Held);
    rig.apply(&[web(2, "")]);
    rig.run(1);
    let drained = Overrides {
        drained: true,
        ..Overrides::default()
    };
    rig.cluster.set_overrides(&"m2".parse().unwrap(), drained);
    rig.run(29);
    assert_eq!(rig.log, ["0 web@2 /v2", "6 web@3 /v2", "13 web@2 /v2"]);
    let waits_for = rig.rollout.as_ref().unwrap().stalled_by();
    assert_eq!(waits_for.unwrap().as_str(), "m1");

    hold(&mut rig, "m1", "web@1.service", HoldStage::Released);
    rig.run(10);
    assert_eq!(rig.log[3..], ["30 web@1 /v2"]);
    rig.finish();
}

#[test]
fn a_hold_on_an_updated_machine_delays_nothing() {
    let mut rig = three_running("");
    rig.apply(&[web(2, "")]);
    rig.run(8);
    hold(&mut rig, "m1", "web@1.service", HoldStage::Held);
    rig.run(30);
    assert_eq!(rig.stage(), Stage::Done);
}

#[test]
fn a_batch_changes_several_at_once() {
    let mut rig = three_running("");
    rig.apply(&[web(2, "UpdateBatch=2\nReadySec=2")]);
    rig.run(30);
    assert_eq!(rig.log, ["0 web@1 /v2", "0 web@2 /v2", "3 web@3 /v2"]);
    rig.finish();
}

#[test]
fn a_failure_sends_the_changed_ones_back_the_failed_one_first() {
    let mut rig = three_running("");
    rig.failing.push("web@2 /v2");
    rig.apply(&[web(2, "")]);
    rig.run(40);
    assert_eq!(
        rig.log,
        ["0 web@1 /v2", "6 web@2 /v2", "7 web@2 /v1", "13 web@1 /v1"]
    );
    assert_eq!(rig.stage(), Stage::RolledBack);
    assert!(rig.units[&name(WEB)].text.as_str().contains("/v1"));
    rig.finish();
}

#[test]
fn a_new_leader_changes_nothing_in_the_outcome() {
    for second in 0..25 {
        let mut rig = three_running("");
        rig.failing.push("web@3 /v2");
        rig.apply(&[web(2, "")]);
        rig.run(second);
        rig.change_leader();
        rig.run(60);
        let order = [
            "web@1 /v2",
            "web@2 /v2",
            "web@3 /v2",
            "web@3 /v1",
            "web@1 /v1",
            "web@2 /v1",
        ];
        let changes: Vec<_> = rig
            .log
            .iter()
            .map(|line| line.split_once(' ').unwrap().1)
            .collect();
        assert_eq!(changes, order, "after {second} s");
        rig.finish();
    }
}

#[test]
fn a_version_that_suits_no_machine_costs_at_most_one_instance_for_a_moment() {
    for (rules, starts) in [
        ("MachineMetadata=disk=tape", &[][..]),
        ("MachineOf=absent.service", &["1 web@1 /v1"]),
    ] {
        let mut rig = three_running("");
        rig.apply(&[web(2, rules)]);
        rig.run(30);
        assert_eq!(rig.log, starts, "{rules}");
        assert_eq!(rig.stage(), Stage::RolledBack);
        rig.finish();
    }
}

#[test]
fn a_later_apply_takes_over_and_goes_back_to_the_last_good_version() {
    let mut rig = three_running("");
    rig.failing.push("web@1 /v3");
    rig.apply(&[web(2, "")]);
    rig.run(2);
    rig.apply(&[web(3, "")]);
    rig.run(30);
    assert_eq!(rig.log, ["0 web@1 /v2", "0 web@1 /v3", "1 web@1 /v1"]);
    rig.finish();
}

#[test]
fn applying_the_old_files_again_restarts_only_what_had_changed() {
    let mut rig = three_running("");
    rig.apply(&[web(2, "")]);
    rig.run(2);
    rig.apply(&[web(1, "")]);
    rig.run(30);
    assert_eq!(rig.log, ["0 web@1 /v2", "0 web@1 /v1"]);
    rig.finish();
}

#[test]
fn an_instance_born_during_a_failed_rollout_goes_back_too() {
    let mut rig = three_running("");
    rig.failing.push("web@2 /v2");
    rig.apply(&[web(2, "")]);
    rig.ask(&Ask::Scale {
        template: name(WEB),
        count: 4,
    });
    rig.run(40);
    assert!(
        rig.units[&name("web@4.service")]
            .text
            .as_str()
            .contains("/v1")
    );
    rig.finish();
}

#[test]
fn what_the_outgoing_version_needs_is_pruned_only_after_the_rollout() {
    let side = (
        "side@.service",
        "[Service]\nExecStart=/side\n[X-Fleet]\nMachineOf=web@%i.service".into(),
    );
    let spare = ("spare.service", "[Service]\nExecStart=/spare".into());
    let mut rig = Rig::new(3);
    rig.apply(&[web(1, "[Unit]\nRequires=side@%i.service"), side, spare]);
    rig.run(10);
    let has = |rig: &Rig, unit| rig.units.contains_key(&name(unit));

    rig.apply(&[web(2, "")]);
    rig.run(30);
    assert!(has(&rig, "side@3.service") && !has(&rig, "spare.service"));
    rig.apply(&[web(2, "")]);
    rig.run(5);
    assert_eq!(rig.units.len(), 4);
    rig.finish();
}

#[test]
fn a_global_unit_goes_machine_by_machine() {
    let all = |version| {
        [(
            "all.service",
            format!("[Service]\nExecStart=/v{version}\n[X-Fleet]\nGlobal=true"),
        )]
    };
    let mut rig = Rig::new(3);
    rig.apply(&all(1));
    rig.run(10);
    rig.log.clear();
    rig.apply(&all(2));
    rig.run(30);
    assert_eq!(rig.log, ["0 all /v2", "6 all /v2", "12 all /v2"]);
    rig.finish();
}

#[test]
fn soft_keys_restart_nothing_and_a_second_apply_writes_nothing() {
    let mut rig = three_running("");
    let files = [web(1, "UpdateBatch=3\nReadySec=9\nSpread=rack")];
    rig.apply(&files);
    rig.run(10);
    assert_eq!(rig.log, [""; 0]);
    let before = rig.units.clone();
    rig.apply(&files);
    assert_eq!(rig.units, before);
    rig.finish();
}
