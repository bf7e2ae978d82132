//! Machines that go, and the seats that they leave.

use super::{assert_no_trace, be_quick, forget, machines, on, runs, start};
use fleet_lab::{Lab, scenarios, secs, wait_until};

scenarios![
    #[main]
    the_cluster_outlives_its_first_machine_and_a_fourth_takes_the_seat,
    #[main]
    machines_leave_one_by_one_down_to_the_last,
    #[long]
    nothing_is_removed_that_the_quorum_needs,
    #[long]
    a_learner_that_cannot_start_is_passed_over,
    #[long]
    a_rolling_reboot_keeps_the_quorum,
];

fn the_cluster_outlives_its_first_machine_and_a_fourth_takes_the_seat(lab: &Lab) {
    let [a, b, c, d] = machines(lab);
    be_quick(&[&a, &b, &c, &d]);
    a.found_cluster("", &[b.clone(), c.clone()]);
    start(&b, "app-1", "");
    start(&b, "app-2", &on(&b));
    assert!(a.is_active("app-1.service"));
    let before = runs(&[&b], "app-2*");

    a.power_cut();
    d.run(b.wait_for("fleetctl token").text());
    d.fails("fleetctl health").says("forget-machine");
    assert!(!d.is_active("fleet-etcd.service"));
    forget(&b, &a);
    d.wait_members("b c d");
    d.wait_for("fleetctl health").says("Machines: 3 present");
    assert_eq!(runs(&[&b, &c, &d], "app-1*").len(), 1);

    a.boot();
    a.wait_for("systemctl status fleet | grep 'if this machine was removed'");
    for member in [&b, &c, &d] {
        a.fails(format!(
            "{} --command-timeout 1s --dial-timeout 1s get meta",
            a.etcdctl(member)
        ));
        b.run(format!("{} get meta", b.etcdctl(member)));
    }
    b.run("fleetctl health").says("Machines: 3 present");
    a.run(c.join_line(""));
    a.run("fleetctl accept-store --all --force");
    a.wait_for("fleetctl health").says("Machines: 4 present");
    wait_until("its old member is gone", || {
        !a.exists("/var/lib/fleet-etcd")
    });

    // Each has learnt of the new member.
    c.power_cut();
    b.wait_for("fleetctl token");
    b.run("systemctl restart fleet");
    start(&d, "app-3", &on(&b));
    assert_eq!(runs(&[&b], "app-2*"), before);
}

fn machines_leave_one_by_one_down_to_the_last(lab: &Lab) {
    let [a, b, c, d] = machines(lab);
    a.found_cluster("", &[b.clone(), c.clone(), d.clone()]);
    start(&a, "app", "");
    start(&a, "everywhere", "Global=true");
    start(&a, "pinned", &on(&a));
    let global = runs(&[&d], "everywhere*");
    a.fails("fleetd leave")
        .says("pinned.service")
        .says("--force");
    assert!(a.is_active("app.service"));
    a.run("fleetctl destroy pinned.service; cp -a /var/lib/fleet/cluster kept");

    a.run("fleetd leave");
    assert_no_trace(&a);
    assert!(!a.is_active("everywhere.service") && !a.is_active("app.service"));
    b.run("fleetctl health").says("Machines: 3 present");
    b.wait_members("b c d");
    let with_old_key = a.etcdctl(&b).replace("/var/lib/fleet/cluster", "kept");
    a.fails(format!(
        "{with_old_key} --command-timeout 1s --dial-timeout 1s get meta"
    ));

    b.run("fleetd leave");
    c.wait_members("c d");
    c.run("fleetd leave");
    d.wait_members("d");
    let app = runs(&[&d], "app*");
    d.fails("fleetd leave").says("only machine");
    d.run("fleetd leave --force").says("Kept 2 units");
    d.wait_for("fleetctl health").says("embedded store");
    assert_eq!(
        (runs(&[&d], "app*"), runs(&[&d], "everywhere*")),
        (app, global)
    );

    // The only member hands its seat on.
    a.found_cluster("", std::slice::from_ref(&d));
    a.run("fleetd leave");
    d.wait_members("d");
    d.run("fleetctl health").says("Machines: 1 present");
}

fn nothing_is_removed_that_the_quorum_needs(lab: &Lab) {
    let [a, b, c, client] = machines(lab);
    be_quick(&[&a, &b, &c, &client]);
    a.run("fleetd init");
    client.run(a.join_line("") + " --no-store");
    a.fails("fleetd leave --force").says("only member");
    for host in [&b, &c] {
        host.run(a.join_line(""));
    }
    c.run("systemctl stop fleet-etcd");
    b.fails("fleetd leave --force")
        .says("lose its quorum")
        .says(c.ip());
    a.fails("fleetctl forget-machine b").says("fleetd leave");
    b.run("systemctl stop fleet.socket fleet.service");
    a.wait_machines(3);
    a.fails("fleetctl forget-machine b").says("lose its quorum");
    a.wait_members("a b c");

    a.run("systemctl stop fleet-etcd");
    b.fails("fleetd leave --force").says("regain its quorum");
    a.run("systemctl start fleet-etcd");
    b.run("systemctl start fleet");
    c.run("systemctl start fleet-etcd");
    a.wait_for("fleetctl health").says("Machines: 4 present");
    client.cut();
    client.fails("fleetd leave").says("--force");
    client.run("fleetd leave --force").says("forget-machine");
    assert_no_trace(&client);
}

fn a_learner_that_cannot_start_is_passed_over(lab: &Lab) {
    let [a, b, c, d] = machines(lab);
    a.found_cluster("", std::slice::from_ref(&b));
    b.run("rm /usr/bin/etcd");
    let line = a.join_line("--uses 2");
    let joins = [c.spawn(&line), d.spawn(&line)];
    a.wait_members("? a");
    a.fails("fleetctl health").says("b (");
    start(&a, "meanwhile", "");
    for join in joins {
        join.wait_within(secs(120)).succeeded();
    }
    a.wait_members("a c d");
    a.wait_for("fleetctl health");
    b.wait_inactive("fleet-etcd.service");
}

fn a_rolling_reboot_keeps_the_quorum(lab: &Lab) {
    let hosts = lab.own_cluster(3);
    start(&hosts[0], "app", "");
    hosts[0].run(
        "fleetctl reboot --all --no-block --before 'until [ -e /var/tmp/go ]; do sleep 0.1; done'",
    );
    hosts[2].fails("fleetd leave").says("rolling reboot");
    for host in &hosts {
        host.put("/var/tmp/go", "");
    }
    for _ in &hosts {
        let mut off = None;
        fleet_lab::wait_within(secs(120), "a machine goes down", || {
            off = hosts.iter().find(|host| !host.is_on());
            off.is_some()
        });
        let other = hosts.iter().find(|host| host.is_on());
        other
            .expect("one goes at a time")
            .run("fleetctl list-units")
            .says("app.service");
        off.expect("just waited for").boot();
    }
    hosts[0].wait_for("fleetctl health");
    hosts[0].wait_members("a b c");
}
