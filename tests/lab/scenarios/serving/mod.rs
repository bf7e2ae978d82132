//! Ports, checks, forwarding, order across machines, and canaries.

mod canaries;
mod checks;
mod forwarding;
mod helpers;
mod input;
mod leaving;
mod limits;
mod once;
mod order;
mod ports;

use fleet_lab::{Cluster, Host, Lab, wait_eq};

/// Makes a copy unhealthy, or ready again, within a moment.
const QUICK_CHECK: &str = "Port=auto\nCheck=http /health\nCheckSec=200ms\nCheckFailures=2";

fn prepare(host: &Host) {
    host.put_executable("/usr/local/bin/serve", include_str!("serve.py"));
}

/// One machine with the embedded store, and the `serve` program.
#[track_caller]
fn machine(lab: &Lab) -> Host {
    lab.add_packages(&["python3"]);
    let host = lab.host("a");
    prepare(&host);
    host
}

#[track_caller]
fn cluster(lab: &Lab, size: usize) -> Cluster {
    lab.add_packages(&["python3"]);
    lab.cluster_with(&lab.etcd(), size, |host| {
        prepare(host);
        String::new()
    })
}

/// A service that runs `serve`. `rules` continue its `[X-Fleet]` section.
fn server(version: &str, rules: &str) -> String {
    format!(
        "[Service]\nExecStart=/usr/local/bin/serve %N {version}\n[X-Fleet]\nReadySec=0\n{rules}\n"
    )
}

/// A socket on port 80 of every machine.
fn front(rules: &str) -> String {
    format!("[Socket]\nListenStream=80\n[X-Fleet]\nGlobal=true\n{rules}\n")
}

/// The names of the ready copies, as one line.
#[track_caller]
fn listed(host: &Host, unit: &str) -> String {
    host.out(format!(
        "fleetctl endpoints {unit} | cut -d ' ' -f 2 | sed s/.service// | xargs"
    ))
}

#[track_caller]
fn wait_listed(host: &Host, unit: &str, names: &str) {
    wait_eq(&format!("the endpoints of {unit}"), names, || {
        listed(host, unit)
    });
}

/// All that port 80 answers to a dozen requests, each answer once.
#[track_caller]
fn answers(host: &Host) -> String {
    host.out("for _ in $(seq 12); do curl -s -m 20 localhost || echo lost; done | sort -u | xargs")
}

#[track_caller]
fn wait_answers(host: &Host, expected: &str) {
    wait_eq("the answers at port 80", expected, || answers(host));
}

fn make_sick(host: &Host, name: &str) {
    host.run(format!("mkdir -p /run/sick && touch /run/sick/{name}"));
}

fn cure(host: &Host, name: &str) {
    host.run(format!("rm /run/sick/{name}"));
}
