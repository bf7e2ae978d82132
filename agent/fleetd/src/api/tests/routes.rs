//! The table of routes.

use super::rig::*;
use serde_json::json;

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

#[test]
fn a_405_says_what_is_allowed_and_head_is_get_without_the_body() {
    let rig = Rig::new();
    for (line, allow) in [
        ("POST /units/a.service", "GET, HEAD, PUT, DELETE"),
        ("HEAD /batch", "POST"),
        ("GET ", ""),
    ] {
        let answer = rig.ask(line, "");
        answer.is(405);
        assert!(
            answer.head.contains(&format!("Allow: {allow}\r\n")),
            "{answer:?}"
        );
    }
    rig.put("a.service", "", SLEEP).is(201);
    let (get, head) = (rig.ask("GET /units", ""), rig.ask("HEAD /units", ""));
    assert_eq!((head.status, &*head.body), (200, ""));
    assert!(
        head.head
            .contains(&format!("Content-Length: {}\r\n", get.body.len()))
    );
    rig.ask("HEAD /events?follow=true", "").is(200);
    rig.ask("HEAD /units/b.service", "").is(404);
    let export = exchange(rig.connect("readonly"), &request("HEAD /export", "", ""));
    export.unwrap().is(403);
}

#[test]
fn a_web_page_may_only_read() {
    let rig = Rig::new();
    let body = json!({"changes": [change("start", "a.service", SLEEP)]}).to_string();
    let ask = |line, host: &str, origin: &str| {
        let headers = format!("Host: {host}\r\nOrigin: {origin}\r\n");
        exchange(rig.connect("api"), &request(line, &headers, &body)).unwrap()
    };
    for (host, origin) in [
        ("127.0.0.1:49153", "https://other.example"),
        ("127.0.0.1:49153", "null"),
        ("127.0.0.1:49153", ""),
        ("127.0.0.1:49153", "http://127.0.0.1:8080"),
        ("rebound.example:49153", "http://rebound.example:49153"),
        ("127.0.0.1.example", "http://127.0.0.1.example"),
    ] {
        ask("POST /batch", host, origin).fails(403, "web page");
        ask("GET /export", host, origin).fails(403, "web page");
        ask("GET /units", host, origin).is(200);
    }
    assert!(rig.keys("units/").is_empty());
    for host in ["127.0.0.1:49153", "[::1]:49153", "localhost:49153"] {
        ask("POST /batch", host, &format!("http://{host}")).is(200);
    }
}
