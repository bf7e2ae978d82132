//! `fleetctl reboot`. A host that reboots only goes off, so the scenarios switch it on again.

mod alone;
mod cluster;
mod quorum;

use fleet_lab::Host;

const IDLE: &str = "[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\nReadySec=0\n";

/// How often systemd has shut the host down for a reboot.
#[track_caller]
fn reboots(host: &Host) -> usize {
    let stops = host.journal("systemd-reboot.service");
    stops
        .lines()
        .filter(|it| it.starts_with("Finished"))
        .count()
}

#[track_caller]
fn drained(host: &Host) -> String {
    let health = host.try_run("fleetctl health --no-block").stdout;
    let line = health
        .lines()
        .find_map(|it| it.trim().strip_prefix("Drained: "));
    let names = line.unwrap_or_default().split(", ");
    names.filter_map(|it| it.split(' ').next()).collect()
}
