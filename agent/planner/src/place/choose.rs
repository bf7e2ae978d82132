//! The best machine for some units: fewest instances of the same template, then fewest units,
//! then smallest id. Or, if there is none, which rule excluded which machines.

use super::cluster::Cluster;
use super::host::Host;
use fleet_model::{Exclusion, MachineId, MetadataRules, Reason, Rule, Rules, UnitName};
use std::collections::{BTreeMap, BTreeSet};

/// How many machines a search may pass over before it is worth ranking them for this kind of unit.
const SHORT_SEARCH: usize = 48;
/// How many rules a reason lists, and machines for each, however large the cluster.
const LISTED: usize = 6;

/// The machines that suit one kind of unit, best first. Units come in order of name, so one
/// ranking serves all instances of a template.
#[derive(Debug)]
pub(super) struct Ranking {
    template: Option<UnitName>,
    metadata: MetadataRules,
    order: BTreeSet<(usize, usize, MachineId)>,
}

impl Cluster {
    /// A machine where all of `names` fit. One where `Replaces=` would chase one of them away is
    /// a last resort, and with `calm` none at all.
    pub(super) fn choose(&mut self, names: &[UnitName], calm: bool) -> Option<MachineId> {
        let lead = names.first()?;
        let rules = self.units.get(lead)?.rules.clone();
        let template = lead.template();
        let ranked =
            |ranking: &Ranking| ranking.template == template && ranking.metadata == rules.metadata;
        if !self.ranking.as_ref().is_some_and(ranked) {
            let mut least_loaded = self.by_load.iter().take(SHORT_SEARCH).map(|(_, id)| id);
            let ideal = |id: &&MachineId| {
                self.count(template.as_ref(), id) == 0 && self.suits(id, names) == Some(true)
            };
            if let Some(id) = least_loaded.find(ideal) {
                return Some(id.clone());
            }
            self.ranking = Some(self.rank(template, &rules));
        }
        let mut last_resort = None;
        for (_, _, id) in &self.ranking.as_ref()?.order {
            match self.suits(id, names) {
                Some(true) => return Some(id.clone()),
                Some(false) if !calm => last_resort = last_resort.or(Some(id)),
                _ => {}
            }
        }
        last_resort.cloned()
    }

    /// `None` if the units do not fit, and otherwise whether `Replaces=` leaves them in peace.
    pub(super) fn suits(&self, id: &MachineId, names: &[UnitName]) -> Option<bool> {
        let host = self.hosts.get(id)?;
        let mut calm = true;
        for name in names {
            let rules = &self.units.get(name)?.rules;
            if refusal(id, host, name, rules, names).is_some() {
                return None;
            }
            calm &= host.replacer(name, rules).is_none();
            // Units that are chased and chase others in turn could go round for ever.
            calm &= !(host.has_quarry(name, rules) && self.is_named_in_replaces(names));
        }
        Some(calm)
    }

    fn is_named_in_replaces(&self, names: &[UnitName]) -> bool {
        let others = self.replacers.iter().filter(|other| !names.contains(other));
        others
            .filter_map(|other| self.wanted(other))
            .any(|spec| names.iter().any(|name| spec.rules.replaces(name)))
    }

    /// Why no machine takes the unit.
    pub(super) fn exclusions(&self, name: &UnitName, rules: &Rules) -> Reason {
        let mut by_rule: BTreeMap<Rule, (Vec<MachineId>, usize)> = BTreeMap::new();
        for (id, host) in self
            .hosts
            .iter()
            .filter(|(_, host)| host.presence.is_some())
        {
            if let Some(rule) = refusal(id, host, name, rules, &[]) {
                let (machines, count) = by_rule.entry(rule).or_default();
                machines.extend((machines.len() < LISTED).then(|| id.clone()));
                *count += 1;
            }
        }
        let mut excluded: Vec<Exclusion> = by_rule
            .into_iter()
            .map(|(rule, (machines, count))| Exclusion {
                rule,
                machines,
                count,
            })
            .collect();
        // The nearest misses come first: they say what to wait for.
        excluded.sort_by_key(|exclusion| match exclusion.rule {
            Rule::ConflictStopping { .. } => 0,
            Rule::Peer { .. } => 1,
            Rule::Conflict { .. } => 2,
            _ => 3,
        });
        excluded.truncate(LISTED);
        match excluded.is_empty() {
            true => Reason::NoMachines,
            false => Reason::NoEligibleMachine { excluded },
        }
    }

    /// Follows a unit that has come to or left a machine, changing its load.
    pub(super) fn index_load(&mut self, id: &MachineId, name: &UnitName, old: usize, new: usize) {
        if self.by_load.remove(&(old, id.clone())) {
            self.by_load.insert((new, id.clone()));
        }
        let ranked = self
            .ranking
            .as_ref()
            .and_then(|ranking| ranking.template.clone());
        let old_count = self.count(ranked.as_ref(), id);
        if let Some(template) = name.template() {
            let counts = self.instances.entry(template.clone()).or_default();
            let count = counts.entry(id.clone()).or_default();
            *count = *count + new - old;
            if *count == 0 && counts.remove(id).is_some() && counts.is_empty() {
                self.instances.remove(&template);
            }
        }
        let new_count = self.count(ranked.as_ref(), id);
        if let Some(ranking) = &mut self.ranking
            && ranking.order.remove(&(old_count, old, id.clone()))
        {
            ranking.order.insert((new_count, new, id.clone()));
        }
    }

    fn count(&self, template: Option<&UnitName>, id: &MachineId) -> usize {
        let counts = template.and_then(|template| self.instances.get(template));
        counts
            .and_then(|counts| counts.get(id))
            .copied()
            .unwrap_or(0)
    }

    fn rank(&self, template: Option<UnitName>, rules: &Rules) -> Ranking {
        let suited = self.hosts.iter().filter(|(_, host)| {
            host.closed().is_none() && rules.metadata.unmet(&host.metadata).is_none()
        });
        let order =
            suited.map(|(id, host)| (self.count(template.as_ref(), id), host.load, id.clone()));
        Ranking {
            order: order.collect(),
            template,
            metadata: rules.metadata.clone(),
        }
    }
}

/// Why the machine does not take the unit as a newcomer.
pub(super) fn refusal(
    id: &MachineId,
    host: &Host,
    name: &UnitName,
    rules: &Rules,
    arriving: &[UnitName],
) -> Option<Rule> {
    host.closed()
        .or_else(|| host.objection(id, name, rules, arriving))
}
