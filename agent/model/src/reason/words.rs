//! Each reason as a clause about its unit.

use super::Reason;
use crate::{MachineId, limits};
use std::fmt::{self, Display, Formatter};

/// What a text calls a machine.
pub type Naming<'a> = &'a dyn Fn(&MachineId) -> String;

pub fn by_short_id(id: &MachineId) -> String {
    id.short().to_owned()
}

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write(f, &by_short_id)
    }
}

struct Named<'a>(&'a Reason, Naming<'a>);

impl Display for Named<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.write(f, self.1)
    }
}

impl Reason {
    /// Its usual words, with other names for the machines.
    pub fn naming<'a>(&'a self, called: Naming<'a>) -> impl Display {
        Named(self, called)
    }

    fn write(&self, f: &mut Formatter<'_>, called: Naming) -> fmt::Result {
        match self {
            Self::NoEngine => write!(f, "no machine runs the engine that places units"),
            Self::NoMachines => write!(f, "the cluster has no machines"),
            Self::NoEligibleMachine { excluded } => {
                let rules: Vec<String> = excluded.iter().map(|it| it.words(called)).collect();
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
                write!(f, "{unit} is still stopping on {}", called(machine))
            }
            Self::MachineSilent { machine } => write!(
                f,
                "its machine {} is silent, and does not yet count as lost",
                called(machine)
            ),
            Self::MachineAway { machine } => write!(
                f,
                "its machine {} is away, and the unit does not fail over",
                called(machine)
            ),
            Self::MachineOnHold { machine } => {
                write!(f, "it is on machine {}, which is on hold", called(machine))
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
                write!(f, "its machine {} cannot act", called(machine))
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
            Self::ConfigRefused { result } => write!(
                f,
                "its settings have changed, and its reload ended with the result {result}"
            ),
            Self::AwaitingAsset { asset } => write!(f, "its machine is fetching {asset}"),
            Self::SecretMissing { secret } => write!(
                f,
                "the secret {secret} is not set, and it waits for `fleetctl secret set {secret}`"
            ),
            Self::AssetFailed { asset, error } => {
                write!(f, "its machine cannot get {asset}: {error}")
            }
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
