//! What a version's systemd settings mean for the other units of its machine.

use fleet_model::{Link, UnitFile, UnitName, Wiring};

/// The units that are named need not exist.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Relations {
    /// Its slices and its handlers.
    pub companions: Box<[UnitName]>,
    /// The units whose stop takes it down, other than its slices.
    pub stops_with: Box<[UnitName]>,
    /// The units that its stop takes down.
    pub stops: Box<[UnitName]>,
    /// Those that it takes down through its links, which a machine drops before it replaces it.
    pub required_by: Box<[UnitName]>,
    pub triggers: Option<UnitName>,
}

impl Relations {
    pub(super) fn of(name: &UnitName, file: &UnitFile) -> Self {
        let mut wiring = Wiring::of_instances(name, file);
        let mut required_by = Vec::new();
        for link in wiring.links {
            match link {
                Link::RequiredBy(other) => required_by.push(other),
                Link::Alias(alias) => {
                    wiring.stops.push(alias.clone());
                    wiring.stops_with.push(alias);
                }
                _ => {}
            }
        }
        // A socket cannot start while its service runs, and an automount unmounts.
        if matches!(name.kind(), "socket" | "automount") {
            wiring.stops.extend(wiring.triggers.clone());
        }
        // A drop-in for all services makes a handler's template name itself.
        let is_own = |other: &UnitName| other.template().as_ref() == Some(name);
        wiring.handlers.retain(|other| !is_own(other));
        Self {
            companions: [wiring.slices, wiring.handlers].concat().into(),
            stops_with: [wiring.stops_with, wiring.mounts].concat().into(),
            stops: wiring.stops.into(),
            required_by: required_by.into(),
            triggers: wiring.triggers,
        }
    }

    /// Every name under which the store may have one of its companions.
    pub fn companion_names(&self) -> impl Iterator<Item = UnitName> {
        let names = self.companions.iter();
        names.flat_map(|name| name.template().into_iter().chain([name.clone()]))
    }
}
