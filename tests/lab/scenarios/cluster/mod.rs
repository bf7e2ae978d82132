//! Several machines on one etcd.

mod boot_order;
pub mod evidence;
mod failover;
mod fencing;
pub mod holds;
mod maintenance;
mod membership;
mod outages;
mod placement;
mod reach;

use fleet_lab::{Cluster, Etcd, Host, Lab};

/// `size` hosts that have the `beat` program, with these lines in their fleet.conf.
#[track_caller]
pub fn cluster(lab: &Lab, size: usize, conf: &str) -> Cluster {
    cluster_on(lab, &lab.etcd(), size, |_| conf.to_owned())
}

#[track_caller]
pub fn cluster_on(lab: &Lab, etcd: &Etcd, size: usize, conf: impl Fn(&Host) -> String) -> Cluster {
    lab.cluster_with(etcd, size, |host| {
        host.put_executable("/usr/local/bin/beat", include_str!("beat.sh"));
        conf(host)
    })
}

/// A service that writes heartbeats. `more` continues its `[Service]` section.
pub fn service(more: &str) -> String {
    format!("[Service]\nExecStart=/usr/local/bin/beat %n\n{more}\n")
}

/// [`service`] with an `[X-Fleet]` section.
pub fn placed(rules: &str) -> String {
    service(&format!("[X-Fleet]\n{rules}"))
}

/// `web@1 web@2 ...`, for a command line.
pub fn instances(template: &str, count: usize) -> String {
    let names: Vec<_> = (1..=count).map(|n| format!("{template}@{n}")).collect();
    names.join(" ")
}

/// The start of a machine id, by which messages name the machine.
pub fn short(host: &Host) -> &str {
    &host.machine_id()[..8]
}

/// Waits until a machine leads, and returns it.
#[track_caller]
pub fn engine(cluster: &Cluster) -> &Host {
    let mut leader = None;
    fleet_lab::wait_until("a machine runs the engine", || {
        let keys = cluster.etcd.keys();
        let key = keys.iter().find(|key| key.ends_with("/leader"));
        let record = key.map(|key| cluster.etcd.ctl(&["get", "--prefix", key]).stdout);
        let record = record.unwrap_or_default();
        let mut hosts = cluster.hosts.iter();
        leader = hosts.find(|host| record.contains(host.machine_id()));
        leader.is_some()
    });
    leader.expect("just waited for")
}

/// Any host but this one.
pub fn other_than<'a>(cluster: &'a Cluster, host: &Host) -> &'a Host {
    let other = cluster.hosts.iter().find(|other| *other != host);
    other.expect("the cluster has two hosts")
}
