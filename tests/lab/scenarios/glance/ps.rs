//! `ps` and `machines`, held to what systemd says.

use super::{READY_AT_ONCE, columns};
use fleet_lab::{Lab, scenarios, wait_eq, wait_until};

scenarios![
    #[main]
    ps_and_machines_show_a_cluster_through_a_drain_and_a_loss,
    ps_shows_the_release_that_each_copy_has,
    ps_has_one_row_for_a_unit_that_runs_and_names_one_that_is_gone,
    ps_shows_where_a_copy_listens_and_how_often_it_has_restarted,
    machines_and_owners_may_be_repeated,
    explain_and_ps_agree_on_a_start_that_is_held,
    a_job_that_a_timer_has_started_is_not_shown_as_stopped,
    a_copy_keeps_its_release_until_it_has_stopped,
    a_pinned_unit_on_an_absent_machine_is_unknown_and_its_advice_works,
    #[long]
    ps_watch_says_when_it_has_lost_the_store,
    #[long]
    an_absent_machine_of_a_cluster_of_its_own_keeps_its_address,
];

fn ps_and_machines_show_a_cluster_through_a_drain_and_a_loss(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let on = |name| format!("{READY_AT_ONCE}MachineMetadata=name={name}\n");
    a.put(
        "db.service",
        on("b") + "Failover=no\nReserveMemory=64M\nReserveCPU=0.25\n",
    )
    .put("lost.service", on("nowhere"))
    .put("spare.service", READY_AT_ONCE)
    .put("web@.service", on("a"))
    .put("bad.service", on("a").replace("sleep infinity", "false"));
    a.run("fleetctl submit spare web@; fleetctl start db web@2 web@10");
    a.run("fleetctl start --no-block bad lost");

    let all = "bad.service a unhealthy; db.service b ready; lost.service - pending; \
               spare.service - inactive; web@2.service a ready; web@10.service a ready";
    wait_eq("ps", all, || columns(b, "ps", &[1, 2, 3]));
    assert_eq!(columns(a, "ps web", &[1]), "web@2.service; web@10.service");
    for machine in ["b", b.ip(), b.machine_id()] {
        assert_eq!(
            columns(a, &format!("ps --machine {machine}"), &[1]),
            "db.service"
        );
    }
    for command in ["ps", "top", "timers"] {
        a.run(format!("fleetctl {command} wbe")).says(" matches; ");
    }
    assert_eq!(columns(a, "ps --failed", &[1]), "bad.service; lost.service");
    a.run("fleetctl ps --failed")
        .says("status 1")
        .says("name=nowhere excludes a, b");
    a.fails("fleetctl ps --machine c").says("fleetctl machines");
    a.fails("fleetctl ps 'web['").says("close each [");
    a.fails("fleetctl health")
        .says("7 stored, 5 launched, 3 active")
        .says("launched: 1 unhealthy, 1 pending, 3 ready; others: 1 inactive, 1 template");

    let since = b.out(r#"fleetctl ps db -o json | sed -n 's/.*"since": \([0-9]*\).*/\1/p'"#);
    let entered = b.out("date +%s -d \"$(systemctl show -P ActiveEnterTimestamp db)\"");
    let seconds = |text: String| text.parse::<u64>().expect("a time");
    assert!(seconds(since).abs_diff(seconds(entered)) <= 2);

    let on_terminal = |env| {
        a.out(format!(
            "TERM=xterm {env} script -qec 'fleetctl ps' /dev/null"
        ))
    };
    assert!(on_terminal("").contains("\x1b[32mready"));
    assert!(!on_terminal("NO_COLOR=1").contains('\x1b'));

    let version = a.out("dpkg-query -W -f '${source:Upstream-Version}' fleet-node");
    assert_eq!(columns(a, "machines", &[5]), [&*version; 2].join("; "));

    a.try_run("fleetctl drain --no-block b");
    let states = || columns(a, "machines", &[1, 3, 6]).replace(",leader", "");
    wait_eq("machines", "a ready 3; b drained 1", states);
    assert!(columns(a, "machines", &[7]).contains("; 64.0M/"));
    assert!(columns(a, "machines", &[8]).contains("; 0.25/"));

    b.power_cut();
    wait_eq("machines", "a ready 3; b absent,drained 1", states);
    assert_eq!(
        columns(a, "ps --failed --machine b", &[1, 3]),
        "db.service unknown"
    );
}

fn ps_shows_the_release_that_each_copy_has(lab: &Lab) {
    let host = lab.host("a");
    let template = |program: &str| {
        format!("[Service]\nExecStart={program}\n[X-Fleet]\nInstances=2\nReadySec=1\nCanary=1\n")
    };
    let apply = |program| {
        host.put("site/web@.service", template(program));
        host.try_run("fleetctl apply site")
    };
    let releases = || columns(&host, "ps --owner site", &[6]);
    host.run("mkdir site");
    host.put("site/db.service", READY_AT_ONCE);
    apply("/bin/sleep 1111").succeeded();
    assert_eq!(releases(), "1; 1; 1");

    apply("/bin/sleep 2222");
    host.run("systemctl cat web@1 | grep 2222; systemctl cat web@2 | grep 1111");
    assert_eq!(releases(), "2; 2; 1");
    host.fails("fleetctl promote site/")
        .says("run `fleetctl promote web@.service`");
    host.run("fleetctl promote web@; fleetctl scale web 3; fleetctl scale web 2");
    assert_eq!(releases(), "2; 2; 2");

    apply("/bin/false").failed();
    wait_eq("the releases", "2; 2; 2", releases);

    apply("/bin/sleep 2222").succeeded();
    // Times are kept in whole seconds.
    host.run("sleep 1; fleetctl rollback web@; fleetctl promote web@ || true");
    assert!(releases().ends_with("; -; -"), "{}", releases());

    // No release has that version, also when a later one has gone back or waits at its canary.
    apply("/bin/false").failed();
    wait_until("it has gone back", || releases().ends_with("; -; -"));
    apply("/bin/sleep 3333");
    assert!(releases().ends_with(" -") && !releases().ends_with("; -; -"));
}

fn ps_shows_where_a_copy_listens_and_how_often_it_has_restarted(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let web =
        format!("{READY_AT_ONCE}Port=8080\nCheck=exec /bin/true\n[Service]\nRestart=always\n");
    a.put("web.service", web).run("fleetctl start web");
    for restarts in ["0", "1"] {
        a.wait_property("web.service", "NRestarts", restarts);
        let expected = format!("{restarts} {}:8080", a.ip());
        wait_eq("ps", &*expected, || columns(a, "ps", &[5, 7]));
        a.run("systemctl kill web");
    }
}

fn ps_has_one_row_for_a_unit_that_runs_and_names_one_that_is_gone(lab: &Lab) {
    let host = lab.host("a");
    host.put("db.service", READY_AT_ONCE).put(
        "web.service",
        format!("{READY_AT_ONCE}StartAfter=db.service\n"),
    );
    host.run("fleetctl start db web; fleetctl destroy db");
    host.wait_for("fleetctl ps --failed | grep 'names no unit'");
    assert_eq!(columns(&host, "ps", &[1, 2, 3]), "web.service a ready");
}

fn machines_and_owners_may_be_repeated(lab: &Lab) {
    let cluster = lab.cluster(3);
    let [a, _, _] = cluster.hosts();
    for name in ["a", "b", "c"] {
        let unit = format!("{READY_AT_ONCE}MachineMetadata=name={name}\n");
        a.run(format!("mkdir of-{name}"));
        a.put(&format!("of-{name}/on-{name}.service"), unit);
        a.run(format!("fleetctl apply of-{name}"));
    }
    for options in ["--machine a --machine c", "--owner of-a --owner of-c"] {
        let rows = columns(a, &format!("ps {options}"), &[1]);
        assert_eq!(rows, "on-a.service; on-c.service", "{options}");
        let top = a.out(format!("fleetctl top {options}"));
        let is_shown = ["on-a", "on-b", "on-c"].map(|unit| top.contains(unit));
        assert_eq!(is_shown, [true, false, true], "{top}");
    }
    a.fails("fleetctl logs --owner of-d --owner of-a")
        .says("No unit has the owner \"of-d\"")
        .says("Started on-a");
}

fn explain_and_ps_agree_on_a_start_that_is_held(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, _] = cluster.hosts();
    let app = format!("{READY_AT_ONCE}Global=true\nStartAfter=db.service\n");
    a.put(
        "db.service",
        format!("{READY_AT_ONCE}Check=exec /bin/false\n"),
    )
    .put("app.service", app);
    a.run("fleetctl start --no-block db app");
    a.wait_for("fleetctl explain app | grep -c 'State: inactive' | grep -x 2");
    assert_eq!(columns(a, "ps app", &[2, 3]), "a pending; b pending");
    assert_eq!(
        a.out("fleetctl explain app | grep -c 'Readiness: *pending'"),
        "2"
    );
}

