//! What the agents do by themselves: renewing certificates, and defragmenting.

use super::{be_quick, machines, on, runs, start};
use fleet_lab::{Host, Lab, scenarios, secs, wait_until, wait_within};
use std::collections::BTreeSet;

scenarios![
    #[long]
    #[main]
    certificates_are_renewed_under_load_with_nothing_restarted,
    #[long]
    a_machine_that_was_off_past_its_expiry_is_told_to_join_again,
    #[long]
    members_are_defragmented_one_at_a_time_and_a_full_store_recovers,
];

const CERTIFICATE: &str = "/var/lib/fleet/cluster/public/machine.pem";

fn certificates_are_renewed_under_load_with_nothing_restarted(lab: &Lab) {
    lab.add_packages(&["python3"]);
    let hosts = lab.machines(3);
    let all = Vec::from_iter(&hosts);
    hosts[0].found_cluster("--certificate-lifetime 20s", &hosts[1..]);
    hosts[0].put(
        "app/app-web@.service",
        "[Service]\nExecStart=/usr/bin/python3 -m http.server $PORT\n[X-Fleet]\nInstances=3\nPort=auto\n",
    );
    hosts[0].put(
        "app/app-front.socket",
        "[Socket]\nListenStream=80\n[X-Fleet]\nGlobal=true\nForwardTo=app-web@.service\n",
    );
    hosts[0].run("fleetctl apply app; fleetctl access add ci --role deploy >ci");
    start(&hosts[0], "app-fenced", "Failover=fenced");
    let before = (
        runs(&all, "app-*"),
        runs(&all, "fleet-etcd*"),
        runs(&all, "fleet.service"),
    );

    let load = lab.load(&format!("http://{}/", hosts[1].ip()));
    let mut seen = BTreeSet::new();
    hosts[0].put("churn.service", super::SLEEPER);
    // Each is replaced six times, so the first have long expired.
    wait_within(secs(120), "all have been renewed often", || {
        hosts[0].run("export FLEETCTL_CREDENTIALS=ci; fleetctl start churn.service; fleetctl destroy churn.service");
        seen.extend(hosts.iter().map(|host| host.read(CERTIFICATE)));
        seen.len() >= 7 * hosts.len()
    });
    load.assert_none_lost();
    assert_eq!(
        (
            runs(&all, "app-*"),
            runs(&all, "fleet-etcd*"),
            runs(&all, "fleet.service")
        ),
        before
    );

    // Its peers have been running since before the first renewal.
    hosts[2].run("systemctl restart fleet-etcd fleet");
    hosts[2].wait_for("fleetctl health");
}

fn a_machine_that_was_off_past_its_expiry_is_told_to_join_again(lab: &Lab) {
    let [a, b] = machines(lab);
    be_quick(&[&a, &b]);
    a.found_cluster("--certificate-lifetime 30s", std::slice::from_ref(&b));
    start(&a, "app", &on(&b));
    b.power_cut();
    let warns = |words: &str| wait_until(words, || a.out("fleetctl health").contains(words));
    warns("cannot be renewed while it is absent");
    warns("expired at");

    b.boot()
        .wait_for("systemctl status fleet | grep 'certificate expired.*fleetctl token'");
    b.fails("fleetctl health").says("certificate expired");
    let before = runs(&[&b], "app*");
    b.run(a.join_line(""));
    a.wait_for("fleetctl health").says("Machines: 2 present");
    assert_eq!(runs(&[&b], "app*"), before);

    // A member has nobody to ask.
    a.power_cut();
    b.put("last.pem", a.read(CERTIFICATE));
    b.wait_for("! openssl x509 -in last.pem -checkend 0");
    a.boot().run("true");
    a.wait_for("fleetctl token");
}

fn members_are_defragmented_one_at_a_time_and_a_full_store_recovers(lab: &Lab) {
    const FILLING: std::time::Duration = secs(300);
    const QUOTA: &str = "[Service]\nEnvironment=ETCD_QUOTA_BACKEND_BYTES=67108864\n";
    let hosts = lab.machines(3);
    for host in &hosts {
        host.put("/etc/systemd/system/fleet-etcd.service.d/small.conf", QUOTA);
        host.run("systemctl daemon-reload");
    }
    let a = &hosts[0];
    a.found_cluster("", &hosts[1..]);
    start(a, "app", "Failover=fenced");
    let (before, etcdctl) = (runs(&[a], "app*"), a.etcdctl(a));
    let churn = |count| {
        format!(
            "for _ in $(seq {count}); do head -c 750000 /dev/urandom | base64 | {etcdctl} put junk || exit; done"
        )
    };
    let is_small = |host: &Host| {
        let size = host
            .run("stat -c %s /var/lib/fleet-etcd/*/member/snap/db")
            .text();
        size.parse::<u64>().expect("stat prints a number") < 16 << 20
    };

    a.run_within(FILLING, churn(45));
    let revision =
        format!("$({etcdctl} endpoint status -w fields | awk '/\"Revision\"/ {{ print $3 }}')");
    a.run(format!(
        "{etcdctl} compact --physical {revision}; {etcdctl} put junk small"
    ));
    assert!(!hosts.iter().any(is_small));
    // It looks when it starts, and every five minutes.
    a.run("systemctl restart fleet");
    wait_until("all files have shrunk", || hosts.iter().all(is_small));
    assert_eq!(runs(&[a], "app*"), before);

    a.spawn(churn(100))
        .wait_within(FILLING)
        .failed()
        .says("space exceeded");
    a.fails("fleetctl health").says("within five minutes");
    // No machine can become present while it is full.
    for host in &hosts {
        host.run("systemctl stop fleet.socket fleet.service");
    }
    a.run(format!(
        "{etcdctl} lease list | tail -n +2 | xargs -n 1 {etcdctl} lease revoke"
    ));
    // It must be open by then: each machine that finds the store full compacts it.
    let watch = a.spawn(format!("{etcdctl} watch --prefix '' --rev {revision}"));
    wait_until("it shows the last change", || !watch.stdout().is_empty());
    for host in &hosts {
        host.run("systemctl start fleet");
    }
    a.wait_for("fleetctl health");
    start(a, "afterwards", "");
    // A write follows the alarm's end even where no agent has one to make.
    wait_until("it shows", || watch.stdout().contains("/recovered\n"));
}
