//! The cause that fleet gives for a failure is systemd's.

use super::{SLEEPER, awake_host};
use fleet_lab::{Lab, scenarios};

scenarios![
    #[main]
    the_command_that_failed_is_the_cause,
    #[main]
    a_start_fails_if_the_program_works_and_then_fails,
    a_start_fails_however_long_the_cleaning_up_takes,
    a_start_fails_however_long_the_preparing_takes,
    a_second_start_does_not_end_the_watch_for_a_quick_failure,
];

fn the_command_that_failed_is_the_cause(lab: &Lab) {
    let host = awake_host(lab);
    for (setting, cause) in [
        (
            "ExecStartPost=/bin/sh -c 'exit 3'",
            "exit-code, status 3, in ExecStartPost=",
        ),
        (
            "ExecStartPre=-/bin/false\nExecStartPre=/missing",
            "status 203/EXEC",
        ),
        ("Type=notify\nTimeoutStartSec=100ms", "timeout"),
    ] {
        host.put("web.service", format!("{SLEEPER}{setting}\n"));
        let said = host.fails("fleetctl start --replace web").says(cause);
        assert!(!said.stderr.contains("SIGTERM"), "{said}");
    }
}

/// In each case but the first two, the main thread waits all along.
fn a_start_fails_if_the_program_works_and_then_fails(lab: &Lab) {
    let host = awake_host(lab);
    let work = "end=$((${EPOCHREALTIME/./} + 300000)); until ((${EPOCHREALTIME/./} > end)); do";
    for script in [
        "exit 3".to_owned(),
        format!("{work} :; done; exit 3"),
        format!("({work} :; done); exit 3"),
        format!("{work} /bin/true; done; exit 3"),
    ] {
        host.put_executable("/opt/program", format!("#!/bin/bash\n{script}\n"));
        host.put("web.service", "[Service]\nExecStart=/opt/program\n");
        host.fails("fleetctl start web").says("status 3");
        host.run("fleetctl destroy web");
    }
}

fn a_start_fails_however_long_the_cleaning_up_takes(lab: &Lab) {
    let host = awake_host(lab);
    for settings in [
        "ExecStart=/bin/sh -c 'exit 3'\nExecStopPost=/bin/sleep 0.2",
        "ExecStart=/bin/sh -c 'exit 3'\nExecStopPost=/bin/sleep 3\nRestart=always",
        "ExecStart=/bin/sh -c 'trap \"\" TERM; sleep 1 & exit 3'",
    ] {
        host.put("web.service", format!("[Service]\n{settings}\n"));
        host.fails("fleetctl start web").says("status 3");
        host.run("fleetctl destroy web");
    }
}

fn a_start_fails_however_long_the_preparing_takes(lab: &Lab) {
    let host = awake_host(lab);
    let work = "i=0; while [ $$i -lt 100000 ]; do i=$$((i+1)); done; exit 3";
    let unit = format!("[Service]\nExecStartPre=/bin/sleep 2.5\nExecStart=/bin/sh -c '{work}'\n");
    host.put("web.service", unit);
    host.fails("fleetctl start web").says("status 3");
}

fn a_second_start_does_not_end_the_watch_for_a_quick_failure(lab: &Lab) {
    let host = awake_host(lab);
    let work =
        "end=$((${EPOCHREALTIME/./} + 800000)); until ((${EPOCHREALTIME/./} > end)); do :; done";
    host.put_executable(
        "/opt/program",
        format!("#!/bin/bash\n>/run/began; {work}; exit 3\n"),
    );
    host.put("web.service", "[Service]\nExecStart=/opt/program\n");
    let first = "fleetctl start --no-block web; until [ -e /run/began ]; do sleep 0.1; done";
    host.fails(format!("{first}; fleetctl start web"))
        .says("status 3");
}
