//! A planned change does no harm (P9), and only a version's own failure condemns it.

mod blame;
mod falls;
mod pace;

use fleet_lab::{Cluster, Host, Lab, wait_eq};

/// Notes when it begins and ends to serve. `KillMode=mixed` keeps the stop signal from its `date`.
const SERVE: &str = r#"#!/bin/sh
note() { echo "$(date +%s%3N) $1 $2 $3" >>/root/notes; }
trap 'note down "$@"; exit 0' TERM
note up "$@"
sleep infinity & wait
"#;

#[track_caller]
fn cluster(lab: &Lab, size: usize) -> Cluster {
    lab.cluster_with(&lab.etcd(), size, |host| {
        host.put_executable("/usr/local/bin/serve", SERVE);
        "metadata=role=web".into()
    })
}

/// A service that does not finish starting while `/root/slow-INSTANCE-VERSION` exists.
fn service(version: u32, rules: &str) -> String {
    format!(
        "[Service]\nExecStartPre=/bin/sh -c 'while test -e /root/slow-%i-{version}; do sleep 0.1; done'\n\
         ExecStart=/usr/local/bin/serve %N {version}\nKillMode=mixed\n[X-Fleet]\nReadySec=1\n{rules}\n"
    )
}

/// `up UNIT VERSION` and `down UNIT VERSION`, from all hosts, in the order in which they happened.
#[track_caller]
fn notes(cluster: &Cluster) -> Vec<String> {
    let read = |host: &Host| match host.exists("/root/notes") {
        true => host.read("/root/notes"),
        false => String::new(),
    };
    let all: String = cluster.hosts.iter().map(read).collect();
    let mut notes: Vec<_> = all.lines().filter_map(|it| it.split_once(' ')).collect();
    notes.sort();
    notes.into_iter().map(|(_, it)| it.to_owned()).collect()
}

/// The fewest instances that served at once, after `count` had come up.
#[track_caller]
fn fewest_serving(cluster: &Cluster, count: usize) -> usize {
    let serving = notes(cluster).into_iter().scan(0, |serving, note| {
        *serving = match note.starts_with("up") {
            true => *serving + 1,
            false => *serving - 1,
        };
        Some(*serving)
    });
    serving.skip(count - 1).min().expect("they have come up")
}

/// Waits until `web@1` and up all serve with this version.
#[track_caller]
fn wait_serving(cluster: &Cluster, count: usize, version: u32) {
    let wanted: Vec<_> = (1..=count)
        .map(|it| format!("up web@{it} {version}"))
        .collect();
    wait_eq("the last note of each instance", wanted, || {
        let notes = notes(cluster);
        let last = |number| {
            notes
                .iter()
                .rfind(|it| it.contains(&format!("web@{number} ")))
        };
        (1..=count).filter_map(last).cloned().collect::<Vec<_>>()
    });
}
