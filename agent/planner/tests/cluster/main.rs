//! The decisions of a cluster that runs its own etcd.

mod admission;
mod seats;

use fleet_model::MachineId;
use fleet_model::cluster::Enrolment;
use fleet_planner::cluster::Roster;
use std::net::IpAddr;

fn id(name: char) -> MachineId {
    name.to_string().parse().unwrap()
}

fn address(name: char) -> IpAddr {
    [10, 0, 0, name as u8].into()
}

fn enrolment(name: char) -> Enrolment {
    Enrolment {
        format: 1,
        hostname: format!("host-{name}"),
        address: address(name),
        store: true,
        leaving: false,
        public_key: format!("key-{name}"),
        certificates: Vec::new(),
        spare_serial: String::new(),
        unknown: Default::default(),
    }
}

/// Each word is a machine's letter, with `-` if it is absent, `!` if it is leaving, and `~` if it
/// joined with `--no-store`.
fn roster(machines: &str) -> Roster {
    let mut roster = Roster::default();
    for word in machines.split(' ') {
        let name = word.chars().next().unwrap();
        let machine = Enrolment {
            store: !word.contains('~'),
            leaving: word.contains('!'),
            ..enrolment(name)
        };
        roster.machines.insert(id(name), machine);
        roster
            .present
            .extend((!word.contains('-')).then(|| id(name)));
    }
    roster
}
