//! Decides what `submit`, `load`, `start` and `restart` send: where each unit's text comes from,
//! and what to say about it. Local files come in through a function; nothing else is read.

use super::jobs;
use crate::client::Units;
use crate::units::{self, Argument};
use crate::warnings::is_found_in_files;
use anyhow::{Context, Result, anyhow, bail};
use fleet_model::api::{self, Change, Verb};
use fleet_model::{KEYS, State, UnitFile, UnitName, ValidContent};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

#[derive(Debug, Default)]
pub struct Decision {
    pub changes: Vec<Change>,
    /// For stdout.
    pub lines: Vec<String>,
    /// For stderr.
    pub warnings: Vec<String>,
    /// Templates that were asked to load or start, and are only submitted.
    pub templates: Vec<UnitName>,
    /// For stderr, once the changes are stored.
    pub afterword: Option<String>,
}

/// Reads a local unit file; `None` if there is none.
pub type ReadFile<'a> = &'a dyn Fn(&Path) -> Result<Option<UnitFile>>;

pub fn decide(
    verb: Verb,
    replace: bool,
    arguments: &[Argument],
    cluster: &Units,
    read: ReadFile,
) -> Result<Decision> {
    let mut decider = Decider {
        verb,
        replace,
        cluster,
        read,
        templates: BTreeMap::new(),
        decision: Decision::default(),
    };
    let mut seen: BTreeMap<&UnitName, &Argument> = BTreeMap::new();
    for argument in arguments {
        match seen.insert(&argument.name, argument) {
            Some(earlier) => decider.check_duplicate(earlier, argument)?,
            None => decider.add(argument)?,
        }
    }
    // The instances of one template would repeat its warnings.
    let mut said = BTreeSet::new();
    decider
        .decision
        .warnings
        .retain(|warning| said.insert(warning.clone()));
    decider.decision.afterword = jobs::note(&decider.decision.changes, cluster);
    Ok(decider.decision)
}

struct Decider<'a> {
    verb: Verb,
    replace: bool,
    cluster: &'a Units,
    read: ReadFile<'a>,
    /// Templates that this command stores. Later arguments see them as the cluster's.
    templates: BTreeMap<UnitName, UnitFile>,
    decision: Decision,
}

/// The local file that stands for a unit: its own, or else its template's.
struct Local {
    file: UnitFile,
    path: PathBuf,
    is_template: bool,
}

