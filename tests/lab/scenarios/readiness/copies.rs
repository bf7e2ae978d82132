//! The verdict on each copy.

use super::{AGENT, Published, SLEEPER, pinned_to, service};
use fleet_lab::{Lab, holds_for, scenarios, secs, wait_until};
use std::time::Instant;

scenarios![
    #[main]
    each_kind_of_copy_gets_its_verdict,
    ready_time_counts_from_systemds_timestamp,
    #[main]
    a_crash_loop_is_unhealthy_throughout_and_quiet,
    a_timers_failing_service_is_unhealthy,
    a_shutdown_or_a_fence_condemns_nothing,
    an_idle_agent_waits_for_ready_but_not_for_a_crash_loop,
];

const SLEEP: &str = "/bin/sleep infinity";

fn each_kind_of_copy_gets_its_verdict(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let unmet = "[Unit]\nConditionPathExists=/etc/gpu\n";
    let job = service("/bin/true", "Type=oneshot", 600);
    let launched = [
        ("web.service", service(SLEEP, "", 0), "ready"),
        ("slow.service", service(SLEEP, "", 600), "starting"),
        ("job.service", job.clone(), "done"),
        ("gpu.service", format!("{unmet}{SLEEPER}"), "skipped"),
        ("gpu-job.service", format!("{unmet}{job}"), "skipped"),
        (
            "picky.service",
            format!("{SLEEPER}ExecCondition=/bin/false"),
            "skipped",
        ),
        // Its condition holds, so its end is its own doing.
        (
            "quits.service",
            service("/bin/true", "[Unit]\nConditionPathExists=/etc", 600),
            "unhealthy",
        ),
        ("broken.service", service("/no/such", "", 0), "unhealthy"),
        (
            "daily.timer",
            "[Timer]\nOnActiveSec=1d\n[X-Fleet]\nReadySec=600".into(),
            "ready",
        ),
    ];
    a.put("daily.service", &job).run("fleetctl load daily");
    for (unit, text, _) in &launched {
        a.put(unit, text).try_run(format!("fleetctl start {unit}"));
    }
    let all_hold = || {
        for (unit, _, expected) in &launched {
            cluster.wait_readiness(a, unit, expected);
        }
        cluster.wait_readiness(a, "daily.service", "stopped");
    };
    all_hold();

    // systemd has forgotten the skipped units by now, and a new agent must still know.
    a.run("systemctl restart fleet; fleetctl load daily");
    all_hold();
    for unit in [
        "gpu.service",
        "gpu-job.service",
        "picky.service",
        "job.service",
    ] {
        assert!(
            !cluster.verdicts(a, unit).contains(&"unhealthy".into()),
            "{unit}"
        );
    }

    a.run("touch /etc/gpu; systemctl start gpu; systemctl stop web");
    cluster.wait_readiness(a, "gpu.service", "ready");
    cluster.wait_readiness(a, "web.service", "unhealthy");

    a.put(
        "stuck.service",
        service(SLEEP, &format!("ExecStop={SLEEP}"), 0),
    );
    a.run("fleetctl start stuck; fleetctl destroy --no-block stuck");
    cluster.wait_readiness(a, "stuck.service", "leaving");
}

fn ready_time_counts_from_systemds_timestamp(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let began = Instant::now();
    a.put("web.service", service(SLEEP, "", 3))
        .run("fleetctl start web");
    cluster.wait_readiness(a, "web.service", "ready");
    assert!(began.elapsed() >= secs(3));

    // Neither a new agent nor a change that needs no restart begins the count again.
    let before = cluster.verdicts(a, "web.service").len();
    a.run("systemctl restart fleet; systemctl daemon-reload; fleetctl start web");
    a.put("web.service", service(SLEEP, "", 2))
        .run("fleetctl start --replace web");
    let since = cluster.verdicts(a, "web.service").split_off(before);
    assert!(
        !since.is_empty() && since.iter().all(|it| it == "ready"),
        "{since:?}"
    );
}

