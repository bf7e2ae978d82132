//! `--follow` is held to the machines' own journals: each line once, whatever happens.

use super::{echo_on, say};
use fleet_lab::{Host, Job, Lab, scenarios, wait_eq, wait_until};
use serde_json::Value;
use std::collections::BTreeMap;

scenarios![
    #[main]
    logs_follow_a_rollout_new_instances_and_a_drain,
    #[long]
    logs_follow_through_a_lost_machine_a_reboot_and_an_outage_of_etcd,
    #[long]
    logs_follow_through_faults_of_a_cluster_of_its_own,
    #[long]
    logs_follow_with_a_filter_and_show_no_old_line,
    #[long]
    logs_follow_units_that_came_and_went_between_two_looks,
    #[long]
    logs_follow_blames_no_machine_for_its_own_agent,
];

/// It logs from its first moment to its last, and each line twice.
fn web(version: &str) -> String {
    let count = format!("n=$$((n+1)); echo {version} $$n; echo {version} $$n");
    let script = format!("trap \"echo bye; exit\" TERM; while :; do {count}; sleep 0.2; done");
    format!("[Service]\nExecStart=/bin/sh -c '{script}'\n[X-Fleet]\nInstances=2\nReadySec=0\n")
}

/// Begins before there is any such unit, so that it owes every line.
fn follow(host: &Host) -> Job {
    let follower = host.spawn("fleetctl logs -f -o json web");
    wait_until("it waits", || follower.stderr().contains("\"web\" yet"));
    host.put("app/web@.service", web("v1"))
        .run("fleetctl apply app");
    follower
}

fn records(text: &str) -> impl Iterator<Item = Value> {
    text.lines().flat_map(serde_json::from_str)
}

#[track_caller]
fn wait_shown(follower: &Job, host: &Host, text: &str) {
    let count = || {
        let is_it = |it: &Value| {
            let message = it["message"].as_str().unwrap_or_default();
            it["machine"]["hostname"] == host.name() && message.starts_with(text)
        };
        records(&follower.stdout()).filter(is_it).count()
    };
    let before = count();
    wait_until("more lines come", || count() > before);
}

/// Stops the units, and compares.
#[track_caller]
fn assert_each_line_once(follower: &Job, hosts: &[&Host]) {
    hosts[0].wait_for("fleetctl scale web@ 0");
    for host in hosts {
        host.wait_for("! pgrep -f '^/bin/sh -c trap'");
    }
    wait_eq("the lines lost (-) or repeated (+)", [""; 0], || {
        let mut balance = BTreeMap::<String, i32>::new();
        for host in hosts {
            let journal = host.out("journalctl -u 'web@*' -t sh -t systemd -o json");
            assert!(journal.contains("\"v1 1\""), "{} ran none", host.name());
            for it in records(&journal) {
                let time = it["__REALTIME_TIMESTAMP"].as_str().expect("a time");
                let line = format!("{:?} {time} {}", host.name(), it["MESSAGE"]);
                *balance.entry(line).or_default() -= 1;
            }
        }
        // The agents also log about units that are elsewhere.
        for it in records(&follower.stdout()).filter(|it| it["identifier"] != "fleetd") {
            let (host, time) = (&it["machine"]["hostname"], &it["timeUs"]);
            let line = format!("{host} {time} {}", it["message"]);
            *balance.entry(line).or_default() += 1;
        }
        let wrong = balance.iter().filter(|(_, count)| **count != 0).take(20);
        Vec::from_iter(wrong.map(|(line, count)| format!("{count:+} {line}")))
    });
}

fn logs_follow_a_rollout_new_instances_and_a_drain(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let follower = follow(a);
    wait_shown(&follower, b, "v1");

    a.put("app/web@.service", web("v2"))
        .run("fleetctl apply app; fleetctl scale web@ 4");
    wait_shown(&follower, b, "v2");
    a.run("fleetctl drain b; systemctl restart fleet");
    wait_shown(&follower, a, "v2");
    a.run("fleetctl undrain b; fleetctl scale web@ 5; fleetctl scale web@ 4");

    assert_each_line_once(&follower, &[a, b]);
}

/// `b` is lost and comes back, `c` restarts its agent and reboots, and the follower's agent is killed.
fn break_machines(follower: &Job, [a, b, c]: [&Host; 3]) {
    a.run("fleetctl scale web@ 3");
    wait_shown(follower, b, "v1");
    b.power_cut();
    wait_until("it says so", || follower.stderr().contains("from b, and"));
    let runs = || a.active_units("web@*").len() + c.active_units("web@*").len();
    wait_eq("the instances on a and c", 3, runs);
    b.boot().wait_machines(3);
    a.wait_for("fleetctl scale web@ 4");
    wait_shown(follower, b, "v1");
    assert!(follower.stderr().contains("Following b again"));

    c.run("systemctl restart fleet");
    a.run("systemctl kill -s KILL fleet");
    wait_shown(follower, c, "v1");
    c.reboot().wait_machines(3);
}

