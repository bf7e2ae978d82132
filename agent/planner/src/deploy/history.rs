//! The versions that a unit has had, and which of them a rollback takes.

use super::{TRIGGER_DROP_IN, difference};
use crate::change::Refusal;
use fleet_model::deploy::{History, Past, Version};
use fleet_model::{Content, Unit, UnitName};
use std::collections::BTreeMap;

pub struct Versions {
    /// The unit that was asked for, or the template that it takes its content from.
    pub name: UnitName,
    pub unit: Unit,
    pub past: BTreeMap<u32, Past>,
}

impl Versions {
    fn current(&self) -> u32 {
        self.unit.book.earlier + 1
    }

    /// The version asked for, or else the last good one that differs from the current.
    pub fn pick(&self, version: Option<u32>) -> Result<(u32, Content), Refusal> {
        let (name, current) = (&self.name, self.unit.content().unpinned());
        let found = match version {
            Some(version) if version == self.current() => return Ok((version, current)),
            Some(version) => self.past.get_key_value(&version),
            None => (self.past.iter()).rfind(|(_, past)| !past.failed && past.content != current),
        };
        let missing = version.map_or("no earlier version to go back to".into(), |version| {
            format!("no version {version}")
        });
        let (version, past) = found.ok_or_else(|| {
            Refusal::Conflict(format!(
                "{name} has {missing}; see `fleetctl history {name}`"
            ))
        })?;
        Ok((*version, past.content.clone()))
    }

    pub fn into_history(self) -> History {
        self.describe(false)
    }

    /// The same, with the texts that differ.
    pub fn into_history_with_texts(self) -> History {
        self.describe(true)
    }

    fn describe(mut self, with_texts: bool) -> History {
        let current = self.current();
        for past in self.past.values_mut() {
            past.content.extras.secrets = std::mem::take(&mut past.secrets);
        }
        let now = Past {
            secrets: Default::default(),
            content: self.unit.content(),
            stored_at: self.unit.book.stored_at,
            stored_by: self.unit.book.stored_by(),
            failed: false,
        };
        self.past.insert(current, now);
        let describe = |(&version, past): (&u32, &Past)| {
            let (name, content) = (&self.name, &past.content);
            let earlier = || (self.past.range(..version)).map(|(at, it)| (*at, &it.content));
            let before = earlier().next_back();
            let changed = before.filter(|(at, _)| at + 1 == version);
            let changed = changed.map(|(_, it)| difference::parts(name, it, content));
            let drop_ins = content.extras.drop_ins.keys().cloned();
            Version {
                version,
                hash: content.text.hash(),
                stored_at: past.stored_at,
                stored_by: past.stored_by.clone(),
                current: version == current,
                failed: past.failed,
                drop_ins: drop_ins.filter(|file| file != TRIGGER_DROP_IN).collect(),
                files: content.extras.files.keys().cloned().collect(),
                changed: changed.unwrap_or_default(),
                same_as: earlier().find(|(_, it)| *it == content).map(|(at, _)| at),
                artifacts: content.extras.artifacts.clone(),
                texts: match with_texts {
                    true => difference::texts(name, before.map(|it| it.1), Some(content)),
                    false => Vec::new(),
                },
            }
        };
        History {
            versions: self.past.iter().rev().map(describe).collect(),
            unit: self.name,
        }
    }
}
