//! Which key names the leader.
//!
//! A leader of release 2.0.0 would strip what a unit's newer keys mean, and run a `RunOnce=` job
//! again. It competes only for `leader`, and only while that is missing. So for as long as such units
//! exist, that key holds a placeholder with no lease, and later releases compete for another.

use crate::schema::encode;
use crate::store::{Entry, Lease, Op, Range};
use crate::view::View;
use fleet_model::MachineId;

/// The key that every release competes for.
pub const OPEN: &str = "leader";
/// Takes its place while that is reserved. It is listed after it, and always written after it.
pub const RESERVED: &str = "leader/serving";
/// An older release reads it as a machine's id.
const PLACEHOLDER: &[u8] = b"\"reserved\"";

/// Has both keys.
pub fn range() -> Range {
    Range::Prefix(OPEN.into())
}

/// The value of either key, unless it names nobody.
pub fn holder(value: Option<&[u8]>) -> Option<&[u8]> {
    value.filter(|it| *it != PLACEHOLDER)
}

/// Whether a view with [`range`] shows a leader.
pub fn is_taken(view: &View) -> bool {
    [OPEN, RESERVED]
        .iter()
        .any(|key| holder(view.raw(key)).is_some())
}

/// The key to compete for, given what [`range`] has.
pub(crate) fn contested(entries: &[Entry]) -> &'static str {
    match entries
        .iter()
        .any(|it| it.key == OPEN && it.value == PLACEHOLDER)
    {
        true => RESERVED,
        false => OPEN,
    }
}

/// Moves the leader to `key` from the other one.
pub(crate) fn move_to(key: &str, id: &MachineId, lease: Lease) -> Vec<Op> {
    let leave = match key {
        RESERVED => Op::Put(OPEN.into(), PLACEHOLDER.into()),
        _ => Op::Delete(RESERVED.into()),
    };
    vec![leave, Op::PutLeased(key.into(), encode(id), lease)]
}
