//! Clusters that `fleetd init` makes.

mod founding;
mod interruptions;
mod refusals;
mod restore;
mod seats;
mod upkeep;

use fleet_lab::Host;
use std::collections::BTreeMap;

const SLEEPER: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

#[track_caller]
fn machines<const N: usize>(lab: &fleet_lab::Lab) -> [Host; N] {
    lab.machines(N).try_into().expect("it makes that many")
}

/// Short leases, so that a dead machine is soon absent.
fn be_quick(hosts: &[&Host]) {
    for host in hosts {
        host.put("/etc/fleet/fleet.conf", "agent_ttl=6s\n");
    }
}

/// Starts `NAME.service` with these `[X-Fleet]` rules.
#[track_caller]
fn start(host: &Host, name: &str, rules: &str) {
    let text = format!("{SLEEPER}[X-Fleet]\nReadySec=0\n{rules}\n");
    host.put(&format!("{name}.service"), text)
        .run(format!("fleetctl start {name}.service"));
}

fn on(host: &Host) -> String {
    format!("MachineID={}", host.machine_id())
}

/// The current run of each active unit that matches, on each host. There must be some.
#[track_caller]
fn runs(hosts: &[&Host], glob: &str) -> BTreeMap<String, String> {
    let of = |host: &&Host| {
        let run = |unit: String| {
            (
                format!("{unit} on {}", host.name()),
                host.invocation_id(&unit),
            )
        };
        Vec::from_iter(host.active_units(glob).into_iter().map(run))
    };
    let runs = BTreeMap::from_iter(hosts.iter().flat_map(of));
    assert!(!runs.is_empty(), "nothing runs that matches {glob}");
    runs
}

#[track_caller]
fn assert_no_trace(host: &Host) {
    for path in ["/var/lib/fleet/cluster", "/var/lib/fleet-etcd"] {
        assert!(!host.exists(path), "{} has {path}", host.name());
    }
    for unit in ["fleet-etcd.service", "fleet-cluster.socket"] {
        assert_eq!(host.property(unit, "ActiveState"), "inactive", "{unit}");
        assert_eq!(host.property(unit, "UnitFileState"), "disabled", "{unit}");
    }
    assert_eq!(host.out("ss -Hltn 'sport >= 7420 and sport <= 7422'"), "");
    host.run("fleetctl health").says("embedded store");
}

#[track_caller]
fn forget(through: &Host, gone: &Host) {
    through.wait_for(format!(
        "! fleetctl list-machines -l | grep {} && fleetctl list-machines",
        gone.machine_id()
    ));
    through.run(format!("fleetctl forget-machine {}", gone.name()));
}
