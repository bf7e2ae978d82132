//! `rollback --release`: which release it takes, and which units it leaves alone.

use super::{Sources, as_written, has_own_file};
use crate::change::Refusal;
use crate::deploy::expand::{counts, number_of};
use fleet_model::release::{Release, Releases, Verdict};
use fleet_model::{Content, Unit, UnitName, Wiring};
use std::collections::{BTreeMap, BTreeSet};

type Units = BTreeMap<UnitName, Unit>;
type Files = BTreeMap<UnitName, Content>;

/// A release to go back to.
#[derive(Clone, Debug)]
pub struct Back {
    pub owner: String,
    pub number: u32,
    pub sources: Sources,
    /// The units that any kept release has had. Going back destroys no others.
    pub known: BTreeSet<UnitName>,
}

impl Back {
    /// What to apply. A leftover that is still as it was is left alone, since it may be stopped.
    pub fn files(&self, units: &Units) -> Files {
        let is_due = |name: &UnitName, content: &Content| {
            units.get(name).is_none_or(|unit| {
                has_own_file(&self.owner, unit) && as_written(unit.content()) != *content
            })
        };
        let due = self.sources.iter().filter_map(|(name, source)| {
            let content = source.content.as_ref()?;
            (!source.leftover || is_due(name, content)).then(|| (name.clone(), content.clone()))
        });
        due.collect()
    }

    /// The directory's units that the `files` do not ask for, and that no later release added.
    pub(in crate::deploy) fn stays(&self, units: &Units, files: &Files) -> BTreeSet<UnitName> {
        let own = (units.iter()).filter(|(_, unit)| has_own_file(&self.owner, unit));
        let stored = Files::from_iter(own.map(|(name, unit)| (name.clone(), unit.content())));
        let (mut stays, mut triggered) = (BTreeSet::new(), BTreeSet::new());
        for (name, content) in stored.iter().filter(|it| !files.contains_key(it.0)) {
            if self.sources.contains_key(name) || !self.known.contains(name) {
                stays.insert(name.clone());
                triggered.extend(Wiring::of(name, &content.file()).triggers);
            }
        }
        let (then, now) = (counts(files), counts(&stored));
        let instance_stays = |name: &&UnitName| {
            name.template().is_some_and(|template| {
                let is_stated = then.contains_key(&template) || now.contains_key(&template);
                let is_scaled = number_of(name).is_some() && !is_stated;
                stays.contains(&template)
                    || (files.contains_key(&template) && (is_scaled || triggered.contains(*name)))
            })
        };
        let derived = units.iter().filter(|(_, unit)| unit.book.derived);
        let instances = derived.map(|(name, _)| name).filter(instance_stays);
        let instances = Vec::from_iter(instances.cloned());
        stays.extend(instances);
        stays
    }

    /// Whether going back would change the units. The `latest` release differs only by its files:
    /// whoever has scaled it, or has yet to prune, and then goes back, means the one before it.
    fn differs(&self, units: &Units, is_latest: bool) -> bool {
        let was_added = |(name, unit): (&UnitName, &Unit)| {
            has_own_file(&self.owner, unit)
                && self.known.contains(name)
                && !self.sources.contains_key(name)
        };
        let files = self.files(units);
        let is_file = |name: &&UnitName| self.sources.get(*name).is_some_and(|it| !it.leftover);
        match is_latest {
            true => other_contents(&files, units).any(|name| is_file(&name)),
            false => !differing(&files, units).is_empty() || units.iter().any(was_added),
        }
    }
}

fn other_contents<'a>(files: &'a Files, units: &Units) -> impl Iterator<Item = &'a UnitName> {
    let differs = |(name, content): &(&UnitName, &Content)| {
        (units.get(*name)).is_none_or(|unit| as_written(unit.content()) != **content)
    };
    files.iter().filter(differs).map(|(name, _)| name)
}

fn differing(files: &Files, units: &Units) -> BTreeSet<UnitName> {
    let mut counts = counts(files);
    counts.retain(|name, count| units.get(name).and_then(|it| it.book.count) != Some(*count));
    let contents = other_contents(files, units).cloned();
    contents.chain(counts.into_keys()).collect()
}

/// The release's files whose units have other content or another count by now, or are gone.
pub fn changed_since(sources: &Sources, units: &Units) -> Vec<UnitName> {
    let files = sources.iter().filter(|(_, it)| !it.leftover);
    let files = files.filter_map(|(name, it)| Some((name.clone(), it.content.clone()?)));
    Vec::from_iter(differing(&files.collect(), units))
}

/// The release that is asked for, or else the last good one that differs from the `units`. `list`
/// has been [judged](super::judge).
pub fn pick<E: From<Refusal>>(
    name: &str,
    list: &Releases,
    to: Option<u32>,
    units: &Units,
    load: impl Fn(u32) -> Result<Back, E>,
) -> Result<Back, E> {
    let see = format!("see `fleetctl releases {name}`");
    if let Some(number) = to {
        let missing = || Refusal::NotFound(format!("{name} has no release {number}; {see}"));
        return load(list.get(number).ok_or_else(missing)?.number);
    }
    let is_good = |it: &&Release| it.verdict == Verdict::Done && !it.unit_rolled_back;
    let latest = list.releases.last().map(|it| it.number);
    for release in list.releases.iter().rev().filter(is_good) {
        let back = load(release.number)?;
        if back.differs(units, Some(release.number) == latest) {
            return Ok(back);
        }
    }
    Err(Refusal::Conflict(format!(
        "{name} has no good release that differs from what the cluster has; {see}, and choose one \
         with --to"
    ))
    .into())
}
