//! Whether a machine may join. Each refusal has the cause and the next step.

use super::{Roster, date};
use crate::change::import::exported;
use crate::health::is_global;
use fleet_model::cluster::{Enrolment, TokenRecord};
use fleet_model::{MachineId, State, Unit, UnitName, backup};
use std::time::Duration;

/// How far a new machine's clock may be from the cluster's. Certificates expire by the clock.
const CLOCK_SKEW: u64 = 5 * 60;
const NEW_TOKEN: &str = "make a new one with `fleetctl token` on a machine of the cluster";

/// What a token's holder has shown.
pub struct Proof<'a> {
    /// Of the token's secret.
    pub digest: &'a str,
    /// As in [`fleet_model::cluster::TokenUse`].
    pub attempt: &'a str,
    /// Otherwise the machine has been removed since any earlier use.
    pub is_enrolled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    New,
    /// The machine has spent it before, and was interrupted.
    Again,
}

pub fn check_token(token: Option<&TokenRecord>, proof: &Proof, now: u64) -> Result<Use, String> {
    let Some(token) = token.filter(|it| it.digest == proof.digest) else {
        return Err(format!(
            "the cluster does not know this token: it is mistyped, revoked or long expired; {NEW_TOKEN}"
        ));
    };
    if now >= token.expires_at {
        return Err(format!(
            "the token expired at {}; {NEW_TOKEN}",
            date(token.expires_at)
        ));
    }
    if proof.is_enrolled && token.used_by.iter().any(|it| it.attempt == proof.attempt) {
        return Ok(Use::Again);
    }
    match token.used_by.last() {
        Some(last) if token.used_by.len() >= token.uses as usize => Err(format!(
            "the token is used up, last by {}; {NEW_TOKEN}, with --uses for several machines",
            last.hostname
        )),
        _ => Ok(Use::New),
    }
}

pub fn check_clock(theirs: u64, ours: u64) -> Result<(), String> {
    let off = theirs.abs_diff(ours);
    if off <= CLOCK_SKEW {
        return Ok(());
    }
    Err(format!(
        "this machine's clock says {}, which is {} {} the cluster's; set the one that is wrong, as \
         with `timedatectl set-ntp true`",
        date(theirs),
        humantime::format_duration(Duration::from_secs(off)),
        if theirs > ours { "ahead of" } else { "behind" }
    ))
}

/// A machine that has the same key and address as its record is joining again.
pub fn check_machine(id: &MachineId, new: &Enrolment, roster: &Roster) -> Result<(), String> {
    let is_same = |old: &Enrolment| old.public_key == new.public_key && old.address == new.address;
    let (old, label) = (roster.machines.get(id), roster.label(id));
    if let Some(why) = roster.unreadable.get(id) {
        return Err(why.clone());
    }
    if old.is_some_and(is_same) {
        return Ok(());
    }
    let own_id = "give this machine an id of its own: empty /etc/machine-id, remove \
                  /var/lib/dbus/machine-id, and reboot";
    if roster.present.contains(id) {
        return Err(format!(
            "the machine id {id} is in use by {label}; {own_id}"
        ));
    }
    if old.is_some() {
        return Err(format!(
            "the machine id {id} belongs to {label}, which is absent. If this machine replaces that \
             one, run `fleetctl forget-machine {id}` on the cluster; otherwise {own_id}"
        ));
    }
    match (roster.machines.iter()).find(|(_, it)| it.address == new.address) {
        Some((other, it)) => Err(format!(
            "the address {} belongs to the machine {}. If that one is gone, run `fleetctl \
             forget-machine {other}` on the cluster; otherwise give --address",
            new.address, it.hostname
        )),
        None => Ok(()),
    }
}

/// Two units are the same to an import if these bytes are.
pub fn fingerprint(unit: backup::Unit) -> Vec<u8> {
    let runs = Vec::new();
    serde_json::to_vec(&backup::Unit { runs, ..unit }).unwrap_or_default()
}

/// Whether a joining machine's unit cannot be merged with the cluster's of the same name. Two equal
/// ones can, unless each runs somewhere and only one may.
pub fn clashes(name: &UnitName, stored: &Unit, is_same: impl FnOnce(Vec<u8>) -> bool) -> bool {
    let may_be_shared =
        stored.desired == State::Inactive || name.is_template() || is_global(name, stored);
    !(may_be_shared && is_same(fingerprint(exported(name.clone(), stored))))
}
