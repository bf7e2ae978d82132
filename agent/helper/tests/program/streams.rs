//! What passes through a forwarded connection: bytes, ends and resets.

use crate::forwarder::{Forwarder, routes};
use crate::peers::{self, Server, expect, reset, until_end, until_reset};
use crate::process::{A_WHILE, PATIENCE, eventually};
use fleet_helper::routes::Routes;
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use socket2::SockRef;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, thread};

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// Bytes in which a lost, repeated or misplaced part shows.
fn pattern(length: usize) -> Vec<u8> {
    let block: Vec<u8> = (0..65_537u32)
        .map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8)
        .collect();
    let mut bytes = block.repeat(length.div_ceil(block.len()));
    bytes.truncate(length);
    bytes
}

/// Runs a story with the client as the first of the two ends, and then with the server.
fn each_way(story: impl Fn(&Forwarder, TcpStream, TcpStream)) {
    let server = Server::new();
    let forwarder = Forwarder::to(&[&server]);
    let (client, served) = forwarder.reach(&server);
    story(&forwarder, client, served);
    let (client, served) = forwarder.reach(&server);
    story(&forwarder, served, client);
}

/// Has the forwarder find all that `act` did at once, in a single event.
fn while_stopped(forwarder: &Forwarder, act: impl FnOnce()) {
    forwarder.unit.signal(SIGSTOP);
    let status = || fs::read_to_string(forwarder.unit.proc("status")).unwrap();
    eventually("it is stopped", || status().contains("(stopped)"));
    act();
    forwarder.unit.signal(SIGCONT);
}

#[test]
fn a_half_close_passes_and_leaves_the_other_way_open() {
    each_way(|_, mut first, mut second| {
        first.write_all(b"request").unwrap();
        first.shutdown(Shutdown::Write).unwrap();
        assert_eq!(until_end(&second), b"request");
        second.write_all(b"answer").unwrap();
        drop(second);
        assert_eq!(until_end(&first), b"answer");
    });
}

#[test]
fn a_reset_passes_as_a_reset_after_the_bytes_before_it() {
    each_way(|forwarder, mut first, second| {
        while_stopped(forwarder, || {
            first.write_all(b"partial").unwrap();
            reset(first);
        });
        assert_eq!(until_reset(&second), b"partial");
    });
}

#[test]
fn a_reset_that_a_write_finds_is_no_clean_end() {
    each_way(|forwarder, first, mut second| {
        while_stopped(forwarder, || {
            second.write_all(b"late").unwrap();
            reset(first);
        });
        assert_eq!(until_reset(&second), b"");
    });
}

#[test]
fn a_reset_waits_for_a_slow_reader() {
    each_way(|_, mut first, second| {
        // More than the reader's window, and little enough for the forwarder's socket to hold.
        let bytes = pattern(300_000);
        first.write_all(&bytes).unwrap();
        thread::sleep(A_WHILE);
        reset(first);
        thread::sleep(A_WHILE);
        assert!(until_reset(&second) == bytes);
    });
}

#[test]
fn urgent_data_neither_stalls_nor_ends_a_stream() {
    each_way(|forwarder, mut first, second| {
        while_stopped(forwarder, || {
            first.write_all(b"before").unwrap();
            SockRef::from(&first).send_out_of_band(b"!").unwrap();
            first.write_all(b"after").unwrap();
            first.shutdown(Shutdown::Write).unwrap();
        });
        assert_eq!(until_end(&second), b"beforeafter");
    });
}

#[test]
fn a_slow_reader_holds_back_its_sender_alone_and_gets_every_byte() {
    // With so few files there is no pipe, and everything is copied.
    for prelude in ["", "ulimit -n 24"] {
        let (server, mut forwarder) = (Server::new(), Forwarder::on(Server::new()));
        forwarder.write(&routes(&[&server]).encode());
        forwarder.start(prelude, None);
        let (mut client, mut served) = forwarder.reach(&server);
        let (bytes, mut sent) = (pattern(96 << 20), 0);
        served.set_write_timeout(Some(A_WHILE)).unwrap();
        while let Ok(count) = served.write(&bytes[sent..]) {
            sent += count;
            assert!(sent < bytes.len(), "nothing held the sender back");
        }
        forwarder.reach(&server);
        served.set_write_timeout(Some(PATIENCE)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                served.write_all(&bytes[sent..]).unwrap();
                served.shutdown(Shutdown::Write).unwrap();
            });
            for expected in bytes.chunks(9001) {
                expect(&client, expected);
            }
            assert_eq!(client.read(&mut [0]).unwrap(), 0);
        });
    }
}

#[test]
fn the_proxy_header_comes_first_from_tcp_and_from_a_unix_socket() {
    let (server, mut forwarder) = (Server::new(), Forwarder::on(Server::new()));
    let unix = UnixListener::bind(forwarder.unit.path("front")).unwrap();
    forwarder.write(
        &Routes {
            proxy_protocol: true,
            ..routes(&[&server])
        }
        .encode(),
    );
    forwarder.start("", Some(unix.into()));

    let mut client = forwarder.connect();
    client.write_all(b"hello").unwrap();
    let ports = [client.local_addr().unwrap().port(), forwarder.front.port()];
    let addresses = [0x21, 0x11, 0, 12, 127, 0, 0, 1, 127, 0, 0, 1];
    let ports = ports.map(u16::to_be_bytes).concat();
    expect(
        server.accept(),
        &[SIGNATURE, &addresses, &ports, b"hello"].concat(),
    );

    let mut client = UnixStream::connect(forwarder.unit.path("front")).unwrap();
    let served = server.accept();
    expect(&served, &[SIGNATURE, &[0x20, 0, 0, 0]].concat());
    let bytes = pattern(1 << 20);
    thread::scope(|scope| {
        scope.spawn(|| {
            client.write_all(&bytes).unwrap();
            drop(client);
        });
        assert!(until_end(&served) == bytes);
    });
}

#[test]
fn ipv6_works_on_both_sides() {
    let [Some(front), Some(server)] = ["[::1]:0"; 2].map(Server::refusing_on) else {
        // Past the test harness, which hides what a passing test prints.
        writeln!(
            std::io::stderr(),
            "IPv6 is NOT tested: this machine has no ::1"
        )
        .unwrap();
        return;
    };
    front.listen();
    server.listen();
    let mut forwarder = Forwarder::on(front);
    forwarder.write(
        &Routes {
            proxy_protocol: true,
            ..routes(&[&server])
        }
        .encode(),
    );
    forwarder.start("", None);
    let (client, served) = (forwarder.connect(), server.accept());
    expect(&served, &[SIGNATURE, &[0x21, 0x21, 0, 36]].concat());
    (&served).read_exact(&mut [0; 36]).unwrap();
    peers::talk(&client, &served);
}
