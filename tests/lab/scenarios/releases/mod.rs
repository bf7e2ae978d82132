//! Numbered releases, going back as one, `wait`, and the options of commands that block.

mod cluster;
mod machine;

use fleet_lab::{Host, Output};
use serde_json::Value;

/// Version 9 fails, and a start lasts for as long as `/run/slow` exists.
fn service(version: u32, rules: &str) -> String {
    format!(
        "[Service]\nEnvironment=V={version}\n\
         ExecStartPre=/bin/sh -c 'while [ -e /run/slow ]; do sleep 0.1; done'\n\
         ExecStartPre=/bin/sh -c 'echo starting version {version}; \
         [ {version} != 9 ] || ! journalctl --sync'\n\
         ExecStart=/bin/sleep infinity\n[X-Fleet]\nReadySec=100ms\n{rules}\n"
    )
}

/// Each active service that matches, as `STEM=VERSION`, by what its process was started with.
fn running(host: &Host, glob: &str) -> String {
    let with_version = |unit: &String| {
        let pid = host.property(unit, "MainPID");
        let version = host.out(format!("grep -az ^V= /proc/{pid}/environ | tr -d 'V\\0'"));
        unit.replace(".service", &version)
    };
    Vec::from_iter(host.active_units(glob).iter().map(with_version)).join(" ")
}

#[track_caller]
fn document(output: &Output) -> Value {
    serde_json::from_str(&output.stdout)
        .unwrap_or_else(|error| panic!("{error}: {}", output.text()))
}

/// Oldest first.
#[track_caller]
fn verdicts(host: &Host) -> String {
    let listing = document(&host.run("fleetctl releases app -o json"));
    let all = listing["releases"].as_array().expect("a list").iter().rev();
    Vec::from_iter(all.filter_map(|it| it["verdict"].as_str())).join(" ")
}
