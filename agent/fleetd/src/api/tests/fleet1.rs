//! The routes that fleet 1.0 had.

use super::rig::*;
use crate::schema::Key;
use crate::shared::{Standing, lock};
use crate::store::Error;
use fleet_model::{Progress, State};
use serde_json::json;

#[test]
fn a_unit_is_created_updated_replaced_and_destroyed() {
    let rig = Rig::new();
    assert_eq!(rig.ask("GET /units", "").body, "{}");
    let lines = ["Service ExecStart=/bin/a && b", "Service Environment="];
    rig.put("a%40x.service", "", &lines).is(201);
    assert_eq!(
        rig.ask("GET /units/a@x.service?alt=json", "").body,
        r#"{"currentState":"inactive","desiredState":"inactive","name":"a@x.service","options":[{"name":"ExecStart","section":"Service","value":"/bin/a \u0026\u0026 b"},{"name":"Environment","section":"Service"}]}"#
    );
    rig.put("a@x.service", "launched", &[]).is(204);
    let revision = rig.revision();
    rig.put("a@x.service", "launched", &lines).is(204);
    assert_eq!(rig.revision(), revision, "the same again was written");

    rig.put("a@x.service", "", SLEEP).is(201);
    assert_eq!(rig.unit("a@x.service").desired, State::Inactive);
    rig.ask("DELETE /units/a@x.service", "").is(204);
    for method in ["GET", "DELETE"] {
        let answer = rig.ask(&format!("{method} /units/a@x.service"), "");
        answer.fails(404, "unit does not exist");
    }
}

