//! The cluster's key, as machines come and go.

use super::{cluster_key, on, set, start, try_set, value_in, wait_holders, wait_value};
use fleet_lab::{Lab, holds_for, scenarios, secs};

scenarios![
    #[long]
    a_secret_fails_over_to_a_new_machine_and_the_lost_one_loses_its_key,
    #[long]
    a_secret_waits_for_a_store_that_is_down_in_its_rollout,
    #[long]
    secrets_come_along_into_a_cluster_of_its_own_and_out_of_it,
];

fn a_secret_fails_over_to_a_new_machine_and_the_lost_one_loses_its_key(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    assert!(!cluster.etcd.keys().iter().any(|it| it.contains("secrets")));
    b.shut_down();
    set(a, "word", "one");
    start(a, "app", "word", "");
    let (first_key, _) = cluster_key(a);

    // Neither has a unit that needs the key.
    let c = lab.add_host("c", &lab.image().with_fleet());
    c.configure(&cluster.etcd, "").boot();
    b.boot();
    wait_holders(a, &[a, b, &c]);
    cluster.etcd.wait_quiet(secs(3));
    start(a, "stays", "word", &on(b));

    a.power_cut();
    wait_value(&c, "app.service", "one");
    let runs = || {
        [
            c.invocation_id("app.service"),
            b.invocation_id("stays.service"),
        ]
    };
    let before = runs();
    b.run(format!("fleetctl forget-machine {}", a.machine_id()));
    b.wait_for(format!("fleetctl export >now && ! grep {first_key} now"));
    wait_holders(b, &[b, &c]);
    let all = cluster.etcd.ctl(&["get", "--prefix", ""]).stdout;
    assert!(all.contains(&cluster_key(b).0) && !all.contains(&first_key));
    assert!(!all.contains(&format!("secrets/machines/{}", a.machine_id())));
    set(&c, "word", "one").says("has that value already");
    cluster.etcd.wait_quiet(secs(3));
    assert_eq!(runs(), before);
}

fn a_secret_waits_for_a_store_that_is_down_in_its_rollout(lab: &Lab) {
    // It holds up the credential of one variable, and so the fetch of the next.
    const SLOW: &str = "#!/bin/sh\ncase $* in *FIRST@env*) touch /var/lib/fleet/asked\n\
        while [ -e /var/lib/fleet/hold ]; do sleep 0.1; done; esac\n\
        exec /usr/bin/systemd-creds \"$@\"\n";
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    b.put_executable("/usr/local/bin/systemd-creds", SLOW);
    set(a, "word", "one");
    let rules = format!(
        "{}\nSecretEnvironment=FIRST=word\nSecretEnvironment=VALUE=word",
        on(b)
    );
    start(a, "app", "word", &rules);
    let run = b.invocation_id("app.service");

    b.run("rm /var/lib/fleet/asked; touch /var/lib/fleet/hold");
    set(a, "word --no-block", "two");
    b.wait_for("test -e /var/lib/fleet/asked");
    cluster.etcd.kill();
    b.run("rm /var/lib/fleet/hold");
    try_set(a, "word", "three").failed().says("etcd");
    holds_for(secs(8), "the old version goes on", || {
        b.invocation_id("app.service") == run
    });
    b.run("systemctl restart app.service");
    assert_eq!(value_in(b, "app.service"), "one");

    cluster.etcd.start();
    wait_value(b, "app.service", "two");
    a.wait_for("fleetctl health");
}

fn secrets_come_along_into_a_cluster_of_its_own_and_out_of_it(lab: &Lab) {
    let hosts = lab.machines(2);
    let (a, b) = (&hosts[0], &hosts[1]);
    for host in [a, b] {
        set(host, host.name(), format!("of-{}", host.name()));
        set(host, "both", host.name());
        start(host, host.name(), host.name(), &on(host));
    }
    let runs = || [a.invocation_id("a.service"), b.invocation_id("b.service")];
    let before = runs();
    a.run("fleetd init");
    let line = a.join_line("");
    b.fails(&line).says("both have the secrets both");
    b.run(format!("fleetctl secret remove both; {line}"));
    wait_holders(a, &[a, b]);
    start(b, "b-on-a", "b", &on(a));
    start(a, "a-on-b", "a", &on(b));
    assert_eq!(value_in(a, "b-on-a.service"), "of-b");
    assert_eq!(value_in(b, "a-on-b.service"), "of-a");
    assert_eq!(runs(), before);

    let (shared_key, _) = cluster_key(a);
    b.run_within(secs(120), "fleetd leave --force");
    a.wait_for(format!("fleetctl export >now && ! grep {shared_key} now"));
    wait_holders(a, &[a]);
    b.wait_for("! ls /var/lib/fleet/secrets | grep @");

    a.run("fleetctl destroy b a-on-b; fleetd leave --force");
    assert_eq!(a.invocation_id("a.service"), before[0]);
    start(a, "later", "both", "");
    assert_eq!(value_in(a, "later.service"), "a");
}
