//! Moving in and out: backups, the way from fleet 1.0, and installing without a package.

mod backup;
mod by_hand;
mod fleet1;
mod install;

use fleet_lab::{Host, holds_for, secs, wait_eq};
use std::collections::BTreeMap;

/// A service that notes each start, with these lines in `[X-Fleet]`. The text is canonical.
fn service(rules: &str) -> String {
    let text = "[Service]\nExecStartPre=/bin/sh -c 'echo %n >>/var/starts'\n\
                ExecStart=/bin/sleep infinity\n";
    match rules {
        "" => text.to_owned(),
        _ => format!("{text}\n[X-Fleet]\n{rules}\n"),
    }
}

/// For each host, the process of each unit named `app*` that runs, and every start so far.
fn processes(hosts: &[Host]) -> BTreeMap<String, (Vec<String>, String)> {
    let of = |host: &Host| {
        let pid = |unit: &String| format!("{unit} {}", host.property(unit, "MainPID"));
        let pids = host.active_units("app*").iter().map(pid).collect();
        (host.name().to_owned(), (pids, host.read("/var/starts")))
    };
    hosts.iter().map(of).collect()
}

/// Waits until no machine is on hold, and the hosts' agents have taken over every `app*` unit.
#[track_caller]
fn wait_adopted(hosts: &[Host]) {
    for host in hosts {
        for unit in host.active_units("app*") {
            let ours = format!("/run/systemd/generator.late/{unit}");
            host.wait_property(&unit, "FragmentPath", &ours);
        }
        wait_eq("the holds", "", || host.out("fleetctl accept-store"));
    }
}

/// Shows that `before`, from [`processes`], is and stays how things are.
#[track_caller]
fn assert_undisturbed(hosts: &[Host], before: &BTreeMap<String, (Vec<String>, String)>) {
    assert!(before.values().any(|(pids, _)| !pids.is_empty()));
    holds_for(secs(2), "no unit is stopped, started or moved", || {
        assert_eq!(&processes(hosts), before);
        true
    });
}

/// Each unit's name, hash, desired state and machine.
fn unit_files(host: &Host, fleetctl: &str) -> String {
    let fields = "--full --no-legend --fields=unit,hash,dstate,target";
    host.run(format!("{fleetctl} list-unit-files {fields}"))
        .text()
}

fn set_metadata(host: &Host, key: &str, value: &str) {
    let path = format!("/{}/metadata/{key}", host.machine_id());
    host.run(format!(
        r#"curl -sSf --unix-socket /run/fleet.sock -X PATCH http://fleet/fleet/v1/machines \
           -d '[{{"op":"add","path":"{path}","value":{{"value":"{value}"}}}}]'"#
    ));
}
