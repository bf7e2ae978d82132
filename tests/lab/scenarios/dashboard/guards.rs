//! The guards of the packaged program. fleetctl's `tests/cli` has their corner cases.

use fleet_lab::{Lab, quote, scenarios};
use serde_json::json;

scenarios![only_its_own_page_gets_the_dashboard_to_act];

fn only_its_own_page_gets_the_dashboard_to_act(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let dashboard = lab.dashboard_of(a);
    let page = dashboard.url.trim_end_matches('/');
    let (origin, _token) = page.rsplit_once('/').expect("a token");
    let curl = |words: String| {
        let job = lab.spawn_on_switch(format!("curl -sSi {words}"));
        job.wait().succeeded()
    };
    let drain = quote(&json!({"action": "drain", "machine": a.machine_id()}).to_string());
    let act = |page: &str, headers: &str| curl(format!("--json {drain} {headers} {page}/api/act"));

    let own = format!("-H 'Origin: {origin}'");
    act(origin, &own).says("403 Forbidden");
    act(page, "-H 'Origin: http://a.example'").says("403 Forbidden");
    act(page, "-H 'Origin: http://a.example' -H 'Host: a.example'").says("403 Forbidden");
    assert!(!a.out("fleetctl machines").contains("drained"));

    act(page, &own).says("200 OK");
    a.run("fleetctl machines").says("drained");
    curl(format!("{page}/")).says("content-security-policy: default-src 'none'");
}
