//! Services that end by themselves, or never come up.

use super::{apply_on, notes};
use fleet_lab::{Lab, scenarios, secs, wait_until};

scenarios![
    #[main]
    a_clean_exit_under_restart_always_is_no_failure,
    #[long]
    going_back_ends_though_the_old_version_never_comes_up,
];

fn poller(version: u32) -> String {
    format!(
        "[Service]\nRestart=always\nRestartSec=300ms\n\
         ExecStart=/bin/sh -c 'echo {version} >>/root/notes; sleep 0.2'\n\
         [Unit]\nStartLimitIntervalSec=0\n[X-Fleet]\nMoveAfterFailures=2\n"
    )
}

fn a_clean_exit_under_restart_always_is_no_failure(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("d/poll.service", poller(1));
    apply_on(a, "b");

    a.put("d/poll.service", poller(2))
        .run("fleetctl apply d")
        .says("Rolled out");
    wait_until("the new version has run five times", || {
        notes(a).iter().filter(|it| *it == "2").count() >= 5
    });
    a.run("fleetctl health; fleetctl apply d");
    assert_eq!(notes(b), [""; 0]);
    let events = a.out("fleetctl events");
    assert!(!events.contains("crashed"), "{events}");
}

fn going_back_ends_though_the_old_version_never_comes_up(lab: &Lab) {
    let a = &lab.host("a");
    let old = "[Service]\nExecStartPre=/bin/sh -c 'test ! -e /root/hang || sleep infinity'\n\
               ExecStart=/bin/sleep infinity\nTimeoutStartSec=infinity\n[X-Fleet]\nReadySec=0\n";
    a.put("d/web.service", old).run("fleetctl apply d");

    a.put("/root/hang", "")
        .put("d/web.service", "[Service]\nExecStart=/bin/false\n");
    let apply = a.spawn("fleetctl apply d").wait_within(secs(90));
    apply.failed().says("back on their earlier version");
    assert_eq!(a.property("web.service", "SubState"), "start-pre");
}
