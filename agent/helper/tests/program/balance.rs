//! Which backend a connection reaches, and when.

use crate::forwarder::{Forwarder, routes};
use crate::peers::{Server, expect, reset, talk, until_end, until_reset};
use crate::process::{A_WHILE, eventually};
use fleet_helper::routes::Routes;
use std::io::Write;
use std::net::Shutdown;
use std::thread;
use std::time::Instant;

#[test]
fn the_backend_with_the_fewest_connections_is_used() {
    let (a, b) = (Server::new(), Server::new());
    let forwarder = Forwarder::to(&[&a]);
    let _open = [(); 3].map(|()| forwarder.reach(&a));
    assert_eq!(
        forwarder.reroute(&routes(&[&a, &b])),
        "2 ready copies of web@.service"
    );
    let _open = [&b, &b, &b, &a].map(|server| forwarder.reach(server));
    for _ in 0..3 {
        let (client, served) = forwarder.reach(&b);
        reset(client);
        until_reset(&served);
    }
}

#[test]
fn a_refusal_costs_no_connection_even_with_no_wait() {
    let (dead, also_dead, alive) = (Server::refusing(), Server::refusing(), Server::new());
    let forwarder = Forwarder::with(&Routes {
        wait_ms: 0,
        ..routes(&[&dead, &also_dead, &alive])
    });
    let _open = [(); 6].map(|()| forwarder.reach(&alive));
    assert_eq!(forwarder.unit.log(), "");
}

#[test]
fn a_silent_backend_costs_no_connection_and_gets_no_byte() {
    let ((silent, _filler), alive) = (Server::silent(), Server::new());
    let forwarder = Forwarder::to(&[&silent, &alive]);
    for _ in 0..4 {
        let mut client = forwarder.connect();
        client.write_all(b"once").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(until_end(alive.accept()), b"once");
    }
    silent.accept();
    silent.assert_no_connection();
}

#[test]
fn a_sole_backend_that_is_slow_is_still_reached() {
    let (slow, _filler) = Server::silent();
    let forwarder = Forwarder::to(&[&slow]);
    let client = forwarder.connect();
    thread::sleep(A_WHILE);
    slow.accept();
    talk(&client, &slow.accept());
}

#[test]
fn a_crowd_waits_for_a_backend_to_be_listed_and_then_to_accept() {
    let (forwarder, server) = (Forwarder::to(&[]), Server::refusing());
    let clients = [(); 100].map(|()| forwarder.connect());
    for mut client in &clients {
        client.write_all(b"request").unwrap();
        client.shutdown(Shutdown::Write).unwrap();
    }
    forwarder.unit.await_rest();
    forwarder.reroute(&routes(&[&server]));
    thread::sleep(A_WHILE);
    server.listen();
    for _ in &clients {
        let mut served = server.accept();
        assert_eq!(until_end(&served), b"request");
        served.write_all(b"answer").unwrap();
    }
    clients.iter().for_each(|client| expect(client, b"answer"));
}

#[test]
fn a_connection_is_reset_when_the_wait_is_over() {
    let dead = Server::refusing();
    for servers in [&[][..], &[&dead]] {
        let forwarder = Forwarder::with(&Routes {
            wait_ms: 200,
            ..routes(servers)
        });
        let began = Instant::now();
        let clients = [(); 3].map(|()| forwarder.connect());
        clients
            .iter()
            .for_each(|client| assert_eq!(until_reset(client), b""));
        assert!(began.elapsed().as_millis() >= 150);
        assert_eq!(forwarder.unit.log().lines().count(), 1);
    }
}

#[test]
fn a_shorter_wait_applies_to_those_that_wait_already() {
    let forwarder = Forwarder::to(&[]);
    let client = forwarder.connect();
    forwarder.unit.await_rest();
    forwarder.reroute(&Routes {
        wait_ms: 0,
        ..routes(&[])
    });
    assert_eq!(until_reset(&client), b"");
}

#[test]
fn a_client_that_resets_while_it_waits_is_dropped() {
    let (forwarder, server) = (Forwarder::to(&[]), Server::new());
    forwarder.unit.await_rest();
    let idle = forwarder.unit.open_files();
    let client = forwarder.connect();
    eventually("it is accepted", || forwarder.unit.open_files() > idle);
    reset(client);
    eventually("it is dropped", || forwarder.unit.open_files() == idle);
    forwarder.reroute(&routes(&[&server]));
    forwarder.reach(&server);
}

#[test]
fn the_forwarder_is_never_its_own_backend() {
    let (forwarder, server) = (Forwarder::to(&[]), Server::new());
    let status = forwarder.reroute(&routes(&[&forwarder.front, &server]));
    assert_eq!(status, "1 ready copy of web@.service");
    forwarder.unit.await_log("is this forwarder itself");
}
