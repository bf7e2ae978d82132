//! What an update costs, and what it waits for.

use crate::rig::{Rig, name};
use fleet_model::readiness::Readiness;
use fleet_model::{Finish, RulesVersion, State};

const V2: &str = "[Service]\nNice=1";

fn with_web() -> Rig {
    let mut rig = Rig::default();
    rig.launch("web", "");
    rig.pass(10_000);
    rig.actions();
    rig
}

#[test]
fn only_a_unit_that_systemd_keeps_in_memory_costs_a_reload() {
    for (is_kept, reloads) in [(false, 0), (true, 2)] {
        let mut rig = with_web();
        rig.machine.referred_to.extend(is_kept.then(|| name("web")));
        rig.launch("web", V2);
        rig.pass(10_000);
        rig.withdraw("web");
        rig.pass(100);
        assert!(rig.has_released("web"));
        assert_eq!(rig.machine.reloads, reloads);
    }
}

#[test]
fn a_drop_in_that_is_taken_back_at_any_moment_does_not_stay_loaded() {
    for turns in 1..6 {
        let mut rig = with_web();
        rig.edit("web", |it| it.fenced = true);
        rig.take_turns(turns);
        // Anyone's reload may have loaded it since it reached the snapshot.
        let reloads = rig.machine.reloads;
        rig.edit("web", |it| it.fenced = false);
        rig.pass(10_000);
        assert_eq!(rig.machine.reloads, reloads + 1, "after {turns} turns");
    }
}

#[test]
fn the_old_version_runs_until_there_is_room_for_the_new_one() {
    let mut rig = with_web();
    rig.machine.no_room_to_spare = true;
    rig.launch("web", V2);
    rig.pass(60_000);
    assert_eq!(rig.actions(), "");
    rig.machine.no_room_to_spare = false;
    rig.pass(20_000);
    assert_eq!(rig.actions(), "stop web.service, start web.service");
}

#[test]
fn a_dependent_comes_back_and_starts_are_resumed_wherever_the_agent_dies() {
    for turns in 0..25 {
        let mut rig = with_web();
        rig.machine.dependents.insert(name("web"), name("own"));
        rig.activate("own");
        rig.send("web.timer", "[Timer]\nOnActiveSec=1", |_| {});
        rig.pass(1_000);
        rig.actions();

        rig.launch("web", V2);
        rig.take_turns(turns);
        rig.restart_agent();
        rig.pass(10_000);

        let actions = rig.actions();
        let end = "stop web.service, resume web.service, start web.service, start own.service";
        let jobs = actions.replace("defer web.service, ", "");
        let jobs = jobs.replace("resume web.service, resume", "resume");
        assert!(
            actions.starts_with("defer") && jobs == end,
            "{turns}: {actions}"
        );
    }
}

#[test]
fn a_new_agent_cuts_a_job_when_the_first_would_have() {
    let mut rig = Rig::default();
    let job = "FinishSec=60\n[Service]\nType=oneshot";
    rig.launch_with("job", job, |it| {
        (it.unit.desired, it.unit.extras.rules) = (State::Loaded, RulesVersion::LATEST);
    });
    rig.pass(100);
    rig.begin_job("job");
    rig.pass(100);

    rig.withdraw("job");
    rig.pass(30_000);
    rig.restart_agent();
    rig.pass(29_900);
    assert_eq!(rig.actions(), "");
    rig.pass(200);
    assert_eq!(rig.actions(), "stop job.service");
    assert_eq!(
        rig.last().report.parting[&name("job")].finish,
        Some(Finish::Cut)
    );
}

#[test]
fn a_service_that_starts_before_the_agent_is_not_also_ordered_after_it() {
    let mut rig = Rig::default();
    rig.machine.before_agent = ["network.target", "named"].map(name).into();
    rig.launch("vpn", "[Unit]\nBefore=network.target\nAfter=keys.service");
    rig.launch("setup", "[Unit]\nBefore=data.mount");
    rig.send("data.mount", "[Mount]\nWhere=/data", |_| {});
    for stem in ["keys", "named", "usual"] {
        rig.launch(stem, "");
    }
    rig.pass(10_000);
    let entries = rig.machine.snapshot.iter();
    let after = entries.filter(|it| it.drop_ins.values().any(|it| it.contains("After=fleet")));
    assert_eq!(
        Vec::from_iter(after.map(|it| it.name.as_str())),
        ["usual.service"]
    );
}

