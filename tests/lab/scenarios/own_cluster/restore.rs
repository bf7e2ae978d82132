//! `backup` and `restore`.

use super::{assert_no_trace, be_quick, forget, machines, on, runs, start};
use fleet_lab::{Host, Lab, holds_for, scenarios, secs};

scenarios![
    #[main]
    a_lost_quorum_is_restored_with_nothing_restarted,
    #[long]
    #[main]
    a_cluster_is_restored_onto_new_machines,
    #[long]
    old_members_that_come_back_give_way_to_the_restored_store,
    #[long]
    forgotten_members_that_come_back_form_no_second_cluster,
    #[long]
    #[main]
    the_last_member_is_backed_up_without_a_quorum,
    #[long]
    a_member_that_waits_for_a_silent_one_does_not_hold_a_restore_up,
];

#[track_caller]
fn back_up(from: &Host, to: &Host) {
    from.run("fleetd backup saved").says("as secret as root");
    assert_eq!(from.out("stat -c %a saved"), "600");
    to.put("backup", from.read("saved"));
}

fn a_lost_quorum_is_restored_with_nothing_restarted(lab: &Lab) {
    let [a, b, c, d] = machines(lab);
    a.found_cluster("", &[b.clone(), c.clone()]);
    start(&a, "app-c", &on(&c));
    back_up(&a, &c);
    // The backup knows neither this machine nor its unit.
    d.run(a.join_line(""));
    start(&d, "app-d", &on(&d));
    let before = runs(&[&c, &d], "app-*");
    c.fails("fleetd restore backup").says("still works");
    c.fails("head -c 2000 backup >short; fleetd restore short")
        .says("damaged");

    a.power_cut();
    b.power_cut();
    c.fails("fleetctl health").says("fleetd restore");
    c.run("fleetd restore backup").says(a.machine_id());
    c.wait_for("fleetctl accept-store 2>&1 | grep 'stops: app-d.service'");
    d.run("fleetctl start --no-block app-d.service; fleetctl accept-store --all");
    forget(&c, &a);
    forget(&c, &b);
    c.wait_for("fleetctl health").says("Machines: 2 present");
    c.wait_members("c");
    assert_eq!(runs(&[&c, &d], "app-*"), before);
    d.run("fleetctl restart app-c.service");
    assert_ne!(runs(&[&c, &d], "app-*"), before);
}

fn a_cluster_is_restored_onto_new_machines(lab: &Lab) {
    let [a, b, c, client, x, y, z] = machines(lab);
    be_quick(&[&a, &b, &c, &client, &x, &y, &z]);
    a.found_cluster("", &[b.clone(), c.clone()]);
    start(&a, "app-movable", "");
    client.run(a.join_line("") + " --no-store");
    start(&a, "app-client", &on(&client));
    x.put("ci", a.run("fleetctl access add ci --role read").stdout);
    back_up(&b, &x);
    let before = runs(&[&client], "app-*");
    for member in [&a, &b, &c] {
        member.cut_from(x.ip());
    }
    x.fails("fleetd restore backup").says("still works");
    assert_no_trace(&x);

    for host in [&a, &b, &c] {
        host.power_cut();
    }
    x.run("fleetd restore - <backup");
    x.run("fleetctl accept-store --all")
        .says("stays: app-client.service");
    for host in [&y, &z] {
        host.run(x.join_line(""));
    }
    for host in [&a, &b, &c] {
        forget(&x, host);
    }
    z.wait_members("e f g");
    z.wait_for("fleetctl health").says("Machines: 4 present");
    assert_eq!(runs(&[&client, &x, &y, &z], "app-movable*").len(), 1);
    assert_eq!(runs(&[&client], "app-client*"), before);
    // The authority is the same, and this file knows the machine that is left.
    x.run("fleetctl --credentials ci list-units")
        .says("app-movable");
}

fn old_members_that_come_back_give_way_to_the_restored_store(lab: &Lab) {
    let [a, b, c] = machines(lab);
    a.found_cluster("", &[b.clone(), c.clone()]);
    start(&a, "app-b", &on(&b));
    back_up(&a, &a);
    let before = runs(&[&b], "app-*");
    a.cut();
    a.run("fleetd restore backup");
    start(&a, "later", &on(&a));
    b.run("fleetctl list-machines");

    a.heal();
    for host in [&b, &c] {
        host.run("systemctl restart fleet");
    }
    a.wait_machines(3);
    a.wait_for("fleetctl accept-store --all | grep Accepted");
    for host in [&a, &b, &c] {
        host.wait_members("a b c");
        host.wait_for("fleetctl health");
        host.run("fleetctl cat later.service");
    }
    holds_for(secs(3), "nothing restarts", || {
        runs(&[&b], "app-*") == before
    });
}

fn the_last_member_is_backed_up_without_a_quorum(lab: &Lab) {
    let [a, b, c] = machines(lab);
    a.found_cluster("", &[b.clone(), c.clone()]);
    c.run("fleetd backup earlier");
    start(&c, "app", &on(&c));
    let before = runs(&[&c], "app*");
    a.power_cut();
    b.power_cut();
    c.fails("fleetd backup earlier").says("another name");
    c.run("fleetd backup last").says("1 unit").says("may lack");
    c.wait_active("fleet-etcd.service");
    assert_eq!(c.out("ls /var/lib/fleet-etcd | wc -l"), "1");

    // It has not harmed the member.
    b.boot().wait_for("fleetctl token");
    b.power_cut();
    c.wait_for("! fleetctl token");
    c.run("fleetd restore last; fleetctl accept-store --all");
    c.run("fleetctl cat app.service");
    assert_eq!(runs(&[&c], "app*"), before);
}

fn forgotten_members_that_come_back_form_no_second_cluster(lab: &Lab) {
    let [a, b, c] = machines(lab);
    be_quick(&[&a, &b, &c]);
    a.found_cluster("", &[b.clone(), c.clone()]);
    start(&a, "app", "");
    let before = runs(&[&a], "app*");
    back_up(&a, &a);
    b.power_cut();
    c.power_cut();
    a.run("fleetd restore backup; fleetctl accept-store --all");
    forget(&a, &b);
    forget(&a, &c);

    for host in [&b, &c] {
        host.power_on();
    }
    for host in [&b, &c] {
        host.wait_for("journalctl -b -u fleet | grep 'store was restored'");
        host.wait_inactive("fleet-etcd.service");
    }
    holds_for(secs(15), "it runs once", || {
        runs(&[&a, &b, &c], "app*") == before
    });
    for host in [&b, &c] {
        host.run(a.join_line("")).says("has joined");
    }
    c.wait_members("a b c");
    c.wait_for("fleetctl health");
}

/// etcd's leader asks each member for its version every 4 s, and does not stop before the answer.
fn a_member_that_waits_for_a_silent_one_does_not_hold_a_restore_up(lab: &Lab) {
    let [a, b, c] = machines(lab);
    a.found_cluster("", &[b.clone(), c.clone()]);
    start(&a, "app", &on(&a));
    back_up(&a, &a);
    let before = runs(&[&a], "app*");
    let is_undisturbed = || runs(&[&a], "app*") == before;
    // By then the leader has a connection to ask on, which the cut leaves open.
    holds_for(secs(5), "it runs on", is_undisturbed);
    b.cut();
    holds_for(secs(5), "it runs on", is_undisturbed);
    c.cut();

    a.run("fleetd restore backup; fleetctl accept-store --all");
    a.wait_members("a");
    assert!(is_undisturbed());
}
