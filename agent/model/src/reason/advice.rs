//! What a person can do about each reason.

use super::{Reason, Rule};
use crate::UnitName;

impl Reason {
    /// What a person can do about it. `unit` is the unit that has this reason.
    pub fn advice(&self, unit: &UnitName) -> String {
        let data_stays = match unit.kind() {
            "service" | "mount" => ". Its data does not follow it to another machine",
            _ => "",
        };
        let edit =
            format!("then run `fleetctl start --replace {unit}`, or `apply` again if that made it");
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
            Self::NoEligibleMachine { excluded }
                if excluded.iter().any(|it| it.rule == Rule::NoPodman) =>
            {
                "install Podman 5 on a machine that suits it; on a machine in no cluster, then run \
                 `systemctl restart fleet`"
                    .into()
            }
            Self::MemberFailed { member } => format!("see `fleetctl journal {member}`"),
            Self::NoEligibleMachine { excluded }
                if excluded
                    .iter()
                    .all(|it| matches!(it.rule, Rule::MachineId { .. })) =>
            {
                format!(
                    "MachineID= takes a hostname or an id from `fleetctl machines`; bring that machine back, or correct it and {edit}{data_stays}"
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
                 elsewhere and without the data on that machine; if the unit has a MachineID=, change that and start it with --replace"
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
            Self::StartCycle { .. } => "drop StartAfter= from one unit of the circle, and send it again".into(),
            Self::NoSuchUnit { .. } => "start that unit, or correct the name and send this one again, with `fleetctl apply` or --replace".into(),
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
            Self::AwaitingAsset { .. } => "wait; what runs goes on meanwhile".into(),
            Self::SecretMissing { secret } => {
                format!("run `fleetctl secret set {secret}`; what runs goes on meanwhile")
            }
            Self::AssetFailed { .. } => {
                format!("remove the cause; fleet tries again, and at once for `fleetctl start {unit}`")
            }
            Self::ReloadFailed { .. } | Self::ConfigRefused { .. } => {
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
