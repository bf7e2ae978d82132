//! The dependencies and links that a unit's text declares.

use fleet_model::{Link, UnitFile, UnitName, Wiring};

fn name(text: &str) -> UnitName {
    text.parse().unwrap()
}

fn wiring(unit: &str, text: &str) -> Wiring {
    Wiring::of(&name(unit), &UnitFile::parse(text.as_bytes()).unwrap())
}

#[test]
fn dependencies_are_sorted_by_their_effect() {
    let found = wiring(
        "my-web@1.service",
        "[Unit]\nRequires=a@%i.service \\\n# not.service\n  b@.service %H.service nonsense %n\nRequires=\n\
         BindTo=%j.service\nWants=%p.target\nUpholds=%N.socket\nPartOf=c.target\nAfter=d.service",
    );
    assert_eq!(
        found.requires,
        ["a@1.service", "b@1.service", "web.service"].map(name)
    );
    assert_eq!(found.bound_to, [name("web.service")]);
    assert_eq!(
        (&found.before, &found.after),
        (&vec![], &vec![name("d.service")])
    );
    assert_eq!(found.wants, ["my-web.target", "my-web@1.socket"].map(name));
    assert_eq!(
        found.stops_with,
        ["a@1.service", "b@1.service", "c.target", "web.service"].map(name)
    );
}

#[test]
fn a_trigger_requires_its_unit_but_does_not_stop_with_it() {
    for (unit, text, triggered) in [
        (
            "a@1.timer",
            "[Timer]\nOnCalendar=daily",
            Some("a@1.service"),
        ),
        ("a.path", "[Path]\nUnit=b.target", Some("b.target")),
        (
            "a.socket",
            "[Socket]\nAccept=no\nService=b.service",
            Some("b.service"),
        ),
        ("a.socket", "[Socket]\nAccept=yes", Some("a@.service")),
        (
            "srv.automount",
            "[Automount]\nWhere=/srv",
            Some("srv.mount"),
        ),
        ("a@.timer", "[Timer]\nOnCalendar=daily", None),
    ] {
        let found = wiring(unit, text);
        assert_eq!(
            found.requires,
            Vec::from_iter(triggered.map(name)),
            "{text}"
        );
        assert_eq!(found.stops_with, []);
    }
}

#[test]
fn install_links_leave_out_boot_targets_and_impossible_aliases() {
    let found = wiring(
        "a@1.service",
        "[Install]\nWantedBy=reset.target\nWantedBy=\nWantedBy=multi-user.target app@.target\n\
         RequiredBy=b@%i.service\nUpheldBy=c.target\nAlias=d@.service d@2.service d.service d@1.socket",
    );
    assert_eq!(
        found.links,
        [
            Link::WantedBy(name("app@1.target")),
            Link::RequiredBy(name("b@1.service")),
            Link::UpheldBy(name("c.target")),
            Link::Alias(name("d@1.service")),
        ]
    );
}

#[test]
fn a_daemon_is_a_service_whose_start_proves_nothing() {
    for (lines, is_daemon) in [
        ("ExecStart=/a", true),
        ("ExecStart=/a\nType=oneshot\nType=exec", true),
        ("ExecStart=/a\nType=notify", false),
        ("ExecStart=/a\nBusName=a.b", false),
        ("ExecStop=/a\nRemainAfterExit=yes", false),
    ] {
        assert_eq!(
            wiring("a.service", &format!("[Service]\n{lines}")).is_daemon,
            is_daemon,
            "{lines}"
        );
    }
    assert!(!wiring("a.timer", "[Service]\nExecStart=/a").is_daemon);
}

#[test]
fn a_unit_lies_in_its_slice_and_in_those_around_it() {
    for (unit, text, slices) in [
        ("a.service", "[Service]\nUser=a", &[][..]),
        (
            "a.service",
            "[Service]\nSlice=x-%p.slice",
            &["x-a.slice", "x.slice"],
        ),
        ("a.socket", "[Socket]\nSlice=x.slice\nSlice=", &[]),
        (
            "a-b@1.service",
            "[Service]\nUser=a",
            &[r"system-a\x2db.slice", "system.slice"],
        ),
        ("x-y.slice", "[Slice]\nTasksMax=1", &["x.slice"]),
    ] {
        let slices = Vec::from_iter(slices.iter().map(|it| name(it)));
        assert_eq!(wiring(unit, text).slices, slices, "{unit}: {text}");
    }
}

#[test]
fn handlers_are_no_dependencies() {
    let found = wiring(
        "a.service",
        "[Unit]\nOnFailure=alert@%n.service\nOnSuccess=b.service",
    );
    assert_eq!(
        found.handlers,
        ["alert@a.service.service", "b.service"].map(name)
    );
    assert_eq!((found.requires, found.wants), (vec![], vec![]));
}

#[test]
fn a_handler_whose_instance_only_systemd_knows_is_its_template() {
    let found = wiring(
        "web.service",
        "[Unit]\nOnFailure=alert@%n.service page@%H.service %H.service\nOnSuccess=%n",
    );
    let handlers = ["alert@web.service.service", "page@.service"];
    assert_eq!(found.handlers, handlers.map(name));
}

#[test]
fn a_unit_needs_the_mounts_over_its_paths() {
    for (unit, text, mounts) in [
        (
            "a.service",
            "[Unit]\nRequiresMountsFor=/a//b/ \"/c d\"",
            r"a-b a c\x20d",
        ),
        ("a@x-y.service", "[Service]\nWorkingDirectory=/%I", "x-y x"),
        ("a@x-y.service", "[Service]\nRootDirectory=/%i", r"x\x2dy"),
        ("a.service", "[Service]\nWorkingDirectory=/srv/a%H/b", "srv"),
        ("a.service", "[Service]\nWorkingDirectory=-/srv", ""),
        (
            "a.service",
            "[Service]\nStateDirectory=%N:b",
            "var-lib-a var-lib var",
        ),
        ("a.service", "[Service]\nPrivateTmp=yes", "var-tmp var"),
        (
            "a.socket",
            "[Socket]\nListenStream=80\nListenFIFO=%t/a",
            "run-a run",
        ),
        ("a.path", "[Path]\nPathExists=/.in/.a", r"\x2ein-.a \x2ein"),
        (
            r"a\x2db-c.mount",
            "[Mount]\nWhat=/d\nWhere=/a-b/c",
            r"a\x2db d",
        ),
    ] {
        let found = wiring(unit, text).mounts;
        let stems: Vec<_> = found.iter().map(UnitName::stem).collect();
        assert_eq!(stems.join(" "), mounts, "{text}");
    }
}
