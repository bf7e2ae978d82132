use crate::rig::{Rig, ms};
use fleet_model::readiness::Readiness;
use fleet_model::{Progress, Reason, State, Status, Step, UnitName};
use fleet_planner::converge::{Notice, Report};

fn is_unhealthy(status: &Status) -> bool {
    matches!(status.readiness, Some(Readiness::Unhealthy(_)))
}

/// Crashes a service that runs for 200 ms and pauses for 100 ms.
fn crash(rig: &mut Rig, times: u32) {
    for _ in 0..times {
        rig.pass(200);
        rig.end("web", Some("exit-code"));
        rig.pass(100);
        rig.run_again("web");
    }
}

#[test]
fn a_new_agent_goes_on_counting_from_the_start() {
    let mut rig = Rig::default();
    rig.launch("web", "ReadySec=10");
    rig.pass(7_000);
    rig.restart_agent();
    rig.pass(2_999);
    assert_eq!(rig.readiness("web"), Readiness::Starting);
    assert!(rig.driver.is_busy());
    rig.pass(1);
    assert_eq!(rig.readiness("web"), Readiness::Ready);
    assert!(!rig.driver.is_busy() && rig.wake_at.is_none());
}

#[test]
fn a_start_asks_for_its_timestamp_once() {
    let mut rig = Rig::default();
    rig.launch("web", "");
    rig.pass(60_000);
    assert_eq!(rig.readiness("web"), Readiness::Ready);
    assert_eq!(rig.machine.full_inspections, 1);
}

#[test]
fn copies_that_start_together_turn_ready_in_few_reports() {
    let mut rig = Rig::default();
    for n in 0..50 {
        rig.launch(&format!("web@{n}"), "");
        rig.pass(20);
    }
    rig.pass(1_000);
    let before = rig.machine.reports.len();
    rig.pass(4_000);
    assert!((0..50).all(|n| rig.readiness(&format!("web@{n}")) == Readiness::Ready));
    assert_eq!(rig.machine.reports.len() - before, 4);
}

#[test]
fn an_hour_of_crashes_is_unhealthy_throughout_and_writes_little() {
    for rules in ["", "ReadySec=0"] {
        let mut rig = Rig::default();
        rig.launch("web", rules);
        crash(&mut rig, 12_000);
        let statuses = rig.statuses("web");
        let first = statuses.iter().position(|it| is_unhealthy(it)).unwrap();
        assert!(statuses[first..].iter().all(|it| is_unhealthy(it)));
        assert!(statuses.len() < 300, "{}", statuses.len());
        assert!(!rig.driver.is_busy());

        rig.pass(5_000);
        assert_eq!(rig.readiness("web"), Readiness::Ready);
    }
}

#[test]
fn a_unit_that_restarts_with_a_crash_loop_writes_little_too() {
    let mut rig = Rig::default();
    rig.launch("web", "");
    rig.launch("side", "[Unit]\nRequires=web.service");
    for _ in 0..1_000 {
        crash(&mut rig, 1);
        rig.follow("side", false);
        rig.pass(20);
        rig.follow("side", true);
    }
    let statuses = rig.statuses("side");
    assert!(statuses.len() < 50, "{}", statuses.len());
    assert!(!statuses.into_iter().any(is_unhealthy));
    rig.pass(5_000);
    assert_eq!(rig.readiness("side"), Readiness::Ready);
}

#[test]
fn failures_that_move_a_unit_are_reported_one_by_one() {
    let mut rig = Rig::default();
    rig.launch("web", "MoveAfterFailures=20");
    crash(&mut rig, 30);
    let mut counts = Vec::from_iter(rig.statuses("web").iter().map(|it| it.restarts));
    counts.dedup();
    assert_eq!(counts[..=20], Vec::from_iter(0..=20));
    assert!(counts.len() < 25, "{counts:?}");
}

#[test]
fn giving_up_is_reported_at_once() {
    let mut rig = Rig::default();
    rig.launch("web", "");
    crash(&mut rig, 200);
    rig.fail("web");
    rig.pass(10);
    let (detail, restarting) = ("signal".into(), false);
    let failed = Reason::Failed { detail, restarting };
    assert_eq!(rig.readiness("web"), Readiness::Unhealthy(failed));
}

#[test]
fn a_service_may_end_well_after_a_whole_run() {
    let mut rig = Rig::default();
    rig.launch("web", "ReadySec=2");
    for _ in 0..3 {
        rig.pass(3_000);
        rig.end("web", None);
        rig.pass(100);
        assert_eq!(rig.readiness("web"), Readiness::Done);
        rig.run_again("web");
    }
    assert!(!rig.statuses("web").into_iter().any(is_unhealthy));
}

#[test]
fn short_runs_that_end_well_are_ready_as_a_series_and_write_little() {
    let mut rig = Rig::default();
    rig.launch("web", "ReadySec=2");
    let poll = |rig: &mut Rig, times| {
        for _ in 0..times {
            rig.pass(200);
            rig.end("web", None);
            rig.pass(100);
            rig.run_again("web");
        }
    };
    poll(&mut rig, 5);
    assert_eq!(rig.readiness("web"), Readiness::Starting);
    poll(&mut rig, 3);
    rig.restart_agent();
    poll(&mut rig, 4_000);
    let is_well = |it: Readiness| matches!(it, Readiness::Ready | Readiness::Done);
    assert!(is_well(rig.readiness("web")));
    assert!(!rig.statuses("web").into_iter().any(is_unhealthy));
    assert!(
        rig.statuses("web").len() < 150,
        "{}",
        rig.statuses("web").len()
    );

    crash(&mut rig, 1);
    assert!(matches!(rig.readiness("web"), Readiness::Unhealthy(_)));
}

