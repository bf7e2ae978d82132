//! Reads the records of a directory's releases.

use super::starts;
use crate::command::{Context, Result};
use crate::schema::{Key, RELEASES};
use crate::store::{self, Op, Range};
use crate::view::{View, at, keys_under};
use fleet_model::release::{FORMAT, Releases, Source};
use fleet_model::{Rollout, UnitName};
use fleet_planner::deploy::release::{self, Sources};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use std::collections::{BTreeMap, BTreeSet};

pub struct Archive {
    pub name: String,
    pub list: Releases,
    /// For each unit, the releases in which it changed.
    pub numbers: BTreeMap<UnitName, BTreeSet<u32>>,
}

/// What [`Archive::open`] needs. The contents are large, and are read only when they matter.
pub fn ranges(name: &str) -> [Range; 2] {
    [at(Key::Releases(name.to_owned())), keys_under(prefix(name))]
}

fn prefix(name: &str) -> String {
    format!("{RELEASES}{name}/")
}

/// A record's shape, without the cost of its content.
#[derive(Deserialize)]
struct Outline {
    format: u32,
    content: Option<IgnoredAny>,
    #[serde(default)]
    leftover: bool,
}

fn get<T: DeserializeOwned>(view: &View, key: &Key) -> store::Result<Option<T>> {
    match view.get::<Outline>(key)?.map(|it| it.format) {
        Some(format) if format > FORMAT => Err(store::Error::Refused(format!(
            "the store's record {key} has the format {format}, and this agent knows {FORMAT}; use \
             an upgraded machine"
        ))),
        _ => view.get(key),
    }
}

impl Archive {
    pub fn open(view: &View, name: &str) -> store::Result<Self> {
        let mut numbers = BTreeMap::<_, BTreeSet<_>>::new();
        for key in view.keys(&prefix(name)) {
            if let Key::Source(_, unit, number) = key {
                numbers.entry(unit).or_default().insert(number);
            }
        }
        Ok(Self {
            name: name.to_owned(),
            list: get(view, &Key::Releases(name.to_owned()))?.unwrap_or_default(),
            numbers,
        })
    }

    pub fn key(&self, unit: &UnitName, number: u32) -> Key {
        Key::Source(self.name.clone(), unit.clone(), number)
    }

    /// Deletes all its records. `view` is the one that it was opened from.
    pub fn deletion(&self, view: &View) -> Vec<Op> {
        let units = self.numbers.iter();
        let keys = units.flat_map(|(unit, all)| all.iter().map(|it| self.key(unit, *it)));
        let list = Some(Key::Releases(self.name.clone())).filter(|it| view.has(it));
        Vec::from_iter(list.into_iter().chain(keys).map(|it| it.delete()))
    }

    pub fn known(&self) -> BTreeSet<UnitName> {
        self.numbers.keys().cloned().collect()
    }

    /// The highest number in use. The units' records tell it even if the list was deleted.
    pub fn last_number(&self) -> u32 {
        let listed = self.list.releases.iter().map(|it| it.number);
        let all = listed.chain(self.numbers.values().flatten().copied());
        all.max().unwrap_or(0)
    }

    /// The list, with each release's present verdict.
    pub fn judged(&self, context: Context, rollout: Option<&Rollout>) -> Result<Releases> {
        let mut list = self.list.clone();
        release::judge(&mut list, rollout, |it| starts::of(context, self, it))?;
        Ok(list)
    }

    /// Each unit's record as of a release.
    fn keys(&self, number: u32) -> impl Iterator<Item = (&UnitName, Key)> {
        self.numbers.iter().filter_map(move |(unit, numbers)| {
            Some((unit, self.key(unit, *numbers.range(..=number).next_back()?)))
        })
    }

    /// The units that the directory had files for in a release.
    pub fn files(&self, context: Context, number: u32) -> Result<BTreeSet<UnitName>> {
        let view = context.read(self.keys(number).map(|(_, key)| at(key)))?;
        let is_file = |it: Outline| it.content.is_some() && !it.leftover;
        let has_file = |key: &Key| view.get(key).is_ok_and(|it| it.is_some_and(is_file));
        let files = self.keys(number).filter(|(_, key)| has_file(key));
        Ok(files.map(|(unit, _)| unit.clone()).collect())
    }

    /// The whole of a release. With a unit missing, going back to it would destroy that unit.
    pub fn sources(&self, context: Context, number: u32) -> Result<Sources> {
        let (sources, mut damaged) = self.readable_sources(context, number)?;
        match damaged.pop_first() {
            Some((_, error)) => Err(error.into()),
            None => Ok(sources),
        }
    }

    /// Also says why each of the others cannot be read.
    pub fn readable_sources(
        &self,
        context: Context,
        number: u32,
    ) -> Result<(Sources, BTreeMap<UnitName, store::Error>)> {
        let view = context.read(self.keys(number).map(|(_, key)| at(key)))?;
        let (mut sources, mut damaged) = (Sources::new(), BTreeMap::new());
        for (unit, key) in self.keys(number) {
            let dropped = || {
                let why = format!("a later release has just dropped the record {key}; try again");
                store::Error::Unavailable(why)
            };
            match get::<Source>(&view, &key).and_then(|it| it.ok_or_else(dropped)) {
                Ok(source) if source.content.is_none() => {}
                Ok(source) => drop(sources.insert(unit.clone(), source)),
                Err(error) => drop(damaged.insert(unit.clone(), error)),
            }
        }
        Ok((sources, damaged))
    }
}
