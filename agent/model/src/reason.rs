//! Why a unit is not where it should be. Each reason is a value, and is put into words here.

use crate::{MachineId, Resource, UnitName, limits};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display, Formatter};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Reason {
    NoEngine,
    NoMachines,
    NoEligibleMachine {
        excluded: Vec<Exclusion>,
    },
    PeerAbsent {
        peer: String,
    },
    PeerInactive {
        peer: UnitName,
    },
    PeerPending {
        peer: UnitName,
    },
    PeerCycle,
    GroupTooLarge {
        size: usize,
    },
    /// The unit, or a member of its group, is still stopping where it was.
    AwaitingStop {
        unit: UnitName,
        machine: MachineId,
    },
    /// The unit will move once its machine counts as lost.
    MachineSilent {
        machine: MachineId,
    },
    /// The unit cannot move.
    MachineAway {
        machine: MachineId,
    },
    MachineOnHold {
        machine: MachineId,
    },
    /// The store was restored, and machines get one `agent_ttl` to say what they run.
    StoreSettling,
    NameTaken {
        by: String,
    },
    Shadowed {
        by: String,
    },
    NotLoaded {
        state: String,
        error: String,
    },
    DiskTrouble {
        error: String,
    },
    SystemdTrouble {
        error: String,
    },
    MemberNotLoaded {
        member: UnitName,
    },
    MissingDependency {
        dependency: String,
    },
    StartRefused {
        error: String,
    },
    DependencyFailed,
    AssertionFailed,
    StartCancelled,
    StopRefused {
        error: String,
    },
    /// `detail` is systemd's account, such as `exit-code, status 203/EXEC`.
    Failed {
        detail: String,
        restarting: bool,
    },
    StoppedWith {
        dependency: UnitName,
    },
    Fenced,
    ShuttingDown,
    Unconfirmed,
    /// It moved with a group, and this member failed at the new place.
    MemberFailed {
        member: UnitName,
    },
    MachineUnfit {
        machine: MachineId,
    },
    /// The engine cannot read a record of `what`, and leaves it as it is.
    SetAside {
        what: String,
    },
    StoreFull {
        error: String,
    },
    Unreadable {
        key: String,
    },
    RolloutStalled {
        rollout: String,
    },
    /// It is never stored: a status says this with [`crate::Finish::Waiting`].
    AwaitingJob,
    /// `unit` is named in `StartAfter=`, and is on its way.
    AwaitingUnit {
        unit: UnitName,
    },
    /// `unit` is named in `StartAfter=`, and waiting for it does not help.
    UnitNotReady {
        unit: UnitName,
        why: String,
    },
    StartCycle {
        unit: UnitName,
    },
    /// `setting` is the line, such as `ForwardTo=web@.service`.
    NoSuchUnit {
        setting: String,
    },
    NoSuchPort {
        setting: String,
    },
    AwaitingCheck {
        answer: String,
    },
    CheckFailed {
        answer: String,
    },
    NotReadyInTime {
        ms: u64,
    },
    /// The machine chose this port for `by`, before a unit came that has it as a fixed one.
    PortTaken {
        port: u16,
        by: UnitName,
    },
    NoFreePort,
    /// It would be ready, but cannot be listed as an endpoint.
    NoAddress,
    ForwarderFails {
        forwarder: UnitName,
    },
    /// The reload for a change in `Discover=` ended with this result.
    ReloadFailed {
        result: String,
    },
    /// The one run of this version failed.
    RunFailed {
        detail: String,
    },
    RunUnknown {
        machine: Option<MachineId>,
    },
    /// What an agent of release 2.0.0 makes of a reason that it does not know.
    Unknown,
    #[serde(untagged)]
    Other(crate::UnknownValue),
}

impl Reason {
    /// What has taken a name, if a unit runs under it whose file is gone.
    pub const WITH_NO_FILE: &str = "active, with no file";

