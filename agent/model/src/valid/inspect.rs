//! Finds the flaws in content. The policy says what becomes of each.

use super::policy::Action;
use super::{Flaw, ValidContent, Warning, WayIn};
use crate::content::{AGENT_DROP_IN, TRIGGER_DROP_IN};
use crate::rules::{self, Empty, KeyTable, SECTION};
use crate::{Content, Extras, RulesError, UnitFile, UnitName, UnitText, UpdateRules, limits};
use crate::{FileBytes, Shipped};
use fleet_generator::check_drop_in_name;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

/// The names of fleet's own drop-ins begin with this.
const RESERVED: &str = "zz-fleet";

/// An error is a refusal.
type Checked<T = ()> = Result<T, String>;

pub struct Inspection<'a> {
    keys: KeyTable<'a>,
    name: &'a UnitName,
    way: WayIn,
    warnings: Vec<Warning>,
}

impl<'a> Inspection<'a> {
    pub fn new(keys: KeyTable<'a>, name: &'a UnitName, way: WayIn) -> Self {
        Self {
            keys,
            name,
            way,
            warnings: Vec::new(),
        }
    }

    fn found(&mut self, flaw: Flaw, message: impl Display) -> Checked {
        self.found_in(flaw, None, message)
    }

    fn found_in(&mut self, flaw: Flaw, subject: Option<&str>, message: impl Display) -> Checked {
        match flaw.action(self.way) {
            Action::Refuse => return Err(message.to_string()),
            Action::Pass => {}
            Action::Warn => {
                // A template's instances have its text, and would each repeat the warning.
                let unit = self.name.template().unwrap_or_else(|| self.name.clone());
                let warning = Warning::new(unit, flaw.name, &message.to_string());
                let warning = subject.into_iter().fold(warning, Warning::about);
                Warning::gather(&mut self.warnings, [warning]);
            }
        }
        Ok(())
    }

    /// Keeps what a newer release stored, but stores nothing unchecked for a client.
    pub fn unknown_fields(&mut self, extras: &mut Extras) -> Checked {
        if matches!(self.way, WayIn::Import | WayIn::TextOverStored) {
            return Ok(());
        }
        for field in std::mem::take(&mut extras.unknown).keys() {
            let message = format_args!(
                "the agent does not know the field {field:?}, and leaves it out; upgrade fleet-node"
            );
            self.found_in(Flaw::UNKNOWN_FIELD, Some(field), message)?;
        }
        Ok(())
    }

    /// Checks the syntax, size and name of each text, and makes a new one canonical.
    pub fn texts(&mut self, Content { text, extras }: &mut Content) -> Checked {
        self.text(text, "")?;
        if text.as_str().len() > limits::UNIT_TEXT {
            let limit = limits::UNIT_TEXT >> 10;
            self.found(
                Flaw::TOO_LARGE,
                format_args!("its text is over the limit of {limit} KiB"),
            )?;
        }
        let instances = extras.instance_drop_ins.values_mut();
        for (name, text) in instances.chain([&mut extras.drop_ins]).flatten() {
            self.drop_in_name(name)?;
            self.text(text, &format!("{name}: "))?;
        }
        for name in extras
            .quadlets
            .keys()
            .filter(|it| !crate::quadlet::is_file_name(it))
        {
            self.found(
                Flaw::DAMAGED_FILE,
                format_args!("{name:?} is no name of a Quadlet file"),
            )?;
        }
        if extras.size() > limits::EXTRAS {
            let limit = limits::EXTRAS >> 10;
            self.found(
                Flaw::TOO_LARGE,
                format_args!("its drop-ins and files exceed the limit of {limit} KiB together"),
            )?;
        }
        Ok(())
    }

    fn text(&mut self, text: &mut UnitText, place: &str) -> Checked {
        if self.way == WayIn::TextOverStored {
            return Ok(());
        }
        match UnitFile::parse(text.as_str().as_bytes()) {
            // Its machine may run it, and must find the same hash.
            Ok(_) if self.way == WayIn::Import => {}
            Ok(file) => *text = file.text(),
            Err(error) if self.way == WayIn::Text => return Err(error.to_string()),
            Err(error) => self.found(Flaw::UNREADABLE_LINE, format_args!("{place}{error}"))?,
        }
        Ok(())
    }

