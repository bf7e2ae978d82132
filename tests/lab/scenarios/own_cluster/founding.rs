//! `init` and `join`, when all goes well.

use super::{SLEEPER, assert_no_trace, machines, on, runs, start};
use fleet_lab::{Job, Lab, holds_for, scenarios, secs};

scenarios![
    #[main]
    three_bare_machines_become_a_secured_cluster,
    #[main]
    units_that_ran_alone_come_along_unrestarted,
    #[long]
    #[main]
    five_join_at_once,
    #[long]
    a_cluster_forms_on_chosen_addresses_of_ipv6,
    #[long]
    init_leaves_a_rollout_and_the_machines_own_etcd_alone,
    #[long]
    machines_of_the_previous_release_are_upgraded_and_joined,
    #[long]
    a_cluster_outlasts_a_reinstall_and_a_purge_leaves_nothing,
];

fn three_bare_machines_become_a_secured_cluster(lab: &Lab) {
    let [a, b, c] = machines(lab);
    let settings = a.read("/etc/fleet/fleet.conf");
    a.run("fleetd init");
    b.run(a.join_line(""));
    a.wait_members("a");
    c.spawn_with_input("fleetd join -", b.join_line("") + "\r\n")
        .wait()
        .succeeded();
    for host in [&a, &b, &c] {
        host.run("fleetctl health").says("Machines: 3 present");
        host.wait_members("a b c");
        assert_eq!(host.read("/etc/fleet/fleet.conf"), settings);
        assert_eq!(host.out("ps -o user:20= -C etcd"), "fleet-etcd");
    }
    start(&c, "everywhere", "Global=true");
    assert_eq!(runs(&[&a, &b, &c], "everywhere*").len(), 3);

    for port in [7420, 7421, 7422] {
        for scheme in ["http", "https"] {
            let url = format!("{scheme}://{}:{port}/version", a.ip());
            b.fails(format!("curl --fail --insecure -m 5 {url}"));
        }
    }
    let dump = b.run(format!("{} get --prefix ''", b.etcdctl(&a))).stdout;
    assert!(dump.contains("BEGIN CERTIFICATE") && !dump.contains("PRIVATE KEY"));
    let revision = format!(
        "{} endpoint status -w fields | grep '\"Revision'",
        a.etcdctl(&a)
    );
    let at_rest = a.run(&revision).text();
    holds_for(secs(3), "nothing is written", || {
        a.out(&revision) == at_rest
    });

    for host in [&a, &b, &c] {
        host.power_cut();
    }
    a.boot();
    a.wait_active("everywhere.service");
    b.boot();
    c.boot()
        .wait_for("fleetctl health")
        .says("Machines: 3 present");
}

fn units_that_ran_alone_come_along_unrestarted(lab: &Lab) {
    let [a, b] = machines(lab);
    for (host, name) in [(&a, "a"), (&b, "b")] {
        start(host, &format!("app-{name}"), "");
        start(host, &format!("app-fenced-{name}"), "Failover=fenced");
        start(host, "app-everywhere", "Global=true");
        start(host, "clash", "");
    }
    b.put("draft.service", SLEEPER)
        .run("fleetctl submit draft.service");
    let before = runs(&[&a, &b], "app-*");
    let history = a.run("fleetctl history app-a.service").stdout;
    a.run("fleetd init");
    assert_eq!(a.run("fleetctl history app-a.service").stdout, history);

    let line = a.join_line("");
    let refusal = b.fails(&line).says("both have clash.service;");
    assert!(!refusal.stderr.contains("app-"), "{refusal}");
    assert_no_trace(&b);
    b.run("fleetctl destroy clash.service");
    b.run(&line).says("Kept 4 units");
    a.run("fleetctl health").says("Machines: 2 present");
    a.run("fleetctl cat draft.service");
    holds_for(secs(3), "nothing restarts", || {
        runs(&[&a, &b], "app-*") == before
    });

    // They are the cluster's now.
    a.run("fleetctl drain b");
    assert!(a.is_active("app-b.service") && !b.is_active("app-b.service"));
}

