//! Warns that units which move leave their `StateDirectory=`, or a container's volume, behind.

use super::view::{ReadView, View, at};
use crate::http::reply::{self, Response};
use crate::schema::Key;
use crate::store::{self, Store};
use fleet_model::moves::Origin;
use fleet_model::{Assignment, keeps_local_data, quadlet};
use std::collections::BTreeSet;

/// A header is no place for a long list.
const NAMED: usize = 20;
const STATE: &str = "StateDirectory=";
const VOLUME: &str = "a volume";

/// What makes the units move.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mover {
    /// A drain or a rebalance, which leaves pinned units where they are.
    Maintenance,
    /// A machine no longer suits them, and `Failover=no` does not keep them there.
    Metadata,
}

/// The answer, with a warning if any of the `copies` moves and keeps data.
pub fn warn(
    store: &dyn Store,
    mut response: Response,
    mover: Mover,
    copies: impl IntoIterator<Item = Origin>,
) -> Response {
    let warning = match with_data(store, mover, copies) {
        Ok(kept) => {
            let of = |keeper| {
                let names = kept.iter().filter(|(_, it)| *it == keeper);
                words(
                    &names.map(|(name, _)| name.clone()).collect(),
                    keeper,
                    mover,
                )
            };
            let all = Vec::from_iter([STATE, VOLUME].into_iter().filter_map(of));
            (!all.is_empty()).then(|| all.join(". "))
        }
        // The request itself has been carried out.
        Err(error) => Some(format!(
            "cannot tell whether a unit leaves a StateDirectory= behind: {error}"
        )),
    };
    if let Some(warning) = warning {
        reply::warn(&mut response, &warning);
    }
    response
}

fn with_data(
    store: &dyn Store,
    mover: Mover,
    copies: impl IntoIterator<Item = Origin>,
) -> store::Result<Vec<(String, &'static str)>> {
    let key = |Origin { name, from }| Key::Assignment(from, name);
    let keys: Vec<Key> = copies.into_iter().map(key).collect();
    let view = View::read(store, keys.iter().cloned().map(at))?;
    let loses_data = |key: Key| match (view.get::<Assignment>(&key), key) {
        (Ok(Some(copy)), Key::Assignment(_, name)) => {
            let moves = copy.movable || mover == Mover::Metadata;
            let file = copy.unit.file();
            let volume = quadlet::local_volume(&name, &file, &copy.unit.extras).map(|_| VOLUME);
            let keeper = keeps_local_data(&name, &file).then_some(STATE).or(volume);
            Some((name.to_string(), keeper.filter(|_| moves)?))
        }
        _ => None,
    };
    Ok(keys.into_iter().filter_map(loses_data).collect())
}

fn words(names: &BTreeSet<String>, keeper: &str, mover: Mover) -> Option<String> {
    let mut listed: Vec<String> = names.iter().take(NAMED).cloned().collect();
    if let more @ 1.. = names.len() - listed.len() {
        listed.push(format!("and {more} more"));
    }
    let (has, restarts) = match names.len() {
        0 => return None,
        1 => ("has", "it restarts"),
        _ => ("have", "each restarts"),
    };
    let cure = match mover {
        Mover::Maintenance => "Failover=no in [X-Fleet] keeps a unit with its data",
        Mover::Metadata => "even Failover=no keeps no unit on a machine that does not suit it",
    };
    Some(format!(
        "{} {has} {keeper}, which does not move: on another machine {restarts} on an empty \
         folder, or on what it once left there; {cure}",
        listed.join(", ")
    ))
}