    fn drop_in_name(&mut self, name: &str) -> Checked {
        let flaw = match name {
            // The machine would put its gates in this file's place.
            AGENT_DROP_IN => Flaw::DROP_IN_NAME,
            TRIGGER_DROP_IN => Flaw::TRIGGER_DROP_IN,
            _ => match check_drop_in_name(name) {
                Err(why) => return self.found(Flaw::DROP_IN_NAME, why),
                Ok(()) if name.starts_with(RESERVED) => Flaw::RESERVED_PREFIX,
                Ok(()) => return Ok(()),
            },
        };
        self.found(
            flaw,
            format_args!("drop-ins named {RESERVED}* are fleet's own; rename {name}"),
        )
    }

    /// Checks what the content says. `file` has its options, the drop-ins' included.
    pub fn finish(mut self, content: Content, file: &UnitFile) -> Checked<ValidContent> {
        if file.options().is_empty() {
            let message = "its file has no settings; add a section such as [Service]";
            self.found(Flaw::NO_SETTINGS, message)?;
        } else if content.text.as_str().is_empty() {
            let message = "its file has no settings; move one there from its drop-ins";
            self.found(Flaw::ONLY_DROP_INS, message)?;
        }
        // `apply` ties a trigger to its unit by rules that a user could not combine with the others.
        let is_tied = content.extras.drop_ins.contains_key(TRIGGER_DROP_IN);
        let untied = is_tied.then(|| content.untied_file());
        match self
            .keys
            .validate(self.name, untied.as_ref().unwrap_or(file))
        {
            // fleet 1.0 ran such a unit and passed over the item, as the engine does.
            Err(error @ RulesError::Metadata(_)) => self.found(Flaw::BAD_METADATA, error)?,
            Err(error) => self.found(Flaw::BAD_RULES, error)?,
            Ok(()) => {}
        }
        if let Err(error) = self.keys.check_fit(self.name, file) {
            self.found(Flaw::BAD_RULES, error)?;
        }
        let mut named = self.update_rules(self.name, file)?;
        self.doubts(file)?;
        for instance in content.extras.instance_drop_ins.keys() {
            named.extend(self.instance(&content, instance)?);
        }
        self.files("File", &content.extras.files, &named.files)?;
        self.files("Config", &content.extras.configs, &named.configs)?;
        self.artifacts(&content.extras, &named.artifacts)?;
        let warnings = self.warnings;
        Ok(ValidContent { content, warnings })
    }

    /// What is sent is read under this release's rules, and what is imported under its own.
    pub fn settle_rules_version(&mut self, extras: &mut Extras, file: &UnitFile) -> Checked {
        let latest = self.keys.latest();
        if self.way != WayIn::Import {
            let drop_ins = extras.instance_drop_ins.values().flatten();
            let versions = drop_ins.map(|(_, text)| self.keys.version_for(&text.file()));
            extras.rules = versions.fold(self.keys.version_of(self.name, file), Ord::max);
        } else if extras.rules > latest {
            let message = format!(
                "it was stored under version {} of the [X-Fleet] rules, and this release knows \
                 version {latest}; upgrade fleet-node",
                extras.rules
            );
            self.found(Flaw::NEWER_RULES, message)?;
        }
        Ok(())
    }

    /// Checks the keys that suit only some units. Returns the paths that they name.
    fn update_rules(&mut self, name: &UnitName, file: &UnitFile) -> Checked<Shipped> {
        let mut used = self.keys.used_in(file);
        if !used.any(|key| matches!(key.name, "Instances" | "File" | "Config" | "Artifact")) {
            return Ok(Shipped::default());
        }
        let rules = self.keys.rules(name, file);
        let update = &rules.update;
        if update.instances.is_some() {
            let key = Some("Instances");
            if name.is_template() || name.instance().is_some() {
                let message = "Instances= has no effect here; `fleetctl apply DIR` acts on it, \
                               and `fleetctl scale` sets a number by hand";
                self.found_in(Flaw::NOT_APPLIED, key, message)?;
            } else {
                let (stem, kind) = (name.stem(), name.kind());
                let message = format!(
                    "Instances= needs a template, and has no effect without one; name the file \
                     {stem}@.{kind}"
                );
                self.found_in(Flaw::NO_TEMPLATE, key, message)?;
            }
        }
        if !update.files.is_empty() && name.kind() != "service" {
            let message = "File= works only in a service; move it there";
            self.found_in(Flaw::NO_SERVICE, Some("File"), message)?;
        }
        Ok(Shipped::of(&rules))
    }

