//! `fleetctl trigger`.

use fleet_lab::{Host, Lab, Signal, holds_for, previous_package, scenarios, secs, wait_until};

use super::SLEEPER;

scenarios![
    #[main]
    trigger_runs_a_job_once_and_exits_with_its_result,
    trigger_follows_one_run_whatever_happens_around_it,
    trigger_reaches_a_jobs_machines,
    #[long]
    trigger_refuses_a_machine_of_the_previous_release,
];

/// Notes the run, and lasts for as long as `/run/hold` exists.
const WORK: &str = "echo ran >>/root/%N.runs; echo begun-%H; \
                    while [ -e /run/hold ]; do sleep 0.05; done; echo over-%H";

fn oneshot(script: &str) -> String {
    format!("[Service]\nType=oneshot\nExecStart=/bin/sh -c '{script}'\n")
}

#[track_caller]
fn runs(host: &Host, stem: &str) -> usize {
    host.out(format!("cat {stem}.runs 2>/dev/null || true"))
        .lines()
        .count()
}

fn trigger_runs_a_job_once_and_exits_with_its_result(lab: &Lab) {
    let host = lab.host("a");
    let timer = "[Timer]\nOnCalendar=yearly\n";
    let plain = |script| format!("[Service]\nExecStart=/bin/sh -c '{script}'\n");
    let with = |lines| format!("{}{lines}\n", oneshot("true"));
    host.put("d/backup.timer", timer)
        .put("d/backup.service", oneshot(WORK))
        .put("d/plain.timer", timer)
        .put("d/plain.service", plain("sleep 0.3; echo late; exit 7"))
        .put("d/web.service", SLEEPER)
        .put("j/fail\\x2ds.service", oneshot("seq 300; exit 42"))
        .put("j/killed.service", oneshot("kill -9 $$$$"))
        .put("j/skips.service", with("[Unit]\nConditionPathExists=/no"))
        .put("j/declines.service", with("ExecCondition=/bin/false"))
        .put("j/asserts.service", with("[Unit]\nAssertPathExists=/no"))
        .put("j/post.service", with("ExecStartPost=/bin/false"))
        .put("j/remains.service", with("RemainAfterExit=yes"))
        .put(
            "j/needs.service",
            with("[Unit]\nRequires=killed.service\nAfter=killed.service"),
        )
        .put("idle.service", oneshot(WORK));
    host.run("fleetctl apply d; fleetctl load j/*; fleetctl submit idle");
    let stored = host.out("fleetctl list-unit-files --fields=unit,dstate");

    // More often than systemd's start limit allows, and each time with its own log alone.
    for name in ["backup"; 6].into_iter().chain(["backup.timer"]) {
        let log = host.out(format!("fleetctl trigger {name}"));
        let counts = ["begun-a", "over-a"].map(|word| log.matches(word).count());
        assert_eq!(counts, [1, 1], "{log}");
    }
    assert_eq!(runs(&host, "backup"), 7);
    for (job, code, words) in [
        ("'fail\\x2ds'", 42, ": 300\n"),
        ("plain", 7, ": late\n"),
        ("killed", 137, "signal, SIGKILL"),
        ("skips", 0, "was skipped"),
        ("declines", 0, "was skipped"),
        ("asserts", 1, "Assert settings"),
        ("post", 1, ": exit-code, status 1, in ExecStartPost=\n"),
        ("needs", 1, "requires failed"),
        ("remains", 0, "succeeded"),
        ("remains", 255, "RemainAfterExit="),
        ("web", 255, "is no job"),
        ("idle", 255, "fleetctl load idle.service"),
        ("nothing", 255, "does not exist"),
    ] {
        let ran = host.try_run(format!("fleetctl trigger {job}")).says(words);
        assert_eq!(ran.code, code, "{job}");
    }
    assert_eq!(
        host.out("fleetctl list-unit-files --fields=unit,dstate"),
        stored
    );

    host.run("systemctl restart fleet");
    host.reboot().wait_active("backup.timer");
    host.run("fleetctl list-units");
    holds_for(secs(1), "nothing runs again", || runs(&host, "backup") == 7);

    for job in ["backup", "idle"] {
        let started = host.run(format!("fleetctl start {job}"));
        assert!(started.stderr.contains(&format!("fleetctl trigger {job}")));
    }
    assert_eq!(runs(&host, "backup"), 8);
    assert_eq!(host.run("fleetctl start web remains").stderr, "");
}

