//! Whether a certificate that the cluster has issued still lets its holder in.

use fleet_model::access::{CredentialRecord, Role, Scope};
use std::fmt;

/// In words, each goes after the credential's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    Revoked,
    Expired,
    /// A newer release gave it this role.
    UnknownRole(String),
}

/// `record` is what the store has under the certificate's name, and `now` is in seconds.
pub fn judge(
    record: Option<&CredentialRecord>,
    fingerprint: &str,
    now: u64,
) -> Result<(Role, Scope), Denial> {
    let record = record.filter(|it| it.fingerprint == fingerprint);
    let record = record.ok_or(Denial::Revoked)?;
    if is_expired(record, now) {
        return Err(Denial::Expired);
    }
    let role = (record.role.parse()).map_err(|_| Denial::UnknownRole(record.role.clone()))?;
    Ok((role, Scope::of(&record.units)))
}

pub fn is_expired(record: &CredentialRecord, now: u64) -> bool {
    record.expires_at.is_some_and(|end| end <= now)
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NEW: &str = "an admin can make a new one with `fleetctl access add`";
        match self {
            Self::Revoked => write!(f, "has been revoked; {NEW}"),
            Self::Expired => write!(f, "has expired; {NEW}"),
            Self::UnknownRole(role) => write!(
                f,
                "has the role {role:?}, which this release does not know; upgrade fleet-node on \
                 this machine"
            ),
        }
    }
}
