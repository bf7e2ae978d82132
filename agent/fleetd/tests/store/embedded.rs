//! The embedded store's file: across restarts, crashes, versions, damage and a full disk.

use crate::*;
use fleetd::store::{Embedded, Error};
use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

fn place() -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("store.redb");
    (dir, path)
}

#[track_caller]
fn open(path: &Path) -> Embedded {
    Embedded::open(path).unwrap()
}

/// Leaves the file as a killed process would.
fn crash(store: Embedded, path: &Path) {
    let bytes = fs::read(path).unwrap();
    drop(store);
    fs::write(path, bytes).unwrap();
}

#[test]
fn durable_keys_and_their_revisions_outlive_a_close_and_a_crash() {
    for end in [|store, _: &Path| drop(store), crash] {
        let (_dir, path) = place();
        let store = open(&path);
        let lease = store.grant(FOREVER).unwrap();
        write(&store, [put("a", "1"), put("taken", "1")]);
        write(&store, [Op::PutLeased("taken".into(), vec![], lease)]);
        let last = write(&store, [put("b", "2")]);
        let durable = [get(&store, "a").unwrap(), get(&store, "b").unwrap()];
        end(store, &path);

        let store = open(&path);
        assert_eq!(everything(&store), durable);
        store.grant(FOREVER).unwrap();
        assert_eq!(store.renew(lease), Err(Error::LeaseEnded));
        assert_eq!(write(&store, [put("c", "3")]), last + 1);
        let mode = fs::metadata(&path).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600);
    }
}

#[test]
fn opening_reading_and_leases_write_nothing() {
    for end in [|store, _: &Path| drop(store), crash] {
        let (_dir, path) = place();
        let store = open(&path);
        write(&store, [put("a", "1")]);
        end(store, &path);
        let before = fs::read(&path).unwrap();

        let store = open(&path);
        let lease = store.grant(FOREVER).unwrap();
        write(&store, [Op::PutLeased("b".into(), "2".into(), lease)]);
        assert_eq!(show(&everything(&store)), "a=1 b=2");
        write(&store, [delete("b"), delete("absent")]);
        store.revoke(lease).unwrap();
        drop(store);
        assert!(fs::read(&path).unwrap() == before);
    }
}

#[test]
fn a_second_opener_is_turned_away() {
    let (_dir, path) = place();
    let first = open(&path);
    assert_fails!(Embedded::open(&path), Unavailable, "another process");
    drop(first);
    open(&path);
}

#[test]
fn a_file_of_format_1_opens_whole() {
    let (_dir, path) = place();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/store/format-1.redb.gz");
    let unpacked = Command::new("gzip").arg("-dc").arg(fixture).output();
    fs::write(&path, unpacked.unwrap().stdout).unwrap();

    let entry = |key: &str, value: &[u8], revision| Entry {
        key: key.into(),
        value: value.into(),
        revision,
        lease: None,
    };
    let expected = [
        entry("empty", b"", 2),
        entry("large", &[7; 10_000], 3),
        entry("units/é.service", b"\0\xff", 4),
    ];
    let store = open(&path);
    assert_eq!(everything(&store), expected);
    assert_eq!(write(&store, [delete("empty")]), 6);
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    let (_dir, path) = place();
    let database = redb::Database::create(&path).unwrap();
    let txn = database.begin_write().unwrap();
    let meta = redb::TableDefinition::<&str, u64>::new("meta");
    txn.open_table(meta).unwrap().insert("format", 2).unwrap();
    txn.commit().unwrap();
    let unclosed = fs::read(&path).unwrap();
    drop(database);

    for bytes in [fs::read(&path).unwrap(), unclosed] {
        fs::write(&path, &bytes).unwrap();
        assert_fails!(Embedded::open(&path), Refused, "store.redb", "format 2");
        assert!(fs::read(&path).unwrap() == bytes);
    }
}