#[test]
fn fields_match_in_any_case_and_extras_are_ignored() {
    let rig = Rig::new();
    let body = r#"{"NAME":null,"DesiredState":"loaded","machineID":[1],
        "Options":[{"Section":"Unit","nAme":"Description","VALUE":"x"}]} trailing [[["#;
    rig.ask("PUT /units/a.service", format!("\u{feff}{body}"))
        .is(201);
    let unit = rig.unit("a.service");
    assert_eq!(unit.text.as_str(), "[Unit]\nDescription=x\n");
    assert_eq!(unit.desired, State::Loaded);
}

#[test]
fn bad_writes_are_refused_and_store_nothing() {
    let rig = Rig::new();
    rig.put("old.service", "", SLEEP).is(201);
    let revision = rig.revision();
    let clash = ["X-Fleet Global=true", "X-Fleet MachineOf=b.service"];
    let bad: [(&str, &str, &[&str], u16, &str); 11] = [
        ("a.service", "loaded", &[], 409, "options field empty"),
        ("old.service", "", SLEEP, 409, "must provide DesiredState"),
        ("old.service", "running", &[], 400, "unknown state"),
        ("old.service", "", &clash, 400, "cannot be used with Peers"),
        ("a@.service", "launched", SLEEP, 400, "activate template"),
        ("a", "", SLEEP, 400, "must contain"),
        ("..%2Fa.service", "", SLEEP, 400, "invalid character"),
        ("a.service", "", &["Unit A=b\nC=d"], 400, "newline"),
        ("a.service", "", &["Un]it A=b"], 400, "section"),
        ("a.service", "", &["Unit =b"], 400, "a name"),
        ("a.service", "", &["X-Fleet MachineMetadata=x"], 400, "x"),
    ];
    for (unit, state, lines, status, words) in bad {
        rig.put(unit, state, lines).fails(status, words);
    }
    let put = |body| rig.ask("PUT /units/a.service", body);
    put("{").fails(400, "unable to decode body: ");
    put(r#"{"name":"b.service"}"#).fails(400, r#"URL "a.service" differs"#);
    let typed = |headers: &str| {
        let request = format!("PUT /fleet/v1/units/a.service HTTP/1.0\r\n{headers}\r\n");
        exchange(rig.connect("api"), &request).unwrap()
    };
    typed("").fails(415, "expected 1 Content-Type, got 0");
    typed("Content-Type: text/plain\r\n").fails(415, "only acceptable");
    assert_eq!(rig.revision(), revision);
}

#[test]
fn paths_and_methods_get_fleets_codes() {
    let rig = Rig::new();
    for (line, status, words) in [
        ("POST /units", 405, "only GET supported"),
        ("POST /units/a.service", 405, "only GET, PUT and DELETE"),
        ("PUT /state/a.service", 405, "only GET supported"),
        ("PUT /machines", 405, "only GET and PATCH"),
        ("POST /discovery", 400, "only HTTP GET"),
        ("GET ", 405, "discovery"),
        ("GET /units/", 404, "no resource"),
        ("GET /machines/m1", 404, "no resource"),
        ("GET /state/a.service", 404, "unit state does not exist"),
    ] {
        rig.ask(line, "").fails(status, words);
    }
    let get = |path| exchange(rig.connect("api"), &format!("GET {path} HTTP/1.0\r\n\r\n")).unwrap();
    let discovery = get("/v1-alpha/discovery");
    assert_eq!(discovery.ok()["rootUrl"], "$ENDPOINT/");
    assert!(discovery.head.contains("Server: fleetd/"));
    let metrics = get("/metrics").body;
    assert!(metrics.contains("fleet_api_request_count_total{code=\"405\"} 5"));
    assert!(metrics.contains("fleet_registry_operation_count_total{type=\"get_all\"} 1"));
}

#[test]
fn a_status_counts_while_its_machine_is_present_and_the_unit_is_the_same() {
    let rig = Rig::new();
    let current = || rig.get("/units/a.service")["currentState"].take();
    rig.put("a.service", "launched", SLEEP).is(201);
    rig.run("a.service", "m1", Progress::Settled);
    assert_eq!(
        (current(), rig.get("/state")),
        (json!("inactive"), json!({}))
    );
    assert_eq!(rig.get("/units/a.service")["machineID"], "m1");

    rig.join("m1");
    assert_eq!(current(), "launched");
    assert_eq!(rig.get("/units?all=true"), rig.get("/units"));
    assert_eq!(rig.get("/state/a.service")["systemdSubState"], "running");

    rig.ask("DELETE /units/a.service", "").is(204);
    rig.put("a.service", "", SLEEP).is(201);
    assert_eq!(current(), "inactive");
}

#[test]
fn a_global_unit_has_no_machine() {
    let rig = Rig::new();
    rig.join("m1");
    rig.put("g.service", "launched", &["X-Fleet Global=true"])
        .is(201);
    rig.run("g.service", "m1", Progress::Settled);
    let unit = rig.get("/units/g.service");
    assert!(unit["machineID"].is_null() && unit["currentState"].is_null());
    assert_eq!(rig.get("/units")["units"][0]["currentState"], "inactive");
}

#[test]
fn lists_are_ordered_filtered_and_paged() {
    let rig = Rig::new();
    rig.configure(|config| config.token_limit = 2);
    let units = [
        ("a.service", "m2"),
        ("a.service-b.service", "m1"),
        ("c.service", "m1"),
    ];
    for (unit, machine) in units {
        rig.join(machine);
        rig.put(unit, "loaded", SLEEP).is(201);
        rig.run(unit, machine, Progress::Settled);
    }
    for (path, list) in [("/units", "units"), ("/state", "states")] {
        let first = rig.get(path);
        assert_eq!(first[list][1]["name"], "a.service-b.service");
        let token = first["nextPageToken"].as_str().unwrap();
        let last = rig.get(&format!("{path}?nextPageToken={token}"));
        assert_eq!(last[list][0]["name"], "c.service");
        assert!(last["nextPageToken"].is_null());
        assert_eq!(rig.get(&format!("{path}?all=true"))[list][2], last[list][0]);
    }
    assert_eq!(
        rig.get("/state?machineID=m1")["states"][1]["name"],
        "c.service"
    );
    assert_eq!(rig.get("/state?unitName=a.service&machineID=m1"), json!({}));
    assert_eq!(rig.get("/machines?nextPageToken=AgACAA=="), json!({}));

    *lock(&rig.store.entries_read) = 0;
    rig.get("/units/c.service");
    assert_eq!(
        *lock(&rig.store.entries_read),
        4,
        "unit, plan, status, machine"
    );
}

#[test]
fn metadata_is_patched_in_both_forms_and_outlives_the_machine() {
    let rig = Rig::new();
    let patch = json!([
        {"op": "add", "path": "/m1/metadata/a", "value": "1"},
        {"op": "replace", "path": "/m1/metadata/b", "Value": {"value": "2"}},
        {"op": "remove", "path": "/m1/metadata/role"},
    ]);
    rig.ask("PATCH /machines", patch).is(204);
    for (op, path, words) in [
        ("move", "/m1/metadata/a", "invalid op"),
        ("remove", "/m1/metadata/a/b", "path invalid"),
        ("add", "/m1/metadata/a", "require a value"),
    ] {
        let patch = json!([{"op": "remove", "path": "/m1/metadata/b"}, {"op": op, "path": path}]);
        rig.ask("PATCH /machines", patch).fails(400, words);
    }
    rig.join("m1");
    assert_eq!(
        rig.ask("GET /machines", "").body,
        r#"{"machines":[{"id":"m1","metadata":{"a":"1","b":"2"},"primaryIP":"192.0.2.1"}]}"#
    );
    rig.write([Key::Machine(id("m1")).delete()]);
    assert_eq!(rig.get("/machines"), json!({}));
}

#[test]
fn the_old_fleetctl_sees_launched_once_and_gets_a_true_restart() {
    let rig = Rig::new();
    let old = |method: &str, body: &str| {
        let line = format!("{method} /units/a.service");
        let request = request(&line, "User-Agent: google-api-go-client/0.5\r\n", body);
        exchange(rig.connect("api"), &request).unwrap()
    };
    rig.join("m1");
    rig.put("a.service", "launched", SLEEP).is(201);
    let first = rig.unit("a.service");
    old("PUT", r#"{"desiredState":"loaded"}"#).is(204);
    rig.run("a.service", "m1", Progress::Settled);
    assert_eq!(rig.get("/units/a.service")["currentState"], "loaded");
    assert_eq!(old("GET", "").ok()["currentState"], "launched");
    assert_eq!(old("GET", "").ok()["currentState"], "loaded");
    old("PUT", r#"{"desiredState":"launched"}"#).is(204);
    let second = rig.unit("a.service");
    assert!(first.start < second.stop && second.stop < second.start);
}

#[test]
fn without_the_store_writes_say_why_and_states_are_marked_stale() {
    let rig = Rig::new();
    for (error, status, words) in [
        (Error::Full("no room".into()), 507, "no room"),
        (
            Error::UnknownOutcome("late".into()),
            503,
            "outcome is unknown",
        ),
    ] {
        *lock(&rig.store.before_commit) = Some(Box::new(move |_, _| Err(error.clone())));
        rig.put("a.service", "", SLEEP).fails(status, words);
    }
    let running = status(1, State::Launched, Progress::Settled);
    rig.shared.local().units.insert(name("a.service"), running);
    *lock(&rig.store.down) = true;
    rig.put("a.service", "", SLEEP).fails(503, "etcd is down");
    rig.ask("GET /units", "").fails(503, "etcd is down");
    for path in ["/state", "/state/a.service", "/machines"] {
        let answer = rig.ask(&format!("GET {path}"), "");
        assert!(answer.ok().to_string().contains("\"m1\""));
        assert!(answer.head.contains("X-Fleet-Stale: etcd is down"));
    }
    rig.shared.set_standing(Standing::Refused("a twin".into()));
    rig.ask("GET /state", "").fails(503, "a twin");
}
