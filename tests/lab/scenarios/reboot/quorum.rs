//! Each machine has a member of etcd.

use super::{drained, reboots};
use fleet_lab::{Lab, holds_for, scenarios, secs};

scenarios![a_reboot_never_costs_etcd_its_quorum];

fn a_reboot_never_costs_etcd_its_quorum(lab: &Lab) {
    let image = lab.image().with(&["etcd-server"]).with_fleet();
    let hosts = ["a", "b", "c"].map(|name| lab.add_host(name, &image));
    let peers = (hosts.each_ref()).map(|it| format!("{}=http://{}:2380", it.name(), it.ip()));
    let servers = hosts
        .each_ref()
        .map(|it| format!("http://{}:2379", it.ip()));
    for host in &hosts {
        let (ip, peers) = (host.ip(), peers.join(","));
        let etcd = format!(
            "ETCD_LISTEN_PEER_URLS=http://{ip}:2380\n\
             ETCD_INITIAL_ADVERTISE_PEER_URLS=http://{ip}:2380\n\
             ETCD_LISTEN_CLIENT_URLS=http://{ip}:2379\n\
             ETCD_ADVERTISE_CLIENT_URLS=http://{ip}:2379\n\
             ETCD_INITIAL_CLUSTER={peers}\n"
        );
        host.put("/etc/default/etcd", etcd)
            .put(
                "/etc/fleet/fleet.conf",
                format!("etcd_servers={}\n", servers.join(",")),
            )
            .on_disk("systemctl -q enable etcd.service");
        host.power_on();
    }
    let [a, b, c] = &hosts;
    for host in &hosts {
        host.wait_booted().wait_machines(3);
    }

    // A member goes after the request was taken.
    let before = "until test -e /root/go; do sleep 0.1; done";
    a.wait_for("fleetctl reboot --dry-run b");
    a.run(format!(
        "fleetctl reboot --no-block b --before 'touch /root/began; {before}'"
    ));
    b.wait_for("test -e /root/began");
    c.run("systemctl stop etcd");
    b.put("go", "");
    a.wait_for("fleetctl health --no-block | grep 'waits for etcd.*member c does not serve'");
    holds_for(secs(1), "b stays up", || b.is_on());
    c.run("systemctl start etcd");
    b.wait_off().power_on();
    a.run("fleetctl reboot --follow").says("Rebooted 1 machine");

    b.wait_active("etcd.service");
    c.run("systemctl stop etcd");
    a.wait_for("fleetctl reboot --dry-run c");
    a.fails("fleetctl reboot --all")
        .says("machine b (")
        .says("it needs 2 of 3 members, and 1 would be left");
    assert_eq!(
        (hosts.each_ref().map(reboots), drained(a)),
        ([0, 1, 0], String::new())
    );
}
