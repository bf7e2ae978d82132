//! An etcd over its quota renews leases, but grants none and takes no writes.

use fleet_lab::{AGENT_TTL, EtcdOptions, Host, Lab, scenarios, wait_until};

use crate::cluster::evidence::{never_twice, undisturbed, wait_running};
use crate::cluster::{cluster_on, instances, service};

scenarios![
    #[main]
    a_full_etcd_moves_nothing_and_the_given_recipe_ends_it,
];

fn a_full_etcd_moves_nothing_and_the_given_recipe_ends_it(lab: &Lab) {
    let etcd = lab.etcd_with(EtcdOptions::three_small());
    let cluster = cluster_on(lab, &etcd, 3, |host| {
        format!("disable_engine={}", host.name() != "a")
    });
    let [a, b, c] = cluster.hosts();
    a.put("web@.service", service(""));
    a.run(format!("fleetctl start {}", instances("web", 3)));
    let before = wait_running(&cluster, "web@*", 3);

    etcd.fill();

    a.fails("fleetctl start web@4")
        .says("etcd is full")
        .says("etcdctl compact --physical REVISION")
        .says("etcdctl defrag --cluster")
        .says("etcdctl alarm disarm");
    let is_present = |host: &Host| {
        let presence = format!("/machines/{}", host.machine_id());
        etcd.keys().iter().any(|key| key.ends_with(&presence))
    };
    // One agent starts afresh, and must keep its old lease. The other loses its lease for good.
    b.run("systemctl restart fleet");
    c.cut();
    wait_until("the lease has lapsed", || !is_present(c));
    c.heal();
    undisturbed(&cluster, "web@*", &before, AGENT_TTL * 3 / 2);
    assert!(is_present(b) && !is_present(c));

    // The engine gets the first word afterwards.
    c.run("systemctl kill --signal=STOP fleet.service");
    etcd.make_room(etcd.revision());
    undisturbed(&cluster, "web@*", &before, AGENT_TTL / 4);
    c.run("systemctl kill --signal=CONT fleet.service");

    a.wait_machines(3);
    undisturbed(&cluster, "web@*", &before, AGENT_TTL);
    a.run("fleetctl start web@4");
    b.wait_for("fleetctl health");
    never_twice(&cluster, 4);
}
