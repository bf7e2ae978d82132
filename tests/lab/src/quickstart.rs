//! `packaging/quickstart` inside a host, for machines whose own PID 1 is not systemd.

use crate::{Host, Lab, Output, package};

const UNITS: [&str; 2] = ["hello.service", "hello-sidekick.service"];

/// The part of the source tree that the script needs once the package is built.
const FILES: [(&str, &str); 4] = [
    (
        "packaging/quickstart",
        include_str!("../../../packaging/quickstart"),
    ),
    (
        "packaging/common.sh",
        include_str!("../../../packaging/common.sh"),
    ),
    (
        "units/examples/hello.service",
        include_str!("../../../units/examples/hello.service"),
    ),
    (
        "units/examples/hello-sidekick.service",
        include_str!("../../../units/examples/hello-sidekick.service"),
    ),
];

/// Runs the script on a new host, cuts the power, and checks that the units return with no agent.
pub fn quickstart(lab: &Lab, tell: impl Fn(&str)) {
    let show = |output: Output| tell(output.stdout.trim_end());
    let host = lab.bare_host("demo");
    copy_source(&host);
    show(host.run("FLEET_PACKAGE=fleet-node.deb bash packaging/quickstart 2>&1"));

    tell("==> Masking the agent, cutting the power and booting again");
    host.run("systemctl mask fleet.service");
    host.power_cut().boot();
    for unit in UNITS {
        host.wait_active(unit);
    }
    assert!(!host.is_active("fleet.service"));
    show(host.run("systemctl list-units --all --plain --no-legend 'hello*' fleet.service"));
    tell("==> Both units are back, with no agent. The host is now thrown away.");
}

fn copy_source(host: &Host) {
    host.upload(package(), "fleet-node.deb");
    for (path, text) in FILES {
        host.put(path, text);
    }
}
