//! The files through which the helpers and `Discover=` learn of endpoints.
//!
//! They are under `/run`, where a full disk cannot keep a leaving copy listed. The last good lists
//! are also kept under `/var`, and systemd-tmpfiles copies them back at boot.

use crate::log::{self, Topic};
use crate::node::under;
use fleet_generator::write_atomically;
use fleet_helper::routes::{Backend, Routes};
use fleet_model::serving::{Listed, Serving};
use fleet_model::{Hash, UnitName};
use fleet_planner::converge::{ADDRESS_FILE, ENDPOINTS_DIR, LISTED_DIR, ROUTES_DIR};
use fleet_protocol::member::Lists;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

const KEPT_ENDPOINTS: &str = "/var/lib/fleet/endpoints";
const KEPT_ROUTES: &str = "/var/lib/fleet/routes";

type Files<'a> = BTreeMap<&'a UnitName, Vec<u8>>;

pub struct ListFiles {
    root: PathBuf,
    /// A write has failed since the last that worked, and the log has heard of it.
    has_failed: bool,
}

impl ListFiles {
    pub fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            has_failed: false,
        }
    }

    /// `written` gets the digest of each list of `Discover=` that is in place.
    pub fn write(&mut self, lists: &Lists, written: impl FnOnce(BTreeMap<UnitName, Hash>)) {
        let discovered = lists.discovered.iter();
        let endpoints: Files = discovered.map(|(name, it)| (name, lines(it))).collect();
        let forwarded = lists.forwarded.iter();
        let routes = forwarded.map(|(name, (rules, list))| (name, routes(rules, list).encode()));
        let routes: Files = routes.collect();
        let sync = |directory, files: &Files, is_kept: &dyn Fn(&UnitName, &[u8]) -> bool| {
            sync(
                &under(&self.root, directory),
                files,
                lists.is_partial,
                is_kept,
            )
        };
        let live = [(ROUTES_DIR, &routes), (ENDPOINTS_DIR, &endpoints)];
        let [of_routes, of_endpoints] = live.map(|(to, files)| sync(to, files, &|_, _| false));
        if of_endpoints.is_ok() {
            let directory = under(&self.root, ENDPOINTS_DIR);
            let digests = endpoints
                .iter()
                .map(|(name, it)| ((*name).clone(), digest(&directory.join(name), it)));
            written(digests.collect());
        }
        let mut outcome = of_routes.and(of_endpoints);
        // A shutdown takes the machine's own copies out, and the boot brings them back. A list
        // with nothing in it is of no more use to a boot than the one before it.
        if !lists.is_shutting_down {
            let is_empty =
                |name: &UnitName, _: &[u8]| endpoints.get(name).is_some_and(Vec::is_empty);
            let has_no_routes = |name: &UnitName, old: &[u8]| {
                let both = lists.forwarded.get(name).zip(Routes::decode(old).ok());
                both.is_some_and(|((rules, list), old)| {
                    list.is_empty() && old.target == target(rules)
                })
            };
            let kept = sync(KEPT_ROUTES, &routes, &has_no_routes);
            outcome = outcome
                .and(kept)
                .and(sync(KEPT_ENDPOINTS, &endpoints, &is_empty));
        }
        self.note(outcome);
    }

    pub fn set_listed(&mut self, names: &BTreeSet<UnitName>) {
        let files = names.iter().map(|name| (name, Vec::new())).collect();
        self.note(sync(
            &under(&self.root, LISTED_DIR),
            &files,
            false,
            &|_, _| false,
        ));
    }

    /// With `None`, checks use the loopback address.
    pub fn set_address(&mut self, address: Option<&str>) {
        let path = under(&self.root, ADDRESS_FILE);
        match address {
            Some(address) => self.note(put(&path, format!("{address}\n").as_bytes(), |_| false)),
            None => drop(fs::remove_file(path)),
        }
    }

    fn note(&mut self, outcome: io::Result<()>) {
        let had_failed = std::mem::replace(&mut self.has_failed, outcome.is_err());
        if let Some(error) = outcome.err().filter(|_| !had_failed) {
            let message = format_args!("cannot note the endpoints, so a list may be old: {error}");
            log::warning(Topic::Agent, message).send();
        }
    }
}

/// It differs for each writing of the file. A list that changes and changes back may have been
/// read in between, and the agent may have restarted since.
fn digest(path: &Path, bytes: &[u8]) -> Hash {
    let stamp = fs::metadata(path).map(|it| (it.ino(), it.mtime(), it.mtime_nsec()));
    Hash::of(&[format!("{:?}", stamp.ok()).as_bytes(), bytes].concat())
}

fn lines(list: &[Listed]) -> Vec<u8> {
    String::from_iter(list.iter().map(|it| format!("{it}\n"))).into()
}

fn target(rules: &Serving) -> String {
    rules.forward_to.iter().map(ToString::to_string).collect()
}

fn routes(rules: &Serving, list: &[Listed]) -> Routes {
    let ms = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
    let backend = |it: &Listed| Backend {
        address: it.address,
        name: it.unit.to_string(),
    };
    Routes {
        target: target(rules),
        wait_ms: ms(rules.forward_wait),
        linger_ms: ms(rules.linger),
        proxy_protocol: rules.proxy_protocol,
        backends: list.iter().map(backend).collect(),
    }
}

/// Gives the directory these files, and unless `is_partial` no others. One that `is_kept` says of
/// its old content stays. A failure with one file costs no other.
fn sync(
    directory: &Path,
    files: &Files,
    is_partial: bool,
    is_kept: &dyn Fn(&UnitName, &[u8]) -> bool,
) -> io::Result<()> {
    let each =
        (files.iter()).map(|(name, it)| put(&directory.join(name), it, |old| is_kept(name, old)));
    let outcome = each.fold(Ok(()), Result::and);
    for file in fs::read_dir(directory).into_iter().flatten().flatten() {
        let name = file
            .file_name()
            .to_str()
            .and_then(|it| it.parse::<UnitName>().ok());
        if !is_partial && name.is_some_and(|name| !files.contains_key(&name)) {
            let _ = fs::remove_file(file.path());
        }
    }
    outcome
}

fn put(path: &Path, bytes: &[u8], is_kept: impl Fn(&[u8]) -> bool) -> io::Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes || is_kept(&old)) {
        return Ok(());
    }
    write_atomically(path, bytes, 0o644).map_err(crate::node::at(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The digest that an agent which has just started gives to a list of these ports.
    fn digest_of(root: &Path, ports: &[u16]) -> Hash {
        let unit: UnitName = "db.service".parse().unwrap();
        let listed = |port: &u16| Listed {
            address: ([10, 0, 0, 1], *port).into(),
            unit: unit.clone(),
            machine: "m1".parse().unwrap(),
        };
        let lists = Lists {
            discovered: [(unit.clone(), ports.iter().map(listed).collect())].into(),
            ..Lists::default()
        };
        let mut digests = BTreeMap::new();
        ListFiles::new(root).write(&lists, |it| digests = it);
        digests[&unit]
    }

    #[test]
    fn a_list_that_changes_back_has_a_new_digest() {
        let root = tempfile::tempdir().unwrap();
        let first = digest_of(root.path(), &[80]);
        assert_eq!(digest_of(root.path(), &[80]), first);

        // On the disk of a test, but not under /run, a new file may get the old one's inode.
        let _kept = fs::File::open(under(root.path(), ENDPOINTS_DIR).join("db.service")).unwrap();
        digest_of(root.path(), &[]);
        assert_ne!(digest_of(root.path(), &[80]), first);
    }
}
