//! The cause that fleet gives for a failure is systemd's.

use super::{SLEEPER, awake_host};
use fleet_lab::{Lab, scenarios};

scenarios![
    #[main]
    the_command_that_failed_is_the_cause,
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