    /// Whether it passes without anyone's help, so that a command should go on waiting.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::AwaitingStop { .. } | Self::MachineSilent { .. } | Self::StoreSettling => true,
            Self::AwaitingJob | Self::AwaitingUnit { .. } | Self::AwaitingCheck { .. } => true,
            Self::NoEligibleMachine { excluded } => excluded
                .iter()
                .any(|exclusion| exclusion.rule.is_transient()),
            _ => false,
        }
    }

    /// What a person can do about it. `unit` is the unit that has this reason.
    pub fn advice(&self, unit: &UnitName) -> String {
        let data_stays = match unit.kind() {
            "service" | "mount" => ". Its data does not follow it to another machine",
            _ => "",
        };
        let edit = format!("then run `fleetctl start --replace {unit}`");
        match self {
            Self::NoEngine => "run fleet on a machine that does not set disable_engine".into(),
            Self::NoMachines => "check `systemctl status fleet` on the machines".into(),
            Self::NoEligibleMachine { excluded }
                if excluded.iter().any(|it| it.rule == Rule::Drained) =>
            {
                format!("run `fleetctl undrain MACHINE`, or add a machine that suits it{data_stays}")
            }
            Self::NoEligibleMachine { excluded }
                if excluded.iter().any(|it| matches!(it.rule, Rule::Unfit { .. })) =>
            {
                "`fleetctl health` says why that machine cannot act; if its disk is full, make room"
                    .into()
            }
            Self::MemberFailed { member } => format!("see `fleetctl journal {member}`"),
            Self::NoEligibleMachine { excluded }
                if excluded
                    .iter()
                    .all(|it| matches!(it.rule, Rule::MachineId { .. })) =>
            {
                format!(
                    "MachineID= takes an id from `fleetctl list-machines`, not a hostname; bring that machine back, or correct it and {edit}{data_stays}"
                )
            }
            Self::NoEligibleMachine { excluded }
                if excluded
                    .iter()
                    .all(|it| matches!(it.rule, Rule::Metadata { .. })) =>
            {
                format!(
                    "compare with `fleetctl list-machines`; run `fleetctl set-metadata MACHINE KEY=VALUE`, or change its [X-Fleet] section and {edit}{data_stays}"
                )
            }
            Self::NoEligibleMachine { .. } => format!(
                "compare with `fleetctl list-machines` and `fleetctl list-units`; add a machine \
                 that suits it, or change its [X-Fleet] section and {edit}{data_stays}"
            ),
            Self::PeerAbsent { peer } if !peer.contains(['.', '*']) => {
                format!("write the whole name, as in MachineOf={peer}.service, and {edit}")
            }
            Self::PeerAbsent { peer } => {
                format!("load or start {peer}, or correct MachineOf= and {edit}")
            }
            Self::PeerInactive { peer } => {
                format!("run `fleetctl load {peer}` or `fleetctl start {peer}`")
            }
            Self::PeerPending { peer: other } | Self::MemberNotLoaded { member: other } => {
                format!("`fleetctl explain {other}` says what that unit waits for")
            }
            Self::PeerCycle => format!("drop MachineOf= from one unit of the circle, {edit}"),
            Self::GroupTooLarge { .. } => "split the group, or unload some of it".into(),
            Self::AwaitingStop { .. } | Self::MachineSilent { .. } | Self::StoreSettling => {
                "wait: it goes ahead by itself".into()
            }
            Self::AwaitingJob => "wait: it goes ahead when the job ends or its FinishSec= runs \
                 out; `systemctl stop` on its machine ends the job now"
                .into(),
            Self::MachineAway { .. } => format!(
                "bring the machine back, or run `fleetctl unload {unit}` and start it afresh, \
                 elsewhere and without the data on that machine"
            ),
            Self::MachineOnHold { machine } => format!(
                "put back what the store lacks, then run `fleetctl accept-store {0}`; if the \
                 machine is gone for good, run `fleetctl forget-machine {0}`, and the unit starts \
                 elsewhere without its data",
                machine.short()
            ),
            Self::NameTaken { by } if by == Self::WITH_NO_FILE => format!(
                "if an earlier copy was left running, end it there with `systemctl stop {unit}`; \
                 otherwise give the fleet unit another name"
            ),
            Self::NameTaken { .. } => {
                "give the fleet unit another name, or remove the machine's own unit and run \
                 `systemctl daemon-reload`"
                    .into()
            }
            Self::Shadowed { .. } => "remove that file and run `systemctl daemon-reload`".into(),
            Self::NotLoaded { .. } => format!(
                "`fleetctl journal {unit}` shows systemd's complaint; correct the file, {edit}"
            ),
            Self::DiskTrouble { .. } => "make room on the machine; fleet tries again".into(),
            Self::SystemdTrouble { .. } => {
                "check `journalctl -u fleet` on the machine; fleet tries again".into()
            }
            Self::MissingDependency { dependency } => format!(
                "if {dependency} is a fleet unit, load or start it (MachineOf= keeps it \
                 on the same machine); otherwise install it. fleet tries again"
            ),
            Self::StartRefused { .. } | Self::DependencyFailed | Self::AssertionFailed => {
                format!("see `fleetctl journal {unit}` and remove the cause; fleet tries again")
            }
            Self::StartCancelled => format!("run `fleetctl start {unit}` to start it again"),
            Self::StopRefused { .. } if unit.kind() == "mount" => {
                "end what keeps it busy, which `fuser -vm` on its machine lists; fleet tries again".into()
            }
            Self::StopRefused { .. } if ["socket", "automount"].contains(&unit.kind()) => {
                format!("run `systemctl stop` on its machine, for {unit} and the unit that it starts; fleet then goes on")
            }
            Self::StopRefused { .. } => {
                format!("end it with `systemctl kill {unit}` on its machine; fleet tries again")
            }
            Self::Failed { .. } => {
                format!("see `fleetctl journal {unit}`; `fleetctl start {unit}` runs it again")
            }
            Self::StoppedWith { dependency } => {
                format!("run `fleetctl start {dependency}`, and this unit follows; to do without that, `fleetctl start {unit}`")
            }
            Self::Fenced | Self::Unconfirmed => "restore the machine's link to etcd".into(),
            Self::ShuttingDown => "wait for the machine to come back".into(),
            Self::MachineUnfit { .. } => "`fleetctl health` says what is wrong with the machine; \
                 the unit goes on when that is mended"
                .into(),
            Self::SetAside { .. } => "`fleetctl health` names the record; upgrade fleet-node if a \
                 newer release wrote it, or restore or delete it"
                .into(),
            Self::RolloutStalled { .. } => {
                "`fleetctl health` says what the rollout waits for; the request stays in force".into()
            }
            Self::StoreFull { .. } => {
                "make room in the store; the cluster then carries on by itself".into()
            }
            Self::Unreadable { .. } => {
                "upgrade fleet-node if a newer release wrote it; otherwise restore or delete that key"
                    .into()
            }
            Self::AwaitingUnit { unit: other } | Self::UnitNotReady { unit: other, .. } => {
                format!("see `fleetctl explain {other}`; this unit goes ahead when that is ready")
            }
            Self::StartCycle { .. } => format!("drop StartAfter= from one unit of the circle, {edit}"),
            Self::NoSuchUnit { .. } => format!("start that unit, or correct the name and {edit}"),
            Self::NoSuchPort { .. } => "give that unit the Port=, and send it again".into(),
            Self::AwaitingCheck { .. } => {
                format!("wait, or see `fleetctl journal {unit}`; ReadyTimeoutSec= limits the wait")
            }
            Self::CheckFailed { .. } => {
                format!("see `fleetctl journal {unit}`; it is ready again once its check passes")
            }
            Self::NotReadyInTime { .. } => {
                format!("see `fleetctl journal {unit}`; if it needs longer, raise ReadyTimeoutSec=")
            }
            Self::PortTaken { by, .. } => {
                format!("run `fleetctl unload {by}` and start that again, to give it another port")
            }
            Self::ForwarderFails { forwarder } => {
                format!("see `journalctl -u {forwarder}` on the machine; systemd tries again")
            }
            Self::NoAddress => "set public_ip in /etc/fleet/fleet.conf to the machine's IP address, \
                 and run `systemctl reload fleet` there"
                .into(),
            Self::NoFreePort => {
                "narrow net.ipv4.ip_local_port_range on the machine, or give a fixed Port=".into()
            }
            Self::ReloadFailed { .. } => {
                format!("see `fleetctl journal {unit}` and remove the cause; fleet tries again")
            }
            Self::RunFailed { .. } => {
                format!(
                    "see `fleetctl journal {unit}`; to run it again, apply its release again if \
                     that has gone back, and otherwise use `fleetctl trigger {unit}`"
                )
            }
            Self::RunUnknown { .. } => format!(
                "find out what it has done; `fleetctl trigger {unit}` runs it again, and a new \
                 version or `fleetctl rollback {unit}` takes its place"
            ),
            Self::Unknown | Self::Other(_) => {
                "upgrade fleet-node on this machine to read it".into()
            }
        }
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoEngine => write!(f, "no machine runs the engine that places units"),
            Self::NoMachines => write!(f, "the cluster has no machines"),
            Self::NoEligibleMachine { excluded } => {
                let rules: Vec<String> = excluded.iter().map(ToString::to_string).collect();
                write!(f, "no machine is eligible: {}", rules.join("; "))
            }
            Self::PeerAbsent { peer } => write!(f, "MachineOf={peer} names no unit that exists"),
            Self::PeerInactive { peer } => {
                write!(f, "MachineOf={peer} names a unit that is only submitted")
            }
            Self::PeerPending { peer } => {
                write!(f, "MachineOf={peer} names a unit that has no machine yet")
            }
            Self::PeerCycle => write!(f, "its MachineOf= leads in a circle"),
            Self::GroupTooLarge { size } => write!(
                f,
                "its MachineOf= group has {size} units, and the limit is {}",
                limits::GROUP
            ),
            Self::AwaitingStop { unit, machine } => {
                write!(f, "{unit} is still stopping on {}", machine.short())
            }
            Self::MachineSilent { machine } => write!(
                f,
                "its machine {} is silent, and does not yet count as lost",
                machine.short()
            ),
            Self::MachineAway { machine } => write!(
                f,
                "its machine {} is away, and the unit does not fail over",
                machine.short()
            ),
            Self::MachineOnHold { machine } => {
                write!(f, "it is on machine {}, which is on hold", machine.short())
            }
            Self::StoreSettling => write!(
                f,
                "the store was restored, and machines are still reporting what they run"
            ),
            Self::NameTaken { by } => {
                write!(f, "the machine has a unit of its own by that name ({by})")
            }
            Self::Shadowed { by } => write!(f, "{by} on the machine hides fleet's unit"),
            Self::NotLoaded { state, error } => {
                write!(f, "systemd did not load it ({state}): {error}")
            }
            Self::DiskTrouble { error } => write!(f, "the machine cannot record it: {error}"),
            Self::SystemdTrouble { error } => write!(f, "systemd did not answer well: {error}"),
            Self::MemberNotLoaded { member } => {
                write!(f, "it starts only with {member}, which is not loaded")
            }
            Self::MissingDependency { dependency } => write!(
                f,
                "it requires {dependency}, which is not loaded on its machine"
            ),
            Self::StartRefused { error } => write!(f, "systemd refused to start it: {error}"),
            Self::DependencyFailed => write!(f, "a unit that it requires failed to start"),
            Self::AssertionFailed => write!(f, "one of its Assert settings does not hold"),
            Self::StartCancelled => write!(f, "its start job was cancelled on the machine"),
            Self::StopRefused { error } => write!(f, "systemd refused to stop it: {error}"),
            Self::Failed { detail, restarting } => {
                let after = if *restarting {
                    ", and systemd is restarting it"
                } else {
                    ""
                };
                write!(f, "it failed ({detail}){after}")
            }
            Self::StoppedWith { dependency } => write!(f, "it stopped along with {dependency}"),
            Self::MemberFailed { member } => write!(f, "it moved with {member}, which failed"),
            Self::Fenced => write!(f, "it is fenced, and its machine lost touch with etcd"),
            Self::ShuttingDown => write!(f, "its machine is shutting down"),
            Self::MachineUnfit { machine } => {
                write!(f, "its machine {} cannot act", machine.short())
            }
            Self::SetAside { what } => write!(f, "a record of {what} cannot be read"),
            Self::RolloutStalled { rollout } => {
                write!(
                    f,
                    "it waits for its turn in the rollout of {rollout}, which is paused or needs help"
                )
            }
            Self::AwaitingJob => write!(f, "it waits for a running job to finish"),
            Self::AwaitingUnit { unit } => {
                write!(f, "it starts after {unit}, which is not ready yet")
            }
            Self::UnitNotReady { unit, why } => {
                write!(f, "it starts after {unit}, which is not ready: {why}")
            }
            Self::StartCycle { unit } => write!(f, "its StartAfter={unit} leads in a circle"),
            Self::NoSuchUnit { setting } => write!(f, "{setting} names no unit that exists"),
            Self::NoSuchPort { setting } => write!(f, "{setting} names a unit without that Port="),
            Self::AwaitingCheck { answer } if answer.is_empty() => {
                write!(f, "it has yet to pass its check")
            }
            Self::AwaitingCheck { answer } => write!(f, "it has yet to pass its check ({answer})"),
            Self::CheckFailed { answer } => write!(f, "it fails its check ({answer})"),
            Self::NotReadyInTime { ms } => {
                let limit = std::time::Duration::from_millis(*ms);
                write!(f, "it did not start within ReadyTimeoutSec={limit:?}")
            }
            Self::PortTaken { port, by } => write!(f, "{by} has port {port} on its machine"),
            Self::ForwarderFails { forwarder } => {
                write!(f, "{forwarder} cannot run, or keeps exiting")
            }
            Self::NoAddress => write!(f, "its machine has no IP address (public_ip) to list it at"),
            Self::NoFreePort => write!(f, "its machine has no free port for Port=auto"),
            Self::ReloadFailed { result } => write!(
                f,
                "its endpoints have changed, and its reload ended with the result {result}"
            ),
            Self::RunFailed { detail } => write!(f, "its one run failed ({detail})"),
            Self::RunUnknown { machine } => {
                let machine = machine.as_ref().map_or("its machine", MachineId::short);
                write!(
                    f,
                    "{machine} went down during its one run, and the outcome is unknown"
                )
            }
            Self::StoreFull { error } => f.write_str(error),
            Self::Unreadable { key } => write!(f, "the store's record {key} cannot be read"),
            Self::Unconfirmed => {
                write!(f, "its machine cannot confirm that the unit has not moved")
            }
            Self::Unknown | Self::Other(_) => {
                write!(f, "a newer agent gave a reason that this one cannot read")
            }
        }
    }
}