/// `db` is launched, and `backup`, which has a timer and requires `db`, is in mid-run.
fn with_backup_of_db() -> Rig {
    let mut rig = Rig::default();
    rig.launch("db", "");
    let job = "[Unit]\nRequires=db.service\n[Service]\nType=oneshot";
    rig.launch_with("backup", job, |it| it.unit.desired = State::Loaded);
    rig.send("backup.timer", "[Timer]\nOnUnitInactiveSec=0", |_| {});
    rig.machine.dependents.insert(name("db"), name("backup"));
    rig.pass(10_000);
    rig.begin_job("backup");
    rig.pass(100);
    rig.actions();
    rig
}

#[test]
fn no_new_run_begins_while_an_update_waits_for_a_job_that_would_fall_with_it() {
    let mut rig = with_backup_of_db();
    rig.launch("db", V2);
    rig.pass(60_000);
    assert_eq!(rig.actions(), "defer backup.service");
    rig.end_job("backup");
    rig.pass(10_000);
    let actions = rig.actions();
    let at = |action| actions.find(action).expect(&actions);
    assert!(at("stop db.service") < at("resume backup.service"));
    assert!(at("resume db.service") < at("start db.service"));
}

#[test]
fn a_start_does_not_wait_for_the_job_that_holds_up_its_requirement() {
    let mut rig = with_backup_of_db();
    rig.launch("db", V2);
    rig.launch("web", "[Unit]\nRequires=db.service");
    rig.pass(10_000);
    assert!(rig.actions().contains("start web.service"));
}

#[test]
fn a_timers_service_is_a_job_unless_it_is_a_daemon() {
    for (text, waits) in [("", true), ("[Service]\nRestart=always", false)] {
        let mut rig = Rig::default();
        rig.launch_with("sync", text, |it| it.unit.desired = State::Loaded);
        rig.send("sync.timer", "[Timer]\nOnCalendar=daily", |_| {});
        rig.pass(1_000);
        rig.activate("sync");
        rig.pass(1_000);

        rig.withdraw("sync.timer");
        rig.withdraw("sync");
        rig.pass(60_000);
        rig.restart_agent();
        rig.pass(60_000);
        assert!(rig.has_released("sync.timer"));
        assert_eq!(rig.actions().contains("stop sync.service"), !waits);
        rig.end_job("sync");
        rig.pass(100);
        assert!(rig.has_released("sync"));
    }
}

#[test]
fn an_update_of_a_unit_that_cannot_move_ends_with_no_store_wherever_the_agent_dies() {
    for turns in 0..12 {
        let mut rig = Rig::default();
        rig.launch_with("vpn", "", |it| it.movable = false);
        rig.pass(10_000);
        rig.actions();
        rig.launch_with("vpn", V2, |it| it.movable = false);
        rig.take_turns(turns);
        rig.restart_agent_with_no_store();
        rig.pass(60_000);
        let is_new = rig.machine.snapshot[0].text.contains("Nice");
        let whole = "stop vpn.service, start vpn.service";
        assert_eq!(rig.actions(), if is_new { whole } else { "" }, "{turns}");
        assert!(is_new || turns < 2);
    }
}

#[test]
fn a_unit_whose_files_could_not_be_written_is_loaded_with_no_store() {
    for turns in 0..12 {
        let mut rig = Rig::default();
        rig.machine.files_fail = true;
        rig.launch_with("vpn", "", |it| it.movable = false);
        rig.take_turns(turns);
        rig.restart_agent_with_no_store();
        rig.pass(60_000);
        let is_saved = !rig.machine.snapshot.is_empty();
        let start = if is_saved { "start vpn.service" } else { "" };
        assert_eq!(rig.actions(), start, "after {turns} turns");
        assert_eq!(rig.machine.reloads, usize::from(is_saved));
        assert!(is_saved || turns < 3);
    }
}

