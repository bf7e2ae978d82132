//! What the commands say of a unit that has failed, on another machine and with no ssh.

use super::{echo_on, say};
use fleet_lab::{Lab, scenarios};

scenarios![
    #[main]
    a_failure_shows_the_programs_last_words_first_and_status_needs_no_ssh,
    a_file_that_systemd_refuses_shows_each_complaint_once,
];

#[track_caller]
fn assert_words_come_first(report: &str, words: &str) {
    let at = |text| {
        report
            .find(text)
            .unwrap_or_else(|| panic!("no {text}: {report}"))
    };
    assert!(at(words) < at("systemd[1]"), "{report}");
}

fn a_failure_shows_the_programs_last_words_first_and_status_needs_no_ssh(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let unit = |service: &str| format!("[Service]\n{service}\n[X-Fleet]\nMachineMetadata=name=b\n");
    // Only its first run says why, and systemd's account of the others is over twenty lines long.
    let crash = "mkdir /run/%N 2>/dev/null && echo no database && sleep 0.2; exit 7";
    let crash = format!("ExecStart=/bin/sh -c '{crash}'\nRestart=always\nStartLimitInterval=1h");

    a.put("job.service", unit(&format!("Type=exec\n{crash}")))
        .run("fleetctl start --no-block job");
    b.wait_for("journalctl -u job | grep 'repeated too quickly'");
    a.wait_for("fleetctl explain job | grep 'State: failed'");
    assert_words_come_first(&a.out("fleetctl explain job"), "]: no database");

    let once = "Type=oneshot\nExecStart=/bin/sh -c 'echo no table; sleep 0.2; exit 1'";
    a.put("once.service", unit(once));
    assert_words_come_first(&a.fails("fleetctl start once").stderr, "]: no table");

    a.put("app/web.service", echo_on(b))
        .run("fleetctl apply app");
    say(b, "web", "all is fine");
    a.run("fleetctl status web")
        .says("Asking the agent instead")
        .says("active (running)")
        .says("]: all is fine");
    assert_eq!(a.fails("fleetctl status web job").code, 3);

    a.put("app/web.service", unit(&crash));
    let report = a.fails("fleetctl apply app").stderr;
    assert_words_come_first(&report, "]: no database");
    assert!(!report.contains("all is fine"), "{report}");
}

fn a_file_that_systemd_refuses_shows_each_complaint_once(lab: &Lab) {
    let host = lab.host("a");
    let mistyped = "[Service]\nExecstart=/bin/sleep infinity\n";
    let complaint = "Unknown key 'Execstart'";
    host.put("app/web.service", mistyped);
    let report = (host.fails("fleetctl apply app")).says("or `apply` again");
    for text in [report.stderr, host.out("fleetctl explain web")] {
        let lines = text.lines().filter(|it| it.contains("systemd[1]"));
        assert_eq!(
            lines.filter(|it| it.contains(complaint)).count(),
            1,
            "{text}"
        );
    }

    host.put("app/web.service", echo_on(&host));
    host.run("fleetctl apply app");
    say(&host, "web", "all is fine");
    host.put("app/web.service", mistyped);
    let report = host.fails("fleetctl apply app").stderr;
    assert!(
        report.contains(complaint) && !report.contains("all is fine"),
        "{report}"
    );
}
