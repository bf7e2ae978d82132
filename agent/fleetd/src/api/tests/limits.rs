//! Requests that are too large, too deep, too slow or too many.

use super::rig::*;
use fleet_model::limits::{REQUEST_BODY, UNIT_TEXT};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use std::io::{BufReader, Write};

#[test]
fn a_batch_that_would_be_slow_to_check_is_refused() {
    let option = json!({"section": "X-Fleet", "name": "Conflicts", "value": "x ".repeat(7000)});
    let change =
        |n| json!({"name": format!("u{n}.service"), "verb": "submit", "options": [option]});
    let batch = json!({"changes": (0..40).map(change).collect::<Vec<_>>()});
    Rig::new().ask("POST /batch", batch).fails(400, "in parts");
}

#[test]
fn a_body_of_any_shape_is_refused_with_its_limit() {
    let rig = Rig::new();
    let fill = |open: &str, item: &str| open.to_owned() + &item.repeat(1_500_000 / item.len());
    let option = r#"{"section":"A","name":"b"},"#;
    let (put, deep) = ("PUT /units/a.service", "[".repeat(200_000));
    for (line, body, words) in [
        (put, format!(r#"{{"extra":{deep}"#), "limit of 32"),
        (
            put,
            format!(r#"{{"options":[{}"#, option.repeat(90_000)),
            "256 KiB",
        ),
        (put, fill(r#"{"options":["#, "{},"), "a section and a name"),
        (
            put,
            format!(r#"{{"extra":"{}"#, "x".repeat(7 * UNIT_TEXT)),
            "256 KiB",
        ),
        (
            "POST /batch",
            fill(r#"{"changes":["#, r#"{"name":"a.path","verb":"stop"},"#),
            "25000",
        ),
        (
            "POST /lookup",
            fill(r#"{"names":["#, r#""a.path","#),
            "25000",
        ),
        (
            "POST /wait",
            fill(r#"{"goals":[{"from":["#, r#""m","#),
            "200000",
        ),
        ("PATCH /machines", fill("[", "{},"), "200000"),
    ] {
        rig.ask(line, body).fails(400, words);
    }
    let huge = " ".repeat(REQUEST_BODY + 1);
    rig.ask(put, &huge).fails(413, "16 MiB");
    rig.ask("POST /wait", &huge[..5 << 20]).fails(413, "4 MiB");
    let from: Vec<String> = (0..10_001).map(|n| n.to_string()).collect();
    let goals = json!({"goals": [{"name": "a.service", "serial": 1, "from": from}]});
    rig.ask("POST /wait", goals).fails(400, "10000 machines");
    let chunked = format!(
        "POST /fleet/v1/batch HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n\
         {:x}\r\n{huge}\r\n0\r\n\r\n",
        huge.len()
    );
    exchange(rig.connect("api"), &chunked)
        .unwrap()
        .fails(413, "16 MiB");
    assert!(rig.keys("").is_empty());
}

#[test]
fn a_text_may_fill_its_limit_exactly() {
    let rig = Rig::new();
    let line = |over| format!("A b={}", "x".repeat(UNIT_TEXT - "[A]\nb=\n".len() + over));
    rig.put("a.service", "", &[&line(1)]).fails(400, "256 KiB");
    rig.put("a.service", "", &[&line(0)]).is(201);
}

#[test]
fn headers_past_their_limit_are_refused() {
    let rig = Rig::new();
    let padded = |size| request("GET /units", &format!("X: {}\r\n", "x".repeat(size)), "");
    exchange(rig.connect("api"), &padded(60_000)).unwrap().ok();
    let mut stream = rig.connect("api");
    // The server may hang up before it has all of them.
    let _ = stream.write_all(padded(66_000).as_bytes());
    assert!(
        read_head(&mut BufReader::new(stream))
            .unwrap()
            .contains(" 431 ")
    );
}

#[test]
fn a_stalled_large_upload_holds_off_only_other_large_ones() {
    let rig = Rig::new();
    let body = " ".repeat(2 << 20) + &json!({"names": []}).to_string();
    let large = request("POST /lookup", "", &body);
    let (most, rest) = large.split_at(large.len() - 1);
    let mut stalled = rig.connect("api");
    stalled.write_all(most.as_bytes()).unwrap();
    rig.ask("POST /lookup", &body)
        .fails(429, "one large request");
    rig.put("a.service", "", &[&format!("A b={}", "x".repeat(99_000))])
        .is(201);
    exchange(stalled, rest).unwrap().ok();
    rig.ask("POST /lookup", &body).ok();
}

#[test]
fn a_crowd_starves_nobody_and_is_refused_past_the_limit() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    let rig = Rig::new();
    let slow_body = "POST /fleet/v1/batch HTTP/1.1\r\nContent-Length: 16000000\r\n\r\n{";
    let loiter = |n: usize| {
        let mut stream = rig.connect("api");
        stream
            .write_all(["", "GET /fle", slow_body][n % 3].as_bytes())
            .unwrap();
        stream
    };
    let mut crowd: Vec<_> = (0..1000).map(loiter).collect();
    rig.put("a.service", "", SLEEP).is(201);
    crowd.extend((1000..2050).map(loiter));
    rig.ask("GET /units", "").fails(503, "2048 connections");
    exchange(rig.connect("readonly"), &request("GET /units", "", ""))
        .unwrap()
        .ok();
}
