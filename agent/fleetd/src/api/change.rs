//! Runs the commands of [`fleet_protocol::command`] against the store.

use super::asked;
use super::view::{ReadView, View};
use crate::batch;
use crate::http::reply::{Failure, Result};
use crate::inbox::wall_clock;
use crate::store::{Op, Range, Store, Txn};
use fleet_model::KEYS;
use fleet_planner::change::Refusal;
use fleet_protocol::command::{self, Context};

/// For a step that only reads.
pub fn prepare<T>(
    store: &dyn Store,
    step: impl FnOnce(Context) -> command::Result<T>,
) -> Result<T> {
    Ok(step(Context {
        read: &|ranges| View::read(store, ranges),
        limits: store.limits(),
        since_epoch: wall_clock(),
        keys: KEYS,
    })?)
}

/// Stores what `decide` makes of `ranges`, whole or not at all.
pub fn commit<T>(
    store: &dyn Store,
    ranges: Vec<Range>,
    mut decide: impl FnMut(Context, &View) -> command::Result<(Txn, T)>,
) -> Result<T> {
    batch::write(store, ranges, |listing| {
        prepare(store, |context| decide(context, &View::from(listing)))
    })
}

/// The same, with the `note` of who asked.
pub fn commit_noted<T>(
    store: &dyn Store,
    ranges: &dyn Fn() -> Vec<Range>,
    note: &dyn Fn(&T) -> Op,
    mut decide: impl FnMut(Context, &View) -> Result<(Txn, T)>,
) -> Result<T> {
    asked::write(store, ranges, note, |listing| {
        prepare(store, |context| Ok(decide(context, &View::from(listing))))?
    })
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(why) => Self::bad(why),
            Refusal::NotFound(why) => Self::not_found(why),
            Refusal::Conflict(why) => Self::conflict(why),
        }
    }
}

impl From<command::Error> for Failure {
    fn from(error: command::Error) -> Self {
        match error {
            command::Error::Refused(refusal) => refusal.into(),
            command::Error::Store(error) => error.into(),
        }
    }
}
