//! How long a check holds up the stop of its copy.

use crate::peers::{Server, connect};
use crate::process::{A_WHILE, Unit};
use nix::sys::signal::Signal::{SIGINT, SIGTERM};
use std::time::{Duration, Instant};
use std::{fs, thread};

/// A check that has passed, and has then been told to stop while its copy was listed.
fn leaving(server: &Server, linger_ms: u32) -> Unit {
    let options = format!("--linger {linger_ms} --linger-port {}", server.port());
    let unit = Unit::check(&format!("{options} --listed-file listed exec true"), &[]);
    assert_eq!(unit.status(), "passing");
    fs::write(unit.path("listed"), "").unwrap();
    unit.signal(SIGTERM);
    assert_eq!(unit.status(), "leaving");
    unit
}

#[test]
fn it_waits_for_open_connections_even_half_closed_ones() {
    let server = Server::new();
    let (clients, served) = (
        [(); 2].map(|()| connect(server.address)),
        [(); 2].map(|()| server.accept()),
    );
    let mut unit = leaving(&server, 60_000);
    fs::remove_file(unit.path("listed")).unwrap();
    assert_eq!(
        unit.await_status("leaving: "),
        "leaving: 2 connections are open"
    );
    drop(clients);
    thread::sleep(A_WHILE * 2);
    assert!(unit.is_running());
    drop(served);
    assert_eq!(unit.exit_code(), 0);
    assert_eq!(unit.log(), "");
}

#[test]
fn an_idle_copy_waits_until_it_is_out_of_traffic() {
    let server = Server::new();
    let mut unit = leaving(&server, 60_000);
    thread::sleep(A_WHILE * 4);
    assert!(unit.is_running());
    let unlisted = Instant::now();
    fs::remove_file(unit.path("listed")).unwrap();
    assert_eq!(unit.exit_code(), 0);
    assert!(unlisted.elapsed() >= Duration::from_millis(500));
}

#[test]
fn the_linger_runs_out_with_one_line() {
    let server = Server::new();
    let _client = connect(server.address);
    let mut unit = leaving(&server, 200);
    assert_eq!(unit.exit_code(), 0);
    assert_eq!(
        unit.log(),
        "<4>stopping after 200 ms, though 1 connection is open\n"
    );
}

#[test]
fn a_copy_that_never_passed_is_not_waited_for() {
    let server = Server::new();
    let _client = connect(server.address);
    let mut unit = Unit::check(
        &format!("--linger 60000 --linger-port {} exec false", server.port()),
        &[],
    );
    unit.signal(SIGTERM);
    assert_eq!(unit.exit_code(), 0);
}

#[test]
fn sigint_ends_the_wait_and_a_second_sigterm_does_not() {
    let server = Server::new();
    let _client = connect(server.address);
    let mut unit = leaving(&server, 60_000);
    unit.signal(SIGTERM);
    thread::sleep(A_WHILE);
    assert!(unit.is_running());
    unit.signal(SIGINT);
    assert_eq!(unit.exit_code(), 0);
}
