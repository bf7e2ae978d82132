use fleet_model::lint::{self, Source};
use fleet_model::{Content, UnitFile};

const SLEEP: &str = "[Service]\nExecStart=/bin/sleep 1\n";

fn sources(files: &[(&str, &str)]) -> Vec<Source> {
    let source = |(file, text): &(&str, &str)| Source {
        file: file.to_string(),
        unit: file.split(".d/").next().unwrap().parse().unwrap(),
        is_drop_in: file.ends_with(".conf"),
        bytes: text.as_bytes().to_vec(),
    };
    files.iter().map(source).collect()
}

/// Each finding as `file:line check`.
fn brief(findings: Vec<lint::Finding>) -> Vec<String> {
    let one = |it: lint::Finding| format!("{}:{} {}", it.file, it.line.unwrap_or(0), it.check);
    findings.into_iter().map(one).collect()
}

fn found(files: &[(&str, &str)]) -> Vec<String> {
    brief(lint::check(&sources(files)))
}

fn noted(files: &[(&str, &str)]) -> Vec<String> {
    let sources = sources(files);
    let content = |it: &Source| {
        let text = UnitFile::parse(&it.bytes).unwrap().text();
        let extras = Default::default();
        (it.unit.clone(), Content { text, extras })
    };
    brief(lint::unit_notes(
        &sources.iter().map(content).collect(),
        &sources,
    ))
}

