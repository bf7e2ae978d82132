//! Forwarding and checks, on two hosts and an etcd of one member. Every server is Debian's nginx.

mod checks;
mod forwarder;

use fleet_lab::{Cluster, Host, Lab};

use crate::rig::{inside, lab, number, number_after};
use crate::table::Row;

pub fn serving() -> Vec<Row> {
    // Each part has fresh hosts, so that none inherits the memory or the sockets of another.
    let parts = [
        forwarder::beside_haproxy,
        checks::first_use,
        checks::at_rest,
    ];
    let rows = |part: fn(&Lab, &Cluster) -> Vec<Row>| {
        let lab = lab();
        lab.add_packages(&["haproxy", "nginx-light", "wrk"]);
        let cluster = lab.cluster_with(&lab.etcd(), 2, |host| {
            host.put_executable("/usr/local/bin/serve", include_str!("serve.sh"));
            "agent_ttl=30s".into()
        });
        part(&lab, &cluster)
    };
    parts.into_iter().flat_map(rows).collect()
}

/// A service on host `b` that runs `serve`. `rules` continue its `[X-Fleet]` section.
fn server(rules: &str) -> String {
    format!(
        "[Service]\nExecStart=/usr/local/bin/serve %N\n\
         [X-Fleet]\nMachineMetadata=name=b\nReadySec=0\n{rules}\n"
    )
}

/// A socket on port 80 of host `a`, which forwards to `web.service`.
const FRONT: &str = "[Socket]\nListenStream=80\n\
                     [X-Fleet]\nMachineMetadata=name=a\nForwardTo=web.service\n";

/// Reads a host's file from outside, so that the host does no work for it.
#[track_caller]
fn peek(host: &Host, path: &str) -> String {
    std::fs::read_to_string(inside(host, path))
        .unwrap_or_else(|error| panic!("cannot read {path} on {host:?}: {error}"))
}

/// The processor time that a cgroup has used, in seconds.
#[track_caller]
fn cpu(host: &Host, cgroup: &str) -> f64 {
    let stat = peek(host, &format!("/sys/fs/cgroup{cgroup}/cpu.stat"));
    number_after(&stat, "usage_usec") / 1e6
}

/// A process's `Rss` or `Pss`, in bytes.
#[track_caller]
fn memory(host: &Host, pid: &str, field: &str) -> f64 {
    1024.0 * number_after(&peek(host, &format!("/proc/{pid}/smaps_rollup")), field)
}

/// The first word of the first line that has `text`.
#[track_caller]
fn number_before(lines: &str, text: &str) -> f64 {
    let line = lines.lines().find(|line| line.contains(text));
    let Some(word) = line.and_then(|line| line.split_whitespace().next()) else {
        panic!("there is no {text:?} in:\n{lines}")
    };
    number(word)
}
