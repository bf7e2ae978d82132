//! The generator and `add_entry`: the tree that goes in against the tree that comes out.

use fleet_generator::{
    Entry, Link, MachineUnits, Problem, ThisBoot, add_entry, materialize, remove_entry, snapshot,
};
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::{TempDir, tempdir};

type Tree = BTreeMap<String, String>;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/fixtures")
        .join(name)
}

/// The contents of each file, and the target of each link, by relative path.
fn tree(directory: &Path) -> Tree {
    let mut all = Tree::new();
    for file in fs::read_dir(directory).unwrap() {
        let file = file.unwrap();
        let (name, path) = (file.file_name().into_string().unwrap(), file.path());
        if let Ok(target) = fs::read_link(&path) {
            all.insert(name, format!("-> {}", target.display()));
        } else if path.is_dir() {
            all.extend(
                tree(&path)
                    .into_iter()
                    .map(|(below, text)| (format!("{name}/{below}"), text)),
            );
        } else {
            all.insert(name, fs::read_to_string(path).unwrap());
        }
    }
    all
}

/// Runs the program, which must exit 0, and returns its log.
fn run(root: &Path, directories: &[&Path]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_fleet-generator"))
        .env_remove("SYSTEMD_IN_INITRD")
        .arg("--root")
        .arg(root)
        .args(directories)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn generate(root: &Path) -> (Tree, String) {
    let out = tempdir().unwrap();
    let log = run(root, &[out.path()]);
    (tree(out.path()), log)
}

fn machine_with(snapshot: &[u8]) -> TempDir {
    let root = tempdir().unwrap();
    let path = snapshot::directory(root.path()).join(snapshot::FILE);
    snapshot::write_atomically(&path, snapshot, 0o600).unwrap();
    root
}

fn entry(name: &str) -> Entry {
    let json = serde_json::json!({ "name": name, "text": "[Service]\nExecStart=/bin/true\n" });
    serde_json::from_value(json).unwrap()
}

#[test]
fn the_snapshot_becomes_the_expected_tree_in_the_late_directory() {
    let [normal, early, late] = [(); 3].map(|()| tempdir().unwrap());
    let log = run(
        &fixture("machine"),
        &[normal.path(), early.path(), late.path()],
    );
    assert_eq!(tree(late.path()), tree(&fixture("expected")));
    assert_eq!(log, fs::read_to_string(fixture("expected.log")).unwrap());
    assert!(tree(normal.path()).is_empty() && tree(early.path()).is_empty());
}

#[test]
fn systemd_accepts_the_output() {
    let out = tempdir().unwrap();
    run(&fixture("machine"), &[out.path()]);
    let verify = || {
        let output = Command::new("systemd-analyze")
            .args([
                "verify",
                "--man=no",
                "web.service",
                "www.service",
                "helper@1.service",
            ])
            .args(["app.target", "backup.timer", "leaving.service"])
            // The final colon adds the usual directories, which hold the default dependencies.
            .env("SYSTEMD_UNIT_PATH", format!("{}:", out.path().display()))
            .output()
            .expect("systemd-analyze is installed");
        let log = String::from_utf8_lossy(&output.stderr);
        output.status.success() && !log.contains(out.path().to_str().unwrap())
    };
    assert!(verify());
    fs::write(
        out.path().join("web.service.d/bad.conf"),
        "[Unit]\nNoSuchKey=1\n",
    )
    .unwrap();
    assert!(!verify(), "systemd did not read the drop-in directory");
}

#[test]
fn it_is_quiet_when_unconfigured_or_in_the_initrd() {
    assert_eq!(generate(tempdir().unwrap().path()), Default::default());

    let root = machine_with(&snapshot::encode([&entry("a.service")]));
    assert_eq!(generate(root.path()).0.len(), 1);
    fs::create_dir(root.path().join("etc")).unwrap();
    fs::write(root.path().join("etc/initrd-release"), "").unwrap();
    assert_eq!(generate(root.path()), Default::default());
}

#[test]
fn damage_costs_one_unit_and_one_log_line() {
    let bytes = snapshot::encode(&["a.service", "b.service", "c.service"].map(entry));
    let damaged = String::from_utf8(bytes)
        .unwrap()
        .replace("b.service", "x.service");
    let (tree, log) = generate(machine_with(damaged.as_bytes()).path());
    assert_eq!(Vec::from_iter(tree.keys()), ["a.service", "c.service"]);
    assert_eq!(log.lines().count(), 1);
    assert!(log.contains("line 3 (units intact: 2 of 3)"), "{log}");
}

#[test]
fn it_reports_and_exits_0_when_it_cannot_work() {
    let root = machine_with(&snapshot::encode([&entry("a.service")]));
    let not_a_directory = snapshot::directory(root.path()).join(snapshot::FILE);
    assert!(run(root.path(), &[&not_a_directory]).contains("cannot write a.service"));
    assert!(run(root.path(), &[]).contains("--help"));
}

#[test]
fn the_agent_and_the_generator_write_the_same_files_in_either_order() {
    let root = tempdir().unwrap();
    let entries = snapshot::load(&fixture("machine")).entries;
    let agent = |out: &Path| {
        entries
            .iter()
            .for_each(|entry| add_entry(entry, out).unwrap())
    };
    let generator = |out: &Path| assert!(materialize(&entries, root.path(), out).is_empty());
    let inode = |out: &Path| out.join("web.service").metadata().unwrap().ino();
    let (one, other) = (root.path().join("one/late"), root.path().join("other/late"));

    agent(&one);
    generator(&other);
    let before = (tree(&one), inode(&one), inode(&other));
    assert_eq!(tree(&other), before.0);

    generator(&one);
    agent(&other);
    assert_eq!((tree(&one), inode(&one), inode(&other)), before);
    assert_eq!(tree(&other), before.0);
}

#[test]
fn a_unit_takes_its_name_from_an_alias() {
    let aliased = Entry {
        links: vec![Link::Alias("b.service".parse().unwrap())],
        ..entry("a.service")
    };
    let entries = [aliased, entry("b.service")];
    let [root, added, generated] = [(); 3].map(|()| tempdir().unwrap());
    entries
        .iter()
        .for_each(|entry| add_entry(entry, added.path()).unwrap());
    let problems = materialize(&entries, root.path(), generated.path());
    assert!(matches!(problems[..], [Problem::AliasTaken { .. }]));
    assert_eq!(tree(added.path())["b.service"], *entries[1].text);
    assert_eq!(tree(added.path()), tree(generated.path()));
}

#[test]
fn many_units_come_out_as_if_written_in_order() {
    let unit = |number: usize| Entry {
        links: Vec::from_iter((number >= 900).then(|| Link::Alias("one.service".parse().unwrap()))),
        boot: true,
        ..entry(&format!("u{number}.service"))
    };
    let entries: Vec<Entry> = (0..1000).map(unit).collect();
    let [root, added, generated] = [(); 3].map(|()| tempdir().unwrap());
    for entry in &entries {
        add_entry(entry, added.path()).unwrap();
    }
    assert_eq!(
        materialize(&entries, root.path(), generated.path()).len(),
        99
    );
    assert_eq!(tree(added.path()), tree(generated.path()));
}

#[test]
fn the_longest_name_keeps_its_drop_ins_and_loses_only_links_onto_it() {
    let name = format!("{}.service", "a".repeat(247));
    let long = Entry {
        drop_ins: [("gate.conf".into(), "[Unit]\nAssertPathExists=/x\n".into())].into(),
        boot: true,
        ..entry(&name)
    };
    let links = [&name, "app.target"].map(|other| Link::WantedBy(other.parse().unwrap()));
    let entries = [
        long,
        Entry {
            links: links.into(),
            ..entry("b.service")
        },
    ];
    let [root, added, generated] = [(); 3].map(|()| tempdir().unwrap());
    entries
        .iter()
        .for_each(|entry| add_entry(entry, added.path()).unwrap());
    let problems = materialize(&entries, root.path(), generated.path());
    assert!(matches!(problems[..], [Problem::LinkTooLong { .. }]));

    let written = tree(generated.path());
    assert_eq!(written, tree(added.path()));
    assert!(written[&name].ends_with("/bin/true\n\n\n[Unit]\nAssertPathExists=/x\n"));
    let boot_link = format!("fleet-units.target.wants/{name}");
    assert_eq!(
        Vec::from_iter(written.keys()),
        [&name, "app.target.wants/b.service", "b.service", &boot_link]
    );
}

#[test]
fn a_unit_never_appears_masked_or_without_its_drop_ins() {
    let out = tempdir().unwrap();
    fs::write(out.path().join("blocked.service.d"), "").unwrap();
    let with_drop_in = |name, file: &str| Entry {
        drop_ins: [(file.into(), String::new())].into(),
        ..entry(name)
    };
    for bad in [
        with_drop_in("blocked.service", "gate.conf"),
        with_drop_in("escaping.service", "../gate.conf"),
        Entry {
            text: "".into(),
            ..entry("empty.service")
        },
    ] {
        assert!(add_entry(&bad, out.path()).is_err());
    }
    assert_eq!(
        Vec::from_iter(tree(out.path()).keys()),
        ["blocked.service.d"]
    );
}

#[test]
fn a_removal_leaves_only_what_other_units_need() {
    let linked = |name: &str, alias: &str| Entry {
        drop_ins: [("a.conf".into(), "[Unit]\n".into())].into(),
        links: vec![
            Link::WantedBy("app.target".parse().unwrap()),
            Link::RequiredBy(format!("{alias}.target").parse().unwrap()),
            Link::Alias("shared.service".parse().unwrap()),
        ],
        boot: true,
        ..entry(name)
    };
    let (stays, leaves) = (linked("stays.service", "a"), linked("leaves.service", "b"));
    let out = tempdir().unwrap();
    add_entry(&stays, out.path()).unwrap();
    let before = tree(out.path());
    add_entry(&leaves, out.path()).unwrap();
    fs::write(out.path().join("leaves.service.d/.fleet-1-0.tmp"), "").unwrap();

    for _ in 0..2 {
        remove_entry(&leaves, out.path()).unwrap();
        assert_eq!(tree(out.path()), before);
    }
    remove_entry(&stays, out.path()).unwrap();
    assert_eq!(fs::read_dir(out.path()).unwrap().count(), 0);
}

#[test]
fn links_follow_what_the_agent_has_done_in_this_boot() {
    let own: fleet_generator::UnitName = "own.service".parse().unwrap();
    let gate = "[Unit]\nAssertPathExists=/run/fleet/confirmed/%n\nPartOf=fleet-isolate.service\n";
    let root = tempdir().unwrap();
    let adjusted = || {
        let mut web = Entry {
            drop_ins: [("zz-fleet.conf".into(), gate.into())].into(),
            links: vec![Link::RequiredBy(own.clone())],
            boot: true,
            ..entry("web.service")
        };
        ThisBoot::read(root.path()).adjust(&mut web);
        (web.boot, web.links)
    };
    assert_eq!(adjusted(), (true, vec![Link::WantedBy(own.clone())]));
    for directory in ["run/fleet/ledger", "run/fleet/confirmed"] {
        fs::create_dir_all(root.path().join(directory)).unwrap();
        fs::write(root.path().join(directory).join("web.service"), "").unwrap();
    }
    assert_eq!(adjusted(), (false, vec![Link::RequiredBy(own.clone())]));

    // As an earlier release rendered it: only the link keeps `isolate` from stopping it.
    let mut old = Entry {
        boot: true,
        ..entry("web.service")
    };
    ThisBoot::read(root.path()).adjust(&mut old);
    assert!(old.boot);
}

#[test]
fn a_few_units_are_found_as_among_all() {
    let root = tempfile::tempdir().unwrap();
    let (etc, lib) = ("etc/systemd/system", "usr/lib/systemd/system");
    for (directory, file) in [(lib, "a.service"), (etc, "a.service"), (lib, "b@.service")] {
        fs::create_dir_all(root.path().join(directory)).unwrap();
        fs::write(root.path().join(directory).join(file), "").unwrap();
    }
    std::os::unix::fs::symlink("nowhere", root.path().join(etc).join("c.service")).unwrap();
    let units = ["a", "b@1", "c"].map(String::from).into_iter();
    let units = units.chain((0..50).map(|n| format!("none-{n}")));
    let units = Vec::from_iter(units.map(|it| format!("{it}.service").parse().unwrap()));
    for count in [4, units.len()] {
        let own = MachineUnits::named(root.path(), &units[..count]);
        let found = units[..4].iter().map(|it| own.find(it).unwrap_or_default());
        assert_eq!(
            Vec::from_iter(found.map(|it| it.display().to_string())),
            [
                "/etc/systemd/system/a.service",
                "/usr/lib/systemd/system/b@.service",
                "/etc/systemd/system/c.service",
                ""
            ]
        );
    }
}

#[test]
fn any_helper_comes_and_goes_with_its_unit_whichever_file_a_crash_left_out() {
    let helper = |name: &str| {
        (
            name.parse().unwrap(),
            format!("[Unit]\nDescription={name}\n"),
        )
    };
    let unit = Entry {
        helpers: ["a-dummy.path", "a-dummy.service"].map(helper).into(),
        drop_ins: [("gate.conf".into(), "[Unit]\nWants=a-dummy.path\n".into())].into(),
        ..entry("a.service")
    };
    let (whole, _) = generate(machine_with(&snapshot::encode([&unit])).path());
    assert_eq!(whole.len(), 4);
    for missing in whole.keys() {
        let out = tempdir().unwrap();
        let add_all_but_one = || {
            add_entry(&unit, out.path()).unwrap();
            assert_eq!(tree(out.path()), whole);
            fs::remove_file(out.path().join(missing)).unwrap();
        };
        add_all_but_one();
        add_all_but_one();
        remove_entry(&unit, out.path()).unwrap();
        assert_eq!(tree(out.path()), Tree::new(), "without {missing}");
    }
}
