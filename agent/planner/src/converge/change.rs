//! What each change means for each kind of unit. The manual prints this table.

use fleet_model::readiness::Role;
use fleet_model::{UnitFile, UnitName, UnitOption, Wiring};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Also the types that have no row of their own.
    Service,
    /// A oneshot service, or a timer's.
    Job,
    Socket,
    Timer,
    Path,
    Automount,
    /// Also a swap.
    Mount,
    Slice,
    Target,
}

/// How a unit is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Add {
    Start,
    /// systemd refuses to start it while the unit that it triggers runs.
    StartBeforeItsUnit,
    /// Or it would repeat a run that another machine has made, or miss one.
    StartFromLastRun,
}

/// How a unit gets a new version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Update {
    Restart,
    RestartAfterItsRun,
    /// Only a start applies the section of its type, and its conditions. A reload applies the rest.
    RestartIfChanged,
    /// A reload applies everything, and a stop would take other units down.
    InPlace,
}

/// How a unit is brought to an end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Stop,
    StopAfterItsRun,
    /// A trigger that fired at a unit on its way out would fail, and lose that run.
    StopBeforeItsUnit,
    /// The units that stay in a slice must not stop with it.
    StopIfEmpty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row {
    pub kind: Kind,
    pub add: Add,
    pub update: Update,
    pub stop: End,
    pub move_away: End,
    pub remove: End,
}

/// Why a copy is on its way out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Change {
    Update,
    /// An update that comes with a request to stop, and so waits for nothing.
    Stop,
    Move,
    Remove,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Service,
        Self::Job,
        Self::Socket,
        Self::Timer,
        Self::Path,
        Self::Automount,
        Self::Mount,
        Self::Slice,
        Self::Target,
    ];

    pub(crate) fn of(name: &UnitName, role: Role) -> Self {
        match name.kind() {
            "socket" => Self::Socket,
            "timer" => Self::Timer,
            "path" => Self::Path,
            "automount" => Self::Automount,
            "mount" | "swap" => Self::Mount,
            "slice" => Self::Slice,
            "target" => Self::Target,
            _ if role == Role::Job => Self::Job,
            _ => Self::Service,
        }
    }

    #[rustfmt::skip]
    pub fn row(self) -> Row {
        use {Add::*, End::*, Update::*};
        let (add, update, stop, move_away, remove) = match self {
            //                  add                 update              stop  move               remove
            Self::Service   => (Start,              Restart,            Stop, Stop,              Stop),
            Self::Job       => (Start,              RestartAfterItsRun, Stop, StopAfterItsRun,   Stop),
            Self::Socket    => (StartBeforeItsUnit, RestartIfChanged,   Stop, StopBeforeItsUnit, StopBeforeItsUnit),
            Self::Timer     => (StartFromLastRun,   RestartIfChanged,   Stop, StopBeforeItsUnit, StopBeforeItsUnit),
            Self::Path      => (Start,              RestartIfChanged,   Stop, StopBeforeItsUnit, StopBeforeItsUnit),
            Self::Automount => (StartBeforeItsUnit, RestartIfChanged,   Stop, StopBeforeItsUnit, StopBeforeItsUnit),
            Self::Mount     => (Start,              RestartIfChanged,   Stop, Stop,              Stop),
            Self::Slice     => (Start,              InPlace,            Stop, StopIfEmpty,       StopIfEmpty),
            Self::Target    => (Start,              InPlace,            Stop, Stop,              Stop),
        };
        Row { kind: self, add, update, stop, move_away, remove }
    }
}

impl Update {
    /// Whether a copy that is up must stop for the new version.
    pub(crate) fn needs_stop(self, files: impl FnOnce() -> [UnitFile; 2]) -> bool {
        let is_read_at_start = |it: &&UnitOption| match &*it.section {
            "Unit" => it.name.starts_with("Condition") || it.name.starts_with("Assert"),
            section => section != "Install" && !section.starts_with("X-"),
        };
        match self {
            Self::Restart | Self::RestartAfterItsRun => true,
            Self::InPlace => false,
            Self::RestartIfChanged => {
                let files = files();
                // A forwarder takes the place of a service.
                let [did_forward, forwards] = files.each_ref().map(Wiring::forwards);
                let [old, new] =
                    (files.each_ref()).map(|it| it.options().iter().filter(is_read_at_start));
                did_forward != forwards || !old.eq(new)
            }
        }
    }
}

impl Row {
    /// How the copy that runs now ends, once its gate is closed.
    pub(super) fn end(&self, change: Change) -> End {
        match change {
            Change::Update if self.update == Update::RestartAfterItsRun => End::StopAfterItsRun,
            Change::Update if self.update == Update::InPlace => End::StopIfEmpty,
            Change::Update => End::Stop,
            Change::Stop => self.stop,
            Change::Move => self.move_away,
            Change::Remove => self.remove,
        }
    }
}

impl Change {
    /// Whether it must do no harm, and so may wait.
    pub fn is_planned(self) -> bool {
        matches!(self, Self::Update | Self::Move)
    }
}
