//! A machine that cannot act says so, gives back what it cannot take, and recovers by itself.

use super::{AGENT, Published, SLEEPER, pinned_to, service};
use fleet_lab::{Host, Lab, holds_for, scenarios, secs, wait_eq, wait_until};

scenarios![
    #[main]
    a_full_disk_makes_a_machine_unfit_until_there_is_room,
    a_full_machine_still_lets_a_copy_go,
    a_machine_without_dbus_is_unfit_and_vouches_for_nothing,
    a_unit_that_was_fenced_unseen_comes_back,
];

const STATE: &str = "/var/lib/fleet";

/// The agent is not told, and has not had to write since.
#[track_caller]
fn fill_disk(host: &Host) {
    host.run("systemctl stop fleet.socket fleet.service");
    host.small_disk(STATE, 4);
    host.run("systemctl start fleet.socket fleet.service");
    host.wait_for("fleetctl list-machines");
    host.fill_disk(STATE);
}

fn a_full_disk_makes_a_machine_unfit_until_there_is_room(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let version = |n| service("/bin/sleep infinity", &format!("Environment=V={n}"), 0);
    a.put("web.service", version(1))
        .put("other.service", version(1));
    a.run("fleetctl start web other");
    let run = a.invocation_id("web.service");
    fill_disk(a);

    wait_until("it is unfit", || cluster.unfit(a).contains("No space left"));
    a.run("fleetctl machines").says(" unfit");
    a.put("web.service", version(2))
        .fails("fleetctl start --replace web");
    wait_until("its status line says so", || {
        a.property(AGENT, "StatusText").starts_with("Unfit: ")
    });
    assert_eq!(cluster.readiness(a, "other.service"), "ready");

    // A new agent finds out by itself, and the old version has run all along.
    a.run("systemctl restart fleet");
    a.wait_for("fleetctl list-machines");
    wait_until("it is unfit", || cluster.unfit(a).contains("No space left"));
    assert_eq!(a.invocation_id("web.service"), run);

    a.free_disk(STATE);
    wait_eq("its trouble", "", || cluster.unfit(a));
    a.wait_property("web.service", "Environment", "V=2");
    cluster.wait_readiness(a, "web.service", "ready");
    assert!(
        !cluster
            .verdicts(a, "web.service")
            .contains(&"unhealthy".into())
    );

    // Each trial write would change the folder's time.
    let written = || a.out("stat -c %y /var/lib/fleet/snapshot /run/fleet/ledger");
    let before = written();
    holds_for(secs(3), "a fit machine tries nothing", || {
        written() == before
    });
}

fn a_full_machine_still_lets_a_copy_go(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [good, full] = cluster.hosts();
    let anywhere = format!("{SLEEPER}[X-Fleet]\nMachineMetadata=takes=yes\n");
    let takes = |host: &Host, word| {
        good.run(format!(
            "fleetctl set-metadata {} takes={word}",
            host.machine_id()
        ));
    };
    takes(full, "yes");
    good.put("old.service", &anywhere)
        .put("new.service", &anywhere);
    good.put(
        "busy@.service",
        format!("{SLEEPER}[X-Fleet]\n{}", pinned_to(good)),
    );
    good.run("fleetctl start old busy@1 busy@2 busy@3");
    takes(good, "yes");
    fill_disk(full);

    // Until it has noticed, the emptier machine gets it first, and cannot take it.
    good.run("fleetctl start --no-block new");
    good.wait_active("new.service");
    assert!(cluster.unfit(full).contains("No space left"));
    assert!(!full.is_loaded("new.service"));

    // This one stays in the snapshot, but nothing can start it there.
    takes(full, "no");
    good.wait_active("old.service");
    assert!(!full.is_active("old.service"));
    full.fails("systemctl start old.service");

    full.free_disk(STATE);
    wait_until("it has gone", || !full.is_loaded("old.service"));
}

fn a_machine_without_dbus_is_unfit_and_vouches_for_nothing(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    a.put("web.service", service("/bin/sleep infinity", "", 0))
        .put("new.service", SLEEPER);
    a.run("fleetctl start web");
    let run = a.invocation_id("web.service");

    a.run("systemctl mask --runtime --now dbus.socket dbus.service");
    a.run("fleetctl start --no-block new");
    wait_until("it is unfit", || {
        cluster.unfit(a).contains("systemd-trouble")
    });
    cluster.wait_readiness(a, "web.service", "unknown");
    a.run("fleetctl destroy new");

    a.run("systemctl unmask --runtime dbus.socket dbus.service; systemctl start dbus");
    wait_eq("its trouble", "", || cluster.unfit(a));
    cluster.wait_readiness(a, "web.service", "ready");
    assert!(
        !cluster
            .verdicts(a, "web.service")
            .contains(&"unhealthy".into())
    );
    assert_eq!(a.invocation_id("web.service"), run);
}

fn a_unit_that_was_fenced_unseen_comes_back(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 1, |_| "agent_ttl=6s\nfence_grace=1s".into());
    let [a] = cluster.hosts();
    let fenced = service("/bin/sleep infinity", "", 0) + "Failover=fenced\n";
    a.put("db.service", fenced).run("fleetctl start db");

    // The lease is in order again before the agent can ask systemd what has happened.
    a.run("systemctl mask --runtime --now dbus.socket dbus.service");
    a.cut();
    a.wait_inactive("db.service");
    a.heal();
    a.wait_for("fleetctl list-machines");
    a.run("systemctl unmask --runtime dbus.socket dbus.service; systemctl start dbus");

    a.wait_active("db.service");
    cluster.wait_readiness(a, "db.service", "ready");
    assert!(
        !cluster
            .verdicts(a, "db.service")
            .contains(&"unhealthy".into())
    );
}
