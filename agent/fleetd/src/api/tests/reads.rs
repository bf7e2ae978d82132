//! The shared view of the cluster, and reads of a store that is damaged or full.

use super::rig::*;
use crate::api::watched::LINGER;
use crate::schema::Key;
use crate::shared::lock;
use crate::store::Op;
use fleet_model::readiness::Readiness;
use fleet_model::{Progress, State};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// `a` and `b` run on `m1`, which leads.
fn running() -> Rig {
    let rig = Rig::new();
    rig.join("m1");
    rig.write([Key::Leader.put(&id("m1"))]);
    for unit in ["a.service", "b.service"] {
        rig.change("start", unit, SLEEP);
        rig.run(unit, "m1", Progress::Settled);
    }
    rig
}

fn report(rig: &Rig, readiness: Readiness) {
    let mut status = status(
        rig.unit("a.service").serial,
        State::Launched,
        Progress::Settled,
    );
    status.readiness = Some(readiness);
    rig.write([Key::Status(name("a.service"), id("m1")).put(&status)]);
}

fn is_healthy(rig: &Rig) -> bool {
    rig.get("/health?wait=false")["healthy"] == true
}

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + LINGER + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn ten_viewers_cost_one_watch_and_one_read_and_nothing_once_they_are_gone() {
    let rig = running();
    *lock(&rig.store.scans) = 0;
    let candidates = || {
        rig.get("/explain/a.service")["machines"]
            .as_array()
            .unwrap()
            .len()
    };
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| {
                assert!(is_healthy(&rig));
                assert_eq!(candidates(), 1);
            });
        }
    });
    rig.join("m2");
    assert_eq!(candidates(), 2);
    for readiness in [Readiness::Stopped, Readiness::Ready, Readiness::Unknown] {
        report(&rig, readiness.clone());
        assert_eq!(is_healthy(&rig), readiness == Readiness::Ready);
    }
    assert_eq!(
        (*lock(&rig.store.watches_begun), *lock(&rig.store.scans)),
        (1, 1)
    );
    wait_until(|| Arc::strong_count(&rig.store.watching) == 1);
}

#[test]
fn an_answer_is_never_older_than_its_question() {
    let rig = running();
    assert!(is_healthy(&rig));
    *lock(&rig.store.silent) = true;
    report(&rig, Readiness::Stopped);
    assert!(!is_healthy(&rig));
    *lock(&rig.store.down) = true;
    rig.ask("GET /health", "").fails(503, "etcd is down");
}

#[test]
fn health_waits_for_a_copy_that_is_only_starting() {
    let rig = running();
    report(&rig, Readiness::Starting);
    std::thread::scope(|scope| {
        let asking = scope.spawn(|| rig.get("/health"));
        wait_until(|| *lock(&rig.store.watches_begun) > 0);
        assert!(!is_healthy(&rig));
        report(&rig, Readiness::Ready);
        assert_eq!(asking.join().unwrap()["healthy"], true);
    });
}

#[test]
fn an_unreadable_record_of_any_kind_stops_no_read_of_the_rest() {
    for (key, warning_routes) in [
        ("units/a.service", &["units", "units?all=true"][..]),
        ("plans/a.service", &["units", "units/a.service", "reasons"]),
        ("status/a.service/m1", &["units", "state", "reasons"]),
        ("node/m1/units/a.service", &[]),
        ("machines/m1", &["machines"]),
        ("overrides/m1", &["machines", "drain"]),
        ("node/m1/hold", &["reasons"]),
        ("rollouts/site", &[]),
        ("events/1", &["events"]),
    ] {
        let rig = running();
        rig.write([Op::Put(key.into(), b"{damaged".into())]);
        for route in [
            "units",
            "units?all=true",
            "units/b.service",
            "state",
            "state/b.service",
            "explain/b.service",
        ] {
            assert!(
                rig.get(&format!("/{route}"))
                    .to_string()
                    .contains("b.service"),
                "{key}"
            );
        }
        for route in ["machines", "drain", "reasons", "events", "rebalance"] {
            rig.get(&format!("/{route}"));
        }
        for route in warning_routes {
            let answer = rig.ask(&format!("GET /{route}"), "");
            assert!(
                answer.status == 200 && answer.head.contains(key),
                "{route}: {answer:?}"
            );
        }
        let health = rig.get("/health");
        let problems = health["problems"].as_array().unwrap();
        assert_eq!(problems.len(), 1, "{health}");
        assert!(problems[0]["message"].as_str().unwrap().contains(key));
    }
}

#[test]
fn an_unreadable_unit_does_not_pass_for_absent() {
    let rig = running();
    rig.write([Key::Unit(name("a.service")).put(&"damaged")]);
    for line in [
        "GET /units/a.service",
        "GET /explain/a.service",
        "POST /lookup",
    ] {
        (rig.ask(line, r#"{"names":["a.service"]}"#)).fails(503, "units/a.service cannot be read");
    }
}

#[test]
fn lists_of_states_warn_of_a_full_store() {
    let rig = running();
    let warns = |line| {
        rig.ask(line, "")
            .head
            .contains("may be out of date: etcd is full")
    };
    assert!(!warns("GET /state"));
    *lock(&rig.store.full) = Some("etcd is full".into());
    assert!(warns("GET /state") && warns("GET /units") && !is_healthy(&rig));
}
