//! The one validator. All content that a client sends passes it, and `lint` asks it too.

mod inspect;
mod policy;
mod warning;

pub use policy::{Flaw, WayIn};
pub use warning::Warning;

use crate::rules::{KEYS, KeyTable};
use crate::{Content, Extras, UnitFile, UnitName};
use inspect::Inspection;

/// Content that may be stored under the name that it was checked for.
#[derive(Clone, Debug)]
pub struct ValidContent {
    content: Content,
    warnings: Vec<Warning>,
}

impl ValidContent {
    /// The error says what is wrong and what to do. The caller puts the unit's name in front.
    pub fn new(name: &UnitName, content: Content, way: WayIn) -> Result<Self, String> {
        Self::with_keys(KEYS, name, content, way)
    }

    /// The same, for a release with these keys.
    pub fn with_keys(
        keys: KeyTable,
        name: &UnitName,
        mut content: Content,
        way: WayIn,
    ) -> Result<Self, String> {
        let mut inspection = Inspection::new(keys, name, way);
        inspection.unknown_fields(&mut content.extras)?;
        inspection.texts(&mut content)?;
        let file = content.file();
        inspection.settle_rules_version(&mut content.extras, &file)?;
        let file = file.under(content.extras.rules);
        inspection.finish(content, &file)
    }

    /// For a text that comes alone, and that the caller has parsed.
    pub fn text(name: &UnitName, file: &UnitFile) -> Result<Self, String> {
        let mut inspection = Inspection::new(KEYS, name, WayIn::Text);
        let (text, mut extras) = (file.text(), Extras::default());
        inspection.settle_rules_version(&mut extras, file)?;
        inspection.finish(Content { text, extras }, file)
    }

    /// In canonical form, unless it was stored before, and with the version of its rules.
    pub fn content(&self) -> &Content {
        &self.content
    }

    pub fn into_content(self) -> Content {
        self.content
    }

    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }
}

impl Content {
    /// The content as `apply` would store it.
    pub fn checked(self, name: &UnitName) -> Result<Self, String> {
        ValidContent::new(name, self, WayIn::Apply).map(ValidContent::into_content)
    }
}
