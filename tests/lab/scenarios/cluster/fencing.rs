//! `Failover=fenced`: systemd itself stops the units of a machine that is cut off.

use fleet_lab::{Lab, holds_for, quote, scenarios, secs, wait_until};

use super::evidence::{never_twice, ran_on, undisturbed, wait_running};
use super::{cluster, placed, service};

scenarios![
    #[main]
    a_fenced_unit_never_runs_twice_though_all_else_hangs,
    #[main]
    fenced_units_stop_without_etcd_and_return_with_it,
    #[long]
    a_fenced_unit_returns_when_its_frozen_agent_wakes,
    another_cluster_keeps_no_fenced_unit_alive,
    a_shutdown_does_not_wait_for_the_fence,
    locks_of_a_plain_user_hold_up_neither_renewals_nor_the_agents_start,
];

const LEASE: &str = "fleet-lease.service";

/// Does all that a unit can to stay alive.
const STUBBORN: &str = "\
ExecStop=/usr/local/bin/beat %n
ExecStopPost=-/usr/local/bin/beat %n
ExecStopPost=-/usr/local/bin/beat %n
TimeoutStopSec=infinity
Restart=always
[X-Fleet]
Failover=fenced";

fn a_fenced_unit_never_runs_twice_though_all_else_hangs(lab: &Lab) {
    let cluster = cluster(lab, 2, "agent_ttl=12s\nfence_grace=2s");
    let [a, b] = cluster.hosts();
    // One member fences its group. This one stops at once, but leaves its process behind.
    let side = r"side@x\x2dy.service";
    b.put("db.service", service(STUBBORN)).put(
        "side@.service",
        service("KillMode=none\n[X-Fleet]\nMachineOf=db.service"),
    );
    b.run(format!("fleetctl start db {}", quote(side)));
    ran_on(&cluster, "db.service", &[a]);
    ran_on(&cluster, side, &[a]);

    a.cut();
    a.run(format!(
        "systemctl kill --signal=STOP fleet.service {LEASE}; systemctl stop dbus.socket dbus"
    ));
    let unrest = a.spawn(
        "while :; do for verb in daemon-reload daemon-reexec; do
             sleep 1; systemctl $verb; systemctl start --no-block db.service
         done; done",
    );

    ran_on(&cluster, "db.service", &[a, b]);
    ran_on(&cluster, side, &[a, b]);
    drop(unrest);
    never_twice(&cluster, 2);
    assert!(a.journal(LEASE).contains("Watchdog timeout"));
    assert!(a.journal("db.service").contains("outlasted fence_grace"));

    a.run("systemctl start dbus; systemctl kill --signal=CONT fleet.service");
    a.heal();
    wait_until("the old machine has let go", || !a.is_loaded("db.service"));
    ran_on(&cluster, "db.service", &[a, b]);
    never_twice(&cluster, 2);
}

fn fenced_units_stop_without_etcd_and_return_with_it(lab: &Lab) {
    // No wait here is long enough for this grace.
    let cluster = cluster(lab, 1, "agent_ttl=12s\nfence_grace=10m");
    let [a] = cluster.hosts();
    let tidy = "ExecStop=/bin/sh -c 'sleep 1; touch /run/tidied'\n[X-Fleet]\nFailover=fenced";
    a.put("db.service", service(tidy))
        .put("web.service", service(""));
    a.run("fleetctl start db web");
    let db = wait_running(&cluster, "db.service", 1);
    let web = wait_running(&cluster, "web.service", 1);
    a.run("systemctl restart fleet; systemctl daemon-reexec; systemctl daemon-reload");
    undisturbed(&cluster, "db.service", &db, secs(10));

    cluster.etcd.kill();

    a.wait_property(LEASE, "ActiveState", "failed");
    assert!(a.exists("/run/tidied"), "its stop was cut short");
    // More often than systemd's start limit allows.
    for _ in 0..6 {
        a.fails("systemctl start db.service");
    }
    holds_for(secs(1), "it stays down", || !a.is_active("db.service"));
    a.run("fleetctl list-units --fields=unit,reason")
        .says("it is fenced");

    cluster.etcd.start();

    ran_on(&cluster, "db.service", &[a, a]);
    undisturbed(&cluster, "web.service", &web, secs(0));
}

