//! The lab's faults are real. Without this, other scenarios could pass because nothing happened.

use fleet_lab::{EtcdOptions, Lab, Signal, scenarios, wait_until};

scenarios![
    #[main]
    only_a_shutdown_runs_stop_commands,
    a_cut_drops_packets_until_healed,
    #[main]
    etcd_fails_and_comes_back,
    a_small_disk_fills_up,
    a_background_command_takes_signals,
    a_command_that_its_host_stops_and_continues_ends,
];

fn only_a_shutdown_runs_stop_commands(lab: &Lab) {
    let host = lab.bare_host("a");
    host.run("systemctl is-system-running").says("running");
    let start = "systemd-run -p ExecStop='/bin/touch /var/stopped' sleep infinity";
    let first_boot = host.read("/proc/sys/kernel/random/boot_id");
    host.put("/run/mark", "lost")
        .put("/var/mark", "kept")
        .run(start);
    host.run("echo before the cut >/dev/kmsg");
    wait_until("the line is logged", || {
        host.kmsg().contains("before the cut")
    });

    host.power_cut();
    assert!(!host.exists("/var/stopped"));
    host.put("/var/offline", "written").boot();
    assert_ne!(host.read("/proc/sys/kernel/random/boot_id"), first_boot);
    assert_eq!(host.read("/run/mark"), "");
    assert_eq!(host.out("cat /var/mark /var/offline"), "keptwritten");

    host.run(start);
    assert!(host.shut_down().exists("/var/stopped"));
}

fn a_cut_drops_packets_until_healed(lab: &Lab) {
    let (etcd, host) = (lab.etcd(), lab.bare_host("a"));
    let ask = format!("curl -sf -m 1 {}/version", etcd.member(0).url());
    let cuts: [&dyn Fn(); 4] = [
        &|| host.cut(),
        &|| host.cut_inbound(),
        &|| host.cut_outbound(),
        &|| host.cut_from(etcd.member(0).ip()),
    ];
    for cut in cuts {
        host.wait_for(&ask);
        cut();
        assert_eq!(
            host.fails(&ask).code,
            28,
            "a cut is silent, so curl times out"
        );
        host.heal();
    }
}

fn etcd_fails_and_comes_back(lab: &Lab) {
    let etcd = lab.etcd_with(EtcdOptions {
        members: 3,
        tls: true,
        ..Default::default()
    });
    etcd.ctl(&["put", "old", "1"]);
    let (backup, revision) = (etcd.save(), etcd.revision());

    etcd.leader().kill();
    wait_until("the others take a write", || {
        etcd.try_ctl(&["put", "new", "1"]).ok()
    });
    assert!(etcd.revision() > revision);
    etcd.start();

    etcd.freeze();
    etcd.try_ctl(&["--command-timeout=1s", "get", "old"])
        .failed();
    etcd.thaw();

    etcd.restore(&backup);
    assert_eq!(etcd.keys(), ["old"]);
    etcd.wipe();
    assert!(etcd.keys().is_empty());
}

fn a_small_disk_fills_up(lab: &Lab) {
    let host = lab.bare_host("a");
    host.put("/srv/old", "kept").small_disk("/srv", 1);
    host.fill_disk("/srv");
    host.fails("cp /srv/old /srv/new").says("No space left");
    host.free_disk("/srv");
    assert_eq!(host.out("cp /srv/old /srv/new && cat /srv/new"), "kept");
}

fn a_background_command_takes_signals(lab: &Lab) {
    let host = lab.bare_host("a");
    let mut job = host.spawn("trap 'exit 7' TERM; echo ready; while :; do sleep 1; done");
    wait_until("the trap is set", || job.stdout() == "ready\n");
    job.signal(Signal::SIGTERM);
    assert_eq!(job.wait().code, 7);
}

fn a_command_that_its_host_stops_and_continues_ends(lab: &Lab) {
    let script = "(sleep 0.5; kill -CONT $$) & kill -STOP $$; echo went on";
    lab.bare_host("a").run(script).says("went on");
}