#[test]
fn a_failure_that_comes_before_the_news_of_a_shutdown_is_no_verdict() {
    let mut rig = Rig::default();
    rig.launch_with("web", "", |it| it.movable = false);
    rig.pass(10_000);
    rig.machine.shutting_down = true;
    rig.fail("web");
    rig.pass(100);
    assert_eq!(rig.readiness("web"), Readiness::Leaving);
    assert!(!rig.statuses("web").into_iter().any(is_unhealthy));
}

#[test]
fn the_last_report_at_shutdown_waits_for_no_signal() {
    let mut rig = Rig::default();
    rig.launch("web", "");
    rig.pass(10_000);
    rig.shut_down("web");
    assert!(rig.has_released("web"));
}

#[test]
fn a_new_version_is_not_ready_for_the_old_ones_time() {
    let mut rig = Rig::default();
    rig.launch("web", "");
    rig.pass(10_000);
    rig.launch("web", "[Service]\nNice=1");
    rig.pass(4_000);
    let ready = |it: &&Status| it.serial == 2 && it.readiness == Some(Readiness::Ready);
    assert!(!rig.statuses("web").iter().any(ready));
    assert_eq!(rig.wake_at, Some(ms(15_000)));
}

#[test]
fn a_start_that_the_fence_cancels_is_made_again() {
    let mut rig = Rig::default();
    rig.machine.fence_trips = true;
    rig.launch_with("web", "", |it| it.fenced = true);
    rig.pass(10_000);
    assert_eq!(rig.readiness("web"), Readiness::Ready);
    assert!(!rig.statuses("web").into_iter().any(is_unhealthy));
}

#[test]
fn a_fence_is_noted_in_the_first_round_since_any_fenced_start_wipes_it_out() {
    let mut rig = Rig::default();
    rig.launch_with("db", "", |it| it.fenced = true);
    rig.die_before_fence("db");
    rig.driver.turn(&mut rig.machine);
    rig.machine.fence_has_tripped = false;
    rig.restart_agent();
    rig.pass(10_000);
    assert_eq!(rig.readiness("db"), Readiness::Ready);
}

#[test]
fn starts_that_failed_for_want_of_an_earlier_lease_do_not_count_against_a_fenced_unit() {
    let mut rig = Rig::default();
    rig.machine.failing_starts = 3;
    rig.launch_with("db", "", |it| it.fenced = true);
    while rig.machine.failing_starts > 1 {
        rig.pass(100);
    }
    rig.driver.lose_contact();
    rig.pass(10_000);
    rig.assign();
    rig.pass(20_000);
    assert_eq!(rig.readiness("db"), Readiness::Ready);
    assert!(!rig.statuses("db").into_iter().any(is_unhealthy));
}

#[test]
fn a_start_that_joins_a_running_job_is_not_skipped() {
    const ONESHOT: &str = "[Service]\nType=oneshot";
    let mut rig = Rig::default();
    rig.launch_with("job", ONESHOT, |it| it.unit.desired = State::Loaded);
    rig.pass(100);
    rig.begin_job("job");
    rig.pass(100);
    rig.launch_with("job", ONESHOT, |it| it.unit.stop = 1);
    rig.pass(100);
    assert_eq!(rig.readiness("job"), Readiness::Done);
}

#[test]
fn a_fenced_unit_comes_back_however_late_the_signals_are() {
    for first in [Notice::FenceTripped, Notice::Reloaded] {
        let mut rig = Rig::default();
        rig.launch_with("db", "", |it| it.fenced = true);
        rig.pass(10_000);
        rig.fence("db", first);
        rig.pass(10_000);
        assert_eq!(rig.readiness("db"), Readiness::Ready);
        assert!(!rig.statuses("db").into_iter().any(is_unhealthy));
    }
}

#[test]
fn only_the_first_steps_of_new_copies_are_news_that_can_wait() {
    let mut rig = Rig::default();
    rig.launch("web", "");
    rig.pass(10_000);
    let last = Report::clone(&rig.last().report);
    let [web, new] = ["web.service", "new.service"].map(|it| it.parse::<UnitName>().unwrap());
    let with = |report: &Report, name: &UnitName, progress| {
        let mut report = report.clone();
        let status = last.units[&web].clone();
        report
            .units
            .insert(name.clone(), Status { progress, ..status });
        report
    };
    let starting = Progress::Working(Step::Starting);
    let begun = with(&last, &new, starting.clone());
    assert!(begun.only_begins_after(&last));

    let changed = |change: &dyn Fn(&mut Report)| {
        let mut report = begun.clone();
        change(&mut report);
        report
    };
    for urgent in [
        last.clone(),
        with(&last, &new, Progress::Settled),
        with(&last, &new, Progress::Blocked(Reason::DependencyFailed)),
        with(&begun, &web, starting),
        changed(&|it| drop(it.units.remove(&web))),
        changed(&|it| it.released.extend([web.clone()])),
        changed(&|it| it.shutting_down = true),
    ] {
        assert!(!urgent.only_begins_after(&last), "{urgent:?}");
    }
}
