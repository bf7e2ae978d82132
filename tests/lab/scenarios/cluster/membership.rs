//! Joining a cluster and staying in it.

use fleet_lab::{AGENT_TTL, EtcdOptions, Lab, holds_for, scenarios, secs, wait_until};

use super::evidence::{ran_on, undisturbed, wait_running};
use super::{cluster, cluster_on, instances, placed, service};

scenarios![
    #[main]
    a_machine_joins_as_the_manual_says,
    restarting_agents_moves_nothing,
    a_second_machine_with_the_same_id_is_refused,
    a_quick_reboot_is_not_taken_for_a_second_machine,
    #[main]
    etcd_may_ask_for_tls_and_a_password,
    an_idle_cluster_writes_nothing,
];

fn a_machine_joins_as_the_manual_says(lab: &Lab) {
    let cluster = cluster(lab, 1, "");
    let [a] = cluster.hosts();
    let sleeper = "[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\n";
    a.put("all.service", format!("{sleeper}Global=true\n")).put(
        "ssd.service",
        format!("{sleeper}MachineMetadata=disk=ssd\n"),
    );
    a.run("fleetctl start all; fleetctl start --no-block ssd");
    let new = lab.host("new");

    let conf = format!(
        "etcd_servers={}\nmetadata=disk=ssd\n",
        cluster.etcd.urls().join(",")
    );
    new.put("/etc/fleet/fleet.conf", conf);
    new.run("systemctl enable fleet && systemctl restart fleet");

    new.wait_active("all.service");
    new.wait_active("ssd.service");
    a.run("fleetctl list-machines")
        .says(new.ip())
        .says("disk=ssd");
    new.run("fleetctl destroy all");
    assert!(!a.is_active("all.service"));
}

fn restarting_agents_moves_nothing(lab: &Lab) {
    let cluster = cluster(lab, 3, "");
    let [a, _, _] = cluster.hosts();
    a.put("web@.service", service(""));
    a.run(format!("fleetctl start {}", instances("web", 6)));
    let before = wait_running(&cluster, "web@*", 6);

    for restart in ["restart", "kill --signal=KILL"] {
        for host in &cluster.hosts {
            let old = host.invocation_id("fleet.service");
            host.run(format!("systemctl {restart} fleet.service"));
            wait_until("a new agent runs", || {
                host.is_active("fleet.service") && host.invocation_id("fleet.service") != old
            });
        }
    }

    undisturbed(&cluster, "web@*", &before, AGENT_TTL + secs(3));
    a.run("fleetctl start web@7 web@8 web@9");
    for host in &cluster.hosts {
        assert_eq!(host.active_units("web@*").len(), 3, "on {host:?}");
    }
}

fn a_second_machine_with_the_same_id_is_refused(lab: &Lab) {
    let cluster = cluster(lab, 1, "");
    let [a] = cluster.hosts();
    a.put("web.service", placed("Global=true"))
        .run("fleetctl start web");
    let before = wait_running(&cluster, "web.service", 1);
    let twin = lab.add_host("twin", &lab.image().with_fleet());
    // As a copy of the running machine's disk would have them.
    for file in ["/etc/machine-id", "/var/lib/fleet/membership"] {
        twin.put(file, a.read_bytes(file));
    }

    twin.configure(&cluster.etcd, "").boot();

    let refusal = twin.wait_for("journalctl -u fleet | grep /etc/machine-id");
    refusal.says(a.ip());
    // The first machine keeps its place even while its agent restarts.
    a.run("systemctl restart fleet");
    holds_for(AGENT_TTL + secs(2), "the twin gets no unit", || {
        !twin.is_loaded("web.service")
    });
    assert_eq!(
        a.out("fleetctl list-machines --no-legend --fields=ip"),
        a.ip()
    );
    undisturbed(&cluster, "web.service", &before, secs(0));

    twin.run("rm /etc/machine-id; systemd-id128 new >/etc/machine-id");
    twin.reboot();
    a.wait_machines(2);
}

fn a_quick_reboot_is_not_taken_for_a_second_machine(lab: &Lab) {
    // No wait here is long enough for the old lease to lapse.
    let cluster = cluster(lab, 2, "agent_ttl=10m");
    let [a, b] = cluster.hosts();
    b.put("web.service", service("")).run("fleetctl start web");
    ran_on(&cluster, "web.service", &[a]);

    a.power_cut().boot();

    ran_on(&cluster, "web.service", &[a, a]);
    // Whichever of the two ran the engine, it works again.
    b.power_cut().boot();
    b.put("new@.service", service(""))
        .run("fleetctl start new@1 new@2");
    assert_eq!(a.active_units("new@*").len(), 1);
}

fn etcd_may_ask_for_tls_and_a_password(lab: &Lab) {
    let etcd = lab.etcd_with(EtcdOptions {
        tls: true,
        ..EtcdOptions::default()
    });
    for step in [
        "user add root:secret",
        "user grant-role root root",
        "role add fleet",
        "role grant-permission fleet --prefix=true readwrite /_coreos.com/fleet/",
        "user add fleet:sesame",
        "user grant-role fleet fleet",
        "auth enable",
    ] {
        etcd.ctl(&step.split(' ').collect::<Vec<_>>());
    }
    let cluster = cluster_on(lab, &etcd, 2, |host| {
        let credential = "[Service]\nLoadCredential=etcd_password:/etc/fleet/etcd-password\n";
        host.put("/etc/fleet/etcd-password", "sesame\n").put(
            "/etc/systemd/system/fleet.service.d/password.conf",
            credential,
        );
        "etcd_username=fleet".into()
    });
    let [a, b] = cluster.hosts();
    a.put("web@.service", service(""))
        .run("fleetctl start web@1 web@2");
    assert_eq!(b.active_units("web@*").len(), 1);

    b.put("/etc/fleet/etcd-password", "wrong\n")
        .run("systemctl restart fleet");
    b.fails("fleetctl destroy web@1").says("etcd_password");

    b.put("/etc/fleet/etcd-password", "sesame\n");
    let stranger = std::fs::read(lab.pki().dir().join("ca.pem")).expect("an authority");
    b.put("/etc/fleet/tls/ca.pem", stranger)
        .run("systemctl restart fleet");
    b.fails("fleetctl destroy web@1").says("etcd_cafile");

    // Certificates are read anew without a restart.
    etcd.conf_for(b);
    b.wait_for("fleetctl destroy web@1 web@2");
    wait_running(&cluster, "web@*", 0);
}

fn an_idle_cluster_writes_nothing(lab: &Lab) {
    let cluster = cluster(lab, 3, "");
    let [a, _, _] = cluster.hosts();
    a.put("web@.service", service(""))
        .put("all.service", placed("Global=true"))
        .put("fenced.service", placed("Failover=fenced"))
        .put("pending.service", placed("MachineMetadata=name=nobody"));
    let empty = cluster.etcd.revision();
    a.run(format!("fleetctl start all fenced {}", instances("web", 6)));
    a.fails("fleetctl start pending");
    // Each copy is reported once more, when `ReadySec=` is over.
    cluster.etcd.wait_quiet(secs(7));

    let revision = cluster.etcd.revision();
    assert!(revision > empty);
    a.run("fleetctl list-units; fleetctl list-machines; systemctl daemon-reload");
    std::thread::sleep(2 * AGENT_TTL);
    assert_eq!(cluster.etcd.revision(), revision);
}