#[test]
fn each_mistake_is_named_once_at_its_line_however_the_file_is_saved() {
    for (text, expected) in [
        ("\n[X-fleet]\nGlobal=true\nConflicts=x\n", "2 section"),
        ("[Servce]\nExecStart=/bin/true\n", "1 section"),
        ("[Timer]\nOnCalendar=daily\n", "1 section"),
        ("[X-Fleet]\nmachineof=b.service\n", "2 key"),
        ("[X-Fleet]\nConflicts=b\n", "2 pattern"),
        ("[X-Fleet]\nConflicts=b@.service\n", "2 pattern"),
        ("[X-Fleet]\nConflicts=b[.service\n", "2 pattern"),
        ("[X-Fleet]\nConflicts=%n\n", "2 pattern"),
        ("[X-Fleet]\nMachineOf=b\n", "2 pattern"),
        ("[X-Fleet]\nGlobal=true\nMachineOf=b.service\n", "0 rules"),
        (
            "[Service]\nExecStart=/bin/a \\\n b \\ \n c\n",
            "3 continuation",
        ),
        ("[Service]\nExecStart=/bin/a\n -e X=1\n", "3 continuation"),
        (
            "[Service]\nExecStart=/bin/a \\\nRestart=always\n",
            "3 continuation",
        ),
        ("[Service]\nExecStart=/bin/a\n image\n", "3 syntax"),
    ] {
        for text in [
            text.to_owned(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
        ] {
            assert_eq!(
                found(&[("a.service", &text)]),
                [format!("a.service:{expected}")],
                "{text:?}"
            );
        }
    }
}

#[test]
fn sound_forms_pass() {
    for text in [
        "[X-Fleet]\nConflicts=%p@*.service b* c.*\nX-Conflicts=d.?ervice\n",
        "[X-Mine]\nany thing=1\n",
        "[Service]\nEnvironment=A=1 \\\nB=2\nExecStart=/bin/a \\\n# note\n b\\\\ \n",
        "[Unit]\nRequires=docker.service\n",
    ] {
        assert_eq!(found(&[("a@.service", text)]), [""; 0], "{text:?}");
    }
}

#[test]
fn a_required_fleet_unit_must_be_tied_to_the_same_machine() {
    let needs = ("side@.service", "[Unit]\nBindsTo=web@%i.service\n");
    let web = ("web@.service", SLEEP);
    assert_eq!(found(&[needs, web]), ["side@.service:2 requires"]);
    for tie in [
        (
            "side@.service.d/a.conf",
            "[X-Fleet]\nMachineOf=web@%i.service\n",
        ),
        (
            "web@.service.d/a.conf",
            "[X-Fleet]\nMachineOf=side@%i.service\n",
        ),
        ("web@.service.d/a.conf", "[X-Fleet]\nGlobal=true\n"),
        (
            "pod@.service",
            "[X-Fleet]\nMachineOf=web@%i.service\nMachineOf=side@%i.service\n",
        ),
    ] {
        assert_eq!(found(&[needs, web, tie]), [""; 0], "{tie:?}");
    }
    let timer = ("job.timer", "[Unit]\nRequires=job.service\n");
    assert_eq!(found(&[timer, ("job.service", SLEEP)]), [""; 0]);
}

#[test]
fn a_line_that_is_not_what_it_seems_draws_a_note() {
    for (text, expected) in [
        ("# One\n.include /etc/a.inc\n[Unit]\nA=b\n", "a:2 dropped"),
        ("Service]\n[Unit]\nA=b\n", "a:1 dropped"),
        ("[X-Fleet]\nMachineMetadata=zone=a\u{a0}\n", "a:2 invisible"),
        ("[X-Fleet]\nMachineID=\u{200b}ab\n", "a:2 invisible"),
        ("[X-Fleet]\nSpread=a\\\n\u{202e}b\n", "a:3 invisible"),
        ("[X-Fleet]\nMachineMetadata=zone=a # east\n", "a:2 comment"),
        ("[X-Fleet]\nMachineOf=\"a.service\"\t;b\n", "a:2 comment"),
        ("[X-Fleet]\nMachineMetadata=\"a=b #1\" \"c=d#2\"\n", ""),
        ("[X-Fleet]\nMachineMetadata=city=Zu\u{308}rich-東京\n", ""),
        ("[X-Fleet]\nConflicts=a* \\\n# b\u{a0}\n c*\n", ""),
        ("\n; One\n[Unit]\nDescription=No. #1\u{a0}\n", ""),
    ] {
        for text in [
            text.to_owned(),
            format!("\u{feff}{}", text.replace('\n', "\r\n")),
        ] {
            let notes = brief(lint::line_notes("a", text.as_bytes()));
            assert_eq!(notes.concat(), expected, "{text:?}");
        }
    }
}

#[test]
fn local_data_draws_a_note_unless_something_keeps_the_unit_in_place() {
    let db = |rules: &str| format!("{SLEEP}StateDirectory=db\n[X-Fleet]\n{rules}\n");
    for (rules, other, moves) in [
        ("", ("b.service", SLEEP), true),
        ("Failover=fenced", ("b.service", SLEEP), true),
        (
            "MachineOf=b.service",
            ("b.service", "[X-Fleet]\nGlobal=true"),
            true,
        ),
        ("Failover=no", ("b.service", SLEEP), false),
        ("MachineID=abc", ("b.service", SLEEP), false),
        ("Global=true", ("b.service", SLEEP), false),
        (
            "MachineOf=b.service",
            ("b.service", "[X-Fleet]\nFailover=no"),
            false,
        ),
        ("", ("db.timer", "[X-Fleet]\nMachineID=abc"), false),
        ("", ("db.timer", "[X-Fleet]\nGlobal=true"), false),
    ] {
        let notes = noted(&[("db.service", &db(rules)), other]).concat();
        let expected = if moves { "db.service:3 local-data" } else { "" };
        assert_eq!(notes, expected, "{rules} {other:?}");
    }
    let each = ("db@.service", &*db(""));
    assert_eq!(noted(&[each]), ["db@.service:3 local-data"]);
    let socket = ("db.socket", "[Socket]\nAccept=yes\n[X-Fleet]\nFailover=no");
    assert_eq!(noted(&[each, socket]), [""; 0]);
}

#[test]
fn a_part_that_may_be_away_from_its_target_draws_a_note() {
    for (of_part, of_target, apart) in [
        ("", "", true),
        ("Global=true", "", true),
        ("MachineID=a", "MachineID=b", true),
        ("Instances=2", "MachineOf=web@1.service", true),
        ("Instances=1", "MachineOf=web@1.service", false),
        ("MachineOf=shop.target", "", false),
        ("MachineID=a", "MachineID=a", false),
        ("", "Global=true", false),
    ] {
        let part = format!("[Unit]\nPartOf=shop.target own.target\n[X-Fleet]\n{of_part}");
        let target = format!("[X-Fleet]\n{of_target}");
        let notes = noted(&[("web@.service", &part), ("shop.target", &target)]);
        let expected = if apart { "web@.service:2 part-of" } else { "" };
        assert_eq!(notes.concat(), expected, "{of_part} {of_target}");
    }
}

#[test]
fn a_unit_that_may_be_away_from_its_mount_draws_a_note() {
    for (of_db, of_mount, apart) in [
        ("", "", true),
        ("MachineOf=srv.mount", "", false),
        ("", "Global=true", false),
    ] {
        let db = format!("[Unit]\nRequiresMountsFor=/srv/db /opt\n[X-Fleet]\n{of_db}");
        let mount = format!("[Mount]\nWhere=/srv\n[X-Fleet]\n{of_mount}");
        let notes = noted(&[("db.service", &db), ("srv.mount", &mount)]);
        let expected = if apart { "db.service:2 mount" } else { "" };
        assert_eq!(notes.concat(), expected, "{of_db} {of_mount}");
    }
}

#[test]
fn a_wanted_instance_that_nothing_makes_draws_a_note() {
    let target = ("all.target", "[Unit]\nWants=getty@1.service q@1.service");
    let bare = ("q@.service", "[Service]");
    assert_eq!(noted(&[target, bare]), ["all.target:2 no-instance"]);
    let counted = ("q@.service", "[X-Fleet]\nInstances=1");
    assert_eq!(noted(&[target, counted]), [""; 0]);
    assert_eq!(noted(&[target, bare, ("q@1.service", bare.1)]), [""; 0]);
}

#[test]
fn instances_that_stop_together_draw_a_note() {
    let required = "[Install]\nRequiredBy=shop.target";
    for (of_web, of_target, together) in [
        (&*format!("PartOf=shop.target\n{required}"), "", true),
        (
            "BindsTo=shop.target",
            "Requires=web@a.service web@b.service",
            true,
        ),
        (
            required,
            "PropagatesStopTo=web@1.service web@2.service",
            true,
        ),
        ("Requires=web@1.service", "", true),
        (required, "", false),
        (
            "PartOf=shop.target\n[Install]\nWantedBy=shop.target",
            "",
            false,
        ),
        (
            "PartOf=shop@%i.target\n[Install]\nRequiredBy=shop@.target",
            "",
            false,
        ),
        (
            &format!("PartOf=shop.target\n{required}\n[X-Fleet]\nInstances=2\nUpdateBatch=2"),
            "",
            false,
        ),
    ] {
        let web = format!("[Unit]\n{of_web}");
        let target = format!("[Unit]\n{of_target}\n[X-Fleet]\nGlobal=true");
        let notes = noted(&[("web@.service", &web), ("shop.target", &target)]);
        let checks = Vec::from_iter(notes.iter().filter_map(|it| it.split(' ').nth(1)));
        assert_eq!(
            checks.concat(),
            if together { "stops-together" } else { "" },
            "{web}{target}"
        );
    }
}
