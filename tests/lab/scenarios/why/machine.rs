//! The same commands on the embedded store, and what they print for programs and terminals.

use super::{SLEEPER, events, json};
use fleet_lab::{Lab, scenarios, wait_eq, wait_until};

scenarios![
    health_and_events_tell_of_stops_crashes_and_rollouts,
    reading_commands_print_json_and_colour_only_a_terminal,
    lint_names_mistakes_and_passes_sound_files,
];

fn health_and_events_tell_of_stops_crashes_and_rollouts(lab: &Lab) {
    let host = lab.host("a");
    let looping =
        "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=/bin/false\nRestart=always\n";
    host.put("web.service", SLEEPER)
        .put("loop.service", looping);
    host.put(
        "job.service",
        "[Service]\nType=oneshot\nExecStart=/bin/true\n",
    );
    host.run("fleetctl start web job; fleetctl health");

    host.run("systemctl stop web");
    host.wait_for("! fleetctl health")
        .says("web.service on a (")
        .says("launched, but not running");
    host.run("fleetctl start web; fleetctl health");

    host.run("fleetctl start --no-block loop");
    wait_until("it has crashed often", || {
        json(&host, "explain -n 0 loop")["copies"][0]["restarts"].as_u64() > Some(10)
    });
    assert_eq!(events(&host, "crashed").len(), 1);
    host.run("fleetctl destroy loop");

    host.run("systemctl stop fleet.service; systemctl kill -s KILL web");
    host.wait_property("web.service", "ActiveState", "failed");
    wait_eq("failures while the agent slept", 1, || {
        events(&host, "failed")
            .iter()
            .filter(|told| told.contains("SIGKILL"))
            .count()
    });
    host.run("fleetctl destroy web; fleetctl health");

    host.run("mkdir site");
    host.put("site/api.service", SLEEPER)
        .run("fleetctl apply site");
    host.put(
        "site/api.service",
        "[Service]\nExecStart=/bin/false\n[X-Fleet]\nReadySec=1\n",
    )
    .fails("fleetctl apply site");
    host.wait_for("fleetctl events | grep 'rollout site was rolled back: api.service: it failed'");
    host.fails("fleetctl health")
        .says("rollout site failed at api.service");
    host.put("site/api.service", SLEEPER)
        .run("fleetctl apply site; fleetctl health");

    host.put(
        "tick.service",
        "[Service]\nType=oneshot\nExecStart=/bin/false\n",
    );
    host.run("fleetctl load tick; ! systemctl start tick");
    host.wait_for("! fleetctl health")
        .says("its last run failed");
}

fn reading_commands_print_json_and_colour_only_a_terminal(lab: &Lab) {
    let host = lab.add_host("a", &lab.image().with_fleet());
    let socket = "[Socket]\nListenStream=/run/view.sock\nFileDescriptorName=readonly\nService=fleet.service\n";
    host.put("/etc/systemd/system/view.socket", socket).boot();
    host.run("systemctl stop fleet.service; systemctl start view.socket");
    host.put(
        "web.service",
        "[Service]\nExecStart=/bin/sh -c 'printf \"\\\\033[2Jsecret\\\\n\"; exec sleep infinity'\n",
    );
    host.run("fleetctl start web");

    assert_eq!(json(&host, "list-units")[0]["systemdActiveState"], "active");
    assert_eq!(
        json(&host, "list-unit-files")[0]["machineID"],
        host.machine_id()
    );
    assert_eq!(json(&host, "list-machines")[0]["hostname"], "a");
    assert_eq!(
        json(&host, "cat web")["text"],
        host.run("fleetctl cat web").stdout
    );
    assert_eq!(
        json(&host, "status web")[0]["copies"][0]["subState"],
        "running"
    );
    assert_eq!(json(&host, "history web")["versions"][0]["current"], true);
    assert_eq!(json(&host, "health")["healthy"], true);
    host.wait_for("fleetctl journal web -o json | grep __REALTIME_TIMESTAMP");

    host.wait_for("fleetctl explain web | grep -F '\\u{1b}[2Jsecret'");
    let coloured = |command: &str| {
        host.run(format!("export TERM=xterm; {command}"))
            .stdout
            .contains('\x1b')
    };
    assert!(coloured("script -qec 'fleetctl explain web' /dev/null"));
    assert!(!coloured(
        "NO_COLOR=1 script -qec 'fleetctl explain web' /dev/null"
    ));
    assert!(!coloured(
        "fleetctl explain web; fleetctl health; fleetctl events"
    ));

    let viewer = "export FLEETCTL_ENDPOINT=unix:///run/view.sock";
    let seen = host.run(format!(
        "{viewer}; fleetctl health; fleetctl events; fleetctl explain web"
    ));
    assert!(!seen.says("Log: not available").text().contains("secret"));
}

fn lint_names_mistakes_and_passes_sound_files(lab: &Lab) {
    let host = lab.host("a");
    host.run("systemctl stop fleet.socket fleet.service; mkdir -p site/web@.service.d");
    host.put("site/db.service", SLEEPER);
    host.put(
        "site/web@.service",
        format!("[Unit]\nRequires=db.service dbus.service\n{SLEEPER}"),
    );
    host.put(
        "site/web@.service.d/place.conf",
        "[X-fleet]\nMachineOf=db.service\n",
    );

    host.fails("fleetctl lint site")
        .says("site/web@.service:2: Requires=db.service")
        .says("site/web@.service.d/place.conf:1: [X-fleet] is ignored; write [X-Fleet]");
    assert_eq!(json(&host, "lint site/web@.service")[1]["check"], "section");

    host.put(
        "site/web@.service.d/place.conf",
        "[X-Fleet]\nMachineOf=db.service\n",
    );
    assert_eq!(host.run("fleetctl lint site").text().trim(), "");
}
