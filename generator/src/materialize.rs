//! Turns snapshot entries into unit files, drop-ins and links.
//!
//! A reload can run the generator while the agent adds a unit, so each step accepts that the
//! other has already done it.

use crate::entry::{AGENT_DROP_IN, check_drop_in_name};
use crate::name::NAME_MAX;
use crate::{BOOT_TARGET, Entry, Link, MachineUnits, UnitName, is_boot_target};
use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{process, thread};

/// From this many units on, a second thread saves time: most of it is the kernel's, making files.
const WORTH_A_THREAD: usize = 200;

/// Begins the name of a file that is yet to be renamed.
const TEMPORARY: &str = ".fleet-";

/// Stands for a drop-in of a container, and so still hides the machine's own of that name.
const MERGED: &str = "# Quadlet has merged this drop-in into the unit file.\n";

const LINK_SUFFIXES: [&str; 3] = ["wants", "requires", "upholds"];

/// Something that [`materialize`] left out. It displays as one line for the log.
#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("skipping {unit}: this machine has its own {}; rename one of them", own.display())]
    NotOurs { unit: UnitName, own: PathBuf },
    #[error("skipping the alias {alias} of {unit}: another unit has that name")]
    AliasTaken { unit: UnitName, alias: UnitName },
    #[error(
        "skipping the link from {other} to {unit}: the first name is too long for a directory of links; shorten it"
    )]
    LinkTooLong { unit: UnitName, other: UnitName },
    #[error("cannot write {unit}: {error}")]
    Unwritten { unit: UnitName, error: io::Error },
}

/// Writes every entry into `out_dir`, except those whose names belong to the machine under `root`.
/// A problem with one entry costs no other.
pub fn materialize<'a>(
    entries: impl IntoIterator<Item = &'a Entry>,
    root: &Path,
    out_dir: &Path,
) -> Vec<Problem> {
    let entries: Vec<_> = entries.into_iter().collect();
    if entries.is_empty() {
        return Vec::new();
    }
    let machine = MachineUnits::scan(root);
    let ours: HashSet<_> = entries.iter().map(|entry| &entry.name).collect();
    let taken = |alias: &UnitName| ours.contains(alias) || machine.find(alias).is_some();
    let write = |entries: &[&Entry]| {
        let mut writer = Writer {
            out_dir,
            put: put_directly,
            taken: &taken,
            problems: Vec::new(),
        };
        for entry in entries {
            let unit = entry.name.clone();
            if let Some(own) = machine.find(&unit) {
                writer.problems.push(Problem::NotOurs { unit, own });
            } else if let Err(error) = writer.entry(entry) {
                writer.problems.push(Problem::Unwritten { unit, error });
            }
        }
        writer.problems
    };
    if entries.len() < WORTH_A_THREAD {
        return write(&entries);
    }
    // Of two units with one alias the first must get it, so those stay in order on one thread.
    let has_alias = |entry: &Entry| {
        entry
            .links
            .iter()
            .any(|link| matches!(link, Link::Alias(_)))
    };
    let (mut here, mut there) = (Vec::new(), Vec::new());
    for entry in entries {
        match has_alias(entry) || here.len() <= there.len() {
            true => here.push(entry),
            false => there.push(entry),
        }
    }
    thread::scope(|scope| {
        let helper = thread::Builder::new().spawn_scoped(scope, || write(&there));
        let mut problems = write(&here);
        let theirs = helper.ok().and_then(|helper| helper.join().ok());
        problems.extend(theirs.unwrap_or_else(|| write(&there)));
        problems
    })
}

/// Adds one unit to `out_dir` while systemd may be reading it: the unit file appears last, and
/// whole. Files that are already right keep their timestamps, so systemd asks for no reload.
///
/// The caller must know that the machine has no unit of its own by the entry's name or aliases;
/// see [`MachineUnits`].
pub fn add_entry(entry: &Entry, out_dir: &Path) -> io::Result<()> {
    Writer {
        out_dir,
        put: put_by_rename,
        taken: &|_| false,
        problems: Vec::new(),
    }
    .entry(entry)
}

