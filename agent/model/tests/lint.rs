use fleet_model::lint::{self, Source};

const SLEEP: &str = "[Service]\nExecStart=/bin/sleep 1\n";

/// Each finding as `file:line check`.
fn found(files: &[(&str, &str)]) -> Vec<String> {
    let source = |(file, text): &(&str, &str)| Source {
        file: file.to_string(),
        unit: file.split(".d/").next().unwrap().parse().unwrap(),
        is_drop_in: file.ends_with(".conf"),
        bytes: text.as_bytes().to_vec(),
    };
    let findings = lint::check(&Vec::from_iter(files.iter().map(source)));
    let brief = |finding: &lint::Finding| {
        format!(
            "{}:{} {}",
            finding.file,
            finding.line.unwrap_or(0),
            finding.check
        )
    };
    findings.iter().map(brief).collect()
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