fn trigger_follows_one_run_whatever_happens_around_it(lab: &Lab) {
    let host = lab.host("a");
    host.put("job.service", oneshot(&format!("{WORK}; exit 3")))
        .put("good.service", oneshot(WORK))
        .put("plain.timer", "[Timer]\nOnCalendar=yearly\n")
        .put("plain.service", oneshot(WORK).replace("oneshot", "exec"))
        .run("fleetctl load job good plain plain.timer");
    let begin = |unit: &str| {
        let client = host
            .put("/run/hold", "")
            .spawn(format!("exec fleetctl trigger {unit}"));
        wait_until("the log comes as it is written", || {
            client.stdout().contains("begun-a")
        });
        client
    };

    let mut first = begin("job");
    first.signal(Signal::SIGINT);
    assert_eq!(first.wait().says("runs on").code, 130);
    let second = begin("job");
    host.run("systemctl daemon-reload; systemctl daemon-reexec; systemctl restart fleet");
    host.run("rm /run/hold");
    let ran = second.wait().says("already running").says("over-a");
    assert_eq!((ran.code, runs(&host, "job")), (3, 1));

    for (unit, code) in [("job", 3), ("good", 0)] {
        let client = begin(unit);
        host.run("systemctl stop fleet.socket fleet.service; rm /run/hold");
        wait_until("it ends with no agent", || {
            host.property(&format!("{unit}.service"), "MainPID") == "0"
        });
        host.run("systemctl start fleet.socket");
        assert_eq!(client.wait().says("over-a").code, code, "{unit}");
    }

    for unit in ["good", "plain"] {
        let client = begin(unit);
        host.run(format!("fleetctl stop {unit}"));
        assert_eq!(client.wait().says("was stopped").code, 1, "{unit}");
    }
}

fn trigger_reaches_a_jobs_machines(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 2, |_| "agent_ttl=6s".into());
    let [a, b] = cluster.hosts();
    let on_b = format!("[X-Fleet]\nMachineID={}\n", b.machine_id());
    let fails_on_b = format!("{WORK}; [ %H = a ] || exit 5");
    a.put("job.service", oneshot(WORK) + &on_b)
        .put(
            "all.service",
            oneshot(&fails_on_b) + "[X-Fleet]\nGlobal=true\n",
        )
        .run("fleetctl load job all");

    a.run("fleetctl trigger job").says("over-b");
    a.fails("fleetctl trigger --machine a job")
        .says("is not on machine");
    assert_eq!([a, b].map(|host| runs(host, "job")), [0, 1]);
    let ran = a.try_run("fleetctl trigger all");
    assert_eq!(ran.says("over-a").says("over-b").code, 5);
    b.run("fleetctl trigger --machine a all");
    assert_eq!([a, b].map(|host| runs(host, "all")), [2, 1]);

    b.put("/run/hold", "");
    let client = a.spawn("fleetctl trigger job");
    wait_until("it has begun", || client.stdout().contains("begun-b"));
    b.power_cut().boot();
    assert_eq!(client.wait().says("rebooted").code, 255);

    b.shut_down();
    a.wait_machines(1);
    let ran = a.try_run("fleetctl trigger job").says("is absent");
    assert_eq!(ran.says(&b.machine_id()[..8]).code, 255);
    b.boot().wait_machines(2);
    holds_for(secs(1), "no request is kept for later", || {
        runs(b, "job") == 2
    });
}

fn trigger_refuses_a_machine_of_the_previous_release(lab: &Lab) {
    let previous = lab.image().with_package(&previous_package());
    let cluster = lab.cluster_of(&previous, &lab.etcd(), 2, |_| String::new());
    let [new, old] = cluster.hosts();
    new.put("all.service", oneshot(WORK) + "[X-Fleet]\nGlobal=true\n")
        .run("fleetctl load all");
    new.install_fleet();

    new.wait_for("fleetctl trigger --machine a all");
    new.fails("fleetctl trigger all")
        .says(old.machine_id())
        .says("upgrade fleet-node there");
    assert_eq!([new, old].map(|host| runs(host, "all")), [1, 0]);
}
