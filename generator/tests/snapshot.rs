//! The snapshot: its format, what damage costs, and where it lives.

use fleet_generator::snapshot::{self, FILE, decode, encode};
use fleet_generator::{Damage, Decoded, Entry, Link, UnitName, write_atomically};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

const FORMAT_1: &[u8] = include_bytes!("fixtures/machine/var/lib/fleet/snapshot/units");

fn sealed(seed: u32, payload: &str) -> String {
    let mut crc = crc32fast::Hasher::new_with_initial(seed);
    crc.update(payload.as_bytes());
    format!("{:08x} {payload}\n", crc.finalize())
}

fn names(decoded: &Decoded) -> Vec<&str> {
    decoded
        .entries
        .iter()
        .map(|entry| entry.name.as_str())
        .collect()
}

#[test]
fn format_1_is_read_and_written_as_it_always_was() {
    let decoded = decode(FORMAT_1);
    assert_eq!(decoded.damage, None);
    assert_eq!((decoded.entries[0].start, decoded.entries[0].stop), (3, 2));
    assert_eq!(encode(&decoded.entries), FORMAT_1);
}

#[test]
fn fields_may_be_added_or_left_out_within_a_format() {
    let text =
        sealed(0, "fleet-snapshot 1 1 more") + &sealed(1, r#"{"name":"a.service","new":[1]}"#);
    let decoded = decode(text.as_bytes());
    assert_eq!(decoded.damage, None);
    assert_eq!(names(&decoded), ["a.service"]);
    assert!(!decoded.entries[0].boot);
}

#[test]
fn a_newer_format_yields_nothing_even_without_its_header() {
    let entry = sealed(2, r#"{"name":"a.service"}"#);
    let decoded = decode((sealed(0, "fleet-snapshot 2 whatever") + &entry).as_bytes());
    assert_eq!(decoded.damage, Some(Damage::NewerFormat { format: 2 }));
    assert_eq!(decoded.entries, []);
    assert_eq!(decode(format!("garbage\n{entry}").as_bytes()).entries, []);
}

#[test]
fn an_entry_that_names_a_path_or_repeats_a_name_is_damage() {
    for bad in [
        r#"{"name":"../b.service"}"#,
        r#"{"name":"b.service","drop_ins":{"../../x.conf":""}}"#,
        r#"{"name":"b.service","links":[{"alias":"/etc/x.service"}]}"#,
        r#"{"name":"a.service"}"#,
    ] {
        let text = sealed(0, "fleet-snapshot 1 2")
            + &sealed(1, r#"{"name":"a.service"}"#)
            + &sealed(1, bad);
        let decoded = decode(text.as_bytes());
        assert_eq!(names(&decoded), ["a.service"], "{bad}");
        assert_eq!(
            decoded.damage,
            Some(Damage::Corrupt {
                line: 3,
                intact: 1,
                expected: Some(2)
            })
        );
    }
}

#[test]
fn the_directory_in_etc_takes_over_with_its_first_file() {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    assert_eq!(snapshot::load(root), Decoded::default());

    write_atomically(&snapshot::directory(root).join(FILE), FORMAT_1, 0o600).unwrap();
    assert!(root.join("var/lib/fleet/snapshot/units").is_file());
    fs::create_dir_all(root.join("etc/fleet/snapshot")).unwrap();
    assert_eq!(snapshot::load(root), decode(FORMAT_1));

    write_atomically(&snapshot::directory(root).join(FILE), &encode([]), 0o600).unwrap();
    assert!(root.join("etc/fleet/snapshot/units").is_file());
    assert_eq!(snapshot::load(root), Decoded::default());
}

#[test]
fn an_unreadable_snapshot_is_not_taken_for_an_empty_one() {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(snapshot::directory(root.path()).join(FILE)).unwrap();
    assert!(matches!(
        snapshot::load(root.path()).damage,
        Some(Damage::Unreadable { .. })
    ));
}

#[test]
fn an_atomic_write_sets_the_mode_and_leaves_no_other_file() {
    let directory = tempfile::tempdir().unwrap();
    let count = |path: &Path| fs::read_dir(path).unwrap().count();
    let path = directory.path().join("file");
    fs::write(directory.path().join(".fleet.tmp"), "left by a crash").unwrap();
    write_atomically(&path, b"one", 0o600).unwrap();
    write_atomically(&path, b"two", 0o666).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"two");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o666);
    assert_eq!(count(directory.path()), 1);

    let blocked = directory.path().join("blocked");
    fs::create_dir(&blocked).unwrap();
    assert!(write_atomically(&blocked, b"three", 0o600).is_err());
    assert_eq!(count(directory.path()), 2);
}

#[test]
fn an_atomic_write_waits_for_no_lock_and_spares_its_holders_draft() {
    let directory = tempfile::tempdir().unwrap();
    let [path, draft] = ["file", ".fleet.tmp"].map(|name| directory.path().join(name));
    let holder = fs::File::open(directory.path()).unwrap();
    holder.lock().unwrap();
    fs::write(&draft, "theirs").unwrap();
    write_atomically(&path, b"ours", 0o600).unwrap();
    assert_eq!(fs::read(&path).unwrap(), b"ours");
    assert_eq!(fs::read(&draft).unwrap(), b"theirs");
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
}

fn entries() -> impl Strategy<Value = Vec<Entry>> {
    let name = || {
        "[a-z]{1,6}(@[a-z]?)?"
            .prop_map(|stem| format!("{stem}.service").parse::<UnitName>().unwrap())
    };
    let link = prop_oneof![
        name().prop_map(Link::WantedBy),
        name().prop_map(Link::Alias)
    ];
    let drop_ins = btree_map(r"[a-z]{1,4}\.conf", "(?s).{0,10}", 0..3);
    let rest = (
        "(?s).{0,30}",
        drop_ins,
        vec(link, 0..3),
        any::<(bool, bool, u64, u64)>(),
    );
    btree_map(name(), rest, 0..6).prop_map(|all| {
        all.into_iter()
            .map(
                |(name, (text, drop_ins, links, (boot, stopping, start, stop)))| Entry {
                    name,
                    text: text.into(),
                    drop_ins,
                    files: Default::default(),
                    configs: Default::default(),
                    artifacts: Default::default(),
                    secrets: Default::default(),
                    tree: None,
                    links,
                    boot,
                    stopping,
                    start,
                    stop,
                    next: None,
                    start_held: false,
                    helpers: Default::default(),
                    auto_ports: Default::default(),
                    quadlets: Default::default(),
                    converted: None,
                },
            )
            .collect()
    })
}

fn line_breaks(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte == b'\n').count()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_is_read(entries in entries()) {
        prop_assert_eq!(decode(&encode(&entries)), Decoded { entries, damage: None });
    }

    #[test]
    fn a_changed_byte_costs_only_its_line(mut entries in entries(), at: Index, flip in 1..=255u8) {
        let mut bytes = encode(&entries);
        let at = at.index(bytes.len() - 1);
        // A lost line break joins two lines.
        let first = line_breaks(&bytes[..at]);
        let last = line_breaks(&bytes[..=at]);
        bytes[at] ^= flip;
        entries.drain(first.saturating_sub(1)..last);

        let decoded = decode(&bytes);
        prop_assert_eq!(decoded.entries, entries);
        let reported = matches!(decoded.damage, Some(Damage::Corrupt { line, .. }) if line == first + 1);
        prop_assert!(reported, "{:?}", decoded.damage);
    }

    #[test]
    fn a_cut_costs_only_the_tail(entries in entries(), at: Index) {
        let bytes = encode(&entries);
        let at = at.index(bytes.len() - 1);
        let whole = line_breaks(&bytes[..=at]).saturating_sub(1);
        let decoded = decode(&bytes[..at]);
        prop_assert_eq!(&decoded.entries, &entries[..whole]);
        prop_assert!(decoded.damage.is_some());
    }

    #[test]
    fn noise_is_damage_and_never_a_unit(bytes in vec(any::<u8>(), 0..200)) {
        let decoded = decode(&bytes);
        prop_assert!(decoded.entries.is_empty() && decoded.damage.is_some());
    }
}