/// One rule, and the machines that it excludes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exclusion {
    pub rule: Rule,
    /// The first few machines, so that the record stays small in a large cluster.
    pub machines: Vec<MachineId>,
    pub count: usize,
}

impl Display for Exclusion {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let named: Vec<&str> = self.machines.iter().map(MachineId::short).collect();
        write!(f, "{} excludes {}", self.rule, named.join(", "))?;
        match self.count.saturating_sub(named.len()) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

/// What keeps a unit off one machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Rule {
    MachineId {
        wanted: String,
    },
    /// `wanted` is the unmet requirement as the unit file spells it, such as `role=web`.
    Metadata {
        wanted: String,
    },
    Peer {
        peer: String,
    },
    Conflict {
        with: UnitName,
    },
    ConflictStopping {
        with: UnitName,
    },
    Away,
    OnHold,
    ShuttingDown,
    Drained,
    /// A reservation of `wanted` is `short` too much; with `stopping`, only until other units have
    /// stopped. For several machines, `short` is that of the one with the most room.
    NoRoom {
        resource: Resource,
        wanted: u64,
        stopping: bool,
        short: u64,
    },
    /// The unit has failed on the machine `MoveAfterFailures=` times.
    FailedThere,
    /// The machine cannot act.
    Unfit {
        cause: String,
    },
    /// A record of the machine cannot be read.
    Unreadable,
    /// `with` has the same fixed port there; with `stopping`, only until it has stopped.
    Port {
        port: u16,
        with: UnitName,
        stopping: bool,
    },
    /// The machine's release lacks what the unit's keys need.
    OlderRelease,
    Unknown,
    #[serde(untagged)]
    Other(crate::UnknownValue),
}