fn logs_follow_through_a_lost_machine_a_reboot_and_an_outage_of_etcd(lab: &Lab) {
    let cluster = lab.cluster(3);
    let [a, b, c] = cluster.hosts();
    let follower = follow(a);
    break_machines(&follower, [a, b, c]);

    let said = follower.stderr().len();
    cluster.etcd.kill();
    wait_until("it says so", || {
        follower.stderr()[said..].contains("from the cluster, and")
    });
    wait_shown(&follower, a, "v1");
    cluster.etcd.start();
    a.wait_for("fleetctl health");

    assert_each_line_once(&follower, &[a, b, c]);
}

fn logs_follow_blames_no_machine_for_its_own_agent(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let follower = follow(a);
    a.run("fleetctl scale web@ 2");
    wait_shown(&follower, b, "v1");

    a.run("systemctl stop fleet.socket fleet.service");
    wait_until("it says so", || {
        follower.stderr().contains("from the cluster, and")
    });
    a.run("systemctl start fleet.socket fleet.service");
    wait_until("it is back", || {
        follower.stderr().contains("Following the cluster again")
    });
    wait_shown(&follower, b, "v1");
    let said = follower.stderr();
    let blames = |line: &str| line.contains("from b, and") && line.contains(" the agent ");
    assert!(!said.lines().any(blames), "{said}");
}

fn logs_follow_through_faults_of_a_cluster_of_its_own(lab: &Lab) {
    let hosts = lab.machines(3);
    for host in &hosts {
        host.put("/etc/fleet/fleet.conf", "agent_ttl=10s\n");
    }
    let [a, b, c] = [0, 1, 2].map(|index| &hosts[index]);
    a.found_cluster("", &hosts[1..]);
    a.wait_members("a b c");
    let follower = follow(a);
    break_machines(&follower, [a, b, c]);

    let said = follower.stderr().len();
    for host in [b, c] {
        host.run("systemctl kill -s STOP fleet-etcd");
    }
    wait_until("it says so", || {
        follower.stderr()[said..].contains("from the cluster, and")
    });
    for host in [b, c] {
        host.run("systemctl kill -s CONT fleet-etcd");
    }
    a.wait_for("fleetctl health");

    assert_each_line_once(&follower, &[a, b, c]);
}

fn logs_follow_with_a_filter_and_show_no_old_line(lab: &Lab) {
    let a = &lab.host("a");
    a.put("web@.service", echo_on(a))
        .run("fleetctl start web@1");
    say(a, "web@1", "hit 0");
    say(a, "web@1", "hit 1");
    // One goes on from a line of its own, and one from the end of the journal.
    let last = a.spawn("fleetctl logs -f -n 1 -o cat --grep ^hit web");
    let urgent = a.spawn("fleetctl logs -f -o cat --priority err web");
    wait_until("it follows", || last.stdout() == "hit 1\n");

    say(a, "web@1", "<3>miss");
    wait_eq("the urgent lines", "miss\n", || urgent.stdout());
    a.run("fleetctl start web@2");
    say(a, "web@2", "hit 2");
    wait_eq("the matches", "hit 1\nhit 2\n", || last.stdout());
    // The entry that a cursor names is gone.
    a.run("journalctl --rotate; journalctl --vacuum-time=1us; systemctl restart fleet");
    say(a, "web@1", "<2>hit 3");
    wait_eq("the matches", "hit 1\nhit 2\nhit 3\n", || last.stdout());
    wait_eq("the urgent lines", "miss\nhit 3\n", || urgent.stdout());
}

fn logs_follow_units_that_came_and_went_between_two_looks(lab: &Lab) {
    let a = &lab.host("a");
    let follower = a.spawn("echo $$ >pid; exec fleetctl logs -f -o cat --grep ^hit web");
    wait_until("it waits", || follower.stderr().contains("\"web\" yet"));

    a.put("web@.service", echo_on(a))
        .run("kill -STOP $(cat pid)");
    for unit in ["web@1", "web@2"] {
        a.run(format!("fleetctl start {unit}"));
        say(a, unit, &format!("hit {unit}"));
        a.run(format!("fleetctl destroy {unit}"));
    }
    a.run("kill -CONT $(cat pid)");

    wait_eq("the matches", "hit web@1\nhit web@2\n", || {
        follower.stdout()
    });
}
