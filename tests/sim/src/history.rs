//! What happened in a run: all that the checker gets to see.

use crate::catalog::Recipe;
use crate::store::{Records, Revision, Write};
use crate::world::{M, Ms};
use fleet_model::serving::Listed;
use fleet_model::{Serial, UnitName};
use std::collections::BTreeMap;
use std::fmt;

pub struct History {
    pub(crate) machines: usize,
    pub(crate) facts: Vec<(Ms, Fact)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writer {
    Client,
    /// `seen` is the revision that the pass was planned from.
    Engine {
        pass: u64,
        seen: Revision,
    },
    Machine(M),
    Lease,
}

#[derive(Debug)]
pub enum Fact {
    Wrote(Writer, Revision, Vec<Write>),
    /// The store was emptied or restored.
    Rewound(Records),
    Outage {
        until: Ms,
    },
    Full {
        until: Ms,
    },
    /// No agent can read this key until then.
    Unreadable {
        key: String,
        until: Ms,
    },
    /// The problems that `health` has named.
    Health(Vec<String>),
    /// By now the run should have settled.
    Rest,
    /// The planner asks for actions without end.
    Livelock,
    On(M, Local),
}

/// A fact about one machine.
#[derive(Debug)]
pub enum Local {
    /// A fault of its own keeps the machine from the store, or may, for this long.
    Impaired {
        what: &'static str,
        until: Ms,
    },
    /// Its agent hears of no change in the store for this long, and cannot tell.
    Deaf {
        until: Ms,
    },
    /// Its agent keeps its lease, but none of its writes reaches the store for this long.
    Mute {
        until: Ms,
    },
    /// With the units that have a start job.
    Booted(Vec<UnitName>),
    PoweredOff,
    /// The receipt that the machine has on disk.
    Remembered(u64),
    /// The start and stop counters in the snapshot, if the unit is there.
    Saved(UnitName, Option<(Serial, Serial)>),
    /// The snapshot says that the copy is to be replaced or removed. There is no way back.
    MarkedStopping(UnitName),
    /// The text that systemd has.
    Loaded(UnitName, Option<&'static Recipe>),
    Reloaded,
    AskedStart(UnitName),
    AskedStop(UnitName),
    /// systemd has a stop job for the unit, whoever asked.
    Stopping(UnitName),
    /// The unit has processes from now on.
    Began(&'static Recipe),
    Ended(UnitName),
    /// The job has done its work.
    Succeeded(UnitName),
    /// The unit that has just begun has this `$PORT`.
    Listens(UnitName, u16),
    /// Whether the unit passes its check from now on.
    Checked(UnitName, bool),
    /// A stop has reached the unit's own processes, and it serves no longer.
    Signalled(UnitName),
    /// The machine's files of endpoints.
    Lists(Lists),
    /// The service has read its file of `Discover=`, as it started or reloaded.
    Read(UnitName, Vec<Listed>),
    FenceTripped,
}

/// By the name in `Discover=`, or by forwarding socket.
pub type Lists = BTreeMap<UnitName, Vec<Listed>>;

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, fact) in &self.facts {
            match fact {
                Fact::Wrote(writer, revision, writes) => {
                    for (key, value) in writes {
                        write!(f, "{at:>7} r{revision} {writer:?}: {key:?} ")?;
                        match value {
                            Some(value) => writeln!(f, "= {value:?}")?,
                            None => writeln!(f, "deleted")?,
                        }
                    }
                }
                Fact::On(m, Local::Impaired { what, until }) => {
                    writeln!(f, "{at:>7} m{m} {what} until {until}")?;
                }
                Fact::Outage { until } => writeln!(f, "{at:>7} the store is down until {until}")?,
                Fact::Full { until } => writeln!(f, "{at:>7} the store is full until {until}")?,
                Fact::Unreadable { key, until } => {
                    writeln!(f, "{at:>7} {key} is unreadable until {until}")?
                }
                Fact::On(m, fact) => writeln!(f, "{at:>7} m{m} {fact:?}")?,
                other => writeln!(f, "{at:>7} {other:?}")?,
            }
        }
        Ok(())
    }
}
