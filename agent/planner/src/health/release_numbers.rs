//! Which release of its directory a copy has.

use super::records::Records;
use crate::deploy::release::has_gone_back;
use fleet_model::release::Release;
use fleet_model::{Unit, UnitName};
use std::collections::BTreeMap;

pub struct ReleaseNumbers<'a> {
    records: &'a Records,
    directories: BTreeMap<&'a str, Directory<'a>>,
}

struct Directory<'a> {
    /// Those that have not gone back, oldest first.
    kept: Vec<&'a Release>,
    /// The latest, if it has gone back or is about to.
    failed: Option<&'a Release>,
}

impl<'a> ReleaseNumbers<'a> {
    pub fn of(records: &'a Records) -> Self {
        let directories = records.releases.iter().map(|(name, list)| {
            let is_back = |it: &&Release| has_gone_back(it, records.rollouts.get(name));
            let directory = Directory {
                kept: list.releases.iter().filter(|it| !is_back(it)).collect(),
                failed: list.releases.last().filter(is_back),
            };
            (name.as_str(), directory)
        });
        Self {
            records,
            directories: directories.collect(),
        }
    }

    /// With `outdated`, the copy has another version than the stored one.
    pub fn of_copy(&self, name: &UnitName, unit: &'a Unit, outdated: bool) -> Option<u32> {
        let Directory { kept, failed } = self.directories.get(unit.book.owner.as_deref()?)?;
        let rolling = unit.book.rolling.as_deref();
        let origin = self.origin(name, unit)?;
        let release = match failed {
            _ if outdated && unit.book.previous_by_itself => return None,
            Some(_) if !outdated && origin.book.by_itself => return None,
            // The unit keeps what it goes back to until it has got that.
            Some(failed) if outdated != rolling.is_some_and(|it| it.previous.is_some()) => failed,
            Some(_) => kept.last()?,
            None if outdated => kept
                .iter()
                .rfind(|it| Some(it.serial) < rolling.map(|it| it.since))?,
            None => kept
                .last()
                .filter(|it| origin.book.stored_at <= Some(it.stored_at))?,
        };
        Some(release.number)
    }

    /// The record that says how the unit got its version. An instance that `scale` adds has its
    /// template's.
    fn origin(&self, name: &UnitName, unit: &'a Unit) -> Option<&'a Unit> {
        match name.template().filter(|_| unit.book.derived) {
            Some(template) => self.records.units.get(&template),
            None => Some(unit),
        }
    }
}
