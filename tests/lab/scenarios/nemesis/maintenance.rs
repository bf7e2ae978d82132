//! What an operator does to the whole cluster: drains, and refilling an etcd that was emptied.

use fleet_lab::{Cluster, Host, Job, wait_eq};

use super::history::{HOSTS, Verb, Write};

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
/// Returns the export that was taken before.
pub fn empty_etcd(cluster: &Cluster) -> String {
    let host = &cluster.hosts[0];
    let export = host.wait_for("fleetctl export").stdout;
    let drop_ins = "ls /run/systemd/generator.late/*.d/zz-fleet.conf";
    let holders = cluster.hosts.iter().filter(|it| it.try_run(drop_ins).ok());
    let holders = holders.count();
    (cluster.etcd).ctl(&["del", "--prefix", "/_coreos.com/fleet/"]);
    wait_eq("the machines, and those on hold", (HOSTS, holders), || {
        let holds = host.out("fleetctl list-machines --no-legend --fields=hold");
        let on_hold = holds.lines().filter(|hold| *hold != "-");
        (holds.lines().count(), on_hold.count())
    });
    export
}

pub fn refill_etcd(cluster: &Cluster, export: &str) {
    let host = &cluster.hosts[0];
    host.put("export.json", export)
        .wait_for("fleetctl import export.json");
}
