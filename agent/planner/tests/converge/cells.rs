//! Each cell of the table of changes: what systemd is asked to do, in order.
//!
//! The unit under test is `u.TYPE`. A trigger's unit is `a.TYPE`, and is running. Any other has a
//! running dependent, `own.service`, which is the machine's. A job is in mid-run.

use crate::rig::{Rig, name};
use fleet_model::{Assignment, Cause, State};

const DAEMON: &str = "[Service]\nExecStart=/bin/a\nRestart=always";

struct Scene {
    rig: Rig,
    unit: &'static str,
    text: String,
    triggered: Option<&'static str>,
}

impl Scene {
    /// The unit is not here yet.
    fn before(kind: &str) -> Self {
        let (unit, text, triggered) = match kind {
            "service" => ("u.service", "[Service]\nExecStart=/bin/a", None),
            "job" => ("u.service", "[Service]\nType=oneshot", None),
            "socket" => ("u.socket", "[Socket]\nService=a.service", Some("a.service")),
            "timer" => ("u.timer", "[Timer]\nUnit=a.service", Some("a.service")),
            "path" => ("u.path", "[Path]\nUnit=a.service", Some("a.service")),
            "automount" => ("u.automount", "[Automount]\nWhere=/u", Some("u.mount")),
            "mount" => ("u.mount", "[Mount]\nWhere=/u", None),
            "slice" => ("u.slice", "[Slice]\nTasksMax=1", None),
            "target" => ("u.target", "[Unit]\nDescription=a", None),
            other => panic!("no scene for a {other}"),
        };
        let mut rig = Rig::default();
        match triggered {
            Some(other) => rig.send(other, DAEMON, |it| it.unit.desired = State::Loaded),
            None => drop(rig.machine.dependents.insert(name(unit), name("own"))),
        }
        rig.pass(100);
        rig.activate(triggered.unwrap_or("own"));
        rig.pass(100);
        Self {
            rig,
            unit,
            text: text.to_owned(),
            triggered,
        }
    }

    fn running(kind: &str) -> Self {
        let mut scene = Self::before(kind);
        scene.send("", |_| {});
        scene.outcome();
        match (kind, scene.triggered) {
            ("job", _) => scene.rig.begin_job(scene.unit),
            (_, Some(other)) => scene.rig.activate(other),
            _ => {}
        }
        scene.rig.pass(100);
        scene
    }

    fn send(&mut self, more: &str, change: impl FnOnce(&mut Assignment)) {
        let text = format!("{}\n{more}\n", self.text);
        self.rig.send(self.unit, &text, change);
    }

    fn withdraw(mut self, cause: Cause) -> String {
        for unit in self.triggered.into_iter().chain([self.unit]) {
            (self.rig).edit(unit, |it| it.withdrawn = Some(cause.clone()));
        }
        let outcome = self.outcome();
        assert!(self.rig.has_released(self.unit) && self.rig.machine.snapshot.is_empty());
        outcome
    }

    fn outcome(&mut self) -> String {
        self.rig.pass(60_000);
        let status = self.rig.last().report.units.get(&name(self.unit));
        if status.is_some_and(|it| it.finish.is_some()) {
            self.rig.machine.log.push("the run ends".into());
            self.rig.end_job(self.unit);
            self.rig.pass(60_000);
        }
        assert!(!self.rig.driver.is_busy(), "{:?}", self.rig.last());
        self.rig.actions().replace(self.unit, "it")
    }
}

fn add(kind: &str) -> String {
    let mut scene = Scene::before(kind);
    scene.send("", |it| it.last_run = Some(1));
    scene.outcome()
}

/// The new line is in the section of the unit's type, unless it opens another.
fn update(kind: &str, line: &str) -> String {
    let mut scene = Scene::running(kind);
    scene.send(line, |it| it.unit.stop = it.unit.start);
    scene.outcome()
}

fn stop(kind: &str) -> String {
    let mut scene = Scene::running(kind);
    scene.rig.edit(scene.unit, |it| {
        (it.unit.desired, it.unit.stop) = (State::Loaded, it.unit.start + 1);
    });
    scene.outcome()
}

macro_rules! cells {
    ($($kind:ident { $($cell:ident: $expected:literal,)* })*) => {$(
        mod $kind {
            use super::*;
            $(
                #[test]
                fn $cell() {
                    assert_eq!(act(stringify!($kind), stringify!($cell)), $expected);
                }
            )*
        }
    )*};
}

fn act(kind: &str, cell: &str) -> String {
    match cell {
        "add" => add(kind),
        "update" => update(kind, "B=2"),
        "update_of_its_description" => update(kind, "[Unit]\nDescription=b"),
        "stop" => stop(kind),
        "move_away" => Scene::running(kind).withdraw(Cause::Drained),
        "remove" => Scene::running(kind).withdraw(Cause::Destroyed),
        other => panic!("no cell is called {other}"),
    }
}

// A start of a unit that is up only pulls in what its new version wants.
cells! {
    service {
        add: "start it",
        update: "stop it, start it, start own.service",
        update_of_its_description: "stop it, start it, start own.service",
        stop: "stop it",
        move_away: "stop it",
        remove: "stop it",
    }
    job {
        add: "start it",
        update: "the run ends, start it",
        stop: "stop it",
        move_away: "the run ends",
        remove: "stop it",
    }
    socket {
        add: "defer a.service, stop a.service, start it, resume a.service",
        update: "stop it, defer a.service, stop a.service, start it, resume a.service",
        update_of_its_description: "start it",
        stop: "stop it",
        move_away: "stop it, stop a.service",
        remove: "stop it, stop a.service",
    }
    timer {
        add: "stamp it, start it",
        update: "stop it, start it",
        update_of_its_description: "start it",
        stop: "stop it",
        move_away: "stop it, stop a.service",
        remove: "stop it, stop a.service",
    }
    path {
        add: "start it",
        update: "stop it, start it",
        update_of_its_description: "start it",
        stop: "stop it",
        move_away: "stop it, stop a.service",
        remove: "stop it, stop a.service",
    }
    automount {
        add: "defer u.mount, stop u.mount, start it, resume u.mount",
        update: "stop it, defer u.mount, stop u.mount, start it, resume u.mount",
        update_of_its_description: "start it",
        stop: "stop it",
        move_away: "stop it, stop u.mount",
        remove: "stop it, stop u.mount",
    }
    mount {
        add: "start it",
        update: "stop it, start it, start own.service",
        update_of_its_description: "start it",
        stop: "stop it",
        move_away: "stop it",
        remove: "stop it",
    }
    slice {
        add: "start it",
        update: "start it",
        stop: "stop it",
        move_away: "",
        remove: "",
    }
    target {
        add: "start it",
        update: "start it",
        stop: "stop it",
        move_away: "stop it",
        remove: "stop it",
    }
}

#[test]
fn an_empty_slice_is_stopped_as_it_leaves() {
    let mut scene = Scene::running("slice");
    scene.rig.end_job("own");
    assert_eq!(scene.withdraw(Cause::Destroyed), "stop it");
}
