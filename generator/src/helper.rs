//! The names of the units that run `fleet-helper` for another unit, their owner.

use crate::UnitName;

const CHECK: &str = "fleet-check@";
const FORWARDER: &str = "fleet-forward@";

/// Bytes in the longest name that leaves room for a helper's.
pub const MAX_OWNER: usize = UnitName::MAX_LEN - FORWARDER.len() - 1;

/// The check of a service, or the forwarder of a socket.
pub fn of(owner: &UnitName) -> Option<UnitName> {
    let prefix = match owner.kind() {
        _ if owner.is_template() => return None,
        "service" => CHECK,
        "socket" => FORWARDER,
        _ => return None,
    };
    format!("{prefix}{}.service", owner.stem()).parse().ok()
}

/// The service that this unit is the check of, or the socket that it is the forwarder of.
pub fn owner_of(name: &str) -> Option<UnitName> {
    if let Some(service) = name.strip_prefix(CHECK) {
        return service.parse().ok();
    }
    let stem = name.strip_prefix(FORWARDER)?.strip_suffix(".service")?;
    format!("{stem}.socket").parse().ok()
}

pub fn is_helper(name: &str) -> bool {
    name.starts_with(CHECK) || name.starts_with(FORWARDER)
}
