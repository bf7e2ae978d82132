//! What a symbolic link among unit files means, as `systemd.unit(5)` has it.

use super::Variables;
use fleet_model::UnitName;
use fleet_model::lint::KINDS;
use std::fs;
use std::path::{Path, PathBuf};

/// The types of unit that systemd lets have a second name.
const MAY_HAVE_ALIASES: [&str; 6] = ["service", "socket", "target", "device", "timer", "path"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The unit's own file: no link, a link out of the directory, or one to the unit's template.
    File,
    Mask,
    /// A second name of this unit.
    Alias(UnitName),
    /// A link to this unit beside it, which systemd would refuse as an alias. It is read as a file.
    Copy(UnitName),
}

pub fn is_mask(path: &Path) -> bool {
    path.is_symlink() && fs::canonicalize(path).is_ok_and(|end| end == Path::new("/dev/null"))
}

pub fn is_mask_with(variables: &Variables, path: &Path) -> bool {
    variables.follow(path).is_ok_and(|end| is_mask(&end))
}

/// `name` is that of the file at `path`.
pub fn meaning(path: &Path, name: &UnitName) -> Meaning {
    meaning_with(&Variables::default(), path, name)
}

pub fn meaning_with(variables: &Variables, path: &Path, name: &UnitName) -> Meaning {
    if is_mask_with(variables, path) {
        return Meaning::Mask;
    }
    // Links that go round in a circle lead to no file.
    let is_file = variables.follow(path).is_ok_and(|end| end.is_file());
    let (mut own, mut at) = (name.clone(), path.to_owned());
    while let Some((target, file)) = neighbour(variables, &at).filter(|_| is_file) {
        match aliased(&own, &target) {
            Some(next) => (own, at) = (next, file),
            None if at == path => return Meaning::Copy(target),
            None => break,
        }
    }
    match own == *name {
        true => Meaning::File,
        false => Meaning::Alias(own),
    }
}

/// The unit in the link's own directory that it leads to first, and that unit's file.
fn neighbour(variables: &Variables, link: &Path) -> Option<(UnitName, PathBuf)> {
    let directory = |file: &Path| Path::new(".").join(file.parent()?).canonicalize().ok();
    let target = variables.target(link).ok()??;
    let file = target.file_name()?.to_str()?;
    let name: UnitName = variables.in_name(file).text.parse().ok()?;
    let is_unit = KINDS.contains(&name.kind()) && !name.as_str().starts_with('.');
    (is_unit && directory(&target)? == directory(link)?).then(|| (name, link.with_file_name(file)))
}

/// The unit that `name` stands for as a link to `target`, if it can.
fn aliased(name: &UnitName, target: &UnitName) -> Option<UnitName> {
    let target = match name.instance() {
        Some(instance) if target.is_template() => target.with_instance(instance).ok()?,
        _ => target.clone(),
    };
    let is_alike = name.kind() == target.kind()
        && name.instance() == target.instance()
        && name.is_template() == target.is_template();
    (is_alike && MAY_HAVE_ALIASES.contains(&name.kind())).then_some(target)
}
