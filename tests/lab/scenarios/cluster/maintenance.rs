//! Drains, rebalances, changes of metadata, reservations, and moves after failures.

use fleet_lab::{Cluster, Host, Lab, holds_for, scenarios, secs, wait_eq, wait_until};

use super::evidence::{Run, active, never_twice, ran_on, runs_on, undisturbed, wait_running};
use super::{cluster, cluster_on, engine, instances, other_than, placed, service, short};

scenarios![
    #[main]
    a_drain_moves_one_instance_at_a_time_and_outlasts_a_reboot,
    a_drain_pauses_on_a_failure_and_outlives_its_client_and_leader,
    rebalance_and_set_metadata_do_what_their_dry_runs_say,
    rebalance_keeps_a_spread_beside_a_machine_with_many_pinned_units,
    reservations_and_failures_choose_the_machine,
    a_machine_on_its_own_can_be_drained,
];

/// Starts `units` on `host`, by keeping them off all others for a moment.
#[track_caller]
fn start_on(cluster: &Cluster, host: &Host, units: &str) {
    let others = cluster.hosts.iter().filter(|other| *other != host);
    let others = others.map(Host::name).collect::<Vec<_>>().join(" ");
    host.run(format!(
        "fleetctl drain {others}; fleetctl start {units}; fleetctl undrain {others}"
    ));
}

#[track_caller]
fn run_of(host: &Host, unit: &str) -> Run {
    let run = runs_on(host).into_iter().find(|run| run.unit == unit);
    run.unwrap_or_else(|| panic!("{unit} never ran on {}", host.name()))
}

fn a_drain_moves_one_instance_at_a_time_and_outlasts_a_reboot(lab: &Lab) {
    let cluster = cluster(lab, 2, "");
    let [a, b] = cluster.hosts();
    b.put("web@.service", placed("ReadySec=2"))
        .put(
            "side@.service",
            placed("MachineOf=web@%i.service\nReadySec=0"),
        )
        .put("picky.service", placed("MachineMetadata=name=b"))
        .put("keep-db.service", placed("Failover=no"))
        .put("keep-log.service", placed("Global=true"));
    start_on(
        &cluster,
        b,
        "web@1 web@2 side@1 side@2 picky keep-db keep-log",
    );
    a.wait_active("keep-log.service");
    let kept = active(&cluster, "keep-*");

    a.fails("fleetctl drain b")
        .says("Unit side@2.service moved from")
        .says("it is global")
        .says("Failover=no in keep-db.service")
        .says("Unit picky.service could not leave")
        .says("MachineMetadata=name=b excludes");
    // Until their `ReadySec=` is over, the units that stay need attention too.
    a.wait_for("fleetctl health | grep '1 thing needs attention'");
    a.fails("fleetctl health")
        .says("1 thing needs attention")
        .says("Drained: b (")
        .says("the drain is stuck")
        .says("7 launched, 7 active");
    a.run("fleetctl explain -n 0 picky").says("Drain: stuck");

    for unit in [
        "web@1.service",
        "web@2.service",
        "side@1.service",
        "side@2.service",
    ] {
        assert_eq!(cluster.running(unit), [a]);
    }
    // The first heartbeat may come late, so only half of ReadySec= is certain to show.
    let (arrived, left) = (run_of(a, "web@1.service"), run_of(b, "web@2.service"));
    assert!(left.last - arrived.first > 1.0, "{arrived:?} {left:?}");
    undisturbed(&cluster, "keep-*", &kept, secs(0));
    b.run("fleetctl destroy picky; fleetctl drain b")
        .says("Drained");
    a.run("fleetctl health").says("Drained: b (");

    b.reboot();
    b.wait_active("keep-db.service");
    b.wait_machines(2);
    b.fails("fleetctl start picky").says("being drained");
    b.run("fleetctl list-machines --fields=hostname,drained | grep -x 'b.*true'");
    a.run("fleetctl undrain b");
    b.wait_active("picky.service");
}

fn a_drain_pauses_on_a_failure_and_outlives_its_client_and_leader(lab: &Lab) {
    let cluster = cluster(lab, 2, "");
    let old = engine(&cluster);
    let new = other_than(&cluster, old);
    let needs_data = "ExecStartPre=/usr/bin/test -e /srv/data\n[X-Fleet]\nReadySec=1";
    old.put("web@.service", service(needs_data))
        .put("/srv/data", "");
    start_on(&cluster, old, "web@1 web@2 web@3");
    let waiting = wait_running(&cluster, "web@[23].service", 2);

    new.fails(format!("fleetctl drain {}", short(old)))
        .says("Unit web@1.service left")
        .says("web@1.service failed after it moved")
        .says("is paused");
    old.run("systemctl restart fleet");
    wait_until("the other machine leads", || engine(&cluster) == new);
    undisturbed(&cluster, "web@[23].service", &waiting, secs(2));

    new.put("/srv/data", "").run("fleetctl start web@1");
    ran_on(&cluster, "web@3.service", &[old, new]);
    assert!(run_of(new, "web@2.service").first < run_of(old, "web@3.service").last);
    never_twice(&cluster, 3);
}

