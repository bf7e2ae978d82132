//! `/metrics` and the targets.

use super::rig::{Rig, SLEEP, exchange, id, name, status};
use crate::schema::Key;
use crate::shared::lock;
use fleet_model::serving::{BoundPort, Endpoint};
use fleet_model::{Machine, Overrides, Progress, State};
use serde_json::json;

fn scrape(rig: &Rig, query: &str) -> super::rig::Answer {
    let request = format!("GET /metrics{query} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n");
    exchange(rig.connect("api"), &request).unwrap()
}

#[track_caller]
fn assert_lines(page: &str, lines: &[&str]) {
    for line in lines {
        assert!(page.lines().any(|it| it == *line), "no {line} in:\n{page}");
    }
}

#[test]
fn only_the_leader_reads_the_store_for_a_scrape_and_says_when_it_cannot() {
    let rig = Rig::new();
    rig.configure(|config| config.disable_engine = true);
    rig.put("a.service", "launched", SLEEP).is(201);
    rig.run("a.service", "gone", Progress::Settled);
    let reads = *lock(&rig.store.entries_read);
    assert!(!scrape(&rig, "").body.contains("fleet_health"));
    assert_eq!(*lock(&rig.store.entries_read), reads);

    rig.shared.update(|local| {
        local.leading = true;
        local.machine.hostname = "a\"b\\c\n".into();
    });
    *lock(&rig.store.down) = true;
    let page = scrape(&rig, "").body;
    assert_lines(&page, &[r#"fleet_scrape_success{source="store"} 0.0"#]);
    assert!(!page.contains("fleet_health") && page.contains(r#"machine="a\"b\\c\n""#));

    *lock(&rig.store.down) = false;
    let revision = rig.revision();
    let page = scrape(&rig, "").body;
    let lines = [
        r#"fleet_scrape_success{source="store"} 1.0"#,
        r#"fleet_health_problems{kind="absent"} 1.0"#,
        r#"fleet_health_problems{kind="failed"} 0.0"#,
        r#"fleet_machine_present{machine="gone",machine_id="gone"} 0.0"#,
        "# TYPE fleet_engine_reconcile_count counter",
    ];
    assert_lines(&page, &lines);
    assert!(page.ends_with("\n# EOF\n") && page.matches("# EOF").count() == 1);
    assert_eq!(rig.revision(), revision);
    let classic = scrape(&rig, "?format=text").body;
    assert_lines(
        &classic,
        &["# TYPE fleet_engine_reconcile_count_total counter"],
    );
    scrape(&rig, "?format=xml").fails(400, "openmetrics or text");
}

#[test]
fn readiness_needs_only_the_agents_own_report() {
    let mut units = crate::shared::Statuses::default();
    for unit in ["a\\x2db.service", "template@.service"] {
        units.insert(name(unit), status(1, State::Launched, Progress::Settled));
    }
    let mut page = crate::metrics::page::Page::default();
    crate::metrics::units::readiness(&units, &mut page);
    let page = crate::metrics::Metrics::default().render_with(page);
    let line = r#"fleet_unit_readiness{unit="a\\x2db.service",readiness="unknown"} 1.0"#;
    assert_lines(
        &page,
        &[line, r#"fleet_unit_ready{unit="a\\x2db.service"} 0.0"#],
    );
    assert!(!page.contains("template@"));
}

#[test]
fn targets_have_labels_and_an_outage_is_no_empty_list() {
    let rig = Rig::new();
    assert_eq!(rig.get("/targets/units"), json!([]));
    let machine = Machine {
        ip: "2001:db8::1".into(),
        hostname: "one".into(),
        ..Machine::default()
    };
    let overrides = Overrides {
        metadata: [("my.rack".into(), Some("7".into()))].into(),
        ..Overrides::default()
    };
    let port = |(name, number): (&str, u16)| BoundPort {
        name: name.into(),
        number,
    };
    let endpoint = Endpoint {
        address: "2001:db8::1".parse().unwrap(),
        ports: [("", 80), ("metrics", 90)].map(port).into(),
    };
    rig.write([
        Key::Machine(id("m1")).put(&machine),
        Key::Overrides(id("m1")).put(&overrides),
        Key::Endpoint(name("web@1.service"), id("m1")).put(&endpoint),
        Key::Endpoint(name("db.service"), id("m1")).put(&endpoint),
    ]);
    let mut labels = json!({
        "hostname": "one", "__meta_fleet_machine_id": "m1", "__meta_fleet_metadata_my_rack": "7",
    });
    let agents = json!([{"targets": ["[2001:db8::1]:49153"], "labels": labels}]);
    assert_eq!(rig.get("/targets/agents?port=49153"), agents);
    rig.ask("GET /targets/agents", "").fails(400, "add ?port=");
    for port in [0, 70_000] {
        rig.ask(&format!("GET /targets/agents?port={port}"), "")
            .fails(400, "port must be");
    }

    assert_eq!(rig.get("/targets/units").as_array().unwrap().len(), 4);
    (labels["unit"], labels["template"]) = ("web@1.service".into(), "web@.service".into());
    labels["__meta_fleet_port"] = "metrics".into();
    let units = json!([{"targets": ["[2001:db8::1]:90"], "labels": labels}]);
    assert_eq!(rig.get("/targets/units?unit=web@&port=metrics"), units);
    assert_eq!(rig.get("/targets/units?unit=web@&port=90"), units);
    rig.ask("GET /targets/units?unit=%5B", "").is(400);

    *lock(&rig.store.down) = true;
    rig.ask("GET /targets/units", "").is(503);
    rig.ask("GET /targets/agents?port=1", "").is(503);
}