impl Rule {
    /// Whether it ends once units that are stopping have stopped.
    pub fn is_transient(&self) -> bool {
        self.is_stopping_neighbour() || matches!(self, Self::NoRoom { stopping: true, .. })
    }

    /// Whether it is a unit on its way out. That keeps newcomers off, and evicts nobody.
    pub fn is_stopping_neighbour(&self) -> bool {
        matches!(
            self,
            Self::ConflictStopping { .. } | Self::Port { stopping: true, .. }
        )
    }

    /// Whether it can end when another unit leaves the machine.
    pub fn is_crowding(&self) -> bool {
        matches!(
            self,
            Self::Conflict { .. }
                | Self::ConflictStopping { .. }
                | Self::NoRoom { .. }
                | Self::Port { .. }
        )
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::MachineId { wanted } => write!(f, "MachineID={wanted}"),
            Self::Metadata { wanted } => write!(f, "MachineMetadata={wanted}"),
            Self::Peer { peer } => write!(f, "MachineOf={peer}"),
            Self::Conflict { with } => write!(f, "Conflicts= with {with}"),
            Self::ConflictStopping { with } => write!(f, "Conflicts= with {with} (stopping)"),
            Self::Drained => write!(f, "being drained"),
            Self::NoRoom {
                resource,
                wanted,
                stopping,
                short,
            } => {
                let (key, wanted, short) = (
                    resource.key(),
                    resource.show(*wanted),
                    resource.show(*short),
                );
                let until = if *stopping {
                    ", until other units have stopped"
                } else {
                    ""
                };
                write!(f, "{key}={wanted} (at least {short} short{until})")
            }
            Self::Port {
                port,
                with,
                stopping,
            } => {
                let state = if *stopping { " (stopping)" } else { "" };
                write!(f, "sharing Port={port} with {with}{state}")
            }
            Self::OlderRelease => write!(f, "running an older release"),
            Self::FailedThere => write!(f, "having failed there"),
            Self::Unfit { cause } => write!(f, "being unfit ({cause})"),
            Self::Unreadable => write!(f, "having a record that cannot be read"),
            Self::Away => write!(f, "being away"),
            Self::OnHold => write!(f, "being on hold"),
            Self::ShuttingDown => write!(f, "shutting down"),
            Self::Unknown | Self::Other(_) => write!(f, "a rule of a newer release"),
        }
    }
}