fn five_join_at_once(lab: &Lab) {
    let hosts = lab.machines(7);
    let (first, late) = (&hosts[0], &hosts[6]);
    first.run("fleetd init");
    let line = first.join_line("--uses 5");
    let join = |(index, host): (usize, &fleet_lab::Host)| {
        host.put("/run/token", &line);
        let client = if index == 0 { "--no-store" } else { "" };
        host.spawn(format!("fleetd join --token-file /run/token {client}"))
    };
    let joins: Vec<Job> = hosts[1..6].iter().enumerate().map(join).collect();
    for join in joins {
        join.wait().succeeded();
    }
    first.run("fleetctl health").says("Machines: 6 present");
    let members = Vec::from_iter(hosts.iter().filter(|it| it.is_active("fleet-etcd.service")));
    assert!(
        members.len() == 3 && !members.contains(&&hosts[1]),
        "{members:?}"
    );
    first.wait_members(&Vec::from_iter(members.iter().map(|it| it.name())).join(" "));
    late.fails(&line).says("used up");
}

fn a_cluster_forms_on_chosen_addresses_of_ipv6(lab: &Lab) {
    let hosts = lab.machines(3);
    for (number, host) in (1..).zip(&hosts) {
        host.run(format!(
            "ip addr add fd77::{number}/64 dev eth0 nodad; ip addr add fd77::1:{number}/64 dev eth0 nodad"
        ));
    }
    hosts[0]
        .fails("fleetd init --address fd77::9")
        .says("fd77::1:1");
    hosts[0].run("fleetd init --address fd77::1");
    hosts[1].run(hosts[0].join_line("") + " --address fd77::2");
    hosts[2].run(hosts[0].join_line("") + " --address fd77::1:3");
    hosts[2].run("fleetctl health");
    let listed = hosts[1].out("fleetctl list-machines --no-legend --fields=ip | xargs");
    assert_eq!(listed, "fd77::1 fd77::2 fd77::1:3");
    assert!(hosts.iter().all(|it| it.is_active("fleet-etcd.service")));
    start(&hosts[0], "far", &on(&hosts[2]));
}

fn init_leaves_a_rollout_and_the_machines_own_etcd_alone(lab: &Lab) {
    let [a] = machines(lab);
    a.run("systemctl start etcd.service; etcdctl put theirs yes");
    let theirs = a.invocation_id("etcd.service");
    let version =
        |n| format!("{SLEEPER}Environment=VERSION={n}\n[X-Fleet]\nInstances=4\nReadySec=2\n");
    a.put("app/web@.service", version(1))
        .run("fleetctl apply app");
    a.put("app/web@.service", version(2))
        .run("fleetctl apply --no-block app");
    a.run("fleetd init");
    for number in 1..=4 {
        a.wait_property(&format!("web@{number}.service"), "Environment", "VERSION=2");
    }
    a.wait_for("fleetctl health");
    a.run("fleetctl rollback web@.service");
    assert_eq!(a.property("web@4.service", "Environment"), "VERSION=1");
    assert_eq!(a.invocation_id("etcd.service"), theirs);
    assert_eq!(a.out("etcdctl get --prefix '' --keys-only"), "theirs");
}

fn machines_of_the_previous_release_are_upgraded_and_joined(lab: &Lab) {
    let image = lab.image().with(&["etcd-server", "etcd-client"]);
    let image = image.with_package(&fleet_lab::previous_package());
    let [a, b] = ["a", "b"].map(|name| lab.boot(name, &image));
    for host in [&a, &b] {
        let unit = format!("app-{}.service", host.name());
        host.put(&unit, SLEEPER)
            .run(format!("fleetctl start {unit}"));
    }
    let before = runs(&[&a, &b], "app-*");
    a.run("cp /usr/bin/fleetctl old-fleetctl");
    a.install_fleet();
    b.install_fleet();
    a.found_cluster("", std::slice::from_ref(&b));
    a.wait_for("./old-fleetctl health").says("2 stored");
    assert_eq!(runs(&[&a, &b], "app-*"), before);
}

fn a_cluster_outlasts_a_reinstall_and_a_purge_leaves_nothing(lab: &Lab) {
    let [a] = machines(lab);
    a.run("fleetd init");
    start(&a, "app", "");
    let before = (runs(&[&a], "app*"), runs(&[&a], "fleet-etcd*"));
    a.install_fleet();
    a.run("fleetctl access add me --role read >me; fleetctl --credentials me health");
    assert_eq!((runs(&[&a], "app*"), runs(&[&a], "fleet-etcd*")), before);

    a.run("dpkg --remove fleet-node");
    assert_eq!(a.out("ss -Hltn 'sport >= 7420 and sport <= 7422'"), "");
    a.install_fleet();
    a.wait_for("fleetctl --credentials me health")
        .says("1 active");
    a.run("dpkg --purge fleet-node");
    assert_eq!(
        a.out("find /etc/systemd /var/lib -maxdepth 3 -name 'fleet*'"),
        ""
    );
}
