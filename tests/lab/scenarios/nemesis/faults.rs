//! The faults, and how each is caused and mended.

use fleet_lab::{Cluster, Host, Member};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    PowerCut,
    /// A power cut, and then a boot without a network.
    LonelyBoot,
    Partition,
    Deaf,
    Mute,
    FrozenAgent,
    FullDisk,
    KilledAgent,
    Reload,
    Reexec,
    BusRestart,
    KilledEtcdLeader,
    FrozenEtcdLeader,
    Compaction,
    StalledEtcdLeader,
    StalledEtcdFollower,
    FullEtcd,
    /// `etcdctl del --prefix`, once the cluster is at rest.
    EmptiedEtcd,
}

use Kind::*;

/// These last until they are mended.
pub const LASTING: &[Kind] = &[
    PowerCut,
    LonelyBoot,
    Partition,
    Deaf,
    Mute,
    FrozenAgent,
    FullDisk,
];

pub const BRIEF: &[Kind] = &[KilledAgent, Reload, Reexec, BusRestart];

/// One at a time, so that etcd keeps a majority. In some rounds there is none.
pub const LASTING_IN_ETCD: &[Option<Kind>] = &[
    Some(StalledEtcdLeader),
    Some(StalledEtcdFollower),
    Some(FullEtcd),
    None,
    None,
];

pub const BRIEF_IN_ETCD: &[Kind] = &[KilledEtcdLeader, FrozenEtcdLeader, Compaction];

/// The kinds that rounds draw from.
pub fn drawn() -> impl Iterator<Item = Kind> {
    let lasting = LASTING_IN_ETCD.iter().flatten();
    (LASTING
        .iter()
        .chain(BRIEF)
        .chain(BRIEF_IN_ETCD)
        .chain(lasting))
    .copied()
}

const STATE: &str = "/var/lib/fleet";

impl Kind {
    pub fn cuts_power(self) -> bool {
        matches!(self, PowerCut | LonelyBoot)
    }

    pub fn cuts_network(self) -> bool {
        matches!(self, LonelyBoot | Partition | Deaf | Mute)
    }

    /// Whether the host's agent can report nothing meanwhile.
    pub fn silences(self) -> bool {
        self.cuts_power() || self.cuts_network() || self == FrozenAgent
    }

    pub fn is_of_etcd(self) -> bool {
        LASTING_IN_ETCD.contains(&Some(self))
            || BRIEF_IN_ETCD.contains(&self)
            || self == EmptiedEtcd
    }

    /// `watched` gives a revision that may be compacted.
    pub fn cause(self, cluster: &Cluster, host: &Host, watched: impl Fn() -> u64) {
        let etcd = &cluster.etcd;
        match self {
            PowerCut => _ = host.power_cut(),
            LonelyBoot => {
                host.power_cut().cut();
                host.boot();
            }
            Partition => host.cut(),
            Deaf => host.cut_inbound(),
            Mute => host.cut_outbound(),
            FrozenAgent => signal_agent(host, "STOP"),
            FullDisk => {
                // Mounted only when it is complete, since a reload may read it at any time.
                without_agent(
                    host,
                    &format!(
                        "mount -t tmpfs -o size=2m tmpfs /mnt; cp -a {STATE}/. /mnt
                         mount --bind /mnt {STATE}; umount /mnt"
                    ),
                );
                host.wait_for(format!(
                    "cat /dev/zero 2>&1 >>{STATE}/.filler | grep 'No space left'"
                ));
            }
            KilledAgent => signal_agent(host, "KILL"),
            Reload => _ = host.run("for n in 1 2 3; do systemctl daemon-reload; sleep 0.5; done"),
            Reexec => _ = host.run("systemctl daemon-reexec"),
            BusRestart => _ = host.run("systemctl restart dbus.service"),
            KilledEtcdLeader => {
                etcd.leader().kill();
                etcd.leader();
                etcd.start();
            }
            FrozenEtcdLeader => {
                let old = etcd.leader();
                old.freeze();
                etcd.leader();
                old.thaw();
            }
            StalledEtcdLeader => etcd.stall(etcd.leader()),
            StalledEtcdFollower => {
                let leader = etcd.leader().url();
                let follower = etcd.members().iter().find(|it| it.url() != leader);
                etcd.stall(follower.expect("etcd has three members"));
            }
            FullEtcd => etcd.fill(),
            EmptiedEtcd => unreachable!("no round draws it"),
            Compaction => {
                let revision = watched();
                fleet_lab::wait_until("etcd compacts", || {
                    let compact = etcd.try_ctl(&["compact", &revision.to_string()]);
                    compact.ok() || compact.stderr.contains("has been compacted")
                });
            }
        }
    }

    pub fn mend(self, cluster: &Cluster, host: &Host, watched: impl Fn() -> u64) {
        let etcd = &cluster.etcd;
        match self {
            PowerCut => _ = host.boot(),
            LonelyBoot | Partition | Deaf | Mute => host.heal(),
            FrozenAgent => signal_agent(host, "CONT"),
            FullDisk => host.free_disk(STATE),
            StalledEtcdLeader | StalledEtcdFollower => {
                etcd.members().iter().for_each(Member::resume_disk)
            }
            FullEtcd => etcd.make_room(watched()),
            _ => {}
        }
    }

    /// Undoes what is left of it once the cluster has had some time to recover.
    pub fn clear_away(self, host: &Host) {
        if self == FullDisk {
            // A power cut would empty the small disk, so its files go back to the real one.
            without_agent(
                host,
                &format!(
                    "mount --bind /var/lib /mnt; find /mnt/fleet -mindepth 1 -delete
                     cp -a {STATE}/. /mnt/fleet; umount /mnt; umount -l {STATE}"
                ),
            );
        }
    }
}

fn signal_agent(host: &Host, signal: &str) {
    // There is no process for a moment after a kill.
    host.wait_for(format!(
        "systemctl kill --kill-who=main --signal={signal} fleet.service"
    ));
}

fn without_agent(host: &Host, script: &str) {
    let units = "fleet.socket fleet.service";
    host.run(format!(
        "systemctl stop {units}; {script}; systemctl start {units}"
    ));
}
