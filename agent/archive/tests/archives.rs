//! What comes out of an archive, and what does not.

use fleet_archive::bundle::{self, Part};
use fleet_archive::{Digest, Limits, Source, unpack};
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use tar::{Builder, EntryType, Header};

fn shell(folder: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    let output = shell.args(["-ec", script]).current_dir(folder).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn packed(script: &str) -> io::Result<Vec<u8>> {
    let (folder, mut archive) = (tempfile::tempdir().unwrap(), Vec::new());
    shell(folder.path(), script);
    Source::open(folder.path())?.write(&mut archive)?;
    Ok(archive)
}

/// The entries of the tree, or the refusal. Nothing may appear beside the tree in either case.
fn unpacked(archive: &[u8], limits: Limits) -> String {
    let outer = tempfile::tempdir().unwrap();
    shell(outer.path(), "mkdir tree; echo safe >victim");
    let outcome = unpack(archive, &outer.path().join("tree"), limits);
    let beside = shell(outer.path(), "ls -A; cat victim; stat -c %h victim");
    assert_eq!(beside, "tree\nvictim\nsafe\n1\n");
    let list = "find tree -mindepth 1 -printf '%P:%y%m\\n' | LC_ALL=C sort | xargs";
    outcome.map_or_else(|error| error.to_string(), |()| shell(outer.path(), list))
}

/// With names that the tar crate would refuse to write.
fn forged(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = Builder::new(Vec::new());
    for (kind, name, target) in entries {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o6777);
        header.set_size(0);
        header.set_cksum();
        builder.append(&header, io::empty()).unwrap();
    }
    builder.into_inner().unwrap()
}

const TREE: &str = "mkdir -p bin lib/empty; echo run >bin/run; chmod 700 bin/run; echo x >lib/x
    ln -s ../lib/x bin/x; mkfifo pipe; touch lib/$(printf %0120d 0)";

#[test]
fn the_way_of_packing_is_as_released() {
    let digest = Digest::copy(&packed(TREE).unwrap()[..], io::sink()).unwrap();
    assert_eq!(
        digest.sha256.to_string(),
        "9a6e23ebb60fcc25d7f85d5a6227943da56686f0333a5ac50193be9411058763"
    );
}

#[test]
fn only_names_contents_and_the_right_to_run_count() {
    let first = packed(TREE).unwrap();
    let same = "chmod -R go= .; touch -h -d 2001-01-01 */*; mv bin/run r; mv r bin/run";
    assert!(first == packed(&format!("{TREE}; {same}")).unwrap());
    for change in [
        "chmod +x lib/x",
        "echo y >lib/x",
        "rmdir lib/empty",
        "ln -sf run bin/x",
    ] {
        assert!(
            first != packed(&format!("{TREE}; {change}")).unwrap(),
            "{change}"
        );
    }
}

#[test]
fn each_compression_gives_the_same_tree() {
    let plain = packed(TREE).unwrap();
    let gzip = |part: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(part).unwrap();
        encoder.finish().unwrap()
    };
    let in_two_members = [gzip(&plain[..700]), gzip(&plain[700..])].concat();
    let zstd = zstd::encode_all(&plain[..], 3).unwrap();
    let expected = format!(
        "bin/run:f555 bin/x:l777 bin:d755 lib/{:0120}:f444 lib/empty:d755 lib/x:f444 lib:d755\n",
        0
    );
    for archive in [&plain, &in_two_members, &zstd] {
        assert_eq!(unpacked(archive, Limits::default()), expected);
    }
}

