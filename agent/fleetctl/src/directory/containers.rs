//! Decides which of a directory's `.container` files count.
//!
//! Release 2.0.0 ignored them all, and a directory that it applied must still apply.

use super::file::read_unit_bytes;
use super::listing::entries;
use super::{Directory, Variables, link, read_with};
use anyhow::Result;
use fleet_model::bom;
use fleet_model::lint::Finding;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// `plain` is the directory at `path` without any of them.
pub fn add_to(mut plain: Directory, path: &Path, variables: &Variables) -> Result<Directory> {
    let shipped = plain
        .shipped
        .values()
        .filter_map(|it| it.canonicalize().ok());
    let shipped = BTreeSet::from_iter(shipped);
    let (mut containers, mut notes) = (Vec::<PathBuf>::new(), Vec::new());
    for (name, file) in entries(path)? {
        // One that a service ships is that service's business.
        let is_shipped = || file.canonicalize().is_ok_and(|it| shipped.contains(&it));
        if !is_container(&file, variables) || is_shipped() {
            continue;
        }
        let name = variables.in_name(&name).text;
        let service = Path::new(&name).with_extension("service");
        if variables
            .find(path, &service)
            .is_ok_and(|it| it.symlink_metadata().is_err())
        {
            containers.push(file);
        } else {
            let service = service.display();
            let message =
                format!("apply ignores it, since the directory has {service}; remove one");
            notes.push(Finding::new(file.display(), None, "ignored", message));
        }
    }
    if containers.is_empty() {
        plain.report.notes.extend(notes);
        return Ok(plain);
    }
    let mut whole = read_with(path, variables, &containers)?;
    let is_meant_for_fleet = variables.are_given()
        || plain.units.is_empty()
        || containers
            .iter()
            .any(|it| has_section(it, variables, "X-Fleet"));
    if whole.report.refusals.is_empty() || !plain.report.refusals.is_empty() || is_meant_for_fleet {
        whole.report.notes.extend(notes);
        return Ok(whole);
    }
    for fault in whole.report.refusals {
        let message = format!(
            "{}; until then, apply ignores all containers",
            fault.message
        );
        (plain.report.warnings).push(format!("{}: {message}", fault.place()));
        plain.report.ignored.push(Finding { message, ..fault });
    }
    Ok(plain)
}

/// Whether the file has the section. Many other files end in `.container`, `.network` or `.pod`.
fn has_section(path: &Path, variables: &Variables, section: &str) -> bool {
    let file = variables.follow(path).ok().filter(|it| it.is_file());
    let bytes = file
        .and_then(|it| read_unit_bytes(&it).ok()?)
        .unwrap_or_default();
    // Without its NULs, a file in UTF-16 is found too, and then refused for what it is.
    let text = String::from_utf8_lossy(&bytes).replace(['\0', '\u{fffd}'], "");
    let header = format!("[{section}]");
    (text.split(['\r', '\n'])).any(|it| bom::strip(it).trim().eq_ignore_ascii_case(&header))
}

pub fn is_container(path: &Path, variables: &Variables) -> bool {
    let has = |section| has_section(path, variables, section);
    path.extension().is_some_and(|it| it == "container")
        && (has("Container") || has("X-Fleet") || link::is_mask_with(variables, path))
}