/// Removes from `out_dir` all that [`add_entry`] or [`materialize`] may have written for the entry,
/// but for its [shared units](Entry::shared_units).
pub fn remove_entry(entry: &Entry, out_dir: &Path) -> io::Result<()> {
    let unit = &entry.name;
    let beside = |name: &dyn Display, suffix| out_dir.join(format!("{name}.{suffix}"));
    let mut paths = vec![out_dir.join(unit), beside(&BOOT_TARGET, "wants").join(unit)];
    paths.extend(entry.drop_ins.keys().map(|it| beside(unit, "d").join(it)));
    paths.extend(entry.helpers.keys().map(|helper| out_dir.join(helper)));
    for link in &entry.links {
        match link {
            Link::Alias(alias) => {
                let path = out_dir.join(alias);
                let is_ours =
                    fs::read_link(&path).is_ok_and(|target| target == Path::new(unit.as_str()));
                paths.extend(is_ours.then_some(path));
            }
            _ => paths.extend(LINK_SUFFIXES.map(|it| beside(link.other(), it).join(unit))),
        }
    }
    // An agent may have died between writing a file and renaming it.
    let in_drop_ins = fs::read_dir(beside(unit, "d"))
        .into_iter()
        .flatten()
        .flatten();
    let is_temporary = |it: &fs::DirEntry| it.file_name().to_string_lossy().starts_with(TEMPORARY);
    paths.extend(in_drop_ins.filter(is_temporary).map(|it| it.path()));
    for path in paths {
        match fs::remove_file(&path) {
            Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::InvalidFilename) => {}
            removed => removed?,
        }
        // It stays if it holds another unit's link, or another generator's drop-in.
        let _ = path
            .parent()
            .filter(|it| *it != out_dir)
            .map(fs::remove_dir);
    }
    Ok(())
}

struct Writer<'a> {
    out_dir: &'a Path,
    put: fn(&Path, &str) -> io::Result<()>,
    /// Whether an alias would hide another unit.
    taken: &'a dyn Fn(&UnitName) -> bool,
    problems: Vec<Problem>,
}

