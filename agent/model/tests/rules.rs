//! `[X-Fleet]`: what each key means, and which combinations are refused.

use fleet_model::{Content, Failover, Glob, Peer, Rules, UnitFile, UnitName};

fn file(lines: &str) -> UnitFile {
    UnitFile::parse(format!("[X-Fleet]\n{lines}").as_bytes()).unwrap()
}

fn name(text: &str) -> UnitName {
    text.parse().unwrap()
}

fn rules(lines: &str) -> Rules {
    Rules::of(&name("web@1.service"), &file(lines))
}

#[test]
fn aliases_merge_and_specifiers_expand() {
    let found = rules(
        "X-ConditionMachineOf=db*\nMachineOf=\"a@%i.service\" \\\n\t\"%N.socket\"\n\
         Conflicts=%p@*.service  b.service\nX-Conflicts=x-%n\nReplaces=c d",
    );
    let peers = [
        Peer::Unit(name("a@1.service")),
        Peer::Unit(name("web@1.socket")),
        Peer::Matching(Glob::new("db*")),
    ];
    assert_eq!(found.peers, peers);
    assert_eq!(
        found.conflicts,
        ["web@*.service", "b.service", "x-web@1.service"].map(Glob::new)
    );
    assert_eq!(found.replaces, [Glob::new("c d")]);
    assert!(found.peers[2].matches(&name("db1.service")));
    assert!(
        found.conflicts_with(&name("web@2.service")) && !found.conflicts_with(&name("a.service"))
    );
    assert!(rules("Replaces=old*").replaces(&name("old.service")));
}

#[test]
fn the_first_machine_id_counts_whole_or_by_eight_characters() {
    let id = "0123456789abcdef".parse().unwrap();
    for (lines, allowed) in [
        ("", true),
        ("MachineID=0123456789abcdef", true),
        ("X-ConditionMachineBootID=01234567", true),
        ("MachineID=012345678", false),
        ("MachineID=", false),
        ("MachineID=other\nMachineID=01234567", false),
        ("X-ConditionMachineID=other\nMachineID=01234567", true),
    ] {
        assert_eq!(rules(lines).names_machine(&id), allowed, "{lines}");
    }
}

#[test]
fn a_unit_that_is_tied_to_its_machine_does_not_fail_over() {
    for (lines, global, failover) in [
        ("", false, Failover::Yes),
        ("Global=no\nGlobal=T", true, Failover::No),
        ("Global=y", false, Failover::Yes),
        ("MachineID=a", false, Failover::No),
        ("Failover=false", false, Failover::No),
        ("Global=true\nFailover=fenced", true, Failover::Fenced),
    ] {
        let found = rules(lines);
        assert_eq!(
            (found.global, found.failover),
            (global, failover),
            "{lines}"
        );
    }
}