impl Decider<'_> {
    fn add(&mut self, argument: &Argument) -> Result<()> {
        let name = &argument.name;
        let file = match self.cluster.get(name) {
            Some(unit) => self.replacement(argument, unit)?,
            None => Some(self.first_text(argument)?),
        };
        if let Some(file) = &file {
            self.check(argument, file)?;
        }
        let options = file.as_ref().map(|file| file.options().to_vec());
        let mut verb = self.verb;
        if name.is_template() {
            self.templates.extend(file.map(|file| (name.clone(), file)));
            self.decision
                .templates
                .extend((verb != Verb::Submit).then(|| name.clone()));
            verb = Verb::Submit;
        }
        if verb != Verb::Submit || options.is_some() {
            self.decision.changes.push(Change {
                name: name.clone(),
                verb,
                options,
            });
        }
        Ok(())
    }

    fn check(&mut self, argument: &Argument, file: &UnitFile) -> Result<()> {
        let name = &argument.name;
        let valid = ValidContent::text(name, file).map_err(|why| {
            let place = super::local::place_of_fault(argument, file);
            anyhow!("failed creating unit {name}: {place}{why}")
        })?;
        let found = valid.warnings().iter().filter(|it| is_found_in_files(it));
        (self.decision.warnings).extend(found.map(|warning| format!("WARNING: {warning}")));
        Ok(())
    }

    /// The text for a unit that the cluster lacks.
    fn first_text(&mut self, argument: &Argument) -> Result<UnitFile> {
        let name = &argument.name;
        let path = argument.path_of(name);
        if let Some(own) = self.local_file(argument, name)? {
            return Ok(own.file);
        }
        let Some(template) = name.template() else {
            bail!(
                "unable to find Unit({name}) in Registry or on filesystem; give the path of its \
                 file, as there is no {}",
                path.display()
            );
        };
        let stored = self.templates.get(&template).cloned();
        let stored = stored.or_else(|| Some(units::text(self.cluster.get(&template)?).file()));
        let local = self.local_file(argument, &template);
        match stored {
            Some(stored) if !self.replace => {
                self.compare(&template, &stored, local);
                Ok(stored)
            }
            _ => local?.map(|local| local.file).or(stored).ok_or_else(|| {
                anyhow!(
                    "failed getting Unit({}) from template: unable to find template \
                     Unit({template}) in Registry or on filesystem; submit the template first",
                    path.display()
                )
            }),
        }
    }

    /// The new text for a unit that the cluster has, if it is to get one.
    fn replacement(&mut self, argument: &Argument, unit: &api::Unit) -> Result<Option<UnitFile>> {
        let name = &argument.name;
        let stored = units::text(unit);
        let local = self.local(argument);
        if !self.replace {
            self.compare(name, &stored.file(), local);
            return Ok(None);
        }
        let Some(local) = local? else {
            let paths = [name.clone()].into_iter().chain(name.template());
            let paths: Vec<_> = paths
                .map(|name| argument.path_of(&name).display().to_string())
                .collect();
            bail!(
                "cannot replace Unit({name}): there is no {}; give the path of the new file",
                paths.join(" or ")
            );
        };
        let highest = match self.verb {
            Verb::Submit => State::Inactive,
            Verb::Load => State::Loaded,
            _ => State::Launched,
        };
        // The same text may have been stored before one of its keys had a meaning.
        let may_gain_meaning = KEYS.used_in(&local.file).next().is_some()
            && !KEYS.version_of(name, &local.file).is_first();
        if local.file.text() == stored && !may_gain_meaning {
            self.decision.lines.push(format!(
                "Found same Unit({name}) in Registry, nothing to do"
            ));
        } else if unit.desired_state > highest {
            let state = unit.desired_state;
            let command = if state == State::Loaded {
                "load"
            } else {
                "start"
            };
            self.decision.warnings.push(format!(
                "Warning: can not replace Unit({name}) in state '{state}', use the appropriate \
                 command: `fleetctl {command} --replace`"
            ));
        } else {
            return Ok(Some(local.file));
        }
        Ok(None)
    }

    /// Warns if the cluster's text is used although a local file says something else.
    fn compare(&mut self, name: &UnitName, stored: &UnitFile, local: Result<Option<Local>>) {
        self.decision.warnings.push(match local {
            Ok(Some(local)) if local.file.text() != stored.text() => format!(
                "WARNING: Unit {name} in registry differs from local {}unit file {}. Add --replace to override.",
                if local.is_template { "template " } else { "" },
                local.path.display()
            ),
            Ok(_) => return,
            Err(error) => format!("WARNING: Using Unit {name} from the registry; {error:#}"),
        });
    }

    fn check_duplicate(&self, earlier: &Argument, later: &Argument) -> Result<()> {
        if earlier != later
            && let (Some(a), Some(b)) = (self.local(earlier)?, self.local(later)?)
            && a.file.text() != b.file.text()
        {
            bail!(
                "{} and {} differ, but both would be Unit({}); give only one",
                a.path.display(),
                b.path.display(),
                later.name
            );
        }
        Ok(())
    }

    fn local(&self, argument: &Argument) -> Result<Option<Local>> {
        match (
            self.local_file(argument, &argument.name)?,
            argument.name.template(),
        ) {
            (None, Some(template)) => self.local_file(argument, &template),
            (own, _) => Ok(own),
        }
    }

    fn local_file(&self, argument: &Argument, name: &UnitName) -> Result<Option<Local>> {
        let path = argument.path_of(name);
        let file = (self.read)(&path)
            .with_context(|| format!("failed getting Unit({}) from file", path.display()))?;
        Ok(file.map(|file| Local {
            file,
            path,
            is_template: *name != argument.name,
        }))
    }
}

#[cfg(test)]
mod tests;
