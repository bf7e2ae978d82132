//! The second names that links give to units.
//!
//! Only systemd gets to know them, through `Alias=`. The cluster knows each unit by one name, so a
//! setting that names an alias is sent with the unit's own name.

use fleet_model::{KEYS, UnitFile, UnitName, UnitOption, UnitText, Wiring};
use std::collections::{BTreeMap, BTreeSet};

/// An instance may link to a template whose instance is a link again. Those can form a circle.
const LONGEST_CHAIN: usize = 8;

#[derive(Debug, Default)]
pub struct Aliases {
    /// Each alias, and the unit that it links to.
    pub links: BTreeMap<UnitName, UnitName>,
    /// The names with a file of their own, to which no alias of their template applies.
    pub files: BTreeSet<UnitName>,
}

impl Aliases {
    /// The unit that the name stands for, which may be the name itself.
    pub fn unit(&self, name: &UnitName) -> UnitName {
        let chain = std::iter::successors(Some(name.clone()), |it| self.step(it));
        let last = chain.take(LONGEST_CHAIN).last();
        last.unwrap_or_else(|| name.clone())
    }

    fn step(&self, name: &UnitName) -> Option<UnitName> {
        let through_template = || {
            let template = name.template().filter(|_| !self.files.contains(name))?;
            let own = self.links.get(&template)?;
            own.with_instance(name.instance()?).ok()
        };
        self.links.get(name).cloned().or_else(through_template)
    }

    /// The lines that give the unit its aliases, and keep a trigger with a service that it finds
    /// by an alias. `file` has been [renamed](Self::renamed).
    pub fn settings(&self, name: &UnitName, file: &UnitFile) -> String {
        // An alias of a template holds for each instance.
        let units = name.template().into_iter().chain([name.clone()]);
        let own = units.flat_map(|unit| self.links.keys().filter(move |it| self.unit(it) == unit));
        let lines = own.map(|alias| format!("[Install]\nAlias={alias}\n"));
        lines.chain(self.trigger_setting(name, file)).collect()
    }

    fn trigger_setting(&self, name: &UnitName, file: &UnitFile) -> Option<String> {
        let key = match name.kind() {
            "timer" => "[Timer]\nUnit",
            "path" => "[Path]\nUnit",
            "socket" => "[Socket]\nService",
            _ => return None,
        };
        let sample = match name.is_template() {
            true => name.with_instance("1").ok()?,
            false => name.clone(),
        };
        let found = Wiring::of(&sample, file).triggers?;
        let own = Some(self.unit(&found)).filter(|own| *own != found && !own.is_template())?;
        Some(match name.is_template() && own.instance().is_some() {
            true => format!("{key}={}@%i.{}\n", own.prefix(), own.kind()),
            false => format!("{key}={own}\n"),
        })
    }

    /// The text with the unit's own name in each setting that names an alias.
    pub fn renamed(&self, text: &UnitText) -> UnitText {
        if self.links.is_empty() {
            return text.clone();
        }
        let file = text.file();
        let mut options = file.options().to_vec();
        for option in options.iter_mut().filter(|it| names_units(it)) {
            option.value = self.rename_words(&option.value);
        }
        let changed = (options != file.options()).then(|| UnitFile::from_options(options).ok());
        changed
            .flatten()
            .map_or_else(|| text.clone(), |it| it.text())
    }

    /// The same for every word of any text. It keeps its lines.
    pub fn rename_words(&self, text: &str) -> String {
        let separates = |c: char| c.is_whitespace() || "\"'=".contains(c);
        let rename = |piece: &str| {
            let word = piece.trim_end_matches(separates).trim_end_matches('\\');
            match self.rename(word) {
                Some(own) => piece.replacen(word, &own, 1),
                None => piece.to_owned(),
            }
        };
        text.split_inclusive(separates).map(rename).collect()
    }

    fn rename(&self, word: &str) -> Option<String> {
        if let Ok(name) = word.parse() {
            return Some(self.unit(&name).to_string());
        }
        // The instance is a specifier or a glob.
        let ((prefix, rest), (_, kind)) = (word.split_once('@')?, word.rsplit_once('.')?);
        let own = self.links.get(format!("{prefix}@.{kind}").as_str())?;
        Some(format!("{}@{rest}", own.prefix()))
    }
}

fn names_units(UnitOption { section, name, .. }: &UnitOption) -> bool {
    match (section.as_str(), name.as_str()) {
        ("Unit", "Description") => false,
        ("Unit", name) => !name.starts_with("Condition") && !name.starts_with("Assert"),
        ("Install", name) => name.ends_with("By"),
        ("Timer" | "Path", "Unit") | ("Socket", "Service") | ("Service", "Sockets") => true,
        ("X-Fleet", name) => KEYS.get(name).is_some_and(|key| key.names_units()),
        _ => false,
    }
}
