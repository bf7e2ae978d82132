//! The installed forwarder, in its sandbox: its limit of connections, IPv6, and half-closes.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Duration;

use super::{cluster, front, server};
use fleet_lab::{Host, Lab, PATIENCE, holds_for, scenarios, secs, wait_eq};

scenarios![
    #[main]
    a_forwarder_outlasts_a_crowd_and_passes_half_closes_over_ipv6
];

const FORWARDER: &str = "fleet-forward@front.service";
/// What the forwarder makes of `LimitNOFILE=64`.
const LIMIT: usize = 21;

/// Answers only once the client has ended its half, with the number of bytes that came.
const COUNTER: &str = r#"#!/usr/bin/python3
import os, socket
listener = socket.create_server(("::", int(os.environ["PORT"])), family=socket.AF_INET6)
while True:
    with listener.accept()[0] as client:
        try:
            client.sendall(b"%d" % len(client.makefile("rb").read()))
        except OSError:
            pass
"#;

const HALF_CLOSE: &str = r#"#!/usr/bin/python3
import socket, sys
server = socket.create_connection((sys.argv[1], 81), timeout=20)
server.sendall(bytes(1000000))
server.shutdown(socket.SHUT_WR)
print(server.makefile().read())
"#;

fn a_forwarder_outlasts_a_crowd_and_passes_half_closes_over_ipv6(lab: &Lab) {
    // With the embedded store, copies are listed at 127.0.0.1.
    let cluster = cluster(lab, 1);
    let [host] = cluster.hosts();
    host.configure(&cluster.etcd, "public_ip=fd77::1")
        .put_executable("/usr/local/bin/count", COUNTER)
        .put_executable("/usr/local/bin/half-close", HALF_CLOSE)
        .put(
            &format!("/etc/systemd/system/{FORWARDER}.d/limit.conf"),
            "[Service]\nLimitNOFILE=64\n",
        )
        .run("ip address add fd77::1 dev lo && systemctl restart fleet");
    host.put("app/web.service", server("v1", "Port=auto"))
        .put("app/front.socket", front("ForwardTo=web.service"))
        .put(
            "app/count.service",
            "[Service]\nExecStart=/usr/local/bin/count\n[X-Fleet]\nReadySec=0\nPort=8000\n",
        )
        .put(
            "app/side.socket",
            "[Socket]\nListenStream=81\n[X-Fleet]\nForwardTo=count.service\n",
        )
        .run("fleetctl apply app");
    host.run("fleetctl endpoints count").says("[fd77::1]:8000");

    let mut early = lab.on_switch(|| connect(host));
    assert_eq!(ask(&mut early), "web v1");
    let forwarder = host.invocation_id(FORWARDER);
    let crowd: Vec<_> = lab.on_switch(|| (0..100).map(|_| connect(host)).collect());
    host.wait_for(format!(
        "journalctl -u {FORWARDER} | grep 'limit of {LIMIT} connections (for LimitNOFILE=64)'"
    ));
    let queued = || host.out("ss -Hltn sport 80 | awk '{ print $2 }'");
    wait_eq("the queue", (1 + crowd.len() - LIMIT).to_string(), queued);
    let mut late = host.spawn("curl -sf -m 50 localhost");
    let before = cpu_time(host);
    holds_for(secs(1), "a new client waits", || late.is_running());
    assert!(cpu_time(host) - before < secs(1) / 10, "it spins");

    assert_eq!(ask(&mut early), "web v1");
    for address in [host.ip(), "127.0.0.1", "fd77::1", "::1"] {
        assert_eq!(host.run(format!("half-close {address}")).text(), "1000000");
    }
    host.run("fleetctl health");

    drop(crowd);
    assert_eq!(late.wait().text(), "web v1");
    assert_eq!(host.invocation_id(FORWARDER), forwarder);
    assert_eq!(host.journal(FORWARDER).matches("limit of").count(), 1);
}

fn connect(host: &Host) -> TcpStream {
    let stream = TcpStream::connect((host.ip(), 80)).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Sends a request on a connection that stays open, and returns the body of the answer.
fn ask(stream: &mut TcpStream) -> String {
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    let mut rest = lines.skip_while(|line| !line.is_empty());
    rest.nth(1).unwrap_or_default()
}

fn cpu_time(host: &Host) -> Duration {
    Duration::from_nanos(host.property(FORWARDER, "CPUUsageNSec").parse().unwrap())
}
