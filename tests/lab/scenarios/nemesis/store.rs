//! The two kinds of etcd that the nemesis runs on, and how a cluster is made on each.

use fleet_lab::{Etcd, EtcdOptions, Host, Lab, Member, Output, OwnEtcd};

use super::history::HOSTS;

const CONF: &str = "agent_ttl=9s\nfence_grace=3s\n";
/// Of a machine's certificate, in seconds: so short that renewals meet faults.
const LIFETIME: u32 = 120;
/// A certificate is renewed after a third of its life.
pub const RENEWAL: f64 = LIFETIME as f64 / 3.0;

pub enum Store {
    /// An operator's etcd, on the switch. No fault of a host touches it.
    External(Etcd),
    /// The etcd of `fleetd init`. A host that is off or cut off takes its member with it.
    Own(OwnEtcd),
}

pub type Setup = fn(&Lab) -> (Vec<Host>, Store);

pub fn external(lab: &Lab) -> (Vec<Host>, Store) {
    let etcd = lab.etcd_with(EtcdOptions::three_small());
    let cluster = lab.cluster_with(&etcd, HOSTS, |host| {
        put_witness(host).put("/etc/witness-etcd", &etcd.urls()[0]);
        CONF.to_owned()
    });
    (cluster.hosts, Store::External(etcd))
}

pub fn own(lab: &Lab) -> (Vec<Host>, Store) {
    let hosts = lab.machines(HOSTS);
    for host in &hosts {
        put_witness(host).put("/etc/witness-etcdctl", host.etcdctl(host));
        host.put("/etc/fleet/fleet.conf", CONF);
    }
    hosts[0].found_cluster(&format!("--certificate-lifetime {LIFETIME}s"), &hosts[1..]);
    let etcd = OwnEtcd::on(&hosts);
    (hosts, Store::Own(etcd))
}

fn put_witness(host: &Host) -> &Host {
    host.put_executable("/usr/local/bin/witness", include_str!("witness.sh"))
}

impl Store {
    pub fn is_own(&self) -> bool {
        matches!(self, Self::Own(_))
    }

    /// For the faults that only an operator's etcd gets.
    pub fn external(&self) -> &Etcd {
        match self {
            Self::External(etcd) => etcd,
            Self::Own(_) => unreachable!("no round draws this fault for a cluster of its own"),
        }
    }

    pub fn kill_leader(&self) {
        match self {
            Self::External(etcd) => {
                etcd.leader().kill();
                etcd.leader();
                etcd.start();
            }
            Self::Own(etcd) => etcd.kill_leader(),
        }
    }

    pub fn freeze_leader(&self) {
        match self {
            Self::External(etcd) => {
                let old = etcd.leader();
                old.freeze();
                etcd.leader();
                old.thaw();
            }
            Self::Own(etcd) => etcd.freeze_leader(),
        }
    }

    pub fn stall_leader(&self) {
        match self {
            Self::External(etcd) => etcd.stall(etcd.leader()),
            Self::Own(etcd) => etcd.stall(etcd.leader()),
        }
    }

    pub fn stall_follower(&self) {
        match self {
            Self::External(etcd) => {
                let leader = etcd.leader().url();
                let follower = etcd.members().iter().find(|it| it.url() != leader);
                etcd.stall(follower.expect("etcd has three members"));
            }
            Self::Own(etcd) => etcd.stall(etcd.follower()),
        }
    }

    pub fn resume_disks(&self) {
        match self {
            Self::External(etcd) => etcd.members().iter().for_each(Member::resume_disk),
            Self::Own(etcd) => etcd.resume_disk(),
        }
    }

    pub fn try_ctl(&self, args: &[&str]) -> Output {
        match self {
            Self::External(etcd) => etcd.try_ctl(args),
            Self::Own(etcd) => etcd.try_ctl(args),
        }
    }

    pub fn revision(&self) -> u64 {
        match self {
            Self::External(etcd) => etcd.revision(),
            Self::Own(etcd) => etcd.revision(),
        }
    }
}
