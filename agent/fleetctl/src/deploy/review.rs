//! What `apply` says about a directory before it sends anything.

use crate::client::Client;
use crate::directory::{self, Directory, variables};
use crate::{out, why};
use anyhow::{Result, ensure};
use fleet_model::lint::Finding;
use std::path::Path;

/// Reads the directory and prints its findings. With `strict`, any of them is a refusal.
pub fn read(path: &Path, variables: &variables::Options, strict: bool) -> Result<Directory> {
    // To the reader an empty path is the working directory, but here it is an unset variable.
    ensure!(path != Path::new(""), "cannot read the directory \"\"");
    let variables = variables.read()?;
    let read = directory::read(path, &variables)?.with_subfolders(path);
    let report = &read.report;
    let show = |it: &Finding| format!("{}: {}", it.place(), it.message);
    // A note may show the cause of a refusal, such as an invisible character.
    for note in &report.notes {
        out::note(format_args!("Note: {}", show(note)));
    }
    report.refusals.iter().map(show).for_each(out::note);
    ensure!(
        report.refusals.is_empty(),
        "Nothing was applied; correct the files named above"
    );
    report.warnings.iter().for_each(out::warn);
    if strict {
        let mistakes = why::mistakes_in(path, &read, &variables)?;
        mistakes.iter().map(show).for_each(out::note);
        ensure!(
            mistakes.is_empty() && report.notes.is_empty() && report.warnings.is_empty(),
            "Nothing was applied; correct what is named above, or leave out --strict"
        );
    }
    for name in &read.masked {
        let effect = match name
            .template()
            .is_some_and(|it| read.units.contains_key(&it))
        {
            true => "never starts",
            false => "is left out; if an earlier apply made it, --prune destroys it",
        };
        out::note(format_args!("{name} is masked, and so {effect}"));
    }
    Ok(read)
}

/// A unit by an alias's name keeps the alias from being made, and may be a second copy.
pub fn warn_of_taken_aliases(client: &Client, read: &Directory) -> Result<()> {
    let links = &read.aliases.links;
    if links.is_empty() {
        return Ok(());
    }
    let cluster = client.lookup(links.keys().cloned().collect())?;
    for (alias, own) in links.iter().filter(|(it, _)| cluster.contains_key(*it)) {
        out::warn(format_args!(
            "{alias} links to {own}, but the cluster has a unit of that name, which stays; destroy \
             it, or add --prune"
        ));
    }
    Ok(())
}
