//! A timer with `Persistent=true` takes its last run to its next machine.

use super::{AT_ONCE, NEVER, apply_on, notes, wait_notes};
use fleet_lab::{Cluster, Host, Lab, holds_for, scenarios, secs, wait_eq, wait_until};

scenarios![
    #[main]
    a_timer_repeats_no_run_on_its_next_machine,
    a_timer_makes_up_for_a_run_that_fell_between_machines,
    a_persistent_timer_with_no_calendar_outlives_an_update_and_a_move,
    a_daemon_that_a_timer_or_a_path_started_outlives_an_update,
    an_update_starts_a_timers_daemon_in_whatever_state_it_was,
    the_rules_of_a_timer_or_of_its_service_place_both,
    a_timer_needs_no_link_for_its_instance_and_its_target_runs_nothing_early,
];

const JOB: &str = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/root/notes'\n";

fn now(host: &Host) -> u64 {
    host.out("date +%s").trim().parse().unwrap()
}

/// It is due once, at this second since the epoch.
fn timer(due: u64) -> String {
    format!("[Timer]\nOnCalendar=@{due}\nPersistent=true\nAccuracySec=1ms\n")
}

/// As if the machine had last had the timer before it was due.
fn age_stamp(host: &Host) {
    host.run("mkdir -p /var/lib/systemd/timers");
    host.run("touch -d '2 days ago' /var/lib/systemd/timers/stamp-bill.timer");
}

#[track_caller]
fn arrives_and_does_not_run<'a>(cluster: &'a Cluster, from: &Host) -> &'a Host {
    wait_until("the timer is on another machine", || {
        cluster.running("bill.timer").iter().any(|it| *it != from)
    });
    let host = cluster.host_of("bill.timer");
    holds_for(secs(1), "the job does not run", || notes(host).is_empty());
    host
}

fn a_timer_repeats_no_run_on_its_next_machine(lab: &Lab) {
    let cluster = lab.cluster(3);
    let [a, b, c] = cluster.hosts();
    [a, b, c].into_iter().for_each(age_stamp);
    a.put("d/bill.service", JOB)
        .put("d/bill.timer", timer(now(a) - 3600));
    apply_on(a, "b c");
    wait_notes(a, ["ran"]);
    cluster.etcd.wait_quiet(secs(1));

    a.power_cut();
    let second = arrives_and_does_not_run(&cluster, a);

    second.run(format!("fleetctl drain {}", second.name()));
    let third = arrives_and_does_not_run(&cluster, second);

    age_stamp(second);
    second.run(format!("fleetctl undrain {}", second.name()));
    third.shut_down();
    arrives_and_does_not_run(&cluster, third);
}

fn a_timer_makes_up_for_a_run_that_fell_between_machines(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("d/bill.service", JOB)
        .put("d/bill.timer", timer(now(a) + 86_400));
    apply_on(a, "b");
    a.run("fleetctl unload bill.timer bill.service; fleetctl drain a");
    // Whichever machine leads now has only the store to go by.
    for host in [a, b] {
        host.run("systemctl restart fleet");
    }

    let due = now(a) + 1;
    wait_until("the timer is overdue", || now(a) > due);
    a.put("d/bill.timer", timer(due)).run("fleetctl apply d");
    wait_notes(b, ["ran"]);

    a.run("fleetctl undrain a; fleetctl unload bill.timer bill.service");
    a.run("fleetctl destroy bill.timer bill.service");
    let left = || {
        Vec::from_iter(
            cluster
                .etcd
                .keys()
                .into_iter()
                .filter(|it| it.contains("bill")),
        )
    };
    wait_eq("the keys of the destroyed units", [""; 0], left);
}

