//! Which units of a directory `apply` only loads.

use crate::rig::{Rig, name};
use fleet_model::{Rules, State, TRIGGER_DROP_IN, Unit, UnitFile, UnitText};

const JOB: &str = "[Service]\nType=oneshot\nExecStart=/job\n";
const DAEMON: &str = "[Service]\nExecStart=/daemon\n";

fn with(base: &str, line: &str) -> String {
    format!("[Unit]\n{line}\n{base}")
}

fn loaded(rig: &Rig) -> Vec<&str> {
    let units = rig
        .units
        .iter()
        .filter(|(_, it)| it.desired == State::Loaded);
    units.map(|(name, _)| name.as_str()).collect()
}

#[test]
fn a_oneshot_is_only_loaded_if_it_is_nothing_but_a_handler() {
    let names = "OnFailure=b.service";
    for (a, b, expected) in [
        (with(DAEMON, names), JOB.into(), true),
        (with(JOB, "OnSuccess=b.service"), with(JOB, names), true),
        (
            with(DAEMON, names),
            with(JOB, "[Install]\nWantedBy=multi-user.target"),
            false,
        ),
        (
            with(DAEMON, names),
            with(JOB, "[Install]\nWantedBy=a.service"),
            false,
        ),
        (
            with(DAEMON, "OnFailure=b.service\nWants=b.service"),
            JOB.into(),
            false,
        ),
        (
            with(DAEMON, names),
            with(JOB, "[Install]\nWantedBy=%H.target"),
            false,
        ),
        (with(DAEMON, names), DAEMON.into(), false),
        (with(JOB, names), with(JOB, "OnSuccess=a.service"), false),
    ] {
        let mut rig = Rig::new(1);
        rig.apply(&[("a.service", a.clone()), ("b.service", b.clone())]);
        assert_eq!(
            loaded(&rig),
            Vec::from_iter(expected.then_some("b.service")),
            "{a}{b}"
        );
    }
}

#[test]
fn a_job_of_a_timers_target_is_only_loaded_unless_a_boot_wants_it() {
    for (install, is_loaded) in [
        ("WantedBy=a.target", true),
        ("WantedBy=a.target multi-user.target", false),
        ("WantedBy=a.target\nUpheldBy=multi-user.target", false),
        (
            "WantedBy=multi-user.target\nWantedBy=\nWantedBy=a.target",
            true,
        ),
    ] {
        let mut rig = Rig::new(1);
        rig.apply(&[
            (
                "a.timer",
                "[Timer]\nOnCalendar=daily\nUnit=a.target\n".to_owned(),
            ),
            ("a.target", with("", "StopWhenUnneeded=yes")),
            ("b.service", format!("{JOB}[Install]\n{install}\n")),
        ]);
        assert_eq!(loaded(&rig).contains(&"b.service"), is_loaded, "{install}");
    }
}

#[test]
fn a_timer_that_was_on_one_machine_beside_a_global_service_stays_there() {
    let timer = |tie: &str| ("a.timer", format!("[Timer]\nOnCalendar=daily\n{tie}"));
    let service = ("a.service", format!("{JOB}[X-Fleet]\nGlobal=true\n"));
    let is_global = |rig: &Rig| {
        let timer = name("a.timer");
        Rules::of(&timer, &rig.units[&timer].file()).global
    };
    let mut rig = Rig::new(2);
    rig.apply(&[timer(""), service.clone()]);
    assert!(is_global(&rig) && rig.warnings.is_empty());

    // As release 2.0.0 stored it.
    let tie = UnitText::stored("[X-Fleet]\nMachineOf=a.service\n");
    let stored = rig.units.get_mut(&name("a.timer")).unwrap();
    stored.extras.drop_ins.insert(TRIGGER_DROP_IN.into(), tie);
    let before = stored.version();
    rig.apply(&[timer(""), service.clone()]);
    assert_eq!(rig.units[&name("a.timer")].version(), before);
    assert_eq!(rig.warnings.len(), 1);

    rig.apply(&[timer("[X-Fleet]\nGlobal=true"), service]);
    assert!(is_global(&rig));
}