/// Lasts until `/run/go` appears, and removes that.
const UNTIL_GO: &str = "/bin/sh -c 'until rm /run/go 2>/dev/null; do sleep 0.05; done'";

fn a_job_that_a_timer_has_started_is_not_shown_as_stopped(lab: &Lab) {
    let host = lab.host("a");
    let job = format!("[Service]\nType=oneshot\nExecStart={UNTIL_GO}\n");
    host.put("jobs/slow.service", job).put(
        "jobs/slow.timer",
        "[Timer]\nOnActiveSec=1ms\nAccuracySec=1ms\n",
    );
    host.run("fleetctl apply jobs");
    host.wait_property("slow.service", "ActiveState", "activating");
    let readiness = || columns(&host, "ps slow.service", &[3]);
    wait_eq("ps", "starting", readiness);
    host.run("curl -fsS --unix-socket /run/fleet.sock http://fleet/metrics")
        .says(r#"{unit="slow.service",readiness="starting"} 1"#);
    host.run("fleetctl health; touch /run/go");
    wait_eq("ps", "stopped", readiness);
}

fn a_copy_keeps_its_release_until_it_has_stopped(lab: &Lab) {
    let host = lab.host("a");
    let template = |service: &str| {
        format!("[Service]\n{service}\nExecStop={UNTIL_GO}\n[X-Fleet]\nInstances=1\nReadySec=3\n")
    };
    let row = || columns(&host, "ps", &[3, 6]);
    let apply = |service| {
        host.put("site/web@.service", template(service));
        host.run("fleetctl apply --no-block site");
    };
    apply("ExecStart=/bin/sleep 1111");
    wait_eq("ps", "ready 1", row);

    apply("ExecStart=/bin/sleep 2222");
    host.wait_property("web@1.service", "SubState", "stop");
    wait_eq("ps", "leaving 1", row);
    host.run("touch /run/go");
    wait_eq("ps", "ready 2", row);

    host.run("mkdir site/web@.service.d");
    host.put("site/web@.service.d/nice.conf", "[Service]\nNice=1\n");
    apply("ExecStart=/bin/sleep 2222");
    wait_eq("ps", "leaving 2", row);
    host.run("touch /run/go");
    wait_eq("ps", "ready 3", row);

    // On the way back it is the failed release that stops.
    apply(
        "ExecStart=/bin/sleep 3333\n[X-Fleet]\nCheck=exec /bin/false\nReadyTimeoutSec=4\n[Service]",
    );
    wait_eq("ps", "leaving 3", row);
    host.run("touch /run/go");
    wait_eq("ps", "leaving 4", row);
    host.run("touch /run/go");
    wait_eq("ps", "ready 3", row);
    host.run("touch /run/go");
}

fn a_pinned_unit_on_an_absent_machine_is_unknown_and_its_advice_works(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let on = |name| format!("{READY_AT_ONCE}MachineID={name}\n");
    a.put("db.service", on("b")).put("web.service", on("a"));
    a.run("fleetctl start db web");
    b.power_cut();
    a.wait_for("fleetctl explain db | grep 'is away'");
    a.run("fleetctl explain db")
        .says("change that and start it with --replace")
        .says("no other machine is eligible");
    a.fails("fleetctl status db").says("it may still run there");
    a.fails("fleetctl logs web --machine b")
        .says("No lines from b, which is absent");

    a.put("db.service", on("a"));
    a.run("fleetctl unload db; fleetctl start --replace db; systemctl is-active db");
}

fn ps_watch_says_when_it_has_lost_the_store(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    a.put("web@.service", READY_AT_ONCE);
    let watching = a.spawn("exec fleetctl ps --watch -o json");
    let has_seen = |unit: &str| {
        let is_ready = |line: &str| line.contains(unit) && !line.contains("starting");
        wait_until("it shows the unit", || {
            watching.stdout().lines().any(is_ready)
        });
    };
    let screen = a.spawn("TERM=xterm exec script -qfc 'fleetctl ps --watch' /dev/null");
    let has_drawn = |text: &str| {
        wait_until("the latest frame has it", || {
            let frames = screen.stdout();
            let last = frames.rsplit_once("\x1b[H");
            last.is_some_and(|(_, frame)| frame.contains(text))
        });
    };
    a.run("fleetctl start web@1");
    has_seen("web@1.service");
    has_drawn("web@1.service");

    cluster.etcd.freeze();
    wait_until("it says so", || watching.stderr().contains("Out of date"));
    has_drawn("Out of date");
    cluster.etcd.thaw();

    a.wait_for("fleetctl start web@2");
    has_seen("web@2.service");
    has_drawn("web@2.service");
    assert!(watching.kill().stderr.contains("answers again"));
}

fn an_absent_machine_of_a_cluster_of_its_own_keeps_its_address(lab: &Lab) {
    let hosts = lab.own_cluster(2);
    let (a, b) = (&hosts[0], &hosts[1]);
    a.wait_for("fleetctl health");
    b.shut_down();
    let expected = format!("a ready,leader {}; b absent {}", a.ip(), b.ip());
    wait_eq("machines", &*expected, || {
        columns(a, "machines", &[1, 3, 4])
    });
    a.run("fleetctl forget-machine b");
    assert_eq!(columns(a, "machines", &[1]), "a");
}