/// systemd by itself never fires it again once it has been stopped and forgotten.
fn a_persistent_timer_with_no_calendar_outlives_an_update_and_a_move(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let timer = |pause| {
        format!(
            "[Timer]\nOnBootSec=1ms\nOnUnitActiveSec={pause}\nAccuracySec=1ms\nPersistent=true\n"
        )
    };
    let goes_on = |host: &Host| {
        let before = notes(host).len();
        wait_until("the job runs twice more", || notes(host).len() > before + 1);
    };
    let unlimited = "[Unit]\nStartLimitIntervalSec=0\n";
    a.put("d/bill.service", format!("{unlimited}{JOB}"))
        .put("d/bill.timer", timer("400ms"));
    apply_on(a, "b");
    goes_on(a);
    a.put("d/bill.timer", timer("300ms"))
        .run("fleetctl apply d");
    goes_on(a);
    a.run("fleetctl drain a");
    goes_on(b);
}

fn a_daemon_that_a_timer_or_a_path_started_outlives_an_update(lab: &Lab) {
    let a = &lab.host("a");
    let daemons = [
        ("restarting", "Restart=always\n[X-Fleet]"),
        ("plain", "[X-Fleet]\nFinishSec=0"),
        ("watched", "[X-Fleet]"),
    ];
    let put = |program| {
        for (stem, more) in daemons {
            let text = format!("[Service]\nExecStart={program}\n{more}\nReadySec=1\n");
            a.put(&format!("d/{stem}.service"), text);
        }
    };
    let all_run = |program| {
        let count = || a.try_run(format!("pgrep -cfx '{program}'")).text();
        wait_eq("the daemons that run", "3", count);
    };
    a.put("d/restarting.timer", AT_ONCE)
        .put("d/plain.timer", AT_ONCE)
        .put("d/watched.path", "[Path]\nPathChanged=/root/flag\n");
    put("/bin/sleep 1001");
    a.run("fleetctl apply d; touch flag");
    all_run("/bin/sleep 1001");

    put("/bin/sleep 1002");
    a.run("fleetctl apply d");
    all_run("/bin/sleep 1002");

    put("/bin/false");
    a.fails("fleetctl apply d")
        .says("back on their earlier version");
    all_run("/bin/sleep 1002");

    // With a dependency that fails, neither version can start until that is mended.
    put("/bin/sleep 1002");
    let check = "[Service]\nType=oneshot\nExecStart=/bin/test ! -e /root/broken\n";
    let needs = "[Unit]\nRequires=check.service\nAfter=check.service\n";
    a.put("/etc/systemd/system/check.service", check)
        .put("d/plain.service.d/a.conf", needs)
        .run("fleetctl apply d; touch broken");
    a.put("d/plain.service.d/b.conf", "[Service]\nNice=1\n")
        .fails("fleetctl apply d");
    a.run("rm broken");
    all_run("/bin/sleep 1002");
}

fn an_update_starts_a_timers_daemon_in_whatever_state_it_was(lab: &Lab) {
    let a = &lab.host("a");
    let daemon = "Restart=always\nExecStart=/bin/sleep infinity";
    let crashes = "Restart=always\nExecStart=/bin/false";
    let remains = "Type=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true";
    let refuses = format!("{daemon}\n[Unit]\nRefuseManualStart=yes");
    let cases = [
        ("auto-restart", format!("{crashes}\nRestartSec=1h"), daemon),
        ("failed", format!("{crashes}\nRestartSec=0"), daemon),
        (
            "start-pre",
            format!("{daemon}\nExecStartPre=/bin/sleep 1h"),
            daemon,
        ),
        ("exited", remains.into(), remains),
        ("running", refuses.clone(), &refuses),
    ];
    let put = |state: &str, version, text: &str| {
        let text = format!("[X-Fleet]\nReadySec=0\n[Service]\nEnvironment=V={version}\n{text}\n");
        a.put(&format!("d/{state}.service"), text)
            .put(&format!("d/{state}.timer"), AT_ONCE);
    };
    cases.iter().for_each(|(state, old, _)| put(state, 1, old));
    a.try_run("fleetctl apply d");
    for (state, _, new) in &cases {
        a.wait_property(&format!("{state}.service"), "SubState", state);
        put(state, 2, new);
    }

    a.run("fleetctl apply d");
    for (state, _, _) in &cases {
        let unit = format!("{state}.service");
        assert!(a.is_active(&unit), "{unit} is down");
        assert_eq!(a.property(&unit, "Environment"), "V=2");
    }

    // But not one that was stopped, nor a handler that has run.
    let handler = |version| format!("{JOB}RemainAfterExit=yes\nEnvironment=V={version}\n");
    put("failed", 3, crashes);
    a.put(
        "d/exited.service.d/a.conf",
        "[Unit]\nOnFailure=alert.service\n",
    )
    .put("d/alert.service", handler(1));
    a.run("fleetctl load --replace d/failed.service");
    a.wait_property("failed.service", "ActiveState", "failed");
    a.run("fleetctl stop failed.service");
    put("failed", 4, daemon);
    a.run("fleetctl apply d; systemctl start alert");
    a.put("d/alert.service", handler(2)).run("fleetctl apply d");
    assert!(!a.is_active("failed.service"));
    assert_eq!(notes(a), ["ran"]);
}

