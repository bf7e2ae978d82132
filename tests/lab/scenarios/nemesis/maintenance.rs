//! What an operator does to the whole cluster: drains, and refilling an etcd that was emptied.

use fleet_lab::{Host, Job, OwnEtcd, wait_eq};

use super::history::{HOSTS, Verb, Write};
use super::store::Store;

/// The `drain` commands that have not returned, each with its place among the writes.
#[derive(Default)]
pub struct Drains(Vec<(Job, usize)>);

impl Drains {
    pub fn begin(&mut self, machine: &Host, through: &Host, writes: &mut Vec<Write>) {
        writes.push(Write::sent(Verb::Drain, &[], 0));
        let job = through.spawn(format!("fleetctl drain {}", machine.machine_id()));
        self.0.push((job, writes.len() - 1));
    }

    /// The machine may have to join again first.
    pub fn end(machine: &Host) {
        machine.wait_for(format!("fleetctl undrain {}", machine.machine_id()));
    }

    pub fn collect(&mut self, writes: &mut [Write]) {
        for (job, index) in self.0.extract_if(.., |(job, _)| !job.is_running()) {
            writes[index].note(job.wait());
        }
    }
}

/// Deletes all of fleet's keys, and waits until each machine is back, on hold if it has units.
/// Returns the export or the backup that was taken before.
pub fn empty_etcd(hosts: &[Host], store: &Store) -> String {
    let host = &hosts[0];
    let saved = host.wait_for(match store {
        Store::External(_) => "fleetctl export",
        // An export lacks the cluster's authority.
        Store::Own(_) => "fleetd backup -",
    });
    let drop_ins = "ls /run/systemd/generator.late/*.d/zz-fleet.conf";
    let holders = hosts.iter().filter(|it| it.try_run(drop_ins).ok());
    let holders = holders.count();
    store
        .try_ctl(&["del", "--prefix", "/_coreos.com/fleet/"])
        .succeeded();
    wait_eq("the machines, and those on hold", (HOSTS, holders), || {
        let holds = host.out("fleetctl list-machines --no-legend --fields=hold");
        let on_hold = holds.lines().filter(|hold| *hold != "-");
        (holds.lines().count(), on_hold.count())
    });
    saved.stdout
}

/// Makes a new store on `host`, and waits until the other machines have their seats in it.
pub fn restore_etcd(host: &Host, etcd: &OwnEtcd, backup: &str) {
    host.put("backup", backup)
        .run("fleetd restore --force backup");
    etcd.wait_whole();
}

pub fn refill_etcd(host: &Host, export: &str) {
    host.put("export.json", export)
        .wait_for("fleetctl import export.json");
}
