//! What is known of the services that simply run.
//!
//! After a reload, anybody's, the node asks about every unit. Three calls for each would cost more
//! than the change that the node is about to make. But while a service is in the same run, its
//! times are the same, and the disk shows whether another file has taken the place of ours.

use super::inspect::has_gates;
use fleet_generator::{MachineUnits, names_in};
use fleet_model::UnitName;
use fleet_model::readiness::ActiveState;
use fleet_planner::Time;
use fleet_planner::converge::{Inquiry, Origin, Seen, Source};
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;

/// The directories that come before ours, and that [`MachineUnits`] leaves out.
const OTHER_DIRECTORIES: [&str; 4] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/generator.early",
    "/run/systemd/generator",
];

/// Half of systemd's invocation id.
pub type RunId = u64;

/// The files that would take the place of ours, for some units.
pub struct Namesakes {
    own: MachineUnits,
    others: HashSet<OsString>,
}

impl Namesakes {
    pub fn of(names: &[UnitName]) -> Self {
        let files = |directory: &&str| names_in(Path::new(directory), Some(names));
        Self {
            own: MachineUnits::named(Path::new("/"), names),
            others: OTHER_DIRECTORIES.iter().flat_map(files).collect(),
        }
    }

    /// Whether our file is there, and no other comes before it.
    pub fn leave_ours(&self, name: &UnitName) -> bool {
        self.own.find(name).is_none()
            && !self.others.contains(OsStr::new(name.as_str()))
            && has_gates(name)
    }
}

#[derive(Default)]
pub struct Steady(HashMap<UnitName, Known>);

#[derive(Default)]
struct Known {
    /// systemd last said that it has our file.
    is_ours: bool,
    /// A run with no restart before it, and since when it is up.
    run: Option<(RunId, Time)>,
}

/// Of a service that runs. systemd links it to its invocation id.
pub fn run_of(name: &UnitName) -> Option<RunId> {
    if name.kind() != "service" {
        return None;
    }
    let id = fs::read_link(format!("/run/systemd/units/invocation:{name}")).ok()?;
    RunId::from_str_radix(id.to_str()?.get(..16)?, 16).ok()
}

impl Steady {
    pub fn has(&self, name: &UnitName) -> bool {
        self.0.get(name).is_some_and(|known| known.run.is_some())
    }

    /// The whole answer, if it follows from the unit's row in a listing.
    pub fn recall(
        &self,
        inquiry: &Inquiry,
        run: Option<RunId>,
        listed: &Seen,
        namesakes: Option<&Namesakes>,
    ) -> Option<(Seen, Option<Source>)> {
        let (name, known) = (&inquiry.name, self.0.get(&inquiry.name)?);
        let (_, up_since) = known
            .run
            .filter(|(id, _)| Some(*id) == run && is_steady(listed))?;
        let is_still_ours = || known.is_ours && namesakes.is_some_and(|it| it.leave_ours(name));
        if inquiry.source && (inquiry.outdated || !is_still_ours()) {
            return None;
        }
        let source = inquiry.source.then(|| Source {
            origin: Origin::Ours,
            outdated: false,
            error: String::new(),
        });
        let (up_since, listed) = (Some(up_since), listed.clone());
        Some((Seen { up_since, ..listed }, source))
    }

    pub fn note(
        &mut self,
        inquiry: &Inquiry,
        run: Option<RunId>,
        seen: &Seen,
        source: Option<&Source>,
    ) {
        let name = &inquiry.name;
        if name.kind() != "service" || name.is_template() || !seen.is_loaded() {
            self.0.remove(name);
            return;
        }
        let known = self.0.entry(name.clone()).or_default();
        if let Some(source) = source {
            known.is_ours = source.origin == Origin::Ours;
        }
        // `reset-failed` could change any other count of restarts.
        let counts = is_steady(seen) && seen.restarts == 0;
        known.run = run.zip(seen.up_since).filter(|_| counts);
    }
}

fn is_steady(seen: &Seen) -> bool {
    seen.is_loaded() && seen.state == ActiveState::Active && seen.job.is_none()
}
