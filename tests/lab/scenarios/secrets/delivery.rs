//! How a value gets to a service's commands.

use super::{SLEEPER, set, start, try_set, value_in};
use fleet_lab::{Host, Lab, quote, scenarios, wait_eq};

scenarios![
    #[main]
    a_secret_reaches_every_command_and_needs_nobody_at_boot,
    #[long]
    a_secret_that_cannot_be_taken_is_refused_with_the_cause,
];

const AWKWARD: &str = " it's \"two\"\r\nlines: $HOME ${X} %n `id` \\n \\\n# é\t\\\n";
/// A backslash in the name, since `EnvironmentFile=` takes a pattern.
const APP: &str = r"my\x2dapp.service";

/// Notes the command's name if it has both forms of the secret right.
const NOTE: &str = r#"#!/bin/sh
printf %s "$VALUE" | cmp - /srv/expected || exit 1
cmp "$CREDENTIALS_DIRECTORY/word" /srv/expected || exit 1
grep -qx "$1" "$STATE_DIRECTORY/notes" || echo "$1" >>"$STATE_DIRECTORY/notes"
[ "$1" != start ] || exec sleep infinity
"#;

const SERVICE: &str = "\
[Service]
DynamicUser=yes
StateDirectory=app
ExecStartPre=/srv/note pre
ExecStart=/srv/note start
ExecStartPost=/srv/note post
ExecReload=/srv/note reload
ExecStop=+/srv/note stop
ExecStopPost=/srv/note stop-post
[X-Fleet]
ReadySec=0
Secret=word
SecretEnvironment=VALUE=word
Check=exec /srv/note check
";

const SETUP: &str = "\
[Service]
Type=oneshot
RemainAfterExit=yes
StateDirectory=setup
ExecStart=/srv/note up
ExecStop=/srv/note down
[X-Fleet]
Secret=word
SecretEnvironment=VALUE=word
";

#[track_caller]
fn take_notes(host: &Host, expected: &str) {
    let files = "/var/lib/app/notes /var/lib/setup/notes";
    let notes = || host.out(format!("cat {files} | LC_ALL=C sort | xargs"));
    wait_eq("the commands that had the secret", expected, notes);
    host.run(format!("truncate --size 0 {files}"));
}

fn a_secret_reaches_every_command_and_needs_nobody_at_boot(lab: &Lab) {
    let host = lab.host("a");
    host.put("/srv/expected", AWKWARD)
        .put_executable("/srv/note", NOTE)
        .put(&format!("d/{APP}"), SERVICE)
        .put("d/setup.service", SETUP);
    host.run("fleetctl secret set word --file /srv/expected; fleetctl apply d");
    take_notes(&host, "check post pre start up");
    host.run(format!("systemctl reload {}", quote(APP)));
    host.run(format!("fleetctl stop {} setup", quote(APP)));
    host.run("sed -i /check/d /var/lib/app/notes");
    take_notes(&host, "down reload stop stop-post");

    host.run(format!("fleetctl start {} setup", quote(APP)));
    host.run("systemctl mask fleet.service");
    host.power_cut();
    host.on_disk("rm /var/lib/private/app/notes /var/lib/setup/notes");
    host.cut();
    host.boot();
    take_notes(&host, "check post pre start up");
    assert!(!host.is_active("fleet.service"));
}

fn a_secret_that_cannot_be_taken_is_refused_with_the_cause(lab: &Lab) {
    let host = lab.host("a");
    for (words, value, cause) in [
        ("word", &b"\n"[..], "is empty"),
        ("word", &[b'x'; 65537], "64 KiB"),
        ("word hunter2", b"x", "never an argument"),
        ("word=hunter2", b"x", "name a secret with"),
        ("../word", b"x", "name a secret with"),
        ("word --file absent", b"x", "cannot read absent"),
    ] {
        let refused = try_set(&host, words, value).failed().says(cause);
        assert!(!refused.stderr.contains("hunter2"));
    }
    assert!(!host.exists("/var/lib/fleet/secrets"));

    set(&host, "word", "echoed\n");
    start(&host, "app", "word", "");
    assert_eq!(value_in(&host, "app.service"), "echoed");
    let largest = "\\".repeat(65536);
    set(&host, "word", &largest);
    assert_eq!(value_in(&host, "app.service"), largest);

    let (run, binary) = (host.invocation_id("app.service"), b"\0\xff\n");
    try_set(&host, "word", binary).failed().says("is not text");
    assert_eq!(host.invocation_id("app.service"), run);
    host.put("file.service", format!("{SLEEPER}[X-Fleet]\nSecret=word\n"));
    host.run("fleetctl start file");
    assert_eq!(
        host.read_bytes("/run/credentials/file.service/word"),
        binary
    );
}
