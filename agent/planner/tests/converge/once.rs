//! `RunOnce=`, where a further request meets a claim.

use crate::rig::{Rig, name};
use fleet_model::RulesVersion;
use fleet_model::once::{Attempt, Outcome, Runs};

const JOB: &str = "[Service]\nType=oneshot\nExecStart=/bin/a\n[X-Fleet]\nRunOnce=yes\n";

fn attempt(rig: &Rig) -> Attempt {
    rig.last().report.attempts[&name("job")].clone()
}

/// The store takes the attempt, and the node hears of that.
fn store(rig: &mut Rig, attempt: Attempt) {
    let runs = Runs {
        attempts: vec![attempt],
        ..Runs::default()
    };
    rig.driver.set_runs([(name("job"), runs)].into());
    rig.assign();
}

fn claimed() -> (Rig, Attempt) {
    let mut rig = Rig::default();
    rig.send("job", JOB, |it| {
        it.unit.extras.rules = RulesVersion::SERVING
    });
    rig.pass(100);
    let claim = attempt(&rig);
    assert_eq!((&claim.outcome, &*rig.actions()), (&Outcome::Claimed, ""));
    (rig, claim)
}

fn ask_again(rig: &mut Rig) {
    rig.edit("job", |it| (it.unit.serial, it.unit.start) = (50, 50));
}

#[test]
fn a_request_does_not_repeat_a_run_that_no_agent_saw() {
    let (mut rig, claim) = claimed();
    store(&mut rig, claim.clone());
    rig.die_on_asking("job");
    assert_eq!(rig.actions(), "start job.service");

    store(&mut rig, claim);
    ask_again(&mut rig);
    rig.pass(100);
    let renewed = attempt(&rig);
    store(&mut rig, renewed);
    rig.pass(100);
    assert_eq!(rig.actions(), "");
    assert_eq!(attempt(&rig).outcome, Outcome::Done);
}

#[test]
fn the_store_knows_which_request_a_run_answers_before_it_begins() {
    let (mut rig, claim) = claimed();
    store(&mut rig, claim);
    ask_again(&mut rig);
    rig.pass(100);
    let renewed = attempt(&rig);
    assert_eq!((renewed.start, &*rig.actions()), (50, ""));

    store(&mut rig, renewed);
    rig.pass(100);
    assert_eq!(rig.actions(), "start job.service");
}

#[test]
fn a_claim_is_not_made_again_while_the_record_of_runs_cannot_be_read() {
    let (mut rig, claim) = claimed();
    store(&mut rig, assumed(&claim));
    rig.pass(100);
    assert_eq!(rig.actions(), "");
    assert_eq!(attempt(&rig).outcome, Outcome::Unknown);
}

/// A run that has ended well, of which the store has only the claim.
fn done() -> (Rig, Attempt) {
    let (mut rig, claim) = claimed();
    store(&mut rig, claim.clone());
    rig.pass(100);
    assert_eq!(rig.actions(), "start job.service");
    assert_eq!(attempt(&rig).outcome, Outcome::Done);
    (rig, claim)
}

fn assumed(claim: &Attempt) -> Attempt {
    Attempt {
        token: Attempt::STAND_IN,
        outcome: Outcome::Unknown,
        ..claim.clone()
    }
}

#[test]
fn a_success_outlasts_a_request_while_the_record_of_runs_cannot_be_read() {
    let (mut rig, claim) = done();
    store(&mut rig, assumed(&claim));
    ask_again(&mut rig);
    rig.pass(100);
    store(&mut rig, claim.clone());
    rig.pass(100);
    let known = attempt(&rig);
    assert_eq!((known.token, known.outcome), (claim.token, Outcome::Done));
    assert_eq!(rig.actions(), "");
}

#[test]
fn a_success_does_not_pass_to_a_namesake_whose_record_cannot_be_read() {
    let (mut rig, claim) = done();
    store(&mut rig, assumed(&claim));
    rig.edit("job", |it| {
        (it.unit.serial, it.unit.start, it.unit.stop) = (50, 50, 50)
    });
    rig.pass(100);
    assert_ne!(attempt(&rig).token, claim.token);
}

#[test]
fn a_success_outlasts_a_restored_record_of_the_attempt_before_it() {
    let detail = "exit-code".into();
    for outcome in [
        Outcome::Failed { detail },
        Outcome::Unknown,
        Outcome::Claimed,
    ] {
        let (mut rig, claim) = done();
        let earlier = Attempt {
            token: claim.token + 7,
            outcome,
            ..claim.clone()
        };
        store(&mut rig, earlier);
        rig.pass(100);
        let known = attempt(&rig);
        assert_eq!((known.token, known.outcome), (claim.token, Outcome::Done));
        assert_eq!(rig.actions(), "");
    }
}

/// The store is back at a claim for the request before this attempt's.
fn restore_an_earlier_claim(rig: &mut Rig, claim: &Attempt) {
    let earlier = Attempt {
        token: claim.token + 7,
        start: claim.start - 1,
        ..claim.clone()
    };
    store(rig, earlier);
}

#[test]
fn a_success_outlasts_a_restored_claim_for_an_earlier_request() {
    for is_asked_again in [false, true] {
        let (mut rig, claim) = done();
        restore_an_earlier_claim(&mut rig, &claim);
        if is_asked_again {
            ask_again(&mut rig);
        }
        rig.pass(100);
        let known = attempt(&rig);
        assert_eq!((known.token, known.outcome), (claim.token, Outcome::Done));
    }
}

#[test]
fn a_failure_outlasts_a_restored_claim_until_the_next_request() {
    let (mut rig, claim) = claimed();
    store(&mut rig, claim.clone());
    rig.die_on_asking("job");
    rig.fail("job");
    store(&mut rig, claim.clone());
    rig.pass(100);
    let failed = attempt(&rig);
    assert!(matches!(failed.outcome, Outcome::Failed { .. }));

    restore_an_earlier_claim(&mut rig, &claim);
    rig.pass(100);
    assert_eq!(attempt(&rig), failed);

    ask_again(&mut rig);
    rig.pass(100);
    assert_eq!(attempt(&rig).outcome, Outcome::Claimed);
}
