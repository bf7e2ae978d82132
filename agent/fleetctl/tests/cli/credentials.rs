//! `--credentials`: the file, and the choice among its endpoints.

use crate::connection::{certificate, serve_tls};
use crate::mock::{Reply::*, *};
use serde_json::{Value, json};
use std::net::TcpListener;
use std::time::{Duration, Instant};

const FILES: [&str; 5] = [
    "ca.pem",
    "server.pem",
    "server.key",
    "client.pem",
    "client.key",
];

/// It answers the read with which fleetctl tries an endpoint, unless `replies` say otherwise.
fn agent(replies: impl IntoIterator<Item = (&'static str, Reply)>) -> Agent {
    let mut replies = Vec::from_iter(replies);
    if replies.iter().all(|(route, _)| *route != "/discovery") {
        replies.push(("/discovery", Json(json!({}))));
    }
    let agent = Agent::new(replies);
    for (name, issuer) in [("ca", None), ("server", Some("ca")), ("client", Some("ca"))] {
        certificate(&agent, name, issuer);
    }
    agent
}

/// The URL of `other`, as a machine of the same cluster.
fn beside(first: &Agent, other: &Agent) -> String {
    for name in FILES {
        other.file(name, std::fs::read(first.path(name)).unwrap());
    }
    serve_tls(other)
}

fn file(agent: &Agent, endpoints: &[&str]) -> Value {
    let read = |name| std::fs::read_to_string(agent.path(name)).unwrap();
    json!({"format": 1, "endpoints": endpoints, "authority": read("ca.pem"),
        "certificate": read("client.pem"), "key": read("client.key"), "added later": 1})
}

fn with(agent: &Agent, credentials: &str, words: &str) -> Ran {
    let mut command = agent.command(words);
    command.env_remove("FLEETCTL_ENDPOINT");
    run(command.env("FLEETCTL_CREDENTIALS", credentials), "")
}

fn through(agent: &Agent, endpoints: &[&str], words: &str) -> Ran {
    agent.file("ci.json", file(agent, endpoints).to_string());
    with(agent, "ci.json", words)
}

fn stored() -> (&'static str, Reply) {
    found(&[unit("a.service", "loaded")])
}

/// It takes connections, and says nothing for as long as it is kept.
fn silent() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    (listener, url)
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let agent = agent([stored()]);
    let clean = serde_json::to_string_pretty(&file(&agent, &[&serve_tls(&agent)])).unwrap();
    let windows = format!("\u{feff}{}\r\n\r\n", clean.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [clean.as_bytes(), windows.as_bytes(), &utf16] {
        with(agent.file("ci.json", bytes), "ci.json", "cat a").is(0, SERVICE, "");
    }
    with(&agent, &windows, "cat a").is(0, SERVICE, "");
    with(&agent, "absent", "cat a -credentials ci.json").is(0, SERVICE, "");
}

#[test]
fn a_bad_file_is_explained_and_never_quoted() {
    let agent = agent([]);
    let good = file(&agent, &[&serve_tls(&agent)]);
    let key = good["key"].as_str().unwrap();
    let changed = |field: &str, value: Value| {
        let mut file = good.clone();
        file[field] = value;
        file.to_string()
    };
    let refused = |given: &str, flags: &str, words: &str| {
        let ran = with(&agent, given, &format!("{flags} cat a"));
        let err = &ran.says(1, &[words]).err;
        assert!(!err.contains(&key.lines().nth(2).unwrap()[..12]), "{err}");
    };
    for (text, words) in [
        (String::new(), "is empty"),
        (good.to_string()[..200].into(), "cut short"),
        (key.into(), "not JSON"),
        ("[]".into(), "names no format"),
        (changed("format", json!(2)), "upgrade fleetctl"),
        (changed("key", json!(null)), "has no key"),
        (
            changed("key", json!(key.replace('\n', " "))),
            "no unencrypted PEM key",
        ),
        (changed("endpoints", json!([])), "endpoints"),
        (changed("endpoints", json!(key)), "endpoints"),
        (
            changed("endpoints", json!(["http://127.0.0.1:1"])),
            "https://",
        ),
        (
            changed("certificate", good["authority"].clone()),
            "cannot use the certificate",
        ),
    ] {
        agent.file("ci.json", text);
        refused("ci.json", "", words);
    }
    refused("absent", "", "cannot read the credentials absent");
    refused(&good.to_string()[1..], "", "neither a path nor");
    agent.file("ci.json", good.to_string());
    refused("ci.json", "--ca-file=ca.pem", "takes the place of");
    let local = format!("--endpoint=unix://{}", agent.path("sock").display());
    refused("ci.json", &local, "https://");
    assert!(agent.routes().is_empty());
}

#[test]
fn endpoints_that_are_dead_silent_or_cut_off_cost_little() {
    let (good, cut_off) = (
        agent([stored()]),
        agent([("/discovery", Error(503, "no etcd"))]),
    );
    let ((_kept, quiet), (_, dead)) = (silent(), silent());
    let bad = [&*dead, &quiet, &beside(&good, &cut_off)];
    let (all, began) = ([bad[0], bad[1], bad[2], &serve_tls(&good)], Instant::now());
    through(&good, &all, "cat a --request-timeout=60").is(0, SERVICE, "");
    assert!(began.elapsed() < Duration::from_secs(10));
    assert_eq!(cut_off.routes(), ["/discovery"]);

    let ran = through(&good, &bad, "cat a --request-timeout=2");
    ran.says(1, &bad)
        .says(1, &["refused", "timed out", "no etcd"]);
}

#[test]
fn a_read_goes_on_elsewhere_and_a_write_does_not() {
    for (route, words, code) in [("/lookup", "cat a", 0), ("/batch", "restart a", 1)] {
        // Whichever is asked first fails, since the two play one script.
        let agent = agent([(route, HangUp), stored()]);
        let endpoints = [serve_tls(&agent), serve_tls(&agent)];
        let ran = through(&agent, &[&endpoints[0], &endpoints[1]], words);
        assert_eq!(ran.code, code, "{ran:?}");
        assert_eq!(agent.bodies(route).len(), if code == 0 { 2 } else { 1 });
    }
    let agent = agent([("/lookup", Error(503, "no etcd")), stored()]);
    let endpoints = [serve_tls(&agent), serve_tls(&agent)];
    let ran = through(&agent, &[&endpoints[0], &endpoints[1]], "cat a --debug");
    ran.says(0, &[&format!("GET {}/fleet/v1/discovery", endpoints[1])]);
}

#[test]
fn a_revoked_credential_is_told_so_without_waiting_for_the_rest() {
    let agent = agent([("/discovery", Error(403, "it has been revoked"))]);
    let (_kept, quiet) = silent();
    let ran = through(&agent, &[&quiet, &serve_tls(&agent)], "cat a");
    assert!(!ran.says(1, &["has been revoked"]).err.contains("timed out"));
}
