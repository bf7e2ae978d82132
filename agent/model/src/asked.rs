//! Who asked for a change, as `history` and `events` tell it.

use crate::UnitName;
use serde::{Deserialize, Serialize};

/// A request names at most this many of its units.
pub const UNITS_NAMED: usize = 16;

/// The latest request that changed something. It is stored with the change, always under the same
/// key, and the leader makes an event of it. So it takes no room if an older release leads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Asked {
    /// Such as `credential:ci`, `certificate:deploy` or `user:root`.
    pub by: String,
    pub what: String,
    /// Milliseconds since 1970, on the clock of the machine that took the request.
    pub at_ms: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub units: Vec<UnitName>,
}

/// Who stored a version of a unit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    pub by: String,
    /// An older release carries the field along into later versions, to which it does not apply.
    pub version: u32,
    #[serde(flatten)]
    pub unknown: crate::UnknownFields,
}
