//! The versions that a unit has had.

use super::context::Api;
use super::view::{ReadView, View, at, under};
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{HISTORY, Key};
use crate::store::Store;
use fleet_model::deploy::{History, Past, Version};
use fleet_model::{Content, Unit, UnitName};
use fleet_planner::deploy::TRIGGER_DROP_IN;
use std::collections::BTreeMap;

pub struct Versions {
    /// The unit that was asked for, or the template that it takes its content from.
    pub name: UnitName,
    pub unit: Unit,
    past: BTreeMap<u32, Past>,
}

impl Versions {
    pub fn read(store: &dyn Store, name: &UnitName) -> Result<Self> {
        let view = View::read(
            store,
            [
                at(Key::Unit(name.clone())),
                under(format!("{HISTORY}{name}/")),
            ],
        )?;
        let unit: Unit = view
            .get(&Key::Unit(name.clone()))?
            .ok_or_else(|| no_such_unit(name))?;
        if let Some(template) = name.template().filter(|_| unit.book.derived) {
            return Self::read(store, &template);
        }
        let mut past = BTreeMap::new();
        for key in view.keys(HISTORY) {
            if let (Some(record), Key::Past(_, version)) = (view.get(&key)?, key) {
                past.insert(version, record);
            }
        }
        Ok(Self {
            name: name.clone(),
            unit,
            past,
        })
    }

    /// The version asked for, or else the last good one that differs from the current.
    pub fn pick(&self, version: Option<u32>) -> Result<(u32, Content)> {
        let (name, current) = (&self.name, self.unit.content());
        let found = match version {
            Some(version) if version == self.unit.book.earlier + 1 => {
                return Ok((version, current));
            }
            Some(version) => self.past.get_key_value(&version),
            None => self
                .past
                .iter()
                .rfind(|(_, past)| !past.failed && past.content != current),
        };
        let missing = version.map_or("no earlier version to go back to".into(), |version| {
            format!("no version {version}")
        });
        let (version, past) = found.ok_or_else(|| {
            Failure::conflict(format!(
                "{name} has {missing}; see `fleetctl history {name}`"
            ))
        })?;
        Ok((*version, past.content.clone()))
    }
}

pub fn no_such_unit(name: &UnitName) -> Failure {
    Failure::not_found(format!(
        "unit {name} does not exist; see `fleetctl list-unit-files`"
    ))
}

pub fn list(api: &Api, name: &str) -> Result<Response> {
    let Versions {
        name,
        unit,
        mut past,
    } = Versions::read(&*api.shared.store, &name.parse().map_err(Failure::bad)?)?;
    let current = unit.book.earlier + 1;
    past.insert(
        current,
        Past {
            content: unit.content(),
            stored_at: unit.book.stored_at,
            failed: false,
        },
    );
    let versions = past.into_iter().rev().map(
        |(
            version,
            Past {
                content,
                stored_at,
                failed,
            },
        )| Version {
            version,
            hash: content.text.hash(),
            stored_at,
            current: version == current,
            failed,
            drop_ins: content
                .extras
                .drop_ins
                .into_keys()
                .filter(|file| file != TRIGGER_DROP_IN)
                .collect(),
            files: content.extras.files.into_keys().collect(),
        },
    );
    Ok(reply::json(&History {
        unit: name,
        versions: versions.collect(),
    }))
}
