//! `fleetctl run`.

use fleet_lab::{Host, Lab, Signal, scenarios, wait_until};

scenarios![
    #[main]
    run_passes_arguments_output_and_exit_code_and_leaves_nothing,
    run_does_not_begin_again_after_a_power_cut,
    run_bears_a_crowd_and_a_client_that_does_not_read,
    run_under_timeout_takes_its_command_with_it,
];

const FOREVER: &str = "sh -c 'echo ran >>/root/runs; echo begun; exec sleep infinity'";

#[track_caller]
fn is_clean(host: &Host) {
    assert_eq!(host.out("fleetctl list-unit-files --no-legend"), "");
    assert_eq!(
        host.out("systemctl list-units -a --no-legend 'fleet-run-*'; ls /var/lib/fleet/runs"),
        ""
    );
}

fn run_passes_arguments_output_and_exit_code_and_leaves_nothing(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let words =
        r#"'<%s>' %n '$HOME' '${PATH}' ';' '' 'a "b" \' "it's" '*' "$(printf 'x\n\377é')" -h"#;
    a.run(format!("printf {words} >expected; fleetctl run --machine b -- printf {words} >got; cmp expected got"));
    a.run("seq 200000 >expected; fleetctl run --machine b seq 200000 >got; cmp expected got");

    let ran = a
        .try_run("fleetctl run --machine b -- sh -c 'cat /etc/machine-id; echo oops >&2; exit 42'");
    assert_eq!(
        (ran.code, ran.stdout.trim(), &*ran.stderr),
        (42, b.machine_id(), "oops\n")
    );
    assert_eq!(a.try_run("fleetctl run -- sh -c 'kill -9 $$'").code, 137);
    assert_eq!(
        a.try_run("fleetctl run no-such-program")
            .says("not found")
            .code,
        127
    );
    assert_eq!(
        a.try_run("fleetctl run --machine nowhere true")
            .says("nowhere")
            .code,
        255
    );

    let mut job = a.spawn(format!("exec fleetctl run --machine b -- {FOREVER}"));
    wait_until("the output comes as it is written", || {
        job.stdout() == "begun\n"
    });
    job.signal(Signal::SIGINT);
    assert_eq!(job.wait().code, 130);
    cluster.hosts.iter().for_each(is_clean);

    assert_eq!(a.out("{ fleetctl run --machine b -- sh -c 'while echo y; do sleep 0.1; done' || true; } | head -n 1"), "y");
    let job = a.spawn(format!("fleetctl run --machine b -- {FOREVER}"));
    wait_until("it has begun", || job.stdout() == "begun\n");
    b.power_cut().boot();
    assert_eq!(job.wait().says("It is not run again").code, 255);
    cluster.hosts.iter().for_each(is_clean);
}

fn run_does_not_begin_again_after_a_power_cut(lab: &Lab) {
    let host = lab.host("a");
    assert_eq!(host.out("fleetctl run echo alone"), "alone");
    host.fails("fleetctl run -- head -c 70M /dev/zero >/dev/null")
        .says("over the limit of 64 MiB");
    is_clean(&host);
    let job = host.spawn(format!("fleetctl run -- {FOREVER}"));
    wait_until("it has begun", || job.stdout() == "begun\n");
    let unit = host.active_units("fleet-run-*").remove(0);

    host.power_cut().boot();

    wait_until("systemd has considered it", || {
        host.property(&unit, "ConditionTimestampMonotonic") != "0"
    });
    assert_eq!(host.property(&unit, "ConditionResult"), "no");
    host.run(format!("fleetctl destroy {unit}"));
    assert_eq!(host.read("/root/runs"), "ran\n");
    is_clean(&host);
}

fn run_bears_a_crowd_and_a_client_that_does_not_read(lab: &Lab) {
    let host = lab.host("a");
    let script = "echo begun; until test -e /root/go; do sleep 0.2; done; \
                  head -c 70M /dev/zero; exec sleep infinity";
    let job = host.spawn(format!(
        "fleetctl run -- sh -c '{script}' & echo $! >/root/client; wait $!"
    ));
    wait_until("it has begun", || job.stdout() == "begun\n");
    let (unit, id) = (
        host.active_units("fleet-run-*").remove(0),
        host.machine_id(),
    );

    let body = format!(r#"{{"unit":"{unit}","machine":"{id}","stdout":6,"waitMs":3000}}"#);
    let statuses = host.out(format!(
        "for n in $(seq 40); do
           curl -s -o /dev/null -w '%{{http_code}}\\n' --unix-socket /run/fleet.sock \
             -H 'Content-Type: application/json' -d '{body}' http://fleet/fleet/v1/output &
         done | sort -u"
    ));
    assert_eq!(statuses, "200");

    host.run("kill -STOP $(cat /root/client); touch /root/go");
    wait_until("the agent has killed it", || !host.is_active(&unit));
    host.run("fleetctl list-unit-files --full").says(&unit);
    host.run("kill -CONT $(cat /root/client)");
    job.wait().says("over the limit of 64 MiB");
    is_clean(&host);
}

/// timeout(1) passes a signal on twice: to its child, and then to its process group.
fn run_under_timeout_takes_its_command_with_it(lab: &Lab) {
    let host = lab.host("a");
    for _ in 0..5 {
        let mut job = host.spawn(format!("exec timeout 1h fleetctl run -- {FOREVER}"));
        wait_until("it has begun", || job.stdout() == "begun\n");
        job.signal(Signal::SIGTERM);
        assert_eq!(job.wait().stderr, "");
        is_clean(&host);
    }
}