#[test]
fn what_is_staged_during_a_slow_stop_follows_the_store_and_keeps_its_room() {
    let mut rig = with_web();
    rig.launch("quick", "");
    rig.pass(1_000);
    rig.begin_stop("web");
    rig.launch("web", V2);
    rig.launch("quick", V2);
    rig.pass(1_000);
    assert_eq!(rig.machine.reserved, 1);

    let staged = |rig: &Rig| Some(rig.machine.snapshot[1].next.as_ref()?.text.clone());
    rig.launch("web", "[Service]\nNice=3");
    rig.pass(1_000);
    assert!(staged(&rig).unwrap().contains("Nice=3"));
    rig.withdraw("web");
    rig.pass(1_000);
    assert_eq!((staged(&rig), rig.machine.reserved), (None, 0));
}

#[test]
fn a_socket_serves_while_its_group_waits_for_a_job() {
    let mut rig = with_backup_of_db();
    let follows = "[X-Fleet]\nMachineOf=backup.service";
    rig.launch_with("echo", follows, |it| it.unit.desired = State::Loaded);
    rig.send("echo.socket", follows, |_| {});
    rig.pass(1_000);
    rig.actions();
    for unit in ["backup", "backup.timer", "echo", "echo.socket"] {
        rig.withdraw(unit);
    }
    rig.pass(60_000);
    assert_eq!(rig.actions(), "stop backup.timer");
    rig.end_job("backup");
    rig.pass(1_000);
    assert_eq!(rig.actions(), "stop echo.socket");
    assert!(rig.has_released("echo"));
}

#[test]
fn a_version_that_is_only_loaded_does_not_undo_a_stop() {
    let mut rig = with_web();
    rig.begin_stop("web");
    rig.edit("web", |it| {
        (it.unit.desired, it.unit.serial, it.unit.stop) = (State::Loaded, 9, 9)
    });
    rig.pass(100);
    rig.launch_with("web", V2, |it| {
        it.unit.desired = State::Loaded;
        (it.unit.serial, it.unit.start, it.unit.stop) = (10, 10, 10);
    });
    // The ledger has the stop, and systemd has not, as when the agent died in between.
    rig.end_job("web");
    rig.activate("web");
    rig.pass(10_000);
    assert_eq!(rig.actions(), "stop web.service");
}

#[test]
fn a_move_waits_for_a_handler_that_systemd_has_yet_to_announce() {
    let mut rig = Rig::default();
    let loaded = |it: &mut fleet_model::Assignment| it.unit.desired = State::Loaded;
    rig.launch_with("upload", "[Service]\nType=oneshot", loaded);
    let job = "[Unit]\nOnSuccess=upload.service\n[Service]\nType=oneshot";
    rig.launch_with("job", job, loaded);
    rig.pass(1_000);
    rig.begin_job("job");
    rig.withdraw("job");
    rig.pass(100);

    rig.begin_job("upload");
    rig.lose_signals();
    rig.end_job("job");
    rig.pass(100);
    assert!(!rig.has_released("job"));
    rig.end_job("upload");
    rig.pass(100);
    assert!(rig.has_released("job"));
}

#[test]
fn a_version_that_is_skipped_ends_its_trial_and_brings_back_what_fell() {
    let mut rig = Rig::default();
    rig.launch_with("web", "", |it| it.unit.desired = State::Loaded);
    rig.pass(1_000);
    rig.machine.dependents.insert(name("web"), name("own"));
    ["web", "own"].into_iter().for_each(|it| rig.activate(it));
    rig.pass(10_000);

    rig.machine.skips = true;
    rig.launch("web", V2);
    rig.pass(10_000);
    assert_eq!(rig.readiness("web"), Readiness::Skipped);
    assert!(rig.actions().ends_with("start own.service"));
}

#[test]
fn a_dependent_that_is_stopped_while_an_update_waits_for_the_disk_stays_stopped() {
    let mut rig = with_web();
    rig.machine.dependents.insert(name("web"), name("own"));
    rig.activate("own");
    rig.machine.disk_is_full = true;
    rig.launch("web", V2);
    rig.pass(100);
    rig.end_job("own");
    rig.machine.disk_is_full = false;
    rig.pass(20_000);
    assert_eq!(rig.actions(), "stop web.service, start web.service");
}