#[test]
fn damage_is_refused_or_harmless() {
    let (_dir, path) = place();
    let store = open(&path);
    for n in 0..20 {
        write(&store, [put(&format!("{n}"), [n; 1000])]);
    }
    let whole = everything(&store);
    drop(store);
    let good = fs::read(&path).unwrap();

    let flipped = (0..good.len()).step_by(4096).map(|page| {
        let mut bytes = good.clone();
        bytes[page + 100] ^= 0xff;
        bytes
    });
    let cut = [1, 400, 4096, good.len() / 2].map(|len| good[..len].to_vec());
    let mut refused = 0;
    for bytes in flipped.chain(cut).chain([b"some other file".repeat(999)]) {
        fs::write(&path, &bytes).unwrap();
        match Embedded::open(&path) {
            Ok(store) => assert!(everything(&store) == whole),
            damaged => {
                assert_fails!(damaged, Refused, "store.redb", "backup");
                refused += 1;
            }
        }
        assert!(fs::read(&path).unwrap() == bytes);
    }
    assert!(refused > 5);
}

/// A small tmpfs, in the mount namespace of a child that ends when its input is closed.
struct SmallDisk {
    root: PathBuf,
    holder: Child,
    _mount_point: TempDir,
}

impl SmallDisk {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut holder = Command::new("unshare")
            .args(["--map-root-user", "--mount", "sh", "-c"])
            .arg(r#"mount -t tmpfs -o size=2m tmpfs "$0" && echo && exec cat"#)
            .arg(dir.path())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mounted = holder.stdout.as_mut().unwrap().read_exact(&mut [0]);
        mounted.expect("this test needs user namespaces, to mount a tmpfs");
        Self {
            root: format!("/proc/{}/root{}", holder.id(), dir.path().display()).into(),
            holder,
            _mount_point: dir,
        }
    }

    fn fill(&self) {
        let error = fs::write(self.root.join("ballast"), vec![1; 3 << 20]).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    fn make_room(&self) {
        fs::remove_file(self.root.join("ballast")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        self.holder.wait().unwrap();
    }
}

#[test]
fn a_full_disk_loses_nothing_and_stops_only_writes() {
    let disk = SmallDisk::new();
    let path = disk.root.join("store.redb");
    let mut store = open(&path);
    let lease = store.grant(FOREVER).unwrap();
    let presence = |n: u8| Op::PutLeased("presence".into(), vec![n], lease);
    write(&store, [put("first", "1")]);
    disk.fill();

    let mut acknowledged = everything(&store);
    for n in 0..30 {
        let ops = [
            put(&format!("{n}"), vec![n; 300 * usize::from(n)]),
            presence(n),
        ];
        match try_write(&store, ops) {
            Ok(_) => acknowledged = everything(&store),
            full => assert_fails!(full, Full, "store.redb", "disk is full"),
        }
        assert!(everything(&store) == acknowledged);
    }
    assert_eq!(get(&store, "29"), None);
    write(&store, [presence(99)]);

    drop(store);
    store = open(&path);
    acknowledged.retain(|entry| entry.lease.is_none());
    assert!(everything(&store) == acknowledged);
    let large = [put("large", [1; 100_000])];
    assert_fails!(try_write(&store, large.clone()), Full, "disk is full");

    disk.make_room();
    write(&store, large);
    drop(store);
    assert_eq!(everything(&open(&path)).len(), acknowledged.len() + 1);
}

#[test]
fn a_store_can_begin_on_a_full_disk() {
    let disk = SmallDisk::new();
    disk.fill();
    let store = open(&disk.root.join("store.redb"));
    assert!(store.health().full.unwrap().contains("disk is full"));
    assert_fails!(try_write(&store, [put("a", "1")]), Full, "disk is full");
    assert_fails!(store.check_writable(), Full, "disk is full");
    assert_eq!(everything(&store), []);
    disk.make_room();
    assert_eq!(
        (store.health().full, store.check_writable()),
        (None, Ok(()))
    );
    write(&store, [put("a", "1")]);
    assert_eq!(show(&everything(&store)), "a=1");
}
