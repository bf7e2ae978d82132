//! A release's verdict, while its rollout has a record and afterwards.

use super::*;
use fleet_model::Reason;
use fleet_model::deploy::Failure;

fn web(version: u32) -> Value {
    json!({"web.service": service(version, "")})
}

fn crash() -> Reason {
    let (detail, restarting) = ("exit-code".into(), false);
    Reason::Failed { detail, restarting }
}

fn failure(unit: &str) -> Value {
    json!({"unit": unit, "machine": "m1", "reason": crash()})
}

fn conclude(rig: &Rig, number: u32, failure: Value) {
    let body = json!({"name": "app", "number": number, "failure": failure});
    rig.ask("POST /release-verdict", body).is(204);
}

#[test]
fn a_verdict_outlasts_the_record_of_its_rollout() {
    let rig = new_rig();
    apply(&rig, web(1));
    assert_eq!(verdicts(&rig), "1:rolling-out");
    finish(&rig);
    apply(&rig, web(2));
    edit_rollout(&rig, |it| it.paused = vec![name("web.service")]);
    assert_eq!(verdicts(&rig), "1:done 2:paused");
    apply(&rig, web(3));

    let failed: Failure = serde_json::from_value(failure("web.service")).unwrap();
    edit_rollout(&rig, |it| {
        (it.stage, it.failure) = (Stage::Failed, Some(failed))
    });
    assert_eq!(verdicts(&rig), "1:done 2:overtaken 3:going-back");
    let (units, leading) = (
        [name("web.service")],
        crate::store::Guard::WrittenAt("leader".into(), 0),
    );
    let back = crate::drive::run(&*rig.store, async |link| {
        fleet_protocol::go_back::go_back(&link, "app", &units, &leading).await
    });
    back.unwrap();
    finish(&rig);
    edit_rollout(&rig, |it| it.stage = Stage::RolledBack);

    // The units have these files already, and `wait` must speak of them.
    assert_eq!(apply(&rig, web(1))["changes"], json!([]));
    assert_eq!(rig.keys("rollouts/"), [""; 0]);
    assert_eq!(verdicts(&rig), "1:done 2:overtaken 3:rolled-back 4:done");
    let goals = rig.ask("POST /goals", json!({"release": "app", "number": 3}));
    assert_eq!(goals.ok()["release"]["failure"]["unit"], "web.service");
}

#[test]
fn a_unit_that_fails_to_start_fails_its_release_until_an_apply_finds_it_mended() {
    let rig = new_rig();
    apply(&rig, web(1));
    let trouble = Reason::DiskTrouble {
        error: "full".into(),
    };
    rig.run("web.service", "m1", Progress::Blocked(trouble));
    conclude(&rig, 1, Value::Null);
    assert_eq!(verdicts(&rig), "1:needs-help");
    rig.run("web.service", "m1", Progress::Blocked(crash()));
    assert_eq!(verdicts(&rig), "1:failed");

    // Between two crashes only the client knows.
    finish(&rig);
    conclude(&rig, 1, failure("web.service"));
    assert_eq!(verdicts(&rig), "1:failed");
    apply(&rig, web(1));
    assert_eq!(verdicts(&rig), "1:done");
}

#[test]
fn a_release_does_not_fail_by_an_obstacle_that_it_may_have_removed() {
    let rig = new_rig();
    apply(&rig, web(1));
    rig.hold_up("web.service", "StartAfter=db.service");
    apply(
        &rig,
        json!({"web.service": service(1, ""), "db.service": service(1, "")}),
    );
    assert_eq!(verdicts(&rig), "1:failed 2:rolling-out");
    rig.run("db.service", "m1", Progress::Settled);
    assert_eq!(verdicts(&rig), "1:failed 2:failed");
}

#[test]
fn a_later_crash_changes_no_verdict() {
    let rig = new_rig();
    apply(&rig, web(1));
    finish(&rig);
    conclude(&rig, 1, failure("another.service"));
    rig.run("web.service", "m1", Progress::Blocked(crash()));
    assert_eq!(verdicts(&rig), "1:done");

    apply(&rig, web(2));
    finish(&rig);
    rig.run("web.service", "m1", Progress::Blocked(crash()));
    let before = rig.revision();
    assert_eq!(verdicts(&rig), "1:done 2:done");
    assert_eq!(rig.revision(), before);
}

#[test]
fn a_release_that_only_joins_a_rollout_shares_its_end() {
    let rig = new_rig();
    apply(&rig, web(1));
    finish(&rig);
    apply(&rig, web(2));
    apply(
        &rig,
        json!({"web.service": service(2, ""), "new.service": service(1, "")}),
    );
    assert_eq!(verdicts(&rig), "1:done 2:rolling-out 3:rolling-out");
    finish(&rig);
    (rig.ask("POST /rolling-restart", json!({"unit": "web.service"}))).ok();
    assert_eq!(verdicts(&rig), "1:done 2:done 3:done");
}

#[test]
fn an_agent_that_keeps_no_releases_leaves_a_verdict_that_says_so() {
    let rig = new_rig();
    apply(&rig, web(1));
    finish(&rig);
    apply(&rig, web(2));
    edit_rollout(&rig, |it| it.asked += 9);
    assert_eq!(verdicts(&rig), "1:done 2:overtaken");
    edit_rollout(&rig, |it| it.since = it.asked);
    assert_eq!(verdicts(&rig), "1:done 2:unknown");
}
