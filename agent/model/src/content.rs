//! All that systemd gets for a unit: its text, its drop-ins and its files.

use crate::rules::SOFT_KEYS;
use crate::sparse::Empty;
use crate::{Hash, UnitFile, UnitText};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::LazyLock;

/// Drop-ins by file name.
pub type DropIns = BTreeMap<String, UnitText>;

/// What `fleetctl apply` ships besides a unit's text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Extras {
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub drop_ins: DropIns,
    /// `File=`, by credential name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, FileBytes>,
    /// Of a template: the drop-ins that single instances have besides.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub instance_drop_ins: BTreeMap<String, DropIns>,
    #[serde(flatten)]
    pub unknown: crate::UnknownFields,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    pub text: UnitText,
    #[serde(default, skip_serializing_if = "Extras::is_empty")]
    pub extras: Extras,
}

/// A file's bytes, in base64. It has no `Display`, and its `Debug` shows nothing.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileBytes(Arc<str>);

impl FileBytes {
    pub fn new(bytes: &[u8]) -> Self {
        Self(STANDARD.encode(bytes).into())
    }

    pub fn from_base64(text: Arc<str>) -> Self {
        Self(text)
    }

    pub fn base64(&self) -> Arc<str> {
        self.0.clone()
    }

    /// `None` if it is not base64.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        STANDARD.decode(&*self.0).ok()
    }
}

impl fmt::Debug for FileBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FileBytes(..)")
    }
}

impl Empty for Extras {
    fn empty() -> &'static Self {
        static EMPTY: LazyLock<Extras> = LazyLock::new(Extras::default);
        &EMPTY
    }
}

impl Extras {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The options of `text`, followed by those of the drop-ins, as systemd reads them.
    pub fn file_over(&self, text: &UnitText) -> UnitFile {
        if self.drop_ins.is_empty() {
            return text.file();
        }
        let texts = std::iter::once(text).chain(self.drop_ins.values());
        let texts: Vec<&str> = texts.map(UnitText::as_str).collect();
        UnitText::stored(texts.join("\n\n")).file()
    }

    /// Changes exactly when the unit must restart. It depends on secrets, so it is never shown.
    pub fn version_over(&self, text: &UnitText) -> Hash {
        let firm = |text: &UnitText| match SOFT_KEYS.iter().any(|key| text.as_str().contains(key)) {
            true => text.file().without("X-Fleet", &SOFT_KEYS).text(),
            false => text.clone(),
        };
        let mut parts = Vec::new();
        for (name, drop_in) in &self.drop_ins {
            let drop_in = firm(drop_in);
            if !drop_in.as_str().is_empty() {
                parts.push(format!("drop-in {name} {}", drop_in.hash()));
            }
        }
        for (name, FileBytes(bytes)) in &self.files {
            parts.push(format!("file {name} {}", Hash::of(bytes.as_bytes())));
        }
        let text = firm(text).hash();
        match parts.is_empty() {
            true => text,
            false => Hash::of(format!("{text}\n{}", parts.join("\n")).as_bytes()),
        }
    }

    /// What an instance gets of its template's extras.
    pub fn for_instance(&self, instance: &str) -> Self {
        let mut drop_ins = self.drop_ins.clone();
        drop_ins.extend(
            self.instance_drop_ins
                .get(instance)
                .cloned()
                .unwrap_or_default(),
        );
        Self {
            drop_ins,
            files: self.files.clone(),
            instance_drop_ins: BTreeMap::new(),
            unknown: self.unknown.clone(),
        }
    }

    /// Bytes as stored.
    pub fn size(&self) -> usize {
        let drop_ins = self
            .instance_drop_ins
            .values()
            .chain([&self.drop_ins])
            .flatten();
        let drop_ins = drop_ins.map(|(name, text)| name.len() + text.as_str().len());
        drop_ins
            .chain(
                self.files
                    .iter()
                    .map(|(name, bytes)| name.len() + bytes.0.len()),
            )
            .sum()
    }
}

impl Content {
    pub fn file(&self) -> UnitFile {
        self.extras.file_over(&self.text)
    }

    pub fn version(&self) -> Hash {
        self.extras.version_over(&self.text)
    }
}
