//! P11: the previous release is upgraded in mid-rollout, and mixes with this one.
//!
//! `tests/run` builds that release for the scenarios with `previous_release` in their names.

mod estate;

use fleet_lab::{Cluster, Host, Image, Lab, previous_package, scenarios, secs};

use crate::cluster::engine;
use crate::cluster::evidence::{active, undisturbed};
use estate::{Estate, INSTANCES, NEW, OLD};

scenarios![
    #[long]
    a_machine_of_the_previous_release_is_upgraded_in_mid_rollout,
    #[long]
    a_cluster_of_the_previous_release_is_upgraded_machine_by_machine,
];

fn previous(lab: &Lab) -> Image {
    lab.image().with_package(&previous_package())
}

fn a_machine_of_the_previous_release_is_upgraded_in_mid_rollout(lab: &Lab) {
    let hosts = [lab.boot("a", &previous(lab))];
    let [a] = &hosts;
    let mut estate = Estate::fill(&hosts);
    estate.drive(a, NEW);
    estate.begin_rollout();
    estate.let_one_through();

    upgrade(&hosts, a);

    estate.drive(a, OLD);
    estate.finish_rollout();
    estate.assert_whole(a, NEW);
    estate.roll_back(a);
    // Each release takes the other's export.
    estate.assert_imports(&lab.host("new"), estate.first_export());
    let export = a.run("fleetctl export").stdout;
    estate.assert_imports(&lab.boot("old", &previous(lab)), &export);

    a.reboot();
    estate.wait_all_running();
}

fn a_cluster_of_the_previous_release_is_upgraded_machine_by_machine(lab: &Lab) {
    let conf = |_: &Host| "agent_ttl=30s".to_owned();
    let cluster = lab.cluster_of(&previous(lab), &lab.etcd(), 3, conf);
    let [a, b, c] = cluster.hosts();
    let mut estate = Estate::fill(&cluster.hosts);
    estate.begin_rollout();

    // Each release leads while instances change on machines of both.
    for (upgraded, leader) in [(a, a), (b, c)] {
        upgrade(&cluster.hosts, upgraded);
        make_leader(&cluster, leader);
        estate.drive(upgraded, OLD);
        estate.drive(c, NEW);
        for _ in 0..(INSTANCES - 1) / 2 {
            estate.let_one_through();
        }
    }
    estate.assert_whole(c, OLD);
    upgrade(&cluster.hosts, c);

    estate.finish_rollout();
    estate.assert_whole(b, NEW);
    estate.roll_back(b);
    b.wait_for("fleetctl health");
}

/// Installs this release on `host`, which must restart the agent and nothing else.
#[track_caller]
fn upgrade(hosts: &[Host], host: &Host) {
    let before = active(&hosts, "app-*");
    let program = "cksum </proc/$(systemctl show --value -p MainPID fleet.service)/exe";
    let old = host.run(program).text();
    host.install_fleet();
    assert_ne!(host.wait_for(program).text(), old, "the old agent runs");
    undisturbed(&hosts, "app-*", &before, secs(3));
}

/// The other agents pause for a moment, which is too short for a lease to lapse.
fn make_leader(cluster: &Cluster, leader: &Host) {
    let others = || cluster.hosts.iter().filter(|host| *host != leader);
    for host in others() {
        host.run("systemctl stop fleet.socket fleet.service");
    }
    assert_eq!(engine(cluster), leader);
    for host in others() {
        host.run("systemctl start fleet.socket fleet.service");
    }
}
