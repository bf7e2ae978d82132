//! `Check=` and `ReadyTimeoutSec=`.

use super::{QUICK_CHECK, cluster, cure, machine, make_sick, server, wait_listed};
use fleet_lab::{Host, Lab, holds_for, scenarios, secs, wait_until};

scenarios![
    #[main]
    a_frozen_service_is_seen_and_restarted_with_no_agent,
    a_first_start_waits_for_the_check_and_gives_its_answer,
    a_command_runs_as_the_units_user,
    a_passing_check_writes_nothing_and_a_flapping_one_little,
    a_failing_check_moves_the_unit,
];

fn journal_lines(host: &Host) -> usize {
    let ours = "journalctl --sync; journalctl -q -u fleet -u 'fleet-check@*' -u 'web*' | wc -l";
    host.out(ours).parse().unwrap()
}

fn a_frozen_service_is_seen_and_restarted_with_no_agent(lab: &Lab) {
    let host = machine(lab);
    let rules = format!("{QUICK_CHECK}\nCheckTimeoutSec=1");
    host.put("db.service", server("v1", &rules));
    host.put(
        "web.service",
        server("v1", &format!("{rules}\nCheckRestart=yes")),
    );
    host.run("fleetctl start db web && fleetctl health");

    host.run("systemctl kill -s STOP db");
    wait_listed(&host, "db", "");
    host.fails("fleetctl health")
        .says("fails its check (no answer within 1 s");
    host.run("fleetctl explain db").says("no answer within 1 s");
    host.wait_for("fleetctl events | grep 'db.service.*no answer within 1 s'");
    host.run("systemctl kill -s CONT db");
    wait_listed(&host, "db", "db");
    host.run("fleetctl health");

    host.run("systemctl stop fleet.socket fleet.service");
    let frozen = host.invocation_id("web.service");
    host.run("systemctl kill -s STOP web");
    host.wait_for(format!(
        "systemctl show -p InvocationID web | grep -v {frozen}"
    ));
    host.wait_for("systemctl show -p StatusText fleet-check@web | grep passing");
    host.run("systemctl start fleet.socket && fleetctl health");
}

fn a_first_start_waits_for_the_check_and_gives_its_answer(lab: &Lab) {
    let host = machine(lab);
    host.put(
        "app/web.service",
        server("broken", "Port=auto\nCheck=http /\nReadyTimeoutSec=3"),
    );
    let never_notifies =
        "[Service]\nType=notify\nExecStart=/bin/sleep 99\n[X-Fleet]\nReadyTimeoutSec=1\n";
    host.put("app/stuck.service", never_notifies);
    let never_listens =
        "[Service]\nExecStart=/bin/sleep 99\n[X-Fleet]\nPort=8000\nReadyTimeoutSec=1\n";
    host.put("app/deaf.service", never_listens);

    host.fails("fleetctl apply app")
        .says("HTTP 500")
        .says("did not start within ReadyTimeoutSec=1s")
        .says("connection refused");

    assert!(host.is_active("web.service") && host.is_active("deaf.service"));
    host.fails("fleetctl health").says("3 things");
}

fn a_command_runs_as_the_units_user(lab: &Lab) {
    let host = machine(lab);
    let check = r#"Check=exec /bin/sh -c 'echo "$$(id -u) %i $$WORD $$PORT"; test -e /run/well'"#;
    for (name, user) in [("fixed", "User=nobody"), ("dynamic", "DynamicUser=yes")] {
        let more = format!(
            "Port=auto\n{check}\nReadyTimeoutSec=1\n[Service]\n{user}\nEnvironment=WORD=%p"
        );
        host.put(&format!("{name}@.service"), server("v1", &more));
    }
    let failed = host.fails("fleetctl start fixed@one dynamic@two");
    let port = host.property("fixed@one.service", "Environment");
    let port = port.rsplit('=').next().unwrap();
    let user = host.property("dynamic@two.service", "UID");
    failed
        .says(&format!("65534 one fixed {port}"))
        .says(&format!("{user} two dynamic"));

    host.run("touch /run/well");
    host.wait_for("fleetctl health");
}

fn a_passing_check_writes_nothing_and_a_flapping_one_little(lab: &Lab) {
    let cluster = cluster(lab, 1);
    let [host] = cluster.hosts();
    host.put(
        "web.service",
        server(
            "v1",
            "Port=auto\nCheck=http /health\nCheckSec=100ms\nCheckFailures=1",
        ),
    );
    host.run("fleetctl start web");
    cluster.etcd.wait_quiet(secs(1));
    let written = || (cluster.etcd.revision(), journal_lines(host));
    let before = written();
    holds_for(secs(2), "nothing is written", || written() == before);

    host.run("mkdir /run/sick; for _ in $(seq 20); do touch /run/sick/web; sleep .2; rm /run/sick/web; sleep .2; done");
    wait_listed(host, "web", "web");
    let (revision, lines) = written();
    let grown = (revision - before.0, lines - before.1);
    assert!(
        (2..=10).contains(&grown.0) && grown.1 <= 12,
        "20 flaps cost {grown:?}"
    );
}

fn a_failing_check_moves_the_unit(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, _] = cluster.hosts();
    a.put(
        "web.service",
        server("v1", &format!("{QUICK_CHECK}\nMoveAfterFailures=3")),
    );
    a.run("fleetctl start web");
    let first = cluster.host_of("web.service");

    make_sick(first, "web");
    wait_until("it runs elsewhere", || {
        cluster.running("web.service").iter().any(|it| *it != first)
    });
    wait_listed(a, "web", "web");
    cure(first, "web");
    a.run("fleetctl events").says("MoveAfterFailures=3");
}
