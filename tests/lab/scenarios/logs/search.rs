//! The lines that are there already.

use super::{ECHO, echo_on, said, say};
use fleet_lab::{Lab, previous_package, scenarios, wait_eq, wait_until};
use serde_json::Value;

scenarios![
    #[main]
    logs_are_merged_filtered_and_found_where_a_unit_was,
    #[long]
    logs_longer_than_one_answer_come_whole_or_say_so,
    #[long]
    logs_of_the_previous_release_are_right_or_refused,
];

fn logs_are_merged_filtered_and_found_where_a_unit_was(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("db.service", echo_on(a)).put("web@.service", ECHO);
    a.run("fleetctl start db; fleetctl start web@1");
    say(b, "web@1", "one");
    say(a, "db", "<3>two");
    let between = a.out("date +@%s.%N");
    say(b, "web@1", "<4>Three");
    a.run("fleetctl drain b");
    say(a, "web@1", "four");

    for (options, expected) in [
        ("", "b:one a:two b:Three a:four"),
        ("web", "b:one b:Three a:four"),
        ("'d*' web@1 --machine a", "a:two a:four"),
        ("web@ --machine b", "b:one b:Three"),
        ("web@ --machine b --machine a", "b:one b:Three a:four"),
        ("--since 1h", "b:one a:two b:Three a:four"),
        (&format!("--since {between}"), "b:Three a:four"),
        (&format!("--since {between} -n 50"), "b:Three a:four"),
        (&format!("--until {between}"), "b:one a:two"),
        ("--priority warning", "a:two b:Three"),
        ("--grep '^t(wo|hree)$'", "a:two b:Three"),
        ("--grep '^T(wo|hree)$'", "b:Three"),
        ("--grep '^(one|two|three)$' -n 2", "a:two b:Three"),
        ("--grep nowhere", ""),
    ] {
        assert_eq!(said(a, options), expected, "{options}");
    }
    let json = a.out("fleetctl logs -g three -o json");
    let json: Value = serde_json::from_str(&json).expect("one line of JSON");
    assert_eq!(json["machine"]["hostname"], "b");
    assert!(json["unit"] == "web@1.service" && json["priority"] == 4);
    let mistyped = a.fails("fleetctl logs web wbe");
    mistyped.says("matches \"wbe\"").says("]: four");
    for options in ["-f", "--machine a", "--machine b"] {
        a.fails(format!("fleetctl logs {options} --grep '('"))
            .says("Bad pattern")
            .says(r"write \( for a (");
    }

    a.run("fleetctl destroy web@1");
    assert_eq!(said(b, "web"), "b:one b:Three a:four");

    b.put("job.service", echo_on(b))
        .run("fleetctl undrain b; fleetctl start job");
    b.power_cut();
    a.wait_machines(1);
    a.fails("fleetctl logs")
        .says("No lines from b, which is absent")
        .says(": four");
}

fn logs_longer_than_one_answer_come_whole_or_say_so(lab: &Lab) {
    let host = lab.host("a");
    let counter = "[Service]\nExecStart=/bin/sh -c 'seq 25000; exec sleep infinity'\n";
    host.put("count.service", counter)
        .run("fleetctl start count");
    host.wait_for("journalctl -u count -n 3 -o cat | grep -x 25000");

    host.run("fleetctl logs --since 1h -o cat >all; journalctl -u count -o cat | cmp - all");
    host.run("fleetctl logs --since 1h | head -1");
    host.run("fleetctl logs -f | head -1");
    assert_eq!(host.out("fleetctl logs | wc -l"), "100");
    host.fails("fleetctl logs -n 10000")
        .says("Only the last")
        .says(": 25000");
}

fn logs_of_the_previous_release_are_right_or_refused(lab: &Lab) {
    let previous = lab.image().with_package(&previous_package());
    let cluster = lab.cluster_of(&previous, &lab.etcd(), 2, |_| "agent_ttl=30s".into());
    let [a, old] = cluster.hosts();
    a.install_fleet();
    a.wait_for("fleetctl machines");
    a.put("db.service", echo_on(a))
        .put("web@.service", echo_on(old));
    a.run("fleetctl start db web@1");
    say(old, "web@1", "one");
    let between = a.out("date +@%s.%N");
    say(a, "db", "two");
    say(old, "web@1", "three");

    assert_eq!(said(a, ""), "b:one a:two b:three");
    assert_eq!(said(a, &format!("--until {between}")), "b:one");
    for options in ["", "-n 5"] {
        let since = format!("--since {between} {options}");
        assert_eq!(said(a, &since), "a:two b:three");
    }
    for filter in ["--grep two", "--priority err"] {
        let refused = a.fails(format!("fleetctl logs {filter}"));
        let refused = refused.says("No answer from b").says("upgrade fleet-node");
        assert!(!refused.stdout.contains(" b "), "{}", refused.stdout);
    }
    old.run("fleetctl journal -o cat db").says("two");

    let follower = a.spawn("fleetctl logs -f -n 1 -o cat web");
    wait_until("it follows", || follower.stdout() == "three\n");
    a.run("fleetctl start web@2");
    say(old, "web@2", "four");
    say(old, "web@1", "five");
    old.install_fleet();
    say(old, "web@2", "six");
    wait_eq("what it has shown", "five four six three", || {
        let shown = follower.stdout();
        let mut words = Vec::from_iter(shown.lines().filter(|line| !line.contains(' ')));
        words.sort_unstable();
        words.join(" ")
    });
    assert_eq!(said(a, "--grep ^six"), "b:six");
}