impl Writer<'_> {
    fn entry(&mut self, entry: &Entry) -> io::Result<()> {
        let invalid = |why: String| io::Error::new(ErrorKind::InvalidInput, why);
        if entry.text.is_empty() {
            return Err(invalid("its text is empty, which would mask it".into()));
        }
        for name in entry.drop_ins.keys() {
            check_drop_in_name(name).map_err(invalid)?;
        }
        for (helper, text) in entry.helpers.iter().chain(entry.shared_units()) {
            self.file(&self.out_dir.join(helper), text)?;
        }
        let text = self.drop_ins(entry)?;
        if !entry.stopping {
            self.links(entry)?;
        }
        self.file(&self.out_dir.join(&entry.name), &text)
    }

    /// Returns the text for the unit file, which takes the drop-ins in if they can have no
    /// directory.
    fn drop_ins<'e>(&self, entry: &'e Entry) -> io::Result<Cow<'e, str>> {
        let directory = self.directory(&entry.name, "d");
        if let Some(directory) = directory.as_ref().filter(|_| !entry.drop_ins.is_empty()) {
            // Nearly always new, so making it first saves each unit a failed open.
            fs::create_dir_all(directory)?;
        }
        let converted = entry.converted.as_ref();
        let mut text = Cow::from(converted.map_or(&*entry.text, |it| &it.text));
        for (name, contents) in &entry.drop_ins {
            let contents = match converted.is_some() && name != AGENT_DROP_IN {
                true => MERGED,
                false => contents,
            };
            match &directory {
                Some(directory) => self.file(&directory.join(name), contents)?,
                // The blank line ends any continuation that the text before it left open.
                None => text.to_mut().extend(["\n\n", contents]),
            }
        }
        Ok(text)
    }

    fn links(&mut self, entry: &Entry) -> io::Result<()> {
        let unit = &entry.name;
        if entry.boot && !unit.is_template() {
            depend(&self.out_dir.join(format!("{BOOT_TARGET}.wants")), unit)?;
        }
        for link in entry
            .links
            .iter()
            .filter(|link| !is_boot_target(link.other()))
        {
            match link {
                Link::WantedBy(other) => self.dependency(other, "wants", unit)?,
                Link::RequiredBy(other) => self.dependency(other, "requires", unit)?,
                Link::UpheldBy(other) => self.dependency(other, "upholds", unit)?,
                Link::Alias(alias) => self.alias(alias, unit)?,
            }
        }
        Ok(())
    }

    fn dependency(&mut self, other: &UnitName, suffix: &str, unit: &UnitName) -> io::Result<()> {
        if let Some(directory) = self.directory(other, suffix) {
            return depend(&directory, unit);
        }
        self.problems.push(Problem::LinkTooLong {
            unit: unit.clone(),
            other: other.clone(),
        });
        Ok(())
    }

    fn alias(&mut self, alias: &UnitName, unit: &UnitName) -> io::Result<()> {
        if (self.taken)(alias) || !link(&self.out_dir.join(alias), unit.as_ref())? {
            self.problems.push(Problem::AliasTaken {
                unit: unit.clone(),
                alias: alias.clone(),
            });
        }
        Ok(())
    }

    fn file(&self, path: &Path, text: &str) -> io::Result<()> {
        with_parent(path, || (self.put)(path, text))
    }

    /// `NAME.suffix`, if a file name can be that long.
    fn directory(&self, name: &UnitName, suffix: &str) -> Option<PathBuf> {
        let directory = format!("{name}.{suffix}");
        (directory.len() <= NAME_MAX).then(|| self.out_dir.join(directory))
    }
}

/// systemd goes by the name of such a link, so one that is already there will do.
fn depend(directory: &Path, unit: &UnitName) -> io::Result<()> {
    link(&directory.join(unit), &Path::new("..").join(unit)).map(drop)
}

/// Returns false if something else is at `path`.
fn link(path: &Path, target: &Path) -> io::Result<bool> {
    match with_parent(path, || symlink(target, path)) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            Ok(fs::read_link(path).is_ok_and(|found| found == target))
        }
        result => result.map(|()| true),
    }
}

/// Runs `make`, and again if the directory for `path` had to be created. While that is empty,
/// [`remove_entry`] may take it away once more.
fn with_parent(path: &Path, make: impl Fn() -> io::Result<()>) -> io::Result<()> {
    (0..3).fold(make(), |made, _| match (made, path.parent()) {
        (Err(error), Some(parent)) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(parent).and_then(|()| make())
        }
        (result, _) => result,
    })
}

/// For the generator: systemd reads nothing until it has exited, so a new file needs no rename.
fn put_directly(path: &Path, text: &str) -> io::Result<()> {
    match create(path, text) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => put_by_rename(path, text),
        result => result,
    }
}

fn put_by_rename(path: &Path, text: &str) -> io::Result<()> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);

    if !path.is_symlink() && fs::read(path).is_ok_and(|found| found == text.as_bytes()) {
        return Ok(());
    }
    let serial = SERIAL.fetch_add(1, Ordering::Relaxed);
    let temporary = path.with_file_name(format!("{TEMPORARY}{}-{serial}.tmp", process::id()));
    create(&temporary, text)
        .and_then(|()| fs::rename(&temporary, path))
        .inspect_err(|_| drop(fs::remove_file(&temporary)))
}

/// Leaves the whole file or none: half a unit might lack its stop commands.
fn create(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o644)
        .open(path)?;
    file.write_all(text.as_bytes())
        .inspect_err(|_| drop(fs::remove_file(path)))
}
