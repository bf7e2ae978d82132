//! Stores who asked for a change along with it, for `events`.

use crate::batch;
use crate::http::access::Caller;
use crate::http::reply::Result;
use crate::inbox::wall_clock;
use crate::schema::{ASKED, encode};
use crate::store::{self, Listing, Op, Range, Store, Txn};
use fleet_model::UnitName;
use fleet_model::asked::{Asked, UNITS_NAMED};

/// Items that an event spells out.
const LISTED: usize = 4;
const WHAT_CHARS: usize = 500;

/// The write that says that `by` asked for `what`, which changes these units.
pub fn note<'a>(by: &str, what: &str, units: impl IntoIterator<Item = &'a UnitName>) -> Op {
    let asked = Asked {
        by: by.to_owned(),
        what: what.chars().take(WHAT_CHARS).collect(),
        at_ms: wall_clock().as_millis().try_into().unwrap_or(0),
        units: units.into_iter().take(UNITS_NAMED).cloned().collect(),
    };
    Op::Put(ASKED.into(), encode(&asked))
}

/// The first few, and how many more there are.
pub fn list(items: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = items.len().saturating_sub(LISTED);
    let listed = Vec::from_iter(items.take(LISTED).map(|it| it.to_string())).join(", ");
    match more {
        0 => listed,
        _ => format!("{listed} and {more} more"),
    }
}

/// As [`batch::write`], with the [`note`] added if anything changes.
pub fn write<T>(
    store: &dyn Store,
    ranges: &dyn Fn() -> Vec<Range>,
    note: &dyn Fn(&T) -> Op,
    mut decide: impl FnMut(Listing) -> Result<(Txn, T)>,
) -> Result<T> {
    let mut attempt = |is_noted: bool| -> Result<T> {
        batch::write(store, ranges(), |listing| {
            let (mut txn, answer) = decide(listing)?;
            if is_noted && !txn.ops.is_empty() {
                txn.ops.push(note(&answer));
            }
            Ok((txn, answer))
        })
    };
    match attempt(true) {
        // A full store still takes a change that only deletes.
        Err(failure) if matches!(failure.cause, Some(store::Error::Full(_))) => attempt(false),
        stored => stored,
    }
}

/// Logs a change that is stored already, and stores its note.
pub fn tell(store: &dyn Store, caller: &Caller, what: &str) {
    caller.asked(what).send();
    store_note(store, caller, what);
}

/// The journal has the request in any case, so a failure here is not the request's.
pub fn store_note(store: &dyn Store, caller: &Caller, what: &str) {
    let (guards, ops) = (Vec::new(), vec![note(&caller.name(), what, [])]);
    let _ = store.commit(&Txn { guards, ops });
}
