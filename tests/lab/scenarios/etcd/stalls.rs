//! A member with a stalled disk goes on answering, and what it says is no longer true.

use fleet_lab::{Etcd, EtcdOptions, Lab, Member, holds_for, scenarios, secs, wait_until};

use crate::cluster::evidence::{never_twice, ran_on};
use crate::cluster::{cluster_on, placed, service};

scenarios![
    #[main]
    a_fenced_unit_runs_once_though_etcds_leader_stalls,
    #[main]
    failover_goes_on_though_the_member_in_use_stalls,
    #[long]
    a_fenced_unit_runs_once_though_its_lease_ends_early,
];

const FENCING: &str = "agent_ttl=12s\nfence_grace=2s";

/// An etcd of three, and the indexes of its members with the leader's first.
fn three(lab: &Lab) -> (Etcd, [usize; 3]) {
    let etcd = lab.etcd_with(EtcdOptions::three_small());
    let (leader, mut members) = (etcd.leader().url(), [0, 1, 2]);
    members.sort_by_key(|index| etcd.member(*index).url() != leader);
    (etcd, members)
}

fn servers(members: &[&Member]) -> String {
    let urls: Vec<_> = members.iter().map(|member| member.url()).collect();
    format!("etcd_servers={}", urls.join(","))
}

fn a_fenced_unit_runs_once_though_etcds_leader_stalls(lab: &Lab) {
    let (etcd, members) = three(lab);
    let [leader, second, third] = members.map(|index| etcd.member(index));
    let cluster = cluster_on(lab, &etcd, 2, |host| match host.name() {
        "a" => format!("{FENCING}\n{}", servers(&[leader])),
        _ => format!("{FENCING}\n{}", servers(&[second, third])),
    });
    let [a, b] = cluster.hosts();
    b.put("db.service", placed("Failover=fenced"));
    b.run("fleetctl start db");
    ran_on(&cluster, "db.service", &[a]);

    etcd.stall(leader);

    wait_until("the unit has moved", || b.is_active("db.service"));
    never_twice(&cluster, 1);

    // An old leader that wakes may revoke the leases that it has not seen renewed.
    leader.resume_disk();

    wait_until("the old machine has let go", || !a.is_loaded("db.service"));
    b.wait_machines(2);
    cluster.host_of("db.service");
    never_twice(&cluster, 1);
}

fn failover_goes_on_though_the_member_in_use_stalls(lab: &Lab) {
    let (etcd, members) = three(lab);
    let [leader, follower, _] = members.map(|index| etcd.member(index));
    let cluster = cluster_on(lab, &etcd, 2, |_| servers(&[follower, leader]));
    let [a, b] = cluster.hosts();
    a.put("web@.service", service(""));
    a.run("fleetctl start web@1 web@2");
    ran_on(&cluster, "web@2.service", &[b]);
    // A write of an agent's own would expose the member.
    a.wait_for("fleetctl health");
    etcd.wait_quiet(secs(6));

    etcd.stall(follower);
    b.power_cut();

    ran_on(&cluster, "web@2.service", &[b, a]);
    ran_on(&cluster, "web@1.service", &[a]);
}

fn a_fenced_unit_runs_once_though_its_lease_ends_early(lab: &Lab) {
    let cluster = cluster_on(lab, &lab.etcd(), 2, |host| {
        format!("{FENCING}\ndisable_engine={}", host.name() == "a")
    });
    let [a, b] = cluster.hosts();
    b.put("db.service", placed("Failover=fenced"));
    b.run("fleetctl start db");
    // Until the engine has had contact for a whole TTL, no machine counts as lost.
    holds_for(secs(12), "it runs", || a.is_active("db.service"));
    let presence = format!("/_coreos.com/fleet/machines/{}", a.machine_id());
    let record = cluster.etcd.ctl(&["get", &presence, "-w", "json"]).stdout;
    let record: serde_json::Value = serde_json::from_str(&record).expect("etcdctl prints JSON");
    let lease = record["kvs"][0]["lease"].as_i64().expect("it has a lease");

    a.cut();
    cluster
        .etcd
        .ctl(&["lease", "revoke", &format!("{lease:x}")]);

    ran_on(&cluster, "db.service", &[a, b]);
    never_twice(&cluster, 1);
}