/// Why a unit must leave its machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Cause {
    Destroyed,
    Unloaded,
    Replaced,
    Ineligible {
        rule: Rule,
    },
    ReplacedBy {
        unit: UnitName,
    },
    MachineLost,
    /// It is on a machine that was on hold, and the accepted store does not put it there.
    NotInStore,
    Drained,
    Rebalanced,
    /// `unit`, a member of its group, reached `MoveAfterFailures=`.
    KeptFailing {
        unit: UnitName,
        count: u32,
    },
    Unknown,
    /// It was the companion of units that have left.
    Unused,
    #[serde(untagged)]
    Other(crate::UnknownValue),
}

impl Cause {
    /// Whether a running job may finish first, since nobody has asked for the unit to end.
    pub fn lets_jobs_finish(&self) -> bool {
        matches!(
            self,
            Self::Replaced
                | Self::Ineligible { .. }
                | Self::ReplacedBy { .. }
                | Self::Drained
                | Self::Rebalanced
                | Self::KeptFailing { .. }
                | Self::Unused
        )
    }
}

impl Display for Cause {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Destroyed => write!(f, "it was destroyed"),
            Self::Drained => write!(f, "the machine is being drained"),
            Self::Rebalanced => write!(f, "a rebalance moves it"),
            Self::KeptFailing { unit, count } => write!(
                f,
                "{unit} reached MoveAfterFailures={count} on this machine"
            ),
            Self::Unloaded => write!(f, "it was unloaded"),
            Self::Unused => write!(f, "no unit on this machine uses it any more"),
            Self::Replaced => write!(f, "its text was replaced"),
            Self::Ineligible { rule } => write!(f, "{rule} now excludes this machine"),
            Self::ReplacedBy { unit } => write!(f, "{unit} names it in Replaces="),
            Self::MachineLost => write!(
                f,
                "the machine was away or silent for longer than agent_ttl, and the unit was \
                 moved or removed meanwhile"
            ),
            Self::NotInStore => write!(f, "the accepted store does not put it on this machine"),
            Self::Unknown | Self::Other(_) => write!(f, "the engine withdrew it"),
        }
    }
}

/// What a machine is doing with a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Loading,
    Starting,
    Stopping,
    Removing,
    #[serde(untagged)]
    Other(crate::UnknownWord),
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Loading => "loading",
            Self::Starting => "starting",
            Self::Stopping => "stopping",
            Self::Removing => "removing",
            Self::Other(_) => "changing",
        })
    }
}
