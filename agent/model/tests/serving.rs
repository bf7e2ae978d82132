//! What the keys about ports, checks, forwarding and order refuse, and the record of `RunOnce=`.

use fleet_model::once::{Attempt, Outcome, Runs};
use fleet_model::{Content, Extras, Hash, UnitFile, ValidContent, WayIn, lint};

const DAEMON: &str = "[Service]\nExecStart=/bin/web\n";
const JOB: &str = "[Service]\nType=oneshot\nExecStart=/bin/job\n";
const SOCKET: &str = "[Socket]\nListenStream=80\n";

fn refusal(name: &str, settings: &str, lines: &str) -> Option<String> {
    let text = format!("{settings}[X-Fleet]\n{lines}\n");
    let content = Content {
        text: UnitFile::parse(text.as_bytes()).unwrap().text(),
        extras: Extras::default(),
    };
    ValidContent::new(&name.parse().unwrap(), content, WayIn::Apply).err()
}

#[track_caller]
fn refuses(name: &str, settings: &str, cases: &[(&str, &str)]) {
    for (lines, expected) in cases {
        let refusal = refusal(name, settings, lines).unwrap_or_default();
        assert!(refusal.contains(expected), "{lines}: {refusal:?}");
    }
}

#[test]
fn ordinary_uses_pass() {
    for (name, settings, lines) in [
        (
            "a.service",
            DAEMON,
            "Port=auto\nPort=admin:9090\nCheck=http /a%20b?c\nCheckPort=admin",
        ),
        (
            "a.service",
            DAEMON,
            "Check=exec /bin/sh -c 'a; b'\nCheckRestart=yes",
        ),
        (
            "a@.service",
            DAEMON,
            "Port=80%i\nCanary=1\nStartAfter=db@%i.service",
        ),
        ("a.service", JOB, "RunOnce=yes\nDiscover=db.service"),
        (
            "a.socket",
            SOCKET,
            "Port=80\nForwardTo=web@.service admin\nProxyProtocol=yes",
        ),
    ] {
        assert_eq!(refusal(name, settings, lines), None, "{lines}");
    }
}

#[test]
fn a_key_in_one_of_systemds_sections_draws_a_note() {
    let text = b"[Unit]\nConflicts=a\nStartAfter=b\n[Service]\nCheck=tcp\n[X-Other]\nPort=1\n";
    let notes = lint::line_notes("a.service", text);
    assert_eq!(
        Vec::from_iter(notes.iter().map(|it| it.line)),
        [Some(3), Some(5)]
    );
}

#[test]
fn a_malformed_value_is_refused_with_its_fix() {
    refuses(
        "a.service",
        DAEMON,
        &[
            ("Port=0", "from 1 to 65535"),
            ("Port=65536", "from 1 to 65535"),
            ("Port=80/udp", "from 1 to 65535"),
            ("Port=1st:80", "begin the name with a letter"),
            ("Port=a:80\nPort=b:80", "has this number"),
            ("Port=a-b:80\nPort=A_b:81", "has this name"),
            ("Port=80\nPort=auto", "give this one a name"),
            ("Port=80\nCheck=http healthz", "give one path"),
            ("Port=80\nCheck=http /a HTTP/1.0", "give one path"),
            ("Port=80\nCheck=tcp 80", "Check=tcp alone"),
            ("Check=exec", "give the command"),
            ("Check=exec a ; b", "one command"),
            ("Check=exec a | grep b", "no shell"),
            ("Check=exec a 'b", "quote is left open"),
            ("Check=exec +/bin/a", "prefixes"),
            ("Check=exec a\nCheckSec=0", "from 100ms"),
            ("StartAfter=db", "StartAfter"),
        ],
    );
}

#[test]
fn a_key_that_does_not_fit_its_unit_is_refused() {
    refuses(
        "a.service",
        DAEMON,
        &[
            ("Check=tcp", "add Port="),
            ("Port=80\nCheckSec=1", "no effect without Check="),
            ("Port=80\nCheck=tcp\nCheckPort=admin", "names no port"),
            ("ForwardTo=b.service", "only in a .socket"),
            ("ProxyProtocol=yes", "no effect without ForwardTo="),
            ("RunOnce=yes", "Type=oneshot"),
            ("Canary=1", "several copies"),
        ],
    );
    refuses(
        "a.service",
        JOB,
        &[
            ("Port=80", "keeps running"),
            ("RunOnce=yes\nGlobal=true", "Global"),
        ],
    );
    refuses(
        "a.socket",
        SOCKET,
        &[
            ("Port=auto", "cannot be auto"),
            ("ForwardTo=a.socket", "names this socket"),
        ],
    );
    for (more, expected) in [
        ("Accept=yes", "remove Service="),
        ("ListenDatagram=53", "streams only"),
    ] {
        refuses(
            "a.socket",
            &format!("{SOCKET}{more}\n"),
            &[("ForwardTo=b.service", expected)],
        );
    }
    let retried = format!("{JOB}Restart=on-failure\n");
    refuses("a.service", &retried, &[("RunOnce=yes", "remove Restart=")]);
    let long = format!("{}.service", "a".repeat(240));
    refuses(&long, DAEMON, &[("Port=80", "at most 240 bytes")]);
}

fn attempt(token: u64, outcome: Outcome) -> Attempt {
    Attempt {
        version: Hash::of(b"v1"),
        start: 1,
        token,
        machine: None,
        outcome,
    }
}

#[test]
fn only_its_own_machine_ends_a_claim_and_nothing_undoes_a_success() {
    let machine = "m1".parse().unwrap();
    let with = |runs: &Runs, token, outcome, is_asked| {
        runs.with(&attempt(token, outcome), &machine, is_asked)
    };
    assert_eq!(with(&Runs::default(), 1, Outcome::Claimed, false), None);
    let claimed = with(&Runs::default(), 1, Outcome::Claimed, true).unwrap();
    let other = "m2".parse().unwrap();
    assert_eq!(claimed.with(&attempt(2, Outcome::Done), &other, true), None);
    assert_eq!(
        with(&claimed, 1, Outcome::NotRun, false),
        Some(Runs::default())
    );

    let done = with(&claimed, 1, Outcome::Done, false).unwrap();
    assert_eq!(with(&done, 1, Outcome::Unknown, true), None);
    assert_eq!(with(&done, 2, Outcome::Claimed, true), None);
}

#[test]
fn a_restored_claim_gives_way_to_the_outcome_of_a_later_attempt() {
    let (m1, m2) = ("m1".parse().unwrap(), "m2".parse().unwrap());
    let claim = attempt(5, Outcome::Claimed);
    let restored = Runs::default().with(&claim, &m1, true).unwrap();
    let takes = |token, start, outcome, machine| {
        let later = Attempt {
            start,
            ..attempt(token, outcome)
        };
        assert_eq!(restored.with(&later, machine, false), None);
        restored.with(&later, machine, true).is_some()
    };
    assert!(takes(6, 2, Outcome::Done, &m2) && takes(6, 2, Outcome::Unknown, &m2));
    assert!(takes(6, 1, Outcome::Done, &m1) && !takes(6, 1, Outcome::Unknown, &m1));
    assert!(!takes(6, 2, Outcome::NotRun, &m1));
    assert!(!takes(Attempt::UNCLAIMED, 2, Outcome::Done, &m1));
}
