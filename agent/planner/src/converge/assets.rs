//! A version's assets are on the machine before anything is stopped or loaded for it.

use super::files::Files;
use super::local::Local;
use super::node::Task;
use super::unit::{Case, Next};
use fleet_model::artifact::Fetched;
use fleet_model::assets::Asset;
use fleet_model::{Reason, Step};

/// The last request for a unit's assets, unless it has failed.
#[derive(Debug)]
pub(super) struct Fetch {
    pub assets: Vec<Asset>,
    pub is_done: bool,
}

/// The fetch of the code of a version that the unit is yet to be given. It is tried once, since a
/// failure ends the rollout.
#[derive(Debug)]
pub(super) struct FetchAhead {
    pub asset: Asset,
    pub outcome: Option<Result<(), Reason>>,
}

impl Files {
    fn missing_secret(&self) -> Option<String> {
        self.assets.iter().find_map(|asset| match asset {
            Asset::Secret {
                secret,
                generation: None,
            } => Some(secret.name.to_string()),
            _ => None,
        })
    }
}

impl Local {
    /// That code, if the engine has named any and it has not been asked for.
    pub(super) fn to_fetch_ahead(&self) -> Option<Asset> {
        let artifact = self.wanted()?.0.next_artifact.as_deref();
        artifact
            .filter(|_| self.ahead.is_none())
            .cloned()
            .map(Asset::Artifact)
    }

    pub(super) fn fetched_ahead(&self) -> Option<Box<Fetched>> {
        let FetchAhead { asset, outcome } = self.ahead.as_deref()?;
        Some(Box::new(Fetched {
            artifact: asset.artifact()?.clone(),
            failure: outcome.clone()?.err(),
        }))
    }

    fn fetch_of(&self, files: &Files) -> Option<&Fetch> {
        self.fetch.as_deref().filter(|it| it.assets == files.assets)
    }

    pub(super) fn has_assets_of(&self, files: &Files) -> bool {
        let is_fetched = || self.fetch_of(files).is_some_and(|it| it.is_done);
        files.assets.is_empty() || (is_fetched() && !files.lacks_conversion())
    }

    /// Whether it is to get a version that the machine has no assets for yet.
    pub(super) fn awaits_assets(&self) -> bool {
        self.wanted().is_some_and(|(_, files)| {
            let is_new = self
                .ledger
                .as_ref()
                .is_none_or(|it| it.version != files.version);
            is_new && !self.has_assets_of(files)
        })
    }

    /// What it waits for, while a fetch is under way.
    pub(super) fn fetching(&self) -> Option<Reason> {
        let fetch = self.fetch_of(self.files()?).filter(|it| !it.is_done)?;
        let assets = Vec::from_iter(fetch.assets.iter().map(Asset::to_string));
        let asset = assets.join(" and ");
        Some(Reason::AwaitingAsset { asset })
    }
}

/// The next step towards having the assets of `files`, unless they are here.
pub(super) fn fetch(case: &Case, files: &Files) -> Option<Next> {
    let local = case.local;
    if local.has_assets_of(files) {
        return None;
    }
    // Only a new assignment can change that.
    if let Some(secret) = files.missing_secret() {
        return Some(Next::blocked(Reason::SecretMissing { secret }));
    }
    let failure = local.trouble.as_ref().filter(|it| it.task == Task::Fetch);
    Some(match (local.fetch_of(files), failure) {
        (None, _) => Next::Fetch(files.assets.clone()),
        // A further try is no news.
        (Some(_), Some(failure)) => Next::blocked(failure.reason.clone()),
        (Some(_), None) => Next::working(Step::Loading),
    })
}

/// The same before an update. A sidekick is updated with its peer, and so waits for its assets too.
pub(super) fn fetch_for_update(case: &Case, files: &Files) -> Option<Next> {
    fetch(case, files).or_else(|| {
        let member = case.links.fetches_with(case.name)?;
        if let Some(secret) = case.node.units.get(member)?.files()?.missing_secret() {
            return Some(Next::blocked(Reason::SecretMissing { secret }));
        }
        let is_stuck = case.node.units.get(member)?.failed_at(Task::Fetch);
        // An old member's failure ends the rollout, and is the one to name.
        Some(match is_stuck && !case.node.units.get(member)?.is_here() {
            true => Next::blocked(Reason::MemberNotLoaded {
                member: member.clone(),
            }),
            false => Next::working(Step::Loading),
        })
    })
}
