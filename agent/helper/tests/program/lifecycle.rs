//! A forwarder's routes file, its limit and its stop, and the command line.

use crate::forwarder::{Forwarder, routes};
use crate::peers::{Server, talk, until_reset};
use crate::process::PROGRAM;
use fleet_helper::routes::Routes;
use nix::sys::signal::Signal::SIGTERM;
use std::fs;
use std::process::Command;

#[test]
fn a_change_of_routes_leaves_open_connections_alone() {
    let (old, new) = (Server::new(), Server::new());
    let forwarder = Forwarder::to(&[&old]);
    let (client, served) = forwarder.reach(&old);
    assert_eq!(
        forwarder.reroute(&routes(&[&new])),
        "1 ready copy of web@.service"
    );
    let _open = [(); 3].map(|()| forwarder.reach(&new));
    assert_eq!(
        forwarder.reroute(&routes(&[])),
        "no ready copy of web@.service"
    );
    talk(&client, &served);
    forwarder.unit.await_rest();
}

#[test]
fn a_bad_file_keeps_the_last_good_routes_and_is_logged_once() {
    let server = Server::new();
    let forwarder = Forwarder::to(&[&server]);
    forwarder.write(br#"{"format":2}"#);
    forwarder
        .unit
        .await_log("<4>cannot use run/routes: it has format 2");
    forwarder.write(b"\xff");
    forwarder.reach(&server);
    fs::remove_file(forwarder.unit.path("run/routes")).unwrap();
    forwarder.reach(&server);
    assert_eq!(forwarder.unit.log().lines().count(), 1);
}

#[test]
fn the_directory_may_come_late_and_be_made_again() {
    let (first, second) = (Server::new(), Server::new());
    let mut forwarder = Forwarder::on(Server::new());
    let client = forwarder.connect();
    forwarder.start("", None);
    forwarder.unit.await_log("no such file or directory");
    forwarder.reroute(&routes(&[&first]));
    talk(&client, &first.accept());
    fs::remove_dir_all(forwarder.unit.path("run")).unwrap();
    forwarder.reach(&first);
    forwarder.reroute(&routes(&[&second]));
    forwarder.reach(&second);
    forwarder.unit.await_rest();
}

#[test]
fn at_the_limit_new_connections_wait_their_turn() {
    let (server, mut forwarder) = (Server::new(), Forwarder::on(Server::new()));
    forwarder.write(&routes(&[&server]).encode());
    forwarder.start("ulimit -Sn 16; ulimit -Hn 33", None);
    let mut open: Vec<_> = (0..9).map(|_| forwarder.reach(&server)).collect();
    let late = forwarder.connect();
    forwarder
        .unit
        .await_log("the limit of 9 connections (for LimitNOFILE=33)");
    forwarder.unit.await_rest();
    server.assert_no_connection();
    open.pop();
    talk(&late, &server.accept());
    assert_eq!(forwarder.unit.log().lines().count(), 1);
}

#[test]
fn running_out_of_files_only_delays_connections_and_routes() {
    let (old, new) = (Server::new(), Server::new());
    let forwarder = Forwarder::to(&[&old]);
    let limit_files = |soft: u32| {
        let args = [
            format!("--pid={}", forwarder.unit.pid()),
            format!("--nofile={soft}:"),
        ];
        assert!(
            Command::new("prlimit")
                .args(args)
                .status()
                .unwrap()
                .success()
        );
    };
    let (client, served) = forwarder.reach(&old);
    limit_files(3);
    let late = forwarder.connect();
    forwarder
        .unit
        .await_log("cannot accept a connection: too many open files");
    talk(&client, &served);
    limit_files(100);
    talk(&late, &old.accept());

    limit_files(3);
    forwarder.write(&routes(&[&new]).encode());
    forwarder
        .unit
        .await_log("cannot use run/routes: too many open files");
    limit_files(100);
    forwarder.unit.status();
    forwarder.reach(&new);
    assert_eq!(forwarder.unit.log().matches("cannot accept").count(), 1);
}

#[test]
fn a_stop_accepts_while_old_connections_last_and_leaves_the_rest_to_the_next_process() {
    let server = Server::new();
    let mut forwarder = Forwarder::to(&[&server]);
    let (client, served) = forwarder.reach(&server);
    forwarder.unit.signal(SIGTERM);
    assert_eq!(forwarder.unit.status(), "stopping: 1 connection is open");
    let newer = forwarder.reach(&server);
    talk(&client, &served);
    drop((client, served));
    // It outlasts the pause, after which the forwarder accepts again.
    forwarder.unit.await_rest();
    forwarder.reach(&server);
    drop(newer);
    assert_eq!(forwarder.unit.exit_code(), 0);
    let queued = forwarder.connect();
    server.assert_no_connection();
    forwarder.start("", None);
    talk(&queued, &server.accept());
}

#[test]
fn what_outlasts_the_linger_is_reset() {
    let server = Server::new();
    let mut forwarder = Forwarder::with(&Routes {
        linger_ms: 100,
        ..routes(&[&server])
    });
    let (client, served) = forwarder.reach(&server);
    forwarder.unit.signal(SIGTERM);
    assert_eq!(forwarder.unit.exit_code(), 0);
    assert_eq!([until_reset(&client), until_reset(&served)], [b""; 2]);
}

#[test]
fn the_command_line_explains_itself() {
    for (args, code, beginning) in [
        ("--help", 0, "fleet-helper runs"),
        (
            "--version",
            0,
            concat!("fleet-helper ", env!("CARGO_PKG_VERSION")),
        ),
        (
            "check tcp",
            2,
            "fleet-helper: this kind of check needs --port",
        ),
        (
            "forward routes",
            1,
            "<3>cannot take systemd's sockets: none",
        ),
    ] {
        let output = Command::new(PROGRAM)
            .args(args.split(' '))
            .env_clear()
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(code));
        let text = String::from_utf8(if code == 0 {
            output.stdout
        } else {
            output.stderr
        })
        .unwrap();
        assert!(text.starts_with(beginning), "{text}");
        assert!(code == 0 || text.lines().count() == 1, "{text}");
    }
}
