//! Slices and handlers are loaded wherever their users run, and a mount waits beside its automount.

use fleet_lab::{Host, Lab, holds_for, previous_package, scenarios, secs, wait_eq, wait_until};

scenarios![
    #[main]
    companions_follow_their_users_through_a_scale_a_drain_and_a_failover,
    companions_that_come_later_reach_users_that_were_started_by_hand,
    a_oneshot_that_is_only_a_handler_runs_for_failures_alone,
    a_mount_is_only_loaded_beside_its_automount,
    #[long]
    a_slice_of_the_previous_release_spreads_with_nothing_restarted,
];

const SLICE: &str = "[Slice]\nTasksMax=100\n[X-Fleet]\nReadySec=0\n";
const ALERT: &str = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo %n >>/root/alerts'\n";

fn user(handler: &str, rules: &str) -> String {
    format!(
        "[Unit]\nOnFailure={handler}\n[Service]\nExecStart=/bin/sleep infinity\nSlice=shop.slice\n\
         [X-Fleet]\nReadySec=0\n{rules}\n"
    )
}

#[track_caller]
fn is_limited(host: &Host) -> bool {
    host.property("shop.slice", "TasksMax") == "100"
}

#[track_caller]
fn alerts(host: &Host) -> String {
    host.out("cat /root/alerts 2>/dev/null; true")
}

#[track_caller]
fn assert_kill_alerts(host: &Host, unit: &str, handler: &str) {
    host.run(format!("systemctl kill -s KILL {unit}"));
    wait_eq("the handlers that ran", handler, || alerts(host));
}

fn companions_follow_their_users_through_a_scale_a_drain_and_a_failover(lab: &Lab) {
    let cluster = lab.cluster(3);
    let [a, b, c] = cluster.hosts();
    b.put("shop/shop.slice", SLICE)
        .put("shop/alert@.service", ALERT);
    b.put(
        "shop/web@.service",
        user("alert@%p-%i.service", "Instances=1"),
    );
    b.run("fleetctl apply shop && fleetctl health");
    assert_eq!([a, b, c].map(is_limited), [true, false, false]);

    b.run("fleetctl scale web@ 2");
    assert_eq!([a, b, c].map(is_limited), [true, true, false]);

    b.run("fleetctl drain a");
    assert!(c.is_active("web@1.service") && is_limited(c));
    wait_until("a has no slice", || !is_limited(a));

    b.run("fleetctl undrain a");
    c.power_cut();
    a.wait_active("web@1.service");
    assert!(is_limited(a));
    b.wait_for("fleetctl health");
    assert_kill_alerts(a, "web@1.service", "alert@web-1.service");
}

fn companions_that_come_later_reach_users_that_were_started_by_hand(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("shop.slice", SLICE).put("alert@.service", ALERT);
    a.put("web.service", user("alert@%N.service", "Global=true"));
    a.run("fleetctl start web.service");
    let runs = || [a, b].map(|host| host.invocation_id("web.service"));
    let before = runs();

    a.run("fleetctl submit alert@.service && fleetctl start shop.slice");
    assert_eq!([a, b].map(is_limited), [true, true]);
    a.run("fleetctl health");
    a.run("fleetctl explain shop.slice").says("a unit there");

    a.run("fleetctl destroy shop.slice");
    assert_eq!([a, b].map(is_limited), [false, false]);
    assert_eq!(runs(), before);

    let drained = a.run("timeout 20 fleetctl drain a").says("Drained");
    assert!(!drained.text().contains("alert@"), "{}", drained.text());
    assert_kill_alerts(b, "web.service", "alert@web.service");
}

fn a_oneshot_that_is_only_a_handler_runs_for_failures_alone(lab: &Lab) {
    let a = lab.host("a");
    a.put("shop/alert.service", ALERT);
    a.put("shop/web.service", user("alert.service", ""));
    a.run("fleetctl apply shop");
    a.reboot().wait_active("web.service");
    assert_eq!(alerts(&a), "");

    a.run("fleetctl trigger alert");
    assert_eq!(a.out("cat alerts; rm alerts"), "alert.service");
    assert_kill_alerts(&a, "web.service", "alert.service");

    a.run("rm shop/web.service; fleetctl apply --prune shop && fleetctl health");
    holds_for(secs(1), "it does not run again", || {
        alerts(&a) == "alert.service"
    });
}

/// The lab has no autofs, so the automount itself is skipped.
fn a_mount_is_only_loaded_beside_its_automount(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, _] = cluster.hosts();
    let condition = "[Unit]\nConditionPathExists=/nowhere\n";
    a.put(
        "d/srv-share.automount",
        format!("{condition}[Automount]\nWhere=/srv/share\n"),
    );
    a.put(
        "d/srv-share.mount",
        "[Mount]\nWhat=tmpfs\nWhere=/srv/share\nType=tmpfs\n",
    );

    a.run("fleetctl apply d");

    assert!(a.is_loaded("srv-share.mount") && a.is_loaded("srv-share.automount"));
    assert!(cluster.running("srv-share.mount").is_empty());
}

fn a_slice_of_the_previous_release_spreads_with_nothing_restarted(lab: &Lab) {
    let image = lab.image().with_package(&previous_package());
    let cluster = lab.cluster_of(&image, &lab.etcd(), 2, |_| "agent_ttl=30s".into());
    let [a, b] = cluster.hosts();
    a.put("shop/shop.slice", SLICE)
        .put("shop/alert.service", ALERT);
    a.put("shop/web@.service", user("alert.service", "Instances=2"));
    a.run("fleetctl apply shop");
    let runs = || {
        let run = |unit| cluster.host_of(unit).invocation_id(unit);
        (
            ["web@1.service", "web@2.service"].map(run),
            [a, b].map(alerts),
        )
    };
    let before = runs();

    a.install_fleet();
    holds_for(secs(2), "one machine has the slice", || {
        is_limited(a) != is_limited(b)
    });
    b.install_fleet();

    wait_until("both have the slice", || is_limited(a) && is_limited(b));
    a.wait_for("fleetctl health");
    assert!(a.is_loaded("alert.service") && b.is_loaded("alert.service"));
    assert_eq!(runs(), before);
}
