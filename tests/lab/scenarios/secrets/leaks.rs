//! Searches every place that must not have a value.

use super::{SLEEPER, set, try_set, user_of};
use fleet_lab::{Cluster, Lab, scenarios};
use std::collections::BTreeSet;

scenarios![
    #[main]
    no_secret_is_shown_or_stored_in_the_clear,
];

const VALUES: [&str; 2] = ["the-first-value-0f3a9c1e", "the-second-value-7b2d4e8a"];
/// It is shipped by `File=`, which hides nothing, and shows that the search can find a value.
const DECOY: &str = "the-decoy-value-5c6e1d9b";

/// What fleetctl can say, and so what the routes answer.
const QUESTIONS: &str = "fleetctl secret list -o json; fleetctl cat -o json web@1; fleetctl events; \
    fleetctl history -o json web@.service; fleetctl explain -o json web@1; fleetctl health -o json; \
    fleetctl list-units -o json; fleetctl list-unit-files -o json; fleetctl apply --dry-run d";
/// A process that is soon over would be missed in `/proc`.
const SPY: &str = "#!/bin/sh\necho \"$@\" $(env) >>/var/lib/fleet/arguments\n\
                   exec /usr/bin/systemd-creds \"$@\"\n";

/// The value as it is, in hex, and in base64 at each of the three offsets that it may have.
fn forms(cluster: &Cluster, value: &str) -> Vec<String> {
    let hex = String::from_iter(value.bytes().map(|it| format!("{it:02x}")));
    let base64 = (0..3).map(|skipped| {
        let job = cluster.hosts[0].spawn_with_input(
            "base64",
            &value[skipped..][..(value.len() - skipped) / 3 * 3],
        );
        job.wait().succeeded().text()
    });
    [value.into(), hex.to_uppercase(), hex]
        .into_iter()
        .chain(base64)
        .collect()
}

/// Each place with its text, or with those of the `forms` that it has.
fn places(cluster: &Cluster, forms: &[String], said: &str) -> Vec<(&'static str, String)> {
    let mut found = Vec::new();
    let mut search = |place: &'static str, text: &str| {
        assert!(!text.is_empty(), "nothing was read of {place}");
        found.push((place, text.to_owned()));
    };
    let a = &cluster.hosts[0];
    search("output", &format!("{said}{}", a.run(QUESTIONS).stdout));
    search("export", &a.run("fleetctl export").stdout);
    // Beside the snapshot is the member's folder, whose log also has all that was overwritten.
    let folder = cluster
        .etcd
        .save()
        .with_file_name(cluster.etcd.member(0).ip());
    for files in ["member/wal", "member/snap"].map(|it| folder.join(it).read_dir()) {
        for file in files.expect("etcd has the folder").flatten() {
            let grep = std::process::Command::new("grep")
                .args(["-aoF", &forms.join("\n")])
                .arg(file.path())
                .output();
            let hits = grep.expect("grep runs").stdout;
            search("etcd", &format!("hits: {}", String::from_utf8_lossy(&hits)));
        }
    }
    for host in &cluster.hosts {
        search(
            "journal",
            &host.out("journalctl --all -o export | tr -cd '[:print:]'"),
        );
        search(
            "systemctl",
            &host.out("systemctl show '*.service'; systemctl cat 'web*'"),
        );
        search("arguments", &host.out("cat /proc/[0-9]*/cmdline"));
        search("arguments", &host.read("/var/lib/fleet/arguments"));
        let grep = "grep -raoF -f - -D skip --exclude-dir=credentials /etc /run /tmp /var /dev/shm";
        let hits = host.spawn_with_input(grep, forms.join("\n")).wait().stdout;
        search("files", &format!("hits: {hits}"));
    }
    found
}

fn no_secret_is_shown_or_stored_in_the_clear(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 2, |host| {
        host.put_executable("/usr/local/bin/systemd-creds", SPY);
        "verbosity=2\n".into()
    });
    let [a, b] = cluster.hosts();
    let rules = "Instances=2\nSecret=word\nCheck=exec true";
    a.put("d/web@.service", user_of("word", rules))
        .put(
            "d/decoy.service",
            format!("{SLEEPER}[X-Fleet]\nReadySec=0\nFile=decoy\n"),
        )
        .put("d/decoy", DECOY);
    let outputs = [
        set(a, "word --debug", VALUES[0]),
        a.run("fleetctl apply d"),
        set(b, "word --debug", VALUES[1]),
        try_set(a, "word", [VALUES[1].as_bytes(), b"\xff"].concat()).failed(),
        set(a, "word", VALUES[1]),
    ];
    let said = String::from_iter(outputs.map(|it| it.stdout + &it.stderr));
    a.wait_for("fleetctl health");

    // The last is how every private key of age begins.
    let values = [DECOY, VALUES[0], VALUES[1], "AGE-SECRET-KEY-1"];
    let forms = values.map(|it| forms(&cluster, it));
    let places = places(&cluster, &forms.concat(), &said);
    let found = forms.map(|forms| {
        let has_it = |(_, text): &&(_, String)| forms.iter().any(|it| text.contains(it));
        let places = places.iter().filter(has_it).map(|(place, _)| *place);
        Vec::from_iter(BTreeSet::from_iter(places)).join(" ")
    });
    assert_eq!(found, ["etcd export files", "", "", ""], "{values:?}");
}
