//! The table of routes.

use super::rig::*;
use crate::api::router::Needs;
use crate::api::routes::ROUTES;

#[test]
fn a_read_only_caller_may_use_these_routes_and_no_other() {
    let rig = Rig::new();
    let mut allowed = Vec::new();
    for route in ROUTES.iter().filter(|route| route.path != "/metrics") {
        let line = format!(
            "{} /{}",
            route.method,
            route.path.replace("{name}", "a.service")
        );
        let request = request(&line, "", "").replace("/health", "/health?wait=false");
        let answer = exchange(rig.connect("readonly"), &request).unwrap();
        assert_eq!(answer.status == 403, route.needs == Needs::Write, "{line}");
        allowed.extend((answer.status != 403).then(|| format!("{} {}", route.method, route.path)));
    }
    assert_eq!(
        allowed.join(", "),
        "GET discovery, GET units, GET units/{name}, GET state, GET state/{name}, \
         GET endpoints/{name}, POST lookup, POST wait, GET history/{name}, GET rollouts/{name}, \
         GET reasons, GET explain/{name}, GET health, GET events, GET machines, GET drain, \
         POST preview-drain, GET rebalance, POST preview-metadata, POST moves"
    );
}

#[test]
fn a_wrong_path_or_method_is_told_what_would_do() {
    let rig = Rig::new();
    for (line, status, words) in [
        (
            "POST /units/a.service",
            405,
            "only GET, PUT and DELETE supported",
        ),
        ("PUT /drain", 405, "only GET and POST supported"),
        ("GET /batch", 405, "only POST supported"),
        ("POST /discovery", 400, "only HTTP GET"),
        ("GET ", 405, "try GET /fleet/v1/discovery"),
        ("GET /units/", 404, "no resource at"),
        ("GET /units/a.service/more", 404, "no resource at"),
        ("GET /metrics", 404, "no resource at"),
    ] {
        rig.ask(line, "").fails(status, words);
    }
}