#[test]
fn nothing_leaves_the_folder() {
    use EntryType::{Block, Char, Directory, Fifo, Link, Regular, Symlink};
    let cases: [(&[_], &str); 14] = [
        (&[(Regular, "../victim", "")], "leaves"),
        (&[(Regular, "a/../../victim", "")], "leaves"),
        (&[(Regular, "/victim", "")], "leaves"),
        (&[(Symlink, "a", "..")], "outside"),
        (&[(Symlink, "a/b", "/etc")], "outside"),
        (
            &[(Symlink, "a/up", ".."), (Symlink, "b", "a/up/..")],
            "outside",
        ),
        (&[(Symlink, "a", "."), (Symlink, "a/b", "..")], "no folder"),
        (&[(Symlink, "a", "b"), (Regular, "a/x", "")], "no folder"),
        (&[(Regular, "a/x", ""), (Symlink, "a", ".")], "directory"),
        (&[(Link, "a", "../victim")], "leaves"),
        (&[(Symlink, "a/up", ".."), (Link, "b", "a/up")], "hard link"),
        (
            &[(Symlink, "a", "b"), (Regular, "./a", ""), (Link, "c", "a")],
            "a:f555 c:f555\n",
        ),
        (
            &[
                (Char, "c", ""),
                (Block, "b", ""),
                (Fifo, "p", ""),
                (Directory, "d", ""),
            ],
            "d:d755\n",
        ),
        (
            &[(Directory, "./", ""), (Regular, "old/", "")],
            "old:d755\n",
        ),
    ];
    for (entries, expected) in cases {
        let outcome = unpacked(&forged(entries), Limits::default());
        let is_tree = expected.ends_with('\n');
        assert!(
            outcome == expected || (!is_tree && outcome.contains(expected)),
            "{entries:?}: {outcome}"
        );
    }
    let refusal = packed("ln -s /usr/bin/python3 python").unwrap_err();
    assert!(refusal.to_string().contains("put a copy in its place"));
}

#[test]
fn limits_and_damage_are_refusals() {
    let archive = packed("head -c 1000 /dev/zero >a; cp a b").unwrap();
    let within = |bytes, entries| unpacked(&archive, Limits { bytes, entries });
    assert_eq!(within(2000, 2), "a:f444 b:f444\n");
    assert!(within(1999, 2).contains("exceeds the limit"));
    assert!(within(2000, 1).contains("limit of 1 files"));
    let folder = tempfile::tempdir().unwrap();
    shell(
        folder.path(),
        "truncate -s 5G holes; tar cSf bomb.tar holes",
    );
    let bomb = fs::read(folder.path().join("bomb.tar")).unwrap();
    assert!(unpacked(&bomb, Limits::default()).contains("limit of 4096 MiB"));
    let deep = forged(&[(EntryType::Regular, "a/b/c/d", "")]);
    assert!(
        unpacked(
            &deep,
            Limits {
                bytes: 0,
                entries: 3
            }
        )
        .contains("limit of 3 files")
    );

    let mut long_name = Builder::new(Vec::new());
    let mut header = Header::new_gnu();
    header.set_size(0);
    (long_name.append_data(&mut header, "n".repeat(2 << 20), io::empty())).unwrap();
    for (damaged, cause) in [
        (&archive[..1000], "cut short"),
        (&archive[..1536], "cut short"),
        (&[], "cut short"),
        (&b"<html>".repeat(100), "no whole tar archive"),
        (&long_name.into_inner().unwrap(), "over 1 MiB"),
    ] {
        let outcome = unpacked(damaged, Limits::default());
        assert!(outcome.contains(cause), "{cause}: {outcome}");
    }
}

fn parts(file: &[u8]) -> Vec<(Option<String>, String)> {
    let mut parts = Vec::new();
    let visit = |part: Part| {
        let (name, bytes) = match part {
            Part::Document(bytes) => (None, bytes),
            Part::Artifact(digest, bytes) => (Some(digest.sha256.short()), bytes),
        };
        io::read_to_string(bytes).map(|text| parts.push((name, text)))
    };
    bundle::read(file, visit).unwrap();
    parts
}

#[test]
fn a_bundle_of_format_1_opens_and_is_what_is_written() {
    let sample = fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/bundle-1.tar")).unwrap();
    let code = (Some("5694d08a2e53".into()), "code".into());
    assert_eq!(parts(&sample), [(None, "{}".into()), code]);
    assert_eq!(parts(b"{}"), [(None, "{}".into())]);

    let (digest, mut written) = (Digest::copy(&b"code"[..], io::sink()).unwrap(), Vec::new());
    let mut writer = bundle::Writer::new(&mut written, "fleet-export", b"{}").unwrap();
    writer.add(digest, &b"code"[..]).unwrap();
    writer.finish().unwrap();
    assert!(written == sample);
    let mut writer = bundle::Writer::new(io::sink(), "fleet-export", b"{}").unwrap();
    assert!(writer.add(digest, &b"cod"[..]).is_err());
}
