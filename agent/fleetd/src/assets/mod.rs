//! Gets a version's assets onto the machine, each on a thread that waits for a unit of its own.

pub mod containers;
pub mod job;

use crate::log::{self, Topic};
use crate::shared::{Shared, lock};
use crate::{artifacts, secrets};
use fleet_model::assets::Asset;
use fleet_model::{Reason, UnitName};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// Fetches that run at once.
const LANES: usize = 4;
/// Between two tries of what is no fault of the asset.
const PAUSE: Duration = Duration::from_secs(2);

/// Why an asset is not here.
pub enum Miss {
    /// The store or systemd is out of reach. That is no verdict on a version, so the fetch goes on.
    Passing(String),
    /// In words that follow "its machine cannot get the asset".
    Failed(String),
}

impl From<crate::store::Error> for Miss {
    fn from(error: crate::store::Error) -> Self {
        Self::Passing(error.to_string())
    }
}

type Answer = dyn Fn(UnitName, Vec<Asset>, Result<(), Reason>) + Send + Sync;

pub struct Fetcher {
    shared: Arc<Shared>,
    answer: Box<Answer>,
    state: Mutex<State>,
    lane_freed: Condvar,
}

#[derive(Default)]
struct State {
    /// The units that wait for each list.
    waiting: BTreeMap<Vec<Asset>, BTreeSet<UnitName>>,
    fetching: BTreeSet<Asset>,
    /// Those of the versions that the machine has, or is to get.
    needed: Option<BTreeSet<Asset>>,
    is_confirmed: bool,
}

fn is_here(asset: &Asset) -> bool {
    match asset {
        Asset::Container(conversion) => containers::converted(conversion).is_some(),
        Asset::Artifact(artifact) => artifacts::is_unpacked(artifact),
        Asset::Secret { secret, generation } => secrets::local::is_here(secret, *generation),
    }
}

fn get(shared: &Arc<Shared>, asset: &Asset, is_needed: &dyn Fn() -> bool) -> Result<(), Miss> {
    match asset {
        Asset::Container(conversion) => containers::prepare(conversion, is_needed),
        Asset::Artifact(artifact) => artifacts::fetch::tree(shared, artifact, is_needed),
        Asset::Secret { secret, generation } => secrets::local::fetch(shared, secret, *generation),
    }
}

/// Lets each kind collect what is not `needed`, which is sure only if a store `is_confirmed`.
fn collect(shared: &Arc<Shared>, needed: &BTreeSet<Asset>, is_confirmed: bool) {
    containers::set_needed(needed);
    artifacts::set_needed(shared, needed, is_confirmed);
    if is_confirmed {
        secrets::local::collect(needed);
    }
}

impl Fetcher {
    pub fn new(
        shared: Arc<Shared>,
        answer: impl Fn(UnitName, Vec<Asset>, Result<(), Reason>) + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            shared,
            answer: Box::new(answer),
            state: Mutex::default(),
            lane_freed: Condvar::new(),
        })
    }

    /// Says whether all are here. If not, the unit is answered later.
    pub fn fetch(self: &Arc<Self>, unit: &UnitName, assets: &[Asset]) -> bool {
        if assets.iter().all(is_here) {
            return true;
        }
        let mut state = lock(&self.state);
        let is_new = !state.waiting.contains_key(assets);
        let waiting = state.waiting.entry(assets.to_vec()).or_default();
        waiting.insert(unit.clone());
        drop(state);
        if is_new {
            let (this, list, busy) = (self.clone(), assets.to_vec(), self.shared.activity.begin());
            let spawned = crate::thread::spawn("fetch", move || {
                this.finish(&list, list.iter().try_for_each(|it| this.get_in_turn(it)));
                drop(busy);
            });
            if let (Err(error), Some(first)) = (spawned, assets.first()) {
                self.finish(assets, Err(failed(first, error.to_string())));
            }
        }
        false
    }

    /// Takes the assets of the versions that the machine has, or is to get.
    pub fn set_needed(&self, needed: &BTreeSet<&Asset>, is_confirmed: bool) {
        let mut state = lock(&self.state);
        let is_same = |old: &BTreeSet<Asset>| old.iter().eq(needed.iter().copied());
        if state.needed.as_ref().is_some_and(is_same) && state.is_confirmed == is_confirmed {
            return;
        }
        let needed = needed.iter().copied().cloned().collect();
        collect(&self.shared, &needed, is_confirmed);
        (state.needed, state.is_confirmed) = (Some(needed), is_confirmed);
    }

    fn finish(&self, assets: &[Asset], outcome: Result<(), Reason>) {
        let waiting = lock(&self.state).waiting.remove(assets);
        for unit in waiting.into_iter().flatten() {
            if let Err(reason) = &outcome {
                let entry = log::warning(Topic::Unit, format_args!("{unit}: {reason}"));
                entry.unit(&unit).send();
            }
            (self.answer)(unit, assets.to_vec(), outcome.clone());
        }
    }

    fn get_in_turn(&self, asset: &Asset) -> Result<(), Reason> {
        let must_wait = |it: &mut State| it.fetching.len() >= LANES || it.fetching.contains(asset);
        let is_needed = || (lock(&self.state).needed.iter()).any(|it| it.contains(asset));
        while !is_here(asset) {
            let turn = self.lane_freed.wait_while(lock(&self.state), must_wait);
            (turn.unwrap_or_else(PoisonError::into_inner).fetching).insert(asset.clone());
            let outcome = match is_here(asset) {
                true => Ok(()),
                false => get(&self.shared, asset, &is_needed),
            };
            lock(&self.state).fetching.remove(asset);
            self.lane_freed.notify_all();
            match outcome {
                Ok(()) => break,
                Err(Miss::Failed(error)) => return Err(failed(asset, error)),
                Err(Miss::Passing(error)) => {
                    log::debug(Topic::Unit, format_args!("cannot get {asset} yet: {error}"));
                    std::thread::sleep(PAUSE);
                    if !is_needed() {
                        return Err(failed(asset, error));
                    }
                }
            }
        }
        Ok(())
    }
}

fn failed(asset: &Asset, error: String) -> Reason {
    let asset = asset.to_string();
    Reason::AssetFailed { asset, error }
}
