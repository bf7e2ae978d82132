//! An etcd that the operator runs, with and without TLS between the agents.

use super::{ROOT, build, count, unit, wait_runs};
use fleet_lab::{Lab, scenarios, secs, wait_until};

scenarios![
    the_store_carries_small_artifacts_and_tls_large_ones,
    a_full_disk_on_the_last_machine_stops_nothing_on_the_first
];

fn the_store_carries_small_artifacts_and_tls_large_ones(lab: &Lab) {
    let cluster = lab.cluster(2);
    let ([a, b], etcd) = (cluster.hosts(), &cluster.etcd);
    let pieces = || {
        etcd.keys()
            .iter()
            .filter(|it| it.contains("pieces/"))
            .count()
    };
    a.put("app/web.service", unit("code", "MachineMetadata=name=b"));
    build(a, "app/code", "v1", 16 << 20);
    a.run("fleetctl apply app");
    wait_runs(b, "web.service", "v1");
    let first = pieces();
    assert!(first > 1);
    etcd.wait_quiet(secs(3));

    build(a, "app/code", "v2", 17 << 20);
    (a.fails("fleetctl apply app")
        .says("Artifact=code: it has 18 MiB"))
    .says("Use Artifact=URL, or turn TLS on");
    assert_eq!(count(a, "archives"), 1);

    let pki = lab.pki();
    for host in [a, b] {
        let name = host.name();
        pki.issue(name, &[host.ip()])
            .install(host, name, "/etc/fleet");
        let files =
            format!("api_certfile=/etc/fleet/{name}.pem\napi_keyfile=/etc/fleet/{name}.key");
        let conf = format!("metadata=name={name}\napi_cafile=/etc/fleet/ca.pem\n{files}");
        host.configure(etcd, &conf)
            .put(
                "/etc/systemd/system/fleet.socket.d/tcp.conf",
                "[Socket]\nListenStream=49153\n",
            )
            .run("systemctl daemon-reload; systemctl stop fleet; systemctl restart fleet.socket");
        host.wait_for("fleetctl list-machines");
    }
    a.wait_for("fleetctl health");
    a.run("fleetctl apply app");
    wait_runs(b, "web.service", "v2");
    assert_eq!(pieces(), first);

    a.run("rm app/web.service; fleetctl apply --prune --force app");
    wait_until("all is collected", || {
        pieces() + count(a, "archives") + count(b, "trees") == 0
    });
}

fn a_full_disk_on_the_last_machine_stops_nothing_on_the_first(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    b.small_disk(ROOT, 16);
    b.run("systemctl restart fleet");
    a.put("app/web.service", unit("code", "Global=true"));
    build(a, "app/code", "v1", 10);
    a.run("fleetctl apply app");
    let runs = || [a, b].map(|host| host.invocation_id("web.service"));
    let before = runs();

    b.fill_disk(ROOT);
    build(a, "app/code", "v2", 1 << 20);
    a.fails("fleetctl apply app").says("make room there");
    assert_eq!(runs(), before);
    b.free_disk(ROOT);
    a.run("fleetctl apply app");
    wait_runs(b, "web.service", "v2");
}
