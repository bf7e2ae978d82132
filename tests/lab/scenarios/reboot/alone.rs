//! One machine with the embedded store.

use super::{IDLE, drained, reboots};
use fleet_lab::{Lab, holds_for, scenarios, secs, wait_until};

scenarios![
    #[main]
    a_machine_on_its_own_reboots_once_its_job_and_its_command_have_ended,
    a_reboot_stops_at_a_command_that_fails_and_at_a_unit_that_does,
];

fn a_machine_on_its_own_reboots_once_its_job_and_its_command_have_ended(lab: &Lab) {
    let (a, desk) = (lab.host("a"), lab.host("desk"));
    let socket =
        "[Socket]\nListenStream=49153\nService=fleet.service\n[Install]\nWantedBy=sockets.target\n";
    a.put("/etc/systemd/system/fleet-tcp.socket", socket)
        .put("/etc/fleet/fleet.conf", "api_allow_unauthenticated=true\n")
        .run("systemctl stop fleet.service; systemctl enable --now fleet-tcp.socket");
    let job = "[Service]\nType=oneshot\n\
               ExecStart=/bin/sh -c 'until test -e /root/go; do sleep 0.1; done; echo job >>/root/diary'\n";
    let before =
        "echo '%n $HOME' \"$0\" >>/root/diary; systemctl restart fleet\necho end >>/root/diary";
    a.put("web.service", IDLE)
        .put("bad.service", "[Service]\nExecStart=/bin/false\n")
        .put("job.service", job)
        .put("before", before)
        .run("fleetctl start web; fleetctl load job; systemctl start --no-block job");
    a.fails("fleetctl start bad");

    a.run("fleetctl reboot --dry-run --all")
        .says("would reboot, with these units down: bad.service, web.service");
    assert_eq!(drained(&a), "");
    a.run("fleetctl reboot --no-block a --before \"$(cat before)\"");
    a.wait_for("fleetctl health --no-block | grep 'waits for the job of job.service'");
    a.fails("fleetctl reboot a").says("is under way");
    assert!(!a.exists("/root/diary"));
    let client = desk.spawn(format!(
        "fleetctl --endpoint http://{}:49153 reboot --follow",
        a.ip()
    ));
    wait_until("it follows", || client.stdout().contains("job.service"));
    a.put("go", "");

    a.wait_off();
    wait_until("it misses the agent", || !client.stderr().is_empty());
    a.boot();

    client
        .wait()
        .succeeded()
        .says("Waiting for the cluster")
        .says("Rebooted 1 machine");
    assert_eq!(a.read("/root/diary"), "job\n%n $HOME /bin/sh\nend\n");
    assert!(a.is_active("web.service"));
    assert_eq!((reboots(&a), drained(&a)), (1, String::new()));
}

fn a_reboot_stops_at_a_command_that_fails_and_at_a_unit_that_does(lab: &Lab) {
    let a = lab.host("a");
    let frail = format!("{IDLE}[Service]\nExecStartPre=/bin/test ! -e /root/broken\n");
    a.put("frail.service", frail).run("fleetctl start frail");

    a.fails(
        "fleetctl reboot a --before 'echo ran >>/root/diary; echo no such package >&2; exit 7'",
    )
    .says("no such package")
    .says("the command failed with status 7")
    .says("stays drained");
    a.fails("fleetctl health")
        .says("has stopped the rolling reboot");
    a.run("fleetctl events")
        .says("the rolling reboot stopped at a");
    a.run("fleetctl run --machine a -- touch /root/looked");
    assert!(a.exists("/root/looked"));

    a.fails("fleetctl reboot a --before 'echo ran >>/root/diary; kill -KILL $PPID'")
        .says("left no exit status");
    a.run("systemctl restart fleet");
    holds_for(secs(1), "no command runs again", || {
        a.read("/root/diary") == "ran\nran\n"
    });
    a.run("fleetctl reboot --cancel").says("is left drained");
    a.run("fleetctl health");
    assert_eq!((reboots(&a), drained(&a)), (0, "a".into()));

    a.try_run("touch /root/broken; fleetctl reboot a");
    a.await_reboot();
    a.fails("fleetctl reboot --follow")
        .says("frail.service is not ready after the reboot");
    assert_eq!((reboots(&a), drained(&a)), (1, "a".into()));
}