#[test]
fn metadata_is_any_value_of_a_key_and_all_of_the_rest() {
    let machine = [
        ("role", "web"),
        ("cores", "16"),
        ("load", "0.5"),
        ("rack", "b2"),
    ];
    let machine = machine
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into();
    for (items, unmet) in [
        (r#""role=db" "cores=16" "role=web""#, None),
        (
            r#""role=db" "cores=8" "role=mail""#,
            Some("role=db or role=mail"),
        ),
        (r#""role=web" "disk=ssd""#, Some("disk=ssd")),
        ("cores=16.0", Some("cores=16.0")),
        (
            r#""cores>9" "cores<=16" "cores >= 16" "load<1" "rack>a9""#,
            None,
        ),
        (r#""cores>=8" "cores<16""#, Some("cores<16")),
        (r#""role!=db" "disk!=ssd""#, None),
        (r#""role!=db" "role!=web""#, Some("role!=web")),
        ("disk<1", Some("disk<1")),
        ("malformed", None),
    ] {
        let found = rules(&format!("MachineMetadata={items}")).metadata;
        assert_eq!(found.unmet(&machine), unmet, "{items}");
    }
}

#[test]
fn validation_names_the_first_fault() {
    let peers = |count| -> String {
        (0..count)
            .map(|n| format!("MachineOf={n}.service\n"))
            .collect()
    };
    let validate = |lines: &str| Rules::validate(&name("web@1.service"), &file(lines));
    for (lines, message) in [
        (
            "MachineOf=a.service\nConflicts=a*\nGlobal=1",
            r#"unresolvable requirements: peer "a.service" matches conflict "a*""#,
        ),
        (
            "MachineOf=a.service\nReplaces=a*",
            r#"unresolvable requirements: peer "a.service" matches replace "a*""#,
        ),
        (
            "MachineID=m\nMachineOf=a\nConflicts=b",
            "MachineID cannot be used with Peers",
        ),
        (
            "MachineID=m\nConflicts=b\nGlobal=1",
            "MachineID cannot be used with Conflicts",
        ),
        (
            "MachineID=m\nGlobal=1",
            "MachineID cannot be used with Global",
        ),
        (
            "MachineID=m\nReplaces=b",
            "MachineID cannot be used with Replaces",
        ),
        ("Global=1\nMachineOf=a", "Global cannot be used with Peers"),
        (
            "Global=1\nReplaces=a",
            "Global cannot be used with Replaces",
        ),
        (
            "Conflicts=a\nReplaces=b",
            "Conflicts cannot be used with Replaces",
        ),
        (
            "MachineMetadata=a=1 b=2",
            r#"malformed MachineMetadata item "a=1 b=2""#,
        ),
        ("MachineMetadata=a", "malformed"),
        ("MachineMetadata=a>=", "malformed"),
        ("MachineMetadata==1", "malformed"),
        ("MachineMetadata=a>1 b<2", "malformed"),
        ("Failover=maybe", r#"invalid Failover value "maybe""#),
        (
            "Failover=yes\nGlobal=1",
            "Failover=yes cannot be used with Global",
        ),
        (
            "Failover=yes\nMachineID=m",
            "Failover=yes cannot be used with MachineID",
        ),
        (&peers(64), "MachineOf names 64 units"),
        (
            &format!("Conflicts={}", "%n".repeat(30_000)),
            "with its specifiers expanded",
        ),
    ] {
        let error = validate(lines).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
    for lines in [
        "Global=1\nConflicts=a\nMachineMetadata=a=1",
        "Global=no\nMachineOf=a",
        &peers(63),
    ] {
        assert_eq!(validate(lines), Ok(()));
    }
}

#[test]
fn a_template_is_not_judged_by_its_empty_instance() {
    let by_instance = file("MachineMetadata=host=%i");
    assert_eq!(Rules::validate(&name("web@.service"), &by_instance), Ok(()));
    assert!(Rules::validate(&name("web.service"), &by_instance).is_err());
}

#[test]
fn unknown_keys_are_listed_once() {
    let found = Rules::unknown_keys(&file(
        "X-MachineOf=a\nX-Conflicts=b\nglobal=1\nglobal=0\n[Unit]\nAfter=c",
    ));
    assert_eq!(found, ["X-MachineOf", "global"]);
}

#[test]
fn rules_that_would_be_slow_to_check_are_refused() {
    let check = |lines: &str| Rules::validate(&name("web.service"), &file(lines));
    let words = |count| format!("Conflicts={}\n", "x* ".repeat(count));
    let peer = |n| format!("MachineOf={}{n}.service\n", "a".repeat(200));
    let peers: String = (0..63).map(peer).collect();
    for lines in [words(7000), words(1000), peers.clone() + &words(20)] {
        assert_eq!(check(&lines), Ok(()));
    }
    for lines in [words(9000), peers + &words(1000)] {
        assert_eq!(check(&lines), Err(fleet_model::RulesError::TooIntricate));
    }
}

#[test]
fn an_escaped_name_works_in_every_rule_once_the_unit_is_sent() {
    let (own, other) = (
        r"spare@eu\x2dwest.service",
        name(r"main@eu\x2dwest.service"),
    );
    let holds = |unit: &str, content: &Content| {
        let rules = Rules::of(&name(unit), &content.file());
        let follows = rules.peers.iter().any(|peer| peer.matches(&other));
        follows || rules.conflicts_with(&other) || rules.replaces(&other)
    };
    for (unit, line) in [
        (own, "Conflicts=main@%i.service"),
        (own, "Replaces=main@%i.service"),
        (own, "MachineOf=m*@%i.service"),
        ("a.service", r"X-Conflicts=main@eu\x2dwest.service"),
        ("a.service", r"MachineOf=*@eu\x2d*"),
    ] {
        let (text, extras) = (file(line).text(), Default::default());
        let stored = Content { text, extras };
        // An upgrade alone must move nothing.
        assert!(!holds(unit, &stored), "{line}");
        let sent = stored.clone().checked(&name(unit)).unwrap();
        assert!(holds(unit, &sent), "{line}");
        assert_eq!(sent.version(), stored.version());
        let extras = stored.extras.for_instance(r"eu\x2dwest");
        assert!(holds(own, &Content { extras, ..stored }), "{line}");
    }
}