    /// Lines that are valid, but do not do what they seem to.
    fn doubts(&mut self, file: &UnitFile) -> Checked {
        for name in self.keys.unknown_in(file).collect::<BTreeSet<_>>() {
            let message =
                format!("{name}= in [X-Fleet] is unknown and has no effect; check its spelling");
            self.found_in(Flaw::UNKNOWN_KEY, Some(name), message)?;
        }
        let sections = file.options().iter().map(|option| option.section.as_str());
        for section in sections.filter(|it| *it != SECTION && it.eq_ignore_ascii_case(SECTION)) {
            let message = format!("[{section}] has no effect; write [X-Fleet]");
            self.found_in(Flaw::MISCASED_SECTION, Some(section), message)?;
        }
        for (name, value) in file.section(SECTION) {
            let empty = self.keys.get(name).map(|key| key.empty);
            if name == "Global" && rules::is_false_by_mistake(value) {
                let message = format!("Global={value} is read as false; write true or false");
                self.found_in(Flaw::NO_BOOLEAN, Some(name), message)?;
            } else if value.is_empty() && empty == Some(Empty::MatchesNothing) {
                let message =
                    format!("an empty {name}= resets nothing, and matches nothing; remove it");
                self.found_in(Flaw::EMPTY_VALUE, Some(name), message)?;
            }
        }
        Ok(())
    }

    /// Checks an instance that has drop-ins of its own. Returns the paths that its keys name.
    fn instance(&mut self, template: &Content, instance: &str) -> Checked<Shipped> {
        let name = match self.name.with_instance(instance) {
            Ok(name) => name,
            Err(error) => {
                self.found(Flaw::BAD_INSTANCE, error)?;
                return Ok(Shipped::default());
            }
        };
        let file = (template.extras.for_instance(instance)).file_over(&template.text);
        let valid = self.keys.validate(&name, &file);
        if let Err(error) = valid.and_then(|()| self.keys.check_fit(&name, &file)) {
            let message = format_args!("with the drop-ins of {name}: {error}");
            self.found(Flaw::BAD_INSTANCE, message)?;
        }
        self.doubts(&file)?;
        self.update_rules(&name, &file)
    }

    /// The artifacts that came must be those that `paths` names.
    fn artifacts(&mut self, extras: &Extras, paths: &BTreeSet<String>) -> Checked {
        for path in paths
            .iter()
            .filter(|it| !extras.artifacts.contains_key(*it))
        {
            let message = format_args!("Artifact={path} is shipped only by `fleetctl apply DIR`");
            self.found_in(Flaw::MISSING_FILE, Some("Artifact"), message)?;
        }
        for path in extras.artifacts.keys().filter(|it| !paths.contains(*it)) {
            let message = format_args!("no Artifact= names {path:?}");
            self.found(Flaw::UNUSED_FILE, message)?;
        }
        Ok(())
    }

    /// The files that came for `key` must be those that `paths` names.
    fn files(
        &mut self,
        key: &str,
        files: &BTreeMap<String, FileBytes>,
        paths: &BTreeSet<String>,
    ) -> Checked {
        for path in paths {
            if !files.contains_key(UpdateRules::credential(path)) {
                let message = format_args!("{key}={path} is shipped only by `fleetctl apply DIR`");
                self.found_in(Flaw::MISSING_FILE, Some(key), message)?;
            }
        }
        let named = paths.iter().map(|path| UpdateRules::credential(path));
        let named: BTreeSet<&str> = named.collect();
        for (name, file) in files {
            let Some(bytes) = file.bytes().filter(|_| !name.contains('/')) else {
                let message = format!(
                    "its file {name:?} is damaged: it is not in base64, or its name has a slash"
                );
                self.found(Flaw::DAMAGED_FILE, message)?;
                continue;
            };
            if !named.contains(name.as_str()) {
                let message = format_args!("no {key}= names the file {name:?}");
                self.found(Flaw::UNUSED_FILE, message)?;
            } else if bytes.len() > limits::FILE {
                let limit = limits::FILE >> 10;
                let message = format_args!("{key}={name} exceeds the limit of {limit} KiB");
                self.found(Flaw::LARGE_FILE, message)?;
            }
        }
        Ok(())
    }
}
