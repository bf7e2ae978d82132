//! Units as a person names them, and as the cluster sends them.

use crate::client::{Client, Units};
use anyhow::{Context, Result};
use fleet_model::{Rules, UnitFile, UnitName, UnitText, api};
use std::path::{Path, PathBuf};

/// fleet 1.0's client knew these types, and appended `.service` to any other name.
const FLEET1_TYPES: [&str; 7] = [
    "service",
    "socket",
    "timer",
    "path",
    "device",
    "mount",
    "automount",
];

/// A unit on the command line. Its directory serves only to find local files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    pub name: UnitName,
    dir: PathBuf,
    /// The other reading of a name such as `app.target`, whose `name` is `app.target.service`.
    literal: Option<UnitName>,
}

impl Argument {
    pub fn parse(typed: &str) -> Result<Self> {
        let (dir, last) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
        let known = last
            .rsplit_once('.')
            .is_some_and(|(_, kind)| FLEET1_TYPES.contains(&kind));
        let (name, literal) = match last {
            _ if known || last.is_empty() => (last.parse::<UnitName>(), None),
            _ => (format!("{last}.service").parse(), last.parse().ok()),
        };
        let name = name.with_context(|| format!("{typed:?} does not name a unit"))?;
        Ok(Self {
            name,
            dir: dir.into(),
            literal,
        })
    }

    /// The names that it may stand for.
    pub fn readings(&self) -> impl Iterator<Item = UnitName> {
        [self.name.clone()].into_iter().chain(self.literal.clone())
    }

    /// Those, and their templates.
    pub fn sources(&self) -> impl Iterator<Item = UnitName> {
        self.readings()
            .flat_map(|name| name.template().into_iter().chain([name]))
    }

    /// Takes the literal reading if only that one leads to a unit or a file.
    pub fn settle(mut self, cluster: &Units, is_file: impl Fn(&Path) -> bool) -> Self {
        let literal = self.literal.take();
        let there = |name: &UnitName| cluster.contains_key(name) || is_file(&self.path_of(name));
        let found =
            |name: &UnitName| there(name) || name.template().is_some_and(|name| there(&name));
        if let Some(literal) = literal.filter(|literal| found(literal) && !found(&self.name)) {
            self.name = literal;
        }
        self
    }

    /// The name that it stands for, when local files play no part.
    pub fn name_in(&self, cluster: &Units) -> UnitName {
        self.clone().settle(cluster, |_| false).name
    }

    pub fn path_of(&self, name: &UnitName) -> PathBuf {
        self.dir.join(name.as_str())
    }
}

/// The text that the cluster holds.
pub fn text(unit: &api::Unit) -> UnitText {
    if let Ok(file) = UnitFile::from_options(unit.options.clone()) {
        return file.text();
    }
    // fleet 1.0 stored options that are refused today, and those units keep their hash.
    let sections = unit
        .options
        .chunk_by(|a, b| a.section == b.section)
        .map(|options| {
            let header = options
                .iter()
                .take(1)
                .map(|option| format!("[{}]\n", option.section));
            let lines = options
                .iter()
                .map(|option| format!("{}={}\n", option.name, option.value));
            header.chain(lines).collect::<String>()
        });
    UnitText::stored(sections.collect::<Vec<_>>().join("\n"))
}

pub fn is_global(unit: &api::Unit) -> bool {
    Rules::of(&unit.name, &text(unit).file()).global
}

/// The directories of drop-ins that the unit shares with others, without their `.d`, the weakest
/// first: `service` and `a-.service` for `a-b.service`.
pub fn shared_drop_in_stems(name: &UnitName) -> impl Iterator<Item = String> {
    let (prefix, kind) = (name.prefix(), name.kind());
    let dashes = prefix.match_indices('-').filter(|(at, _)| *at > 0);
    let families = dashes.filter_map(move |(at, _)| Some(format!("{}.{kind}", prefix.get(..=at)?)));
    [kind.to_owned()].into_iter().chain(families)
}

/// The unit that was typed, if it exists. `web` also stands for `web@.service`.
pub fn unit_or_template(client: &Client, typed: &str) -> Result<Option<UnitName>> {
    let readings: Vec<UnitName> = Argument::parse(typed)?.readings().collect();
    let templates = readings
        .iter()
        .filter(|name| name.stem() == typed && !typed.contains('@'))
        .filter_map(|name| name.with_instance("").ok());
    let names: Vec<UnitName> = readings.iter().cloned().chain(templates).collect();
    let found = client
        .lookup(names.clone())
        .context("Error retrieving unit")?;
    Ok(names.into_iter().find(|name| found.contains_key(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_type_defaults_to_service() {
        for (typed, path) in [
            ("foo", "foo.service"),
            ("../d/foo@", "../d/foo@.service"),
            ("/foo.timer", "/foo.timer"),
            ("foo.v2", "foo.v2.service"),
        ] {
            let argument = Argument::parse(typed).unwrap();
            assert_eq!(argument.path_of(&argument.name), Path::new(path));
        }
        for typed in ["", "dir/", "a b", "@x"] {
            assert!(Argument::parse(typed).is_err(), "{typed}");
        }
    }

    #[test]
    fn a_target_is_taken_literally_unless_fleets_reading_finds_something() {
        let name = |files: &[&str]| {
            let is_file = |path: &Path| files.iter().any(|file| path == Path::new(file));
            Argument::parse("a.target")
                .unwrap()
                .settle(&Units::new(), is_file)
                .name
                .to_string()
        };
        assert_eq!(name(&["a.target"]), "a.target");
        assert_eq!(name(&["a.target", "a.target.service"]), "a.target.service");
        assert_eq!(name(&[]), "a.target.service");
    }
}
