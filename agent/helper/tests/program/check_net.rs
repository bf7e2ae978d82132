//! The checks that go over TCP.

use crate::peers::{Server, until_end, until_reset};
use crate::process::Unit;
use nix::sys::signal::Signal::SIGTERM;
use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;
use std::{fs, thread};

const OK: &[u8] = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";

fn http(server: &Server, options: &str) -> Unit {
    Unit::check(
        &format!("--port {} {options} http /health", server.port()),
        &[],
    )
}

fn next_request(server: &Server) -> (TcpStream, Vec<String>) {
    let stream = server.accept();
    let lines = BufReader::new(&stream).lines().map(Result::unwrap);
    let request = lines.take_while(|line| !line.is_empty()).collect();
    (stream, request)
}

fn answer(server: &Server, bytes: &[u8]) {
    next_request(server).0.write_all(bytes).unwrap();
}

/// The answer for a server that treats its first request like this.
fn answer_for(timeout_ms: u32, serve: impl FnOnce(TcpStream)) -> String {
    let server = Server::new();
    let unit = http(
        &server,
        &format!("--ready-timeout 0 --timeout {timeout_ms}"),
    );
    serve(next_request(&server).0);
    unit.status().replace("failing: not ready within 0 s: ", "")
}

#[test]
fn accept_waits_for_the_port_and_then_only_sleeps() {
    let server = Server::refusing();
    let unit = Unit::check(
        &format!("--port {} --interval 10 accept", server.port()),
        &[],
    );
    assert_eq!(
        unit.status(),
        format!("waiting: connection refused at {}", server.address)
    );
    server.listen();
    assert_eq!(unit.status(), "passing");
    server.accept();
    unit.await_rest();
    server.assert_no_connection();
}

#[test]
fn tcp_follows_the_address_file_and_logs_each_turn_once() {
    let server = Server::refusing_on("127.0.0.2:0").unwrap();
    server.listen();
    // Holds the same port at the default address, so that nothing else can answer there.
    let _default = Server::refusing_on(&format!("127.0.0.1:{}", server.port()));
    let options = "--interval 10 --count-to 1 --address-file address";
    let unit = Unit::check(&format!("--port {} {options} tcp", server.port()), &[]);
    fs::write(unit.path("address"), "127.0.0.2\n").unwrap();
    unit.await_status("passing");
    unit.assert_no_status();
    assert_eq!(unit.log(), "");
    fs::remove_file(unit.path("address")).unwrap();
    let refused = format!("connection refused at 127.0.0.1:{}", server.port());
    assert_eq!(unit.status(), format!("failing (1): {refused}"));
    fs::write(unit.path("address"), "127.0.0.2").unwrap();
    assert_eq!(unit.status(), "passing (1)");
    assert_eq!(
        unit.log(),
        format!("<4>the check fails: {refused}\n<6>the check passes again\n")
    );
}

#[test]
fn tcp_gives_up_on_a_silent_server() {
    let (server, _filler) = Server::silent();
    let options = "--timeout 50 --ready-timeout 100";
    let unit = Unit::check(&format!("--port {} {options} tcp", server.port()), &[]);
    assert_eq!(
        unit.await_status("failing"),
        "failing: not ready within 100 ms: no answer within 50 ms"
    );
}

#[test]
fn http_asks_properly_and_reads_the_whole_body_before_it_closes() {
    let server = Server::new();
    let unit = http(&server, "--timeout 60000");
    let (mut stream, request) = next_request(&server);
    assert_eq!(
        request[..2],
        [
            "GET /health HTTP/1.1".to_owned(),
            format!("Host: {}", server.address)
        ]
    );
    assert!(request.contains(&"Connection: close".to_owned()));
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
    unit.assert_no_status();
    stream.write_all(&[b'x'; 500_000]).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(until_end(&stream), b"");
    assert_eq!(unit.status(), "passing");
}

#[test]
fn a_redirect_passes_and_is_not_followed() {
    let elsewhere = Server::new();
    let head = format!(
        "HTTP/1.1 302 Found\r\nLocation: http://{}/\r\n\r\n",
        elsewhere.address
    );
    assert_eq!(
        answer_for(60_000, |mut stream| stream
            .write_all(head.as_bytes())
            .unwrap()),
        "passing"
    );
    elsewhere.assert_no_connection();
}

#[test]
fn a_server_that_hangs_is_reset() {
    let answer = answer_for(500, |stream| assert_eq!(until_reset(&stream), b""));
    assert_eq!(answer, "no answer within 500 ms");
    assert!(answer_for(60_000, drop).starts_with("connection closed with no answer at 127.0.0.1:"));
}

fn endless(head: &'static str, part: &[u8], pause_ms: u64) -> impl FnOnce(TcpStream) {
    move |mut stream| {
        stream.write_all(head.as_bytes()).unwrap();
        while stream.write_all(part).is_ok() {
            thread::sleep(Duration::from_millis(pause_ms));
        }
    }
}

#[test]
fn dripping_does_not_stretch_the_timeout() {
    let head = answer_for(500, endless("HTTP/1.1 200 OK\r\nA: ", b"a", 10));
    assert_eq!(head, "no answer within 500 ms");
    let body = answer_for(500, endless("HTTP/1.1 200 OK\r\n\r\n", b"a", 10));
    assert_eq!(body, "the answer's body did not end within 500 ms");
}

#[test]
fn a_flood_is_cut_short() {
    let head = answer_for(60_000, endless("HTTP/1.1 200 OK\r\nA: ", &[b'a'; 9000], 0));
    assert_eq!(head, "the answer's head is over 8 KiB");
    let body = answer_for(60_000, endless("HTTP/1.1 200 OK\r\n\r\n", &[b'a'; 9000], 0));
    assert_eq!(body, "the answer's body is over 1 MiB");
}

#[test]
fn a_restart_is_asked_for_and_remembered_once() {
    let server = Server::new();
    let options = "--interval 10 --timeout 60000 --failures 1 --count-to 5 --restart";
    let mut unit = http(&server, options);
    answer(&server, OK);
    assert_eq!(unit.status(), "passing");
    answer(&server, b"HTTP/1.1 500 Internal Server Error\r\n\r\n");
    let failing = "failing (1): HTTP 500 Internal Server Error";
    assert_eq!(unit.status(), failing);
    assert_eq!(unit.exit_code(), 75);

    let again = format!("--port {} {options} http /health", server.port());
    unit.start_check(&again, &[]);
    assert_eq!(unit.status(), failing);
    answer(&server, OK);
    assert_eq!(unit.status(), "passing (1)");
    answer(&server, b"HTTP/1.1 503 Busy\r\n\r\n");
    assert_eq!(unit.status(), "failing (2): HTTP 503 Busy");
    // This time it pauses, and goes on checking.
    let _hanging = next_request(&server);
    unit.signal(SIGTERM);
    assert_eq!(unit.status(), "leaving (2)");
    assert_eq!(unit.exit_code(), 0);

    unit.start_check(&again, &[]);
    assert_eq!(unit.status(), "waiting (2)");
}
