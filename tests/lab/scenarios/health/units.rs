//! What `health` makes of units that systemd does not simply have as failed.

use super::SLEEPER;
use fleet_lab::{Lab, holds_for, scenarios, secs, wait_until};

scenarios![
    #[main]
    health_waits_for_a_start_and_names_one_that_never_ends,
    health_sees_a_crash_loop_while_the_unit_is_up,
    a_second_apply_reports_a_crash_loop_while_the_unit_is_up,
    health_sees_a_timers_service_fail_after_a_start_by_hand,
    health_and_explain_show_a_destroyed_unit_until_it_has_stopped,
];

const CRASH_LOOP: &str = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nRestartSec=10ms\n\
         ExecStart=/bin/sh -c 'sleep 1.5; exit 1'\n";

fn health_waits_for_a_start_and_names_one_that_never_ends(lab: &Lab) {
    let host = lab.host("a");
    let hangs = format!("{SLEEPER}ExecStartPre=/bin/sleep infinity\nTimeoutStartSec=infinity\n");
    host.put("web.service", SLEEPER)
        .put("slow.service", format!("{SLEEPER}[X-Fleet]\nReadySec=1h\n"))
        .put("hangs.service", hangs);

    host.run("fleetctl start web && fleetctl health")
        .says("all is well");
    host.run("fleetctl explain web").says("Readiness: ready");

    host.run("fleetctl start slow; fleetctl start --no-block hangs");
    host.wait_property("hangs.service", "SubState", "start-pre");
    let said = host.fails("fleetctl health").says("2 things").text();
    for unit in ["slow.service on a", "hangs.service on a"] {
        let names = |line: &str| line.contains(unit) && line.contains("still starting");
        assert!(said.lines().any(names), "{said}");
    }
}

fn health_sees_a_crash_loop_while_the_unit_is_up(lab: &Lab) {
    let host = lab.host("a");
    host.put("loop.service", CRASH_LOOP);
    host.run("fleetctl start --no-block loop");
    wait_until("it has crashed twice", || {
        host.property("loop.service", "NRestarts")
            .parse::<u32>()
            .is_ok_and(|count| count >= 2)
    });

    holds_for(secs(3), "health names the loop", || {
        let health = host.try_run("fleetctl health");
        !health.ok() && health.stdout.contains("systemd is restarting it")
    });
}

fn a_second_apply_reports_a_crash_loop_while_the_unit_is_up(lab: &Lab) {
    let host = lab.host("a");
    host.put("site/loop.service", CRASH_LOOP);
    host.run("fleetctl apply --no-block site");
    host.wait_for("fleetctl explain loop -o json | grep -E '\"restarts\": *[2-9]'");

    holds_for(secs(3), "apply names the loop", || {
        let apply = host.try_run("fleetctl apply site");
        !apply.ok() && apply.stderr.contains("systemd is restarting it")
    });
}

fn health_sees_a_timers_service_fail_after_a_start_by_hand(lab: &Lab) {
    let host = lab.host("a");
    host.run("mkdir site");
    host.put("site/job.timer", "[Timer]\nOnCalendar=2100-01-01\n")
        .put(
            "site/job.service",
            "[Service]\nType=oneshot\nExecStart=/usr/bin/test ! -e /run/broken\n",
        );
    host.run("fleetctl apply site; fleetctl start job.service; fleetctl apply site");
    host.run("fleetctl health");

    host.run("touch /run/broken; ! systemctl start job.service");
    host.wait_for("! fleetctl health")
        .says("its last run failed");

    host.run("rm /run/broken; systemctl start job.service");
    host.wait_for("fleetctl health");
}

fn health_and_explain_show_a_destroyed_unit_until_it_has_stopped(lab: &Lab) {
    let host = lab.host("a");
    let stuck = format!("{SLEEPER}ExecStop=/bin/sleep infinity\nTimeoutStopSec=infinity\n");
    host.put("stuck.service", stuck);
    host.run("fleetctl start stuck; fleetctl destroy --no-block stuck");
    host.wait_property("stuck.service", "SubState", "stop");

    host.fails("fleetctl health")
        .says("it was destroyed, and it is still stopping")
        .says("systemctl kill -s KILL stuck.service");
    host.run("fleetctl explain stuck")
        .says("it was destroyed, and has yet to stop")
        .says("deactivating (stop)");

    host.run("systemctl kill -s KILL stuck.service; fleetctl health");
    host.fails("fleetctl explain stuck").says("does not exist");
}
