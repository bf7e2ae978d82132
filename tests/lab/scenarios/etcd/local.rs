//! Each machine runs Debian's `etcd.service`, and its agent names only that member.

use fleet_lab::{Lab, scenarios, wait_until};

scenarios![
    #[main]
    a_machine_with_its_own_etcd_hands_over_and_boots_alone,
];

const IDLE: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

fn a_machine_with_its_own_etcd_hands_over_and_boots_alone(lab: &Lab) {
    let image = lab.image().with(&["etcd-server"]).with_fleet();
    let hosts = ["a", "b", "c"].map(|name| lab.add_host(name, &image));
    let peers = (hosts.each_ref()).map(|it| format!("{}=http://{}:2380", it.name(), it.ip()));
    for host in &hosts {
        let (ip, peers) = (host.ip(), peers.join(","));
        let etcd = format!(
            "ETCD_LISTEN_PEER_URLS=http://{ip}:2380\n\
             ETCD_INITIAL_ADVERTISE_PEER_URLS=http://{ip}:2380\n\
             ETCD_LISTEN_CLIENT_URLS=http://{ip}:2379,http://127.0.0.1:2379\n\
             ETCD_ADVERTISE_CLIENT_URLS=http://{ip}:2379\n\
             ETCD_INITIAL_CLUSTER={peers}\n"
        );
        // No wait here is long enough for a lease to lapse.
        let fleet = "etcd_servers=http://127.0.0.1:2379\nagent_ttl=10m\n";
        host.put("/etc/default/etcd", etcd)
            .put("/etc/fleet/fleet.conf", fleet)
            .on_disk("systemctl -q enable etcd.service");
        host.power_on();
    }
    let [a, b, c] = &hosts;
    for host in &hosts {
        host.wait_booted().wait_machines(3);
    }
    let pinned = format!("{IDLE}[X-Fleet]\nMachineID={}\n", a.machine_id());
    b.put("web.service", format!("{IDLE}ExecStop=/bin/sleep 2\n"))
        .put("pinned.service", pinned)
        .run("fleetctl start web; fleetctl start pinned");
    assert!(a.is_active("web.service"));

    a.shut_down();

    wait_until("the unit runs elsewhere", || {
        b.is_active("web.service") || c.is_active("web.service")
    });
    let journal = a.on_disk("journalctl -q -o cat -D /var/log/journal _PID=1");
    assert!(!journal.stdout.contains("ordering cycle"), "{journal}");
    // Outside a shutdown, neither etcd nor the unit that holds it back takes the agent along.
    let agent = b.invocation_id("fleet.service");
    b.run("systemctl restart fleet-handover.service etcd.service");
    assert_eq!(b.invocation_id("fleet.service"), agent);

    b.power_cut();
    c.power_cut();
    a.power_on();

    a.wait_active("pinned.service");
    a.wait_for("fleetctl list-units")
        .says("stale")
        .says("pinned.service");
    assert_eq!(a.property("etcd.service", "ActiveState"), "activating");
}
