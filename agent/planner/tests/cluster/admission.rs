use super::{address, enrolment, id, roster};
use fleet_model::cluster::{Enrolment, TokenRecord, TokenUse};
use fleet_planner::cluster::admission::{Proof, Use, check_machine, check_token};

#[test]
fn a_spent_token_serves_only_the_attempt_that_spent_it_and_only_until_it_expires() {
    const REMOVED_AT: u64 = 98;
    let token = |uses| TokenRecord {
        digest: "right".into(),
        expires_at: 100,
        uses,
        used_by: vec![TokenUse {
            hostname: "first".into(),
            attempt: "mine".into(),
            unknown: Default::default(),
        }],
        ..TokenRecord::default()
    };
    for (uses, digest, attempt, now, expected) in [
        (2, "right", "other", 99, Ok(Use::New)),
        (1, "right", "mine", 99, Ok(Use::Again)),
        (1, "right", "mine", REMOVED_AT, Err("used up")),
        (1, "right", "other", 99, Err("used up, last by first")),
        (
            1,
            "right",
            "mine",
            100,
            Err("expired at 1970-01-01T00:01:40Z"),
        ),
        (2, "wrong", "mine", 100, Err("does not know")),
    ] {
        match (
            check_token(
                Some(&token(uses)),
                &Proof {
                    digest,
                    attempt,
                    is_enrolled: now != REMOVED_AT,
                },
                now,
            ),
            expected,
        ) {
            (Err(refusal), Err(words)) => assert!(refusal.contains(words), "{refusal}"),
            (verdict, expected) => assert_eq!(verdict.ok(), expected.ok(), "{expected:?}"),
        }
    }
}

#[test]
fn an_id_or_an_address_is_taken_over_only_with_the_same_key() {
    let roster = roster("a b-");
    let moved = |name| Enrolment {
        address: address('z'),
        ..enrolment(name)
    };
    let reinstalled = Enrolment {
        public_key: "new".into(),
        ..enrolment('b')
    };
    for (name, machine, words) in [
        ('a', moved('a'), "in use by host-a"),
        ('b', moved('b'), "forget-machine b"),
        ('b', reinstalled.clone(), "forget-machine b"),
        ('c', reinstalled, "belongs to the machine host-b"),
    ] {
        let refusal = check_machine(&id(name), &machine, &roster).unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
    for name in ['a', 'b', 'c'] {
        assert_eq!(check_machine(&id(name), &enrolment(name), &roster), Ok(()));
    }
}
