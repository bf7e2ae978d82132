//! `lint` and `apply` agree about a directory, and notes stop nothing unless asked to.

use super::sleeper;
use fleet_lab::{Lab, quote, scenarios};

scenarios![
    lint_finds_all_that_apply_refuses,
    notes_stop_only_a_strict_lint_or_apply,
];

/// Commands that spoil a directory with a sound `a.service`, and what both programs must say.
/// `unit FILE LINE...` writes a service with these lines in `[X-Fleet]`.
const REFUSED: [(&str, &str); 25] = [
    ("echo '[Service' >b.service", "does not end in"),
    ("echo .include /x >>a.service", "no longer reads .include"),
    ("sed -i 1iUser=x a.service", "in no section"),
    ("iconv -t UTF-16 a.service >b.service", "UTF-16"),
    (": >b.service", "no settings"),
    ("unit 'b c.service'", "invalid character"),
    (r"unit $'b\xff.service'", "invalid character"),
    ("mkdir b.service", "not a file"),
    ("mkfifo b.service", "not a file"),
    ("ln -s gone.service b.service", "not a file"),
    ("ln -s b.service b.service", "not a file"),
    ("ln -sf /dev/null a.service", "no unit"),
    ("touch a.service.d", "cannot read the directory"),
    (
        "mkdir timer.d; echo '[Timer' >timer.d/x.conf",
        "does not end in",
    ),
    (
        "mkdir service.d; unit service.d/zz-fleet.conf",
        "fleet's own",
    ),
    (
        "mv a.service x; : >a.service; mkdir a.service.d; mv x a.service.d/x.conf",
        "no settings",
    ),
    (
        "unit b.service Global=true MachineOf=a.service",
        "cannot be used with",
    ),
    ("unit b.service File=gone", "is not a file"),
    (
        "unit b.service File=big; head -c 70000 /dev/zero >big",
        "64 KiB",
    ),
    (
        "unit b.service File={1,2,3}; for f in 1 2 3; do head -c 60000 /dev/zero >$f; done",
        "192 KiB",
    ),
    (
        "unit b@.service Instances=10000 File=f; head -c 9000 /dev/zero >f",
        "16 MiB",
    ),
    (
        "unit $(printf %0246d 0)@.service Instances=10",
        "maximum length",
    ),
    (
        "unit b@.service Instances=64 MachineOf=a.service",
        "group of 65",
    ),
    (
        "unit b.timer Global=true; sed -i 1,2d b.timer; unit b.service MachineID=x",
        "every machine",
    ),
    (
        "unit b@.service; mkdir b@1.service.d; unit b@1.service.d/x.conf Failover=soon",
        "Failover",
    ),
];

/// The same for directories that work, with the name of the note.
const NOTED: [(&str, &str, &str); 8] = [
    ("sed -i '1i.include /x' a.service", "dropped", ".include"),
    (
        r"unit b.service $'Conflicts=c\xe2\x80\x8b*'",
        "invisible",
        "U+200B",
    ),
    (
        "unit b.service 'MachineMetadata=zone!=a # east'",
        "comment",
        "line of its own",
    ),
    (
        "mkdir more; unit more/b.service",
        "subfolder",
        "more/b.service",
    ),
    (
        "unit b@.service; ln -s b@.service c.service",
        "link",
        "unit of its own",
    ),
    (
        "sed -i 1aStateDirectory=a a.service",
        "local-data",
        "Failover=no",
    ),
    (
        "printf '[Unit]\nDescription=t' >t.target; unit b.service [Unit] PartOf=t.target",
        "part-of",
        "MachineOf=t.target",
    ),
    (
        "unit b@.service [Unit] PartOf=t.target [Install] RequiredBy=t.target",
        "stops-together",
        "one at a time",
    ),
];

fn directory(spoil: &str) -> String {
    let unit = r#"unit() { f=$1; shift; printf '%s\n' [Service] 'ExecStart=/bin/sleep infinity' [X-Fleet] "$@" >"$f"; }"#;
    let script = format!("{unit}; rm -rf app; mkdir app; cd app; unit a.service; {spoil}");
    format!("bash -ec {}", quote(&script))
}

fn lint_finds_all_that_apply_refuses(lab: &Lab) {
    let a = lab.host("a");
    a.run(directory("fleetctl lint . && fleetctl apply --dry-run ."));
    for (spoil, words) in REFUSED {
        a.run(directory(spoil));
        a.fails("fleetctl apply app").says(words);
        let found = a.fails("fleetctl lint app").says(words).text();
        assert_eq!(found.lines().count(), 1, "{spoil}: {found}");
    }
    assert_eq!(a.out("fleetctl list-unit-files --no-legend"), "");
}

fn notes_stop_only_a_strict_lint_or_apply(lab: &Lab) {
    let a = lab.host("a");
    for (spoil, check, words) in NOTED {
        a.run(directory(spoil));
        a.run("fleetctl lint app").says(&format!("[{check}]"));
        a.run("fleetctl apply --dry-run app").says(words);
        a.fails("fleetctl lint --strict app").says(words);
        a.fails("fleetctl apply --strict app").says(words);
    }
    // What `lint` alone fails is strict business too.
    a.run(directory("unit b.service Conflicts=c"));
    a.fails("fleetctl apply --strict app").says("c.service");
    assert_eq!(a.out("fleetctl list-unit-files --no-legend"), "");

    a.run("fleetctl apply app");
    a.put(
        "app/a.service",
        sleeper("ReadySec=0\n[Service]\nStateDirectory=a"),
    );
    a.run("rm app/b.service; fleetctl apply --prune app")
        .says("Failover=no");
    assert!(a.is_active("a.service") && !a.is_loaded("b.service"));
}
