//! All that the [`Driver`](super::Driver) asks of the world. The agent answers from the real disk
//! and systemd, and the simulator from its models.

use super::driver::NodeReport;
use super::node::Event;
use super::observed::{Dependents, History, Inquiry, Ledger, Seen, Source};
use super::{Start, Stop};
use crate::Time;
use fleet_generator::Entry;
use fleet_model::UnitName;
use fleet_model::assets::Asset;
use fleet_model::quadlet::{Conversion, Converted};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// systemd gave no answer. The call may have been carried out, and the connection is of no more use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lost(pub String);

/// The inner error is systemd's refusal, in its words.
pub type Refusable<T> = Result<Result<T, String>, Lost>;

/// What systemd says without being asked.
#[derive(Clone, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every notice is of a unit"
)]
pub enum Notice {
    Unit(UnitName, Event),
    /// The lease unit is ending, or has failed.
    FenceTripped,
    Reloaded,
    /// A shutdown may have begun.
    MayBeStopping,
    Lost,
}

/// Each method that takes a list answers with one item for each, in order.
pub trait Systemd {
    /// Drops any earlier connection, and with it the notices that came on it.
    fn connect(&mut self) -> Result<(), Lost>;

    /// Asks for notices again, which systemd can forget across a reload.
    fn subscribe(&mut self) -> Result<(), Lost>;

    /// Takes all that systemd sent before its last answer.
    fn drain_signals(&mut self) -> Vec<Notice>;

    fn inspect(&mut self, inquiries: &[Inquiry]) -> Result<Vec<(Seen, Option<Source>)>, Lost>;

    fn history(&mut self, name: &UnitName, requires: &[UnitName]) -> Result<History, Lost>;

    /// When each unit last started according to the journal, if it says.
    fn logged_starts(&mut self, names: &[&UnitName]) -> BTreeMap<UnitName, Time>;

    /// Whether each service has got past starting up.
    fn probe(&mut self, names: &[UnitName]) -> Result<Vec<bool>, Lost>;

    /// Answers with the jobs' ids.
    fn start(&mut self, starts: &[Start]) -> Vec<Refusable<u32>>;

    fn stop(&mut self, stops: &[Stop]) -> Vec<Refusable<u32>>;

    fn reset_failed(&mut self, names: &[UnitName]) -> Result<(), Lost>;

    fn reload(&mut self) -> Refusable<()>;

    fn is_shutting_down(&mut self) -> Result<bool, Lost>;

    /// Whether the lease unit is ending, or has failed.
    fn fence_has_tripped(&mut self) -> Result<bool, Lost>;

    /// Queues a start of the lease unit. A refusal is no error: what is bound to it then stops.
    fn start_lease_unit(&mut self) -> Result<(), Lost>;

    fn dependents(&mut self, names: &[UnitName]) -> Result<Vec<Dependents>, Lost> {
        Ok(vec![Dependents::default(); names.len()])
    }

    /// For each unit whose assert has failed: the units that an active one wants, and that have not
    /// run in this boot because they require it.
    fn turned_away(&mut self, names: &[UnitName]) -> Result<Vec<Vec<UnitName>>, Lost> {
        Ok(vec![Vec::new(); names.len()])
    }

    /// Makes every start job of the unit, and of the `others`, wait until [`Self::resume`].
    fn defer(&mut self, _name: &UnitName, _others: &[UnitName]) -> Refusable<()> {
        Ok(Ok(()))
    }

    fn resume(&mut self, _name: &UnitName) -> Result<(), Lost> {
        Ok(())
    }

    /// Has each service run its `ExecReload=`. Answers with the jobs' ids.
    fn refresh(&mut self, names: &[&UnitName]) -> Vec<Refusable<u32>>;

    /// Whether systemd has each unit in its memory. Asking must not load it.
    fn has_in_memory(&mut self, names: &[&UnitName]) -> Result<Vec<bool>, Lost> {
        Ok(vec![true; names.len()])
    }

    /// The units that are ordered before the agent, directly or not.
    fn ordered_before_agent(&mut self) -> Result<BTreeSet<UnitName>, Lost> {
        Ok(BTreeSet::new())
    }
}

/// An error names the path and the cause.
pub trait Disk {
    /// Replaces the snapshot in one atomic write.
    fn save(&mut self, entries: &[&Entry]) -> Result<(), String>;

    /// Whether nobody has removed or changed the snapshot since it was read or written.
    fn snapshot_is_intact(&mut self) -> bool;

    /// Saves the snapshot because it is not intact.
    fn rebuild_snapshot(&mut self, entries: &[&Entry]) -> Result<(), String> {
        self.save(entries)
    }

    /// Says whether the machine has all of these. If not, it begins to get them, and a notice
    /// with [`Event::Fetched`] follows.
    fn fetch(&mut self, _name: &UnitName, _assets: &[Asset]) -> bool {
        true
    }

    /// What Quadlet has made of a container, once that has been fetched.
    fn converted(&mut self, _conversion: &Conversion) -> Option<Arc<Converted>> {
        None
    }

    /// Makes the unit's credentials, settings and artifact exactly the entry's.
    fn write_credentials(&mut self, entry: &Entry) -> Result<(), String>;

    fn remove_credentials(&mut self, name: &UnitName);

    /// Writes the unit's page of the ledger, and then its gates.
    fn record(&mut self, name: &UnitName, ledger: Option<&Ledger>) -> Result<(), String>;

    /// Adds the units' files, and makes systemd look. A reload makes up for a failure.
    fn add_files(&mut self, entries: &[&Entry]);

    /// Removes each old entry's files, adds the new one's, and makes systemd look. Says whether
    /// all of that worked; a reload makes up for a failure.
    fn swap_files(&mut self, _swaps: &[(&Entry, Option<&Entry>)]) -> bool {
        false
    }

    /// Takes as much room as it will need to save these entries and their credentials.
    fn reserve_room(&mut self, _entries: &[&Entry]) -> Result<(), String> {
        Ok(())
    }

    fn release_room(&mut self) {}

    /// Has systemd take this as the timer's last run, unless it knows of a later one.
    fn set_last_run(&mut self, _timer: &UnitName, _micros: u64) {}

    /// Removes fleet 1.0's link to the unit.
    fn unlink(&mut self, name: &UnitName) -> Result<(), String>;

    /// Writes and removes as much as it would take to act, which is more than what last failed.
    fn try_writing(&mut self) -> Result<(), String>;
}

pub trait Shell: Systemd + Disk {
    fn now(&self) -> Time;

    /// The machine has no open gate on a unit that the assignments of this number lack, so the
    /// lease that they were read under may keep fenced units alive.
    fn arm(&mut self, sequence: u64);

    fn report(&mut self, report: NodeReport);

    /// A port for this unit that is free, not among `taken`, and outside the ephemeral range.
    fn free_port(&mut self, unit: &UnitName, taken: &BTreeSet<u16>) -> Option<u16>;
}
