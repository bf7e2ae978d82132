//! The units of a directory that are there only for `OnFailure=` and `OnSuccess=` to start.

use super::{Units, Wants};
use fleet_model::readiness::Role;
use fleet_model::{Rules, State, UnitName, Wiring};
use std::collections::{BTreeMap, BTreeSet};

/// Loads each template that is a handler, and only loads each oneshot that is nothing else.
///
/// Returns those that are left launched instead.
pub(super) fn load_handlers(stored: &Units, wants: &mut Wants) -> Vec<UnitName> {
    let files = wants
        .iter()
        .filter_map(|(name, want)| Some((name, want.as_ref()?.content.file())));
    // With each, whether it is a job that no `[Install]` section asks to run.
    let units: BTreeMap<UnitName, (Wiring, bool)> = files
        .map(|(name, file)| {
            // Not by `Wiring`, which leaves out the names that only systemd can resolve.
            let keys = ["WantedBy", "RequiredBy", "UpheldBy"].into_iter();
            let mut lasts = keys.filter_map(|key| file.values("Install", key).last());
            let is_idle = Role::of(name, &file) == Role::Job && lasts.all(str::is_empty);
            (name.clone(), (Wiring::of_instances(name, &file), is_idle))
        })
        .collect();
    let wirings = || units.values().map(|(wiring, _)| wiring);
    let stored_as = |handler: &UnitName| {
        let mut names = [handler.clone()].into_iter().chain(handler.template());
        names.find_map(|name| Some(units.get_key_value(&name)?.0))
    };
    let named: BTreeSet<&UnitName> = wirings()
        .flat_map(|it| &it.handlers)
        .filter_map(stored_as)
        .collect();
    if named.is_empty() {
        return Vec::new();
    }
    let pulled_in: BTreeSet<&UnitName> = wirings()
        .flat_map(|it| it.requires.iter().chain(&it.wants))
        .collect();
    let is_only_handler = |name: &UnitName, (_, is_idle): &(Wiring, bool)| {
        let is_idle_job = *is_idle && !pulled_in.contains(name);
        named.contains(name) && (name.is_template() || is_idle_job)
    };
    // Jobs that only name each other would never run, so they count from the other units on.
    let others = units
        .iter()
        .filter(|(name, unit)| !is_only_handler(name, unit));
    let mut open: Vec<&Wiring> = others.map(|(_, (wiring, _))| wiring).collect();
    let mut handlers = BTreeSet::new();
    while let Some(wiring) = open.pop() {
        let found = wiring.handlers.iter().filter_map(stored_as);
        for (name, unit) in found.filter_map(|name| units.get_key_value(name)) {
            if is_only_handler(name, unit) && handlers.insert(name) {
                open.push(&unit.0);
            }
        }
    }
    let mut launched = Vec::new();
    for name in handlers {
        let Some(Some(want)) = wants.get_mut(name) else {
            continue;
        };
        if !name.is_template() {
            let stays = !want.load_job(stored.get(name)) && want.state == Some(State::Launched);
            launched.extend(stays.then(|| name.clone()));
        // A template goes to its users in any state. Loading it lets `apply` wait for that, but would
        // also have it look for a machine by rules that are meant for its instances.
        } else if Rules::of(name, &want.content.file()).allow_any_machine() {
            want.state = want.state.map(|_| State::Loaded);
        }
    }
    launched
}