fn rebalance_and_set_metadata_do_what_their_dry_runs_say(lab: &Lab) {
    let cluster = cluster(lab, 2, "metadata=role=web");
    let [a, b] = cluster.hosts();
    a.put(
        "web@.service",
        placed("MachineMetadata=role=web\nReadySec=0"),
    );
    start_on(&cluster, a, "web@1 web@2 web@3 web@4");
    let before = wait_running(&cluster, "web@*", 4);

    let moves = a.run("fleetctl rebalance --dry-run").stdout;
    assert_eq!(moves.matches("would move").count(), 2, "{moves}");
    a.run("fleetctl set-metadata --dry-run a role=db")
        .says("web@4.service would move");
    undisturbed(&cluster, "web@*", &before, secs(1));

    let done = b.run("fleetctl rebalance").stdout;
    assert_eq!(
        done,
        moves.replace("would move", "moved") + "Rebalanced by moving 2 units\n"
    );
    assert_eq!(
        (a.active_units("web@*").len(), b.active_units("web@*").len()),
        (2, 2)
    );
    a.run("fleetctl rebalance").says("No move");

    let shifts = a.run("fleetctl set-metadata a role= rack=7").stdout;
    assert_eq!(shifts.matches("will move").count(), 2, "{shifts}");
    wait_eq("the instances on b", 4, || b.active_units("web@*").len());
    a.run("fleetctl list-machines --fields=hostname,metadata | grep -x 'a.*[^,]rack=7'");
    a.fails("fleetctl set-metadata a 'r ack=7'")
        .says("use letters");
    a.fails("fleetctl drain nobody").says("list-machines");
}

fn rebalance_keeps_a_spread_beside_a_machine_with_many_pinned_units(lab: &Lab) {
    let cluster = cluster(lab, 3, "");
    let [a, b, c] = cluster.hosts();
    let gated = "ExecStartPre=/bin/sh -c 'while test -e /root/gate; do sleep 0.1; done'";
    let pinned = placed(&format!("MachineID={}", a.machine_id()));
    a.put("web@.service", service(gated))
        .put("pinned@.service", pinned);
    start_on(
        &cluster,
        a,
        &format!("web@1 web@2 {}", instances("pinned", 6)),
    );
    let others = [b, c].map(|host| host.put("gate", ""));
    let has_arrival = |host: &&Host| {
        !host
            .out("systemctl list-jobs --no-legend 'web@*'")
            .is_empty()
    };

    let rebalance = a.spawn("fleetctl rebalance");
    wait_until("the first move is half done", || {
        others.iter().any(has_arrival)
    });
    a.run("fleetctl start --no-block web@3");
    wait_until("web@3 is where the second would go", || {
        others.iter().all(has_arrival)
    });
    others.iter().for_each(|host| drop(host.run("rm gate")));
    let said = rebalance.wait();

    wait_running(&cluster, "web@*", 3);
    let spread = [a, b, c].map(|host| host.active_units("web@*").len());
    assert_eq!(spread, [1, 1, 1], "{said}");
    a.run("fleetctl rebalance").says("No move");
}

fn reservations_and_failures_choose_the_machine(lab: &Lab) {
    let cluster = cluster_on(lab, &lab.etcd(), 2, |host| match host.name() {
        "a" => "memory_capacity=1G".into(),
        _ => "memory_capacity=4G".into(),
    });
    let [a, b] = cluster.hosts();
    let crashing = "[Service]\nRestart=always\nExecStart=/bin/sh -c \
                    'echo >>/var/log/tries; test -e /srv/data && exec sleep infinity'\n\
                    [X-Fleet]\nMoveAfterFailures=3\n";
    a.put("big@.service", placed("ReserveMemory=2.5G"))
        .put("bad.service", placed("ReserveMemory=1GB"))
        .put("flaky.service", crashing);
    b.put("/srv/data", "");

    a.run("fleetctl start big@1");
    assert_eq!(cluster.running("big@1.service"), [b]);
    a.fails("fleetctl start big@2").says("at least 1G short");
    a.fails("fleetctl start bad").says("such as 512M");

    a.run("fleetctl start --no-block flaky");
    b.wait_active("flaky.service");
    assert!(a.read("/var/log/tries").len() >= 3);

    a.run("fleetctl destroy big@1");
    b.wait_active("big@2.service");
}

fn a_machine_on_its_own_can_be_drained(lab: &Lab) {
    let host = lab.host("solo");
    let sleeps =
        |rules: &str| format!("[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\n{rules}\n");
    let cores: u32 = host
        .out("getconf _NPROCESSORS_ONLN")
        .trim()
        .parse()
        .expect("a number");
    host.put("web@.service", sleeps(""))
        .put("db.service", sleeps("MachineMetadata=role=db"))
        .put("hot.service", sleeps(&format!("ReserveCPU={}", cores + 1)));
    host.run("fleetctl start web@1");
    host.fails("fleetctl start hot").says("at least 1 short");

    let id = short(&host);
    host.run(format!("fleetctl drain {id}"))
        .says("no other machine");
    host.run("systemctl restart fleet; fleetctl rebalance")
        .says("No move");
    host.fails("fleetctl start web@2").says("being drained");
    holds_for(secs(1), "only web@1 runs", || {
        host.active_units("web@*") == ["web@1.service"]
    });

    host.run(format!(
        "fleetctl undrain {id}; fleetctl start --no-block db"
    ));
    host.wait_active("web@2.service");
    host.run(format!("fleetctl set-metadata {id} role=db"))
        .says("db.service will go to");
    host.wait_active("db.service");
}