fn a_fenced_unit_returns_when_its_frozen_agent_wakes(lab: &Lab) {
    let cluster = cluster(lab, 1, "fence_grace=2s");
    let [a] = cluster.hosts();
    let slow = "ExecStop=/bin/sleep 0.5\n[X-Fleet]\nFailover=fenced\nReadySec=0";
    a.put("db.service", service(slow)).run("fleetctl start db");

    // The agent gets all of systemd's news at once, and its threads race to act on it.
    for _ in 0..10 {
        a.wait_for("fleetctl health");
        a.run("systemctl kill --signal=STOP fleet.service");
        a.wait_property(LEASE, "ActiveState", "failed");
        a.wait_inactive("db.service");
        a.run("systemctl kill --signal=CONT fleet.service");

        a.wait_active("db.service");
    }
}

fn another_cluster_keeps_no_fenced_unit_alive(lab: &Lab) {
    let cluster = cluster(lab, 2, "agent_ttl=12s\nfence_grace=2s");
    let [a, b] = cluster.hosts();
    b.put("db.service", placed("Failover=fenced"));
    b.run("fleetctl start db");
    ran_on(&cluster, "db.service", &[a]);

    a.run("echo etcd_key_prefix=/mistyped/ >>/etc/fleet/fleet.conf; systemctl restart fleet");

    ran_on(&cluster, "db.service", &[a, b]);
    never_twice(&cluster, 1);
}

fn a_shutdown_does_not_wait_for_the_fence(lab: &Lab) {
    let cluster = cluster(lab, 2, "agent_ttl=10m\nfence_grace=10m");
    let [a, b] = cluster.hosts();
    let tidy = "ExecStop=/usr/local/bin/beat %n 10\nExecStop=/bin/touch /root/tidied";
    // A socket stops late in a shutdown, after the lease unit.
    let socket = "[Socket]\nListenStream=/run/db.sock\n[X-Fleet]\nMachineOf=db.service\n";
    b.put(
        "db.service",
        placed("Failover=fenced") + "[Service]\n" + tidy,
    )
    .put("db.socket", socket);
    b.run("fleetctl load db.service db.socket; fleetctl start db.socket; fleetctl start db");
    ran_on(&cluster, "db.service", &[a]);

    a.shut_down();

    assert!(a.exists("/root/tidied"), "its stop was cut short");
    let journal = a
        .on_disk("journalctl -q -o cat -D /var/log/journal _PID=1")
        .stdout;
    assert!(journal.contains(&format!("Stopped {LEASE}")), "{journal}");
    assert!(!journal.contains("ordering cycle"), "{journal}");
}

fn locks_of_a_plain_user_hold_up_neither_renewals_nor_the_agents_start(lab: &Lab) {
    let cluster = cluster(lab, 1, "agent_ttl=12s\nfence_grace=2s");
    let [a] = cluster.hosts();
    a.put("db.service", service("[X-Fleet]\nFailover=fenced"))
        .run("fleetctl start db");
    let db = wait_running(&cluster, "db.service", 1);

    // It waits for each lock, so it gets the agent's own when the agent stops.
    let squat = "for path in $(find /run/fleet /etc/fleet -readable -type d,f); do
        flock $path sleep infinity &
    done; wait";
    a.put_executable("/usr/local/bin/squat", format!("#!/bin/sh\n{squat}\n"));
    a.run("systemd-run --unit=squat --uid=nobody /usr/local/bin/squat");
    a.wait_for("flock --nonblock /run/fleet/fence true || exit 0; exit 1");
    undisturbed(&cluster, "db.service", &db, secs(12));
    a.run("systemctl restart fleet; fleetctl restart db");
}
