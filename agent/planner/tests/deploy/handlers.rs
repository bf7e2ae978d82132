//! Which units of a directory `apply` only loads.

use crate::rig::Rig;
use fleet_model::State;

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
            true,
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
