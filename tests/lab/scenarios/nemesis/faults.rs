//! The faults, and how each is caused and mended.

use fleet_lab::Host;

use super::store::Store;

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
const LASTING_IN_ETCD: &[Option<Kind>] = &[
    Some(StalledEtcdLeader),
    Some(StalledEtcdFollower),
    Some(FullEtcd),
    None,
    None,
];

/// Agents make room in a full etcd of their own, so that fault would end at an unknown time, by a
/// compaction that does not wait for the watches.
const LASTING_IN_OWN_ETCD: &[Option<Kind>] = &[
    Some(StalledEtcdLeader),
    Some(StalledEtcdFollower),
    None,
    None,
    None,
];

pub const BRIEF_IN_ETCD: &[Kind] = &[KilledEtcdLeader, FrozenEtcdLeader, Compaction];

pub fn lasting_in(store: &Store) -> &'static [Option<Kind>] {
    match store {
        Store::External(_) => LASTING_IN_ETCD,
        Store::Own(_) => LASTING_IN_OWN_ETCD,
    }
}

/// The kinds that rounds draw from.
pub fn drawn(store: &Store) -> impl Iterator<Item = Kind> {
    let lasting = lasting_in(store).iter().flatten();
    (LASTING
        .iter()
        .chain(BRIEF)
        .chain(BRIEF_IN_ETCD)
        .chain(lasting))
    .copied()
}

const STATE: &str = "/var/lib/fleet";
/// `fleet-etcd.service` has this folder of [`STATE`] mounted, and would never see a copy of it.
const CERTIFICATES: &str = "cluster/public";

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
    pub fn cause(self, store: &Store, host: &Host, watched: impl Fn() -> u64) {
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
                         mount --bind /mnt {STATE}; umount /mnt
                         if [ -d {STATE}/{CERTIFICATES} ]; then
                             mount --bind /var/lib /mnt; mount --make-private /mnt
                             mount --bind /mnt/fleet/{CERTIFICATES} {STATE}/{CERTIFICATES}
                             umount /mnt
                         fi"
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
            KilledEtcdLeader => store.kill_leader(),
            FrozenEtcdLeader => store.freeze_leader(),
            StalledEtcdLeader => store.stall_leader(),
            StalledEtcdFollower => store.stall_follower(),
            FullEtcd => store.external().fill(),
            EmptiedEtcd => unreachable!("no round draws it"),
            Compaction => {
                let revision = watched();
                fleet_lab::wait_until("etcd compacts", || {
                    let compact = store.try_ctl(&["compact", &revision.to_string()]);
                    compact.ok() || compact.stderr.contains("has been compacted")
                });
            }
        }
    }

    pub fn mend(self, store: &Store, host: &Host, watched: impl Fn() -> u64) {
        match self {
            PowerCut => _ = host.boot(),
            LonelyBoot | Partition | Deaf | Mute => host.heal(),
            FrozenAgent => signal_agent(host, "CONT"),
            FullDisk => host.free_disk(STATE),
            StalledEtcdLeader | StalledEtcdFollower => store.resume_disks(),
            FullEtcd => store.external().make_room(watched()),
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
                    "if [ -d {STATE}/{CERTIFICATES} ]; then
                         umount -l {STATE}/{CERTIFICATES}; rm -r {STATE}/{CERTIFICATES}
                     fi
                     mount --bind /var/lib /mnt
                     find /mnt/fleet -mindepth 1 ! -path /mnt/fleet/cluster \
                         ! -path '/mnt/fleet/{CERTIFICATES}*' -delete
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