fn the_rules_of_a_timer_or_of_its_service_place_both(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.run("fleetctl set-metadata a role=a; fleetctl set-metadata b role=b");
    for (of_timer, of_service, expected) in [
        ("MachineMetadata=role=b", "", [false, true]),
        ("MachineMetadata=role=a", "", [true, false]),
        ("MachineMetadata=role=b", "", [false, true]),
        ("", "Global=true", [true, true]),
        ("", "Global=true\nMachineMetadata=role=a", [true, false]),
    ] {
        a.put("d/bill.timer", format!("{NEVER}[X-Fleet]\n{of_timer}\n"))
            .put("d/bill.service", format!("{JOB}[X-Fleet]\n{of_service}\n"))
            .run("fleetctl apply d");
        let has_both = |it: &Host| (it.is_active("bill.timer"), it.is_loaded("bill.service"));
        let what = format!("the machines with {of_timer}{of_service}");
        wait_eq(&what, expected.map(|it| (it, it)), || [a, b].map(has_both));
        a.run("fleetctl apply d").says("Nothing to change");
    }

    // Both go back to where they were, when another unit fails.
    let apply = |role, program| {
        let rules = format!("[X-Fleet]\nMachineMetadata=role={role}\n");
        let other = format!("[Service]\nExecStart=/bin/sleep {program}\n[X-Fleet]\nReadySec=3\n");
        a.put("e/pay.timer", format!("{NEVER}{rules}"))
            .put("e/pay.service", JOB)
            .put(
                "e/all.timer",
                format!("{NEVER}[X-Fleet]\nGlobal=true\nMachineMetadata=role=b"),
            )
            .put("e/all.service", JOB)
            .put("e/other.service", other)
            .try_run("fleetctl apply e")
    };
    apply("b", "infinity").succeeded();
    assert_eq!([a, b].map(|it| it.is_loaded("all.service")), [false, true]);
    apply("a", "2")
        .failed()
        .says("back on their earlier version");
    b.wait_active("pay.timer");
}

fn a_timer_needs_no_link_for_its_instance_and_its_target_runs_nothing_early(lab: &Lab) {
    let a = &lab.host("a");
    let job = |word| JOB.replace("ran", word);
    let target = "[Unit]\nWants=wipe.service\nStopWhenUnneeded=yes\n";
    let in_target = "[Unit]\nAfter=wipe.service\n[Install]\nWantedBy=nightly.target\n";
    a.put("d/bill@.service", job("%i"))
        .put("d/bill@.timer", AT_ONCE)
        .put("d/nightly.timer", format!("{NEVER}Unit=nightly.target\n"))
        .put("d/nightly.target", target)
        .put("d/wipe.service", job("wipe"))
        .put("d/sweep.service", job("sweep") + in_target)
        .run("ln -s bill@.timer d/bill@home.timer; fleetctl apply d");
    wait_notes(a, ["home"]);
    a.run("fleetctl apply --prune d").says("Nothing to change");

    a.run("systemctl start nightly.target");
    wait_notes(a, ["home", "wipe", "sweep"]);
    a.run("rm d/bill@home.timer; fleetctl apply --prune d")
        .says("destroy  bill@home.service");
}
