//! The parts of a target that its stop does not reach. systemd carries a stop along `PartOf=` on
//! one machine, so it ends only the parts that share a machine with the running target.

use fleet_model::why::NamedMachine;
use fleet_model::{MachineId, UnitName, Warning};
use std::collections::{BTreeMap, BTreeSet};

pub const RULE: &str = "parts-elsewhere";
/// Of the parts on one machine. A warning has room for no more.
const NAMED: usize = 5;

/// The units that stop with each unit.
#[derive(Debug, Default)]
pub struct Parts(BTreeMap<UnitName, Vec<UnitName>>);

impl Parts {
    pub fn add(&mut self, part: &UnitName, stops_with: Vec<UnitName>) {
        for whole in stops_with {
            self.0.entry(whole).or_default().push(part.clone());
        }
    }

    /// These units, their parts, and the parts of those.
    pub fn closure<'a>(&'a self, units: impl IntoIterator<Item = &'a UnitName>) -> Names<'a> {
        let (mut found, mut next) = (Names::new(), Vec::from_iter(units));
        while let Some(name) = next.pop() {
            if found.insert(name) {
                next.extend(self.0.get(name).into_iter().flatten());
            }
        }
        found
    }

    /// The parts of `target` that still run on each machine after one command has stopped
    /// `stopped`. `running` has the units that ran on each machine before.
    pub fn left_running<'a>(
        &'a self,
        target: &'a UnitName,
        stopped: &Names<'a>,
        running: &'a BTreeMap<MachineId, BTreeSet<UnitName>>,
    ) -> Vec<(&'a MachineId, Vec<&'a UnitName>)> {
        let parts = self.closure([target]);
        let left = |(id, runs): (_, &'a BTreeSet<UnitName>)| {
            let reached = self.closure(runs.iter().filter(|it| stopped.contains(it)));
            let is_left = |it: &&UnitName| parts.contains(it) && !reached.contains(it);
            let left: Vec<_> = runs.iter().filter(is_left).collect();
            (!left.is_empty()).then_some((id, left))
        };
        running.iter().filter_map(left).collect()
    }
}

pub type Names<'a> = BTreeSet<&'a UnitName>;

pub fn warning(target: &UnitName, machine: &NamedMachine, left: &[&UnitName]) -> Warning {
    let mut names: Vec<String> = left.iter().take(NAMED).map(|it| it.to_string()).collect();
    if let more @ 1.. = left.len() - names.len() {
        names.push(format!("and {more} more"));
    }
    let message = format!(
        "its stop does not reach machine {machine}, where the target does not run, so these units \
         that are PartOf= it run on: {}. Name them in the command too, or start the target with \
         Global=true",
        names.join(", ")
    );
    Warning::new(target.clone(), RULE, &message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(words: &str) -> Vec<UnitName> {
        words.split(' ').map(|it| it.parse().unwrap()).collect()
    }

    #[test]
    fn a_stop_reaches_the_parts_beside_what_is_stopped_and_no_others() {
        let mut parts = Parts::default();
        for (part, wholes) in [
            ("web.service", "shop.target"),
            ("back.target", "shop.target db.service"),
            ("db.service", "back.target"),
        ] {
            parts.add(&part.parse().unwrap(), names(wholes));
        }
        let running = [
            ("a", "shop.target web.service"),
            ("b", "web.service other.service"),
            ("c", "back.target db.service"),
        ];
        let running = running.map(|(id, units)| (id.parse().unwrap(), names(units)));
        let running = running
            .map(|(id, units)| (id, BTreeSet::from_iter(units)))
            .into();
        let left = |stopped: &str| {
            let stopped = names(stopped);
            let left = parts.left_running(&stopped[0], &stopped.iter().collect(), &running);
            let count = |(id, units): &(&MachineId, Vec<_>)| format!("{id}:{}", units.len());
            Vec::from_iter(left.iter().map(count)).join(" ")
        };
        assert_eq!(left("shop.target"), "b:1 c:2");
        assert_eq!(left("shop.target back.target"), "b:1");
        assert_eq!(left("shop.target back.target web.service"), "");
    }
}
