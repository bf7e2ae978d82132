//! Which units are meant, and which machines may have lines of them.

use anyhow::{Result, ensure};
use fleet_model::logs::UNITS;
use fleet_model::overview::{Filter, Overview};
use fleet_model::why::{Event, EventKind, NamedMachine};
use fleet_model::{Glob, MachineId, UnitName};
use std::collections::{BTreeMap, BTreeSet};

/// Up to these sizes every machine is asked about every unit, since the events forget old moves.
const SWEPT_MACHINES: usize = 64;
const SWEPT_UNITS: usize = 200;

pub type Units = BTreeSet<UnitName>;
pub type ByMachine = BTreeMap<MachineId, Units>;

/// A machine, and the units to ask it about.
#[derive(Clone, Debug)]
pub struct Source {
    pub machine: NamedMachine,
    pub units: Units,
}

pub struct Places {
    filter: Filter,
    names: Units,
    /// Of those units.
    owners: BTreeSet<String>,
    /// Each with whether it is present.
    machines: BTreeMap<MachineId, (NamedMachine, bool)>,
    /// The copies of the last overview.
    current: ByMachine,
    /// Those that the events tell of.
    past: ByMachine,
}

impl Places {
    pub fn new(filter: Filter) -> Self {
        Self {
            filter,
            names: Units::new(),
            owners: BTreeSet::new(),
            machines: BTreeMap::new(),
            current: ByMachine::new(),
            past: ByMachine::new(),
        }
    }

    /// A machine also has lines of the units that have left it.
    pub fn overview_filter(&self) -> Filter {
        Filter {
            machines: BTreeSet::new(),
            ..self.filter.clone()
        }
    }

    pub fn note_overview(&mut self, overview: &Overview) {
        for row in &overview.machines {
            let known = (row.machine.clone(), row.present);
            self.machines.insert(row.machine.id.clone(), known);
        }
        self.current.clear();
        for row in &overview.units {
            if !self.takes_unit(&row.unit) {
                continue;
            }
            self.names.insert(row.unit.clone());
            self.owners.extend(row.owner.clone());
            if let Some(machine) = row.machine.as_ref().filter(|it| self.takes_machine(&it.id)) {
                let units = self.current.entry(machine.id.clone()).or_default();
                units.insert(row.unit.clone());
            }
        }
    }

    /// Returns the copies that they tell of.
    pub fn note_events(&mut self, events: &[Event]) -> ByMachine {
        let mut told = ByMachine::new();
        for event in events {
            let (Some(unit), Some(machine)) = (&event.unit, &event.machine) else {
                continue;
            };
            // An event does not say who owned its unit.
            let is_owned = self.filter.owners.is_empty() || self.names.contains(unit);
            if event.kind == EventKind::Asked || !is_owned || !self.takes_unit(unit) {
                continue;
            }
            self.names.insert(unit.clone());
            if self.takes_machine(&machine.id) {
                let absent = || (machine.clone(), false);
                (self.machines.entry(machine.id.clone())).or_insert_with(absent);
                for copies in [&mut told, &mut self.past] {
                    (copies.entry(machine.id.clone()).or_default()).insert(unit.clone());
                }
            }
        }
        told
    }

    /// A slice's log has the lines of all units in it, so it must be asked for by its type.
    fn takes_unit(&self, name: &UnitName) -> bool {
        let names_slices = |pattern: &Glob| pattern.as_str().ends_with(".slice");
        self.filter.takes_name(name)
            && !name.is_template()
            && (name.kind() != "slice" || self.filter.patterns.iter().any(names_slices))
    }

    fn takes_machine(&self, id: &MachineId) -> bool {
        self.filter.takes_machine(Some(id))
    }

    pub fn unmatched(&self) -> impl Iterator<Item = &Glob> {
        self.filter.patterns.iter().filter(|&pattern| {
            let alone = Filter {
                patterns: vec![pattern.clone()],
                ..Filter::default()
            };
            !self.names.iter().any(|name| alone.takes_name(name))
        })
    }

    /// The owners that were asked for and have no unit, if no pattern can be why.
    pub fn unknown_owners(&self) -> impl Iterator<Item = &String> {
        let unknown = self.filter.owners.difference(&self.owners);
        unknown.filter(|_| self.filter.patterns.is_empty())
    }

    pub fn current(&self) -> &ByMachine {
        &self.current
    }

