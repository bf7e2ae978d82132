//! The agent of a cluster member: losing etcd, stopping, machine metadata and metrics.

use fleet_lab::{AGENT_TTL, Host, Lab, holds_for, scenarios, secs, wait_eq, wait_until};
use serde_json::{Value, json};

use super::{SLEEPER, api, placed, rows};

scenarios![
    losing_etcd_or_the_agent_changes_no_unit,
    #[main]
    patched_metadata_moves_units_and_metrics_count_it,
];

const MACHINES: &str = "/fleet/v1/machines";

fn losing_etcd_or_the_agent_changes_no_unit(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    a.put("one@.service", SLEEPER)
        .put("all@.service", placed("Global=true"))
        .run("fleetctl start one@up all@up; fleetctl load one@down all@down");
    let in_systemd = || {
        let units = "one@up one@down all@up all@down";
        let show = format!("systemctl show -p LoadState,ActiveState,InvocationID {units}");
        a.run(show).stdout
    };
    let (before, listed) = (in_systemd(), a.run("fleetctl list-units").stdout);
    assert_eq!(before.matches("LoadState=loaded").count(), 4);
    assert_eq!(before.matches("ActiveState=active").count(), 2);
    let stop_agent = || {
        a.run("systemctl stop fleet.socket fleet.service");
        assert_eq!(a.property("fleet.service", "ActiveState"), "inactive");
        assert_eq!(a.property("fleet.service", "Result"), "success");
        assert_eq!(in_systemd(), before);
    };
    let recovers = || {
        a.wait_for("fleetctl list-unit-files");
        wait_eq("list-units", (listed.clone(), String::new()), || {
            let list = a.try_run("fleetctl list-units");
            (list.stdout, list.stderr)
        });
        assert_eq!(in_systemd(), before);
    };
    let cut = || {
        a.cut();
        a.wait_for("systemctl status fleet | grep 'Cannot use the store'");
    };

    cut();
    holds_for(AGENT_TTL, "the units stay", || in_systemd() == before);
    a.heal();
    recovers();

    stop_agent();
    a.run("systemctl start fleet");
    recovers();

    cut();
    stop_agent();
    a.heal();
    a.run("systemctl start fleet");
    recovers();

    let twin = lab.add_host("twin", &lab.image().with_fleet());
    twin.put("/etc/machine-id", format!("{}\n", a.machine_id()));
    twin.configure(&cluster.etcd, "").boot();
    twin.wait_for("systemctl status fleet | grep 'Refusing to join'");
    assert!(twin.is_active("fleet.service"));
    let (status, body) = api(&twin, "GET", "/fleet/v1/units", "");
    assert_eq!(status, 503, "{body}");
}

fn patched_metadata_moves_units_and_metrics_count_it(lab: &Lab) {
    // Only `a` may lead, so the engine's metrics are there.
    let cluster = lab.cluster_with(&lab.etcd(), 2, |host| {
        format!("agent_ttl=30s\ndisable_engine={}", host.name() != "a")
    });
    let [a, b] = cluster.hosts();
    let patch = |operations: Value| api(b, "PATCH", MACHINES, &operations.to_string()).0;
    let key = |host: &Host, key| format!("/{}/metadata/{key}", host.machine_id());
    let metadata = || rows(a, "list-machines", "metadata");
    a.put("web.service", placed("MachineMetadata=role=web"))
        .fails("fleetctl start web");
    wait_eq("pending units", 1.0, || metric(a, "engine_pending_units"));

    let add = json!({"op": "add", "path": key(a, "role"), "Value": {"value": "web"}});
    assert_eq!(patch(json!([add])), 204);
    assert_eq!(metadata(), ["name=a,role=web", "name=b"]);
    assert_eq!(cluster.host_of("web.service"), a);

    let swap = json!([
        {"op": "replace", "path": key(a, "role"), "value": "db"},
        {"op": "add", "path": key(b, "role"), "value": "web"},
        {"op": "remove", "path": key(b, "name")},
    ]);
    assert_eq!(patch(swap), 204);
    b.wait_active("web.service");
    assert!(!a.is_active("web.service"));

    for bad in [
        json!({"op": "move", "path": key(a, "role"), "value": "x"}),
        json!({"op": "add", "path": "/role", "value": "x"}),
        json!({"op": "add", "path": key(a, "role")}),
    ] {
        assert_eq!(patch(json!([add, bad])), 400, "{bad}");
    }
    let (status, body) = api(a, "GET", MACHINES, "");
    assert_eq!(status, 200);
    let list: Value = serde_json::from_str(&body).expect("JSON");
    assert_eq!(list["machines"][0]["id"], a.machine_id());
    assert_eq!(list["machines"][1]["primaryIP"], b.ip());
    assert_eq!(metadata(), ["name=a,role=db", "role=web"]);
    let bad_token = format!("{MACHINES}?nextPageToken=EwBMLg==");
    assert_eq!(api(a, "GET", &bad_token, "").0, 400);

    for (host, name, value) in [
        (a, "engine_pending_units", 0.0),
        (
            a,
            r#"engine_task_count_total{type="attemptscheduleunit"}"#,
            2.0,
        ),
        (a, r#"engine_task_count_total{type="unscheduleunit"}"#, 1.0),
        (
            a,
            r#"engine_task_failure_count_total{type="attemptscheduleunit"}"#,
            0.0,
        ),
        (
            a,
            r#"engine_reconcile_failure_count_total{type="machine_away"}"#,
            0.0,
        ),
        (
            a,
            r#"agent_job_count_total{type="stop",result="done"}"#,
            1.0,
        ),
        (
            b,
            r#"agent_job_count_total{type="start",result="done"}"#,
            1.0,
        ),
        (b, r#"agent_job_duration_seconds_count{type="start"}"#, 1.0),
        (b, r#"api_request_count_total{code="400"}"#, 3.0),
        (b, r#"api_request_count_total{code="204"}"#, 2.0),
        (b, "engine_leader_start_time", 0.0),
        (b, "engine_reconcile_count_total", 0.0),
    ] {
        wait_eq(&format!("{name} on {host:?}"), value, || metric(host, name));
    }
    for name in [
        "engine_reconcile_count_total",
        "engine_reconcile_duration_second_count",
        r#"registry_operation_count_total{type="set"}"#,
        r#"registry_operation_duration_second_count{ops="get_all"}"#,
    ] {
        assert!(metric(a, name) > 0.0, "{name}");
    }
    let now: f64 = a.out("date +%s.%N").parse().expect("a time");
    let age = now - metric(a, "engine_leader_start_time");
    assert!((0.0..600.0).contains(&age), "it has led for {age} s");

    assert_eq!(
        patch(json!([{"op": "remove", "path": key(b, "role")}])),
        204
    );
    wait_until("no machine suits", || !b.is_loaded("web.service"));
    holds_for(secs(1), "it stays down", || !a.is_active("web.service"));
}

/// The sample `fleet_NAME`, which must exist.
#[track_caller]
fn metric(host: &Host, name: &str) -> f64 {
    let (_, page) = api(host, "GET", "/metrics", "");
    let prefix = format!("fleet_{name} ");
    let value = page.lines().find_map(|line| line.strip_prefix(&prefix));
    let Some(Ok(value)) = value.map(str::parse) else {
        panic!("{host:?} has no {prefix}in:\n{page}");
    };
    value
}