fn a_crash_loop_is_unhealthy_throughout_and_quiet(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let program = format!("/bin/sh -c 'test -e /run/mended && exec {SLEEP}; sleep 0.2; exit 1'");
    let restless = "Restart=always\nRestartSec=50ms\n[Unit]\nStartLimitIntervalSec=0";
    a.put("loop.service", service(&program, restless, 2))
        .try_run("fleetctl start loop");

    let restarts = || a.property("loop.service", "NRestarts").parse().unwrap_or(0);
    wait_until("it has crashed 30 times", || restarts() >= 30);
    let mut verdicts = cluster.verdicts(a, "loop.service");
    // Each crash would be two writes at least.
    assert!(verdicts.len() < 45, "{verdicts:?}");
    verdicts.dedup();
    assert_eq!(verdicts, ["starting", "unhealthy"]);

    let mended = Instant::now();
    a.run("touch /run/mended");
    cluster.wait_readiness(a, "loop.service", "ready");
    assert!(mended.elapsed() >= secs(2));
}

fn a_timers_failing_service_is_unhealthy(lab: &Lab) {
    const JOB: &str = "job.service";
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    a.put(
        "site/job.service",
        service("/bin/test -e /run/well", "Type=oneshot", 0),
    )
    .put("site/job.timer", "[Timer]\nOnActiveSec=1d\n")
    .run("fleetctl apply site");
    let run_as_the_timer_would = || a.try_run("systemctl start job.service");

    run_as_the_timer_would();
    cluster.wait_readiness(a, JOB, "unhealthy");

    // The second apply makes it a loaded unit again, which takes a stop.
    a.fails("fleetctl start job.service");
    a.run("fleetctl apply site");
    assert_eq!(a.property(JOB, "ActiveState"), "failed");
    assert_eq!(cluster.readiness(a, JOB), "unhealthy");

    a.run("touch /run/well");
    run_as_the_timer_would();
    cluster.wait_readiness(a, JOB, "stopped");
    a.run("rm /run/well");
    run_as_the_timer_would();
    cluster.wait_readiness(a, JOB, "unhealthy");

    // What fleet's own stop leaves behind is no news.
    a.put("rough.service", service(SLEEP, "ExecStop=/bin/false", 0));
    a.run("fleetctl start rough; fleetctl stop rough");
    assert_eq!(a.property("rough.service", "ActiveState"), "failed");
    assert_eq!(cluster.readiness(a, "rough.service"), "stopped");
}

fn a_shutdown_or_a_fence_condemns_nothing(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 1, |_| "agent_ttl=6s\nfence_grace=1s".into());
    let [a] = cluster.hosts();
    // Each ends badly when it is stopped.
    let rough = service(SLEEP, "ExecStop=/bin/false", 0) + &pinned_to(a);
    let waits = service(SLEEP, "Type=oneshot", 0) + &pinned_to(a);
    a.put("web.service", &rough)
        .put("db.service", rough + "Failover=fenced\n")
        .put("job.service", waits)
        .run("fleetctl start web db; fleetctl start --no-block job");
    a.wait_property("job.service", "ActiveState", "activating");

    // The job's first status is yet to be written, so the member will wait for an answer.
    a.cut();
    a.wait_property("db.service", "ActiveState", "failed");
    a.wait_for("journalctl -u fleet | grep 'db.service: it is fenced'");
    assert_eq!(a.journal(AGENT).matches("starting db.service").count(), 1);
    a.heal();
    a.wait_active("db.service");
    cluster.wait_readiness(a, "db.service", "ready");
    // The job never ends, so neither does the boot.
    a.shut_down().power_on().wait_active("db.service");
    cluster.wait_readiness(a, "db.service", "ready");

    for unit in ["web.service", "db.service", "job.service"] {
        let verdicts = cluster.verdicts(a, unit);
        let has = |word: &str| verdicts.iter().any(|it| it == word);
        assert!(has("leaving") && !has("unhealthy"), "{unit}: {verdicts:?}");
    }
}

fn an_idle_agent_waits_for_ready_but_not_for_a_crash_loop(lab: &Lab) {
    let host = lab.add_host("a", &lab.image().with_fleet());
    host.put("/etc/fleet/fleet.conf", "idle_timeout=1s\n")
        .boot();
    let restless = "Restart=always\n[Unit]\nStartLimitIntervalSec=0";
    host.put(
        "loop.service",
        service("/bin/sh -c 'sleep 0.5; exit 1'", restless, 600),
    )
    .put("web.service", service(SLEEP, "", 6))
    .try_run("fleetctl start loop");
    host.run("fleetctl start web");

    holds_for(secs(3), "the agent counts", || host.is_active(AGENT));
    host.wait_inactive(AGENT);
    assert_eq!(host.property(AGENT, "Result"), "success");
    assert_ne!(host.property("loop.service", "NRestarts"), "0");
}
