//! The paths of a directory that go with a unit.

use crate::artifact::Origin;
use crate::{Content, Rules, UnitName};
use std::collections::BTreeSet;

/// What `File=`, `Config=` and `Artifact=` name, as written.
#[derive(Debug, Default)]
pub struct Shipped {
    pub files: BTreeSet<String>,
    pub configs: BTreeSet<String>,
    pub artifacts: BTreeSet<String>,
}

impl Shipped {
    pub fn of(rules: &Rules) -> Self {
        let path = match &rules.assets.artifact {
            Some(Origin::Path(path)) => Some(path.clone()),
            _ => None,
        };
        Self {
            files: rules.update.files.iter().cloned().collect(),
            configs: rules.assets.configs.iter().cloned().collect(),
            artifacts: path.into_iter().collect(),
        }
    }

    /// Of a unit that is about to be sent, with the drop-ins of each of its instances.
    pub fn of_content(name: &UnitName, Content { text, extras }: &Content) -> Self {
        let instances = extras.instance_drop_ins.keys();
        let files = instances.map(|it| extras.for_instance(it).file_over(text));
        let mut all = Self::default();
        for file in files.chain([extras.file_over(text)]) {
            let file = file.under(crate::RulesVersion::LATEST);
            all.extend(Self::of(&Rules::of(name, &file)));
        }
        all
    }

    pub fn extend(&mut self, other: Self) {
        self.files.extend(other.files);
        self.configs.extend(other.configs);
        self.artifacts.extend(other.artifacts);
    }
}
