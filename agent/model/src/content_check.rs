//! Checks content that a client sends, and puts its texts into canonical form.

use crate::{Content, DropIns, Rules, UnitFile, UnitName, UnitText, UpdateRules, limits};
use fleet_generator::check_drop_in_name;
use std::collections::BTreeSet;

/// The agent's own drop-ins begin with this.
const RESERVED: &str = "zz-fleet";

impl Content {
    pub fn checked(mut self, name: &UnitName) -> Result<Self, String> {
        self.text = canonical(&self.text)?;
        if self.text.as_str().is_empty() {
            return Err("the file has no settings".into());
        }
        let extras = &mut self.extras;
        for drop_ins in extras
            .instance_drop_ins
            .values_mut()
            .chain([&mut extras.drop_ins])
        {
            check_drop_ins(drop_ins)?;
        }
        if extras.size() > limits::EXTRAS {
            return Err(format!(
                "its drop-ins and files exceed the limit of {} KiB together",
                limits::EXTRAS / 1024
            ));
        }
        let mut named = self.check_rules(name)?;
        for instance in self.extras.instance_drop_ins.keys() {
            let name = name
                .with_instance(instance)
                .map_err(|error| error.to_string())?;
            let (text, extras) = (self.text.clone(), self.extras.for_instance(instance));
            named.extend(Self { text, extras }.check_rules(&name)?);
        }
        for (file, secret) in &self.extras.files {
            let bytes = secret
                .bytes()
                .ok_or_else(|| format!("the file {file:?} is not in base64"))?;
            if !named.contains(file) {
                return Err(format!("no File= names the file {file:?}"));
            } else if bytes.len() > limits::FILE {
                return Err(format!(
                    "File={file} exceeds the limit of {} KiB",
                    limits::FILE / 1024
                ));
            }
        }
        Ok(self)
    }

    /// Returns the credentials that it names.
    fn check_rules(&self, name: &UnitName) -> Result<BTreeSet<String>, String> {
        let update = UpdateRules::checked(name, &self.file())?;
        let named = update
            .files
            .iter()
            .map(|path| UpdateRules::credential(path).to_owned());
        let named: BTreeSet<String> = named.collect();
        match named
            .iter()
            .find(|file| !self.extras.files.contains_key(*file))
        {
            Some(file) => Err(format!(
                "File={file} was not sent; `fleetctl apply` ships it"
            )),
            None => Ok(named),
        }
    }
}

impl UpdateRules {
    /// Checks all of `[X-Fleet]`, and that these keys suit the kind of unit.
    pub(crate) fn checked(name: &UnitName, file: &UnitFile) -> Result<Self, String> {
        Rules::validate(name, file).map_err(|error| error.to_string())?;
        let update = Rules::of(name, file).update;
        if update.instances.is_some() && !name.is_template() && name.instance().is_none() {
            return Err(format!(
                "Instances= needs a template; name the file {}@.{}",
                name.stem(),
                name.kind()
            ));
        }
        if !update.files.is_empty() && name.kind() != "service" {
            return Err("File= works only in a service; move it there".into());
        }
        Ok(update)
    }
}

fn check_drop_ins(drop_ins: &mut DropIns) -> Result<(), String> {
    for (name, text) in drop_ins {
        check_drop_in_name(name)?;
        if name.starts_with(RESERVED) {
            return Err(format!(
                "drop-ins named {RESERVED}* are fleet's own; rename {name}"
            ));
        }
        *text = canonical(text).map_err(|error| format!("{name}: {error}"))?;
    }
    Ok(())
}

fn canonical(text: &UnitText) -> Result<UnitText, String> {
    let file = UnitFile::parse(text.as_str().as_bytes()).map_err(|error| error.to_string())?;
    Ok(file.text())
}