    pub fn machine(&self, id: &MachineId) -> NamedMachine {
        let unnamed = || NamedMachine {
            id: id.clone(),
            hostname: String::new(),
        };
        (self.machines.get(id)).map_or_else(unnamed, |(machine, _)| machine.clone())
    }

    fn present(&self) -> impl Iterator<Item = &NamedMachine> {
        (self.machines.values())
            .filter(|(machine, is_present)| *is_present && self.takes_machine(&machine.id))
            .map(|(machine, _)| machine)
    }

    /// How to get the rest, if these sources leave out a unit on a present machine.
    pub fn omission(&self, sources: &[Source]) -> Option<String> {
        let asked: usize = sources.iter().map(|it| it.units.len()).sum();
        (asked < self.present().count() * self.names.len()).then(|| match self.names.len() {
            ..=UNITS => "--machine searches all of one machine's".into(),
            _ => format!("name at most {UNITS} units, and one --machine"),
        })
    }

    /// The present machines that may have lines.
    pub fn to_search(&self) -> Result<Vec<Source>> {
        let sweeps = match self.present().count() {
            1 => self.names.len() <= UNITS,
            machines => machines <= SWEPT_MACHINES && self.names.len() <= SWEPT_UNITS,
        };
        let mut sources = Vec::new();
        for machine in self.present() {
            let known = [&self.current, &self.past].map(|it| it.get(&machine.id));
            let units = match sweeps {
                true => self.names.clone(),
                false => known.into_iter().flatten().flatten().cloned().collect(),
            };
            ensure!(
                units.len() <= UNITS,
                "{} units match on {}, and the limit is {UNITS} for each machine; name fewer",
                units.len(),
                machine.name()
            );
            let machine = machine.clone();
            sources.extend((!units.is_empty()).then_some(Source { machine, units }));
        }
        Ok(sources)
    }

    /// The absent machines that are known to have lines or were asked for, each with whether the
    /// answer is incomplete without it: it was asked for, or still has a copy.
    pub fn absent(&self) -> impl Iterator<Item = (&NamedMachine, bool)> {
        let absent = self.machines.values().filter(|(_, is_present)| !is_present);
        absent.filter_map(|(machine, _)| {
            let id = &machine.id;
            let is_missed = self.current.contains_key(id) || self.filter.machines.contains(id);
            (is_missed || self.past.contains_key(id)).then_some((machine, is_missed))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    /// `web@1` is on m0 and was on m1, the destroyed `web@2` was on m2, and m0 has `web.slice`.
    fn sources(machines: usize, pattern: &str) -> Vec<String> {
        let row = |n| {
            json!({"id": format!("m{n}"), "hostname": "", "present": true, "units": 0,
                "reserved": {}, "capacity": {}})
        };
        let copy = |unit| {
            json!({"unit": unit, "machine": row(0), "desiredState": "launched",
                "readiness": "ready", "restarts": 0})
        };
        let overview = json!({
            "machines": Value::from_iter((0..machines).map(row)),
            "units": [copy("web@1.service"), copy("web.slice")],
        });
        let placed = |unit, n| json!({"kind": "placed", "unit": unit, "machine": row(n)});
        let events = json!([
            placed("web@1.service", 1),
            placed("web@2.service", 2),
            placed("db.service", 3)
        ]);
        let mut places = Places::new(Filter {
            patterns: vec![Glob::new(pattern)],
            ..Filter::default()
        });
        places.note_overview(&serde_json::from_value(overview).unwrap());
        places.note_events(&serde_json::from_value::<Vec<Event>>(events).unwrap());
        let words = |it: Source| {
            let units = Vec::from_iter(it.units.iter().map(UnitName::stem));
            format!("{} {}", it.machine.id, units.join(" "))
        };
        places.to_search().unwrap().into_iter().map(words).collect()
    }

    #[test]
    fn a_small_cluster_is_asked_whole_and_a_large_one_where_copies_are_or_were() {
        let all = (0..SWEPT_MACHINES).map(|n| format!("m{n} web@1 web@2"));
        let found = BTreeSet::from_iter(sources(SWEPT_MACHINES, "web"));
        assert_eq!(found, all.collect());
        let known = ["m0 web@1", "m1 web@1", "m2 web@2"];
        assert_eq!(sources(SWEPT_MACHINES + 1, "web"), known);
        assert_eq!(sources(SWEPT_MACHINES + 1, "web.slice"), ["m0 web"]);
    }
}