#[test]
fn a_handler_does_not_run_when_its_last_user_is_removed() {
    let mut rig = Rig::new(1);
    let handlers = [
        ("b.service", JOB.to_owned()),
        ("c@.service", JOB.to_owned()),
    ];
    let user = (
        "a@.service",
        with(DAEMON, "OnFailure=b.service c@%n.service"),
    );
    rig.apply(&[&handlers[..], &[user]].concat());
    assert_eq!(loaded(&rig), ["b.service", "c@.service"]);
    rig.apply(&handlers);
    assert_eq!(loaded(&rig), ["b.service"]);
}

#[test]
fn a_prune_spares_the_companions_of_an_outgoing_version() {
    let mut rig = Rig::new(1);
    let user = with(DAEMON, "OnFailure=b@%n.service") + "Slice=c.slice\n";
    rig.apply(&[
        ("a.service", user),
        ("b@.service", JOB.into()),
        ("c.slice", "[Slice]\nTasksMax=9".into()),
    ]);
    rig.run(10);
    rig.apply(&[("a.service", DAEMON.into())]);
    assert_eq!(rig.units.len(), 3);
}

#[test]
fn a_mount_is_loaded_beside_its_automount_and_launched_without_it() {
    let mut rig = Rig::new(2);
    let mount = ("srv.mount", "[Mount]\nWhere=/srv".to_owned());
    rig.apply(&[
        mount.clone(),
        ("srv.automount", "[Automount]\nWhere=/srv".into()),
    ]);
    rig.run(2);
    let machines = Vec::from_iter(
        rig.units
            .keys()
            .map(|it| &rig.cluster.plan(it).unwrap().machines),
    );
    assert_eq!(
        (loaded(&rig), machines[0]),
        (vec!["srv.mount"], machines[1])
    );
    rig.apply(&[mount]);
    assert_eq!(loaded(&rig), [""; 0]);
}

fn set_state(rig: &mut Rig, unit: &str, state: State) {
    let unit = rig.units.get_mut(&name(unit)).unwrap();
    *unit = unit.set(&unit.text, state, unit.serial);
}

#[test]
fn what_the_previous_release_launched_stays_so_until_it_is_stopped() {
    let remains = format!("{JOB}RemainAfterExit=yes\n");
    let user = || ("a.service", with(DAEMON, "OnFailure=b.service"));
    let automount = ("srv.automount", "[Automount]\nWhere=/srv".to_owned());
    for files in [
        [automount, ("srv.mount", "[Mount]\nWhere=/srv".into())],
        [user(), ("b.service", remains)],
        [user(), ("b.service", JOB.into())],
    ] {
        let (mut rig, kept) = (Rig::new(2), files[1].0);
        for (unit, text) in &files {
            let text = UnitFile::parse(text.as_bytes()).unwrap().text();
            let mut record = Unit::new(text, State::Launched, 0);
            record.book.owner = Some("app".into());
            rig.units.insert(name(unit), record);
        }
        let before = rig.units.clone();
        rig.apply(&files);
        assert_eq!(rig.units, before);
        let advice = format!("`fleetctl stop {kept}`");
        assert!(matches!(&rig.warnings[..], [it] if it.contains(&advice)));

        set_state(&mut rig, kept, State::Loaded);
        rig.apply(&files);
        assert_eq!((loaded(&rig), rig.warnings.len()), (vec![kept], 0));
    }
}

#[test]
fn a_handler_that_was_started_by_hand_is_only_loaded_again() {
    let files = [
        ("a.service", with(DAEMON, "OnFailure=b.service")),
        ("b.service", JOB.into()),
    ];
    let mut rig = Rig::new(1);
    rig.apply(&files);
    set_state(&mut rig, "b.service", State::Launched);
    rig.apply(&files);
    assert_eq!(loaded(&rig), ["b.service"]);
}

#[test]
fn a_new_automount_takes_over_its_mount_and_a_start_by_hand_keeps_their_tie() {
    let files = [
        ("srv.mount", "[Mount]\nWhere=/srv".to_owned()),
        ("srv.automount", "[Automount]\nWhere=/srv".into()),
    ];
    let mut rig = Rig::new(1);
    rig.apply(&files[..1]);
    rig.apply(&files);
    assert_eq!(loaded(&rig), ["srv.mount"]);

    set_state(&mut rig, "srv.mount", State::Launched);
    let before = rig.units.clone();
    rig.apply(&files);
    assert_eq!(rig.units, before);
}
