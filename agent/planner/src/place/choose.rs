//! The best machine for some units, in the order of a ranking. Or, if there is none, which rule
//! excluded which machines.

use super::cluster::Cluster;
use super::host::Host;
use super::ranking::TooLong;
use fleet_model::{Exclusion, MachineId, Reason, Resources, Rule, Rules, UnitName};
use std::collections::BTreeMap;

/// How many machines a search may pass over before it is worth ranking them for this kind of unit.
const SHORT_SEARCH: usize = 48;
/// How many rules a reason lists, and machines for each, however large the cluster.
const LISTED: usize = 6;

impl Cluster {
    /// A machine where all of `names` fit. One where `Replaces=` would chase one of them away is
    /// a last resort, and with `calm` none at all.
    pub(super) fn choose(&mut self, names: &[UnitName], calm: bool) -> Option<MachineId> {
        self.choose_avoiding(names, calm, &[])
    }

    pub(super) fn choose_avoiding(
        &mut self,
        names: &[UnitName],
        calm: bool,
        avoid: &[MachineId],
    ) -> Option<MachineId> {
        let spreads = |name: &&UnitName| {
            self.units
                .get(*name)
                .is_some_and(|spec| spec.rules.demands.spread.is_some())
        };
        let lead = names.iter().find(spreads).or(names.first())?;
        let rules = self.units.get(lead)?.rules.clone();
        let template = lead.template();
        let suits = |cluster: &Self, id: &MachineId| {
            cluster.suits(id, names).filter(|_| !avoid.contains(id))
        };
        if rules.demands.spread.is_none() && !self.is_ranked(template.as_ref(), &rules) {
            let mut least_loaded = self.by_load.iter().take(SHORT_SEARCH).map(|(_, id)| id);
            let ideal = |id: &&MachineId| {
                self.count(template.as_ref(), id) == 0 && suits(self, id) == Some(true)
            };
            if let Some(id) = least_loaded.find(ideal) {
                return Some(id.clone());
            }
        }
        // Units of like size share one ranking, until it has too many full machines in front.
        let reserve = self.reserve_of(names);
        let shared = Some((reserve.rounded_down(), SHORT_SEARCH)).filter(|(it, _)| *it != reserve);
        for (room, patience) in shared.into_iter().chain([(reserve, usize::MAX)]) {
            self.rank(template.as_ref(), &rules, room);
            let ranking = self.rankings.last()?;
            let mut last_resort = false;
            let best = ranking.best(patience, |id| {
                let verdict = suits(self, id);
                last_resort |= verdict.is_some() && !calm;
                verdict == Some(true)
            });
            match best {
                Ok(None) if last_resort => {
                    return ranking
                        .best(usize::MAX, |id| suits(self, id).is_some())
                        .ok()?;
                }
                Ok(best) => return best,
                Err(TooLong) => {}
            }
        }
        None
    }

    fn reserve_of(&self, names: &[UnitName]) -> Resources {
        let specs = names.iter().filter_map(|name| self.units.get(name));
        specs.fold(Resources::default(), |sum, spec| {
            sum + spec.rules.demands.reserve
        })
    }

    /// Why the machine does not take these units together.
    pub(super) fn group_refusal(
        &self,
        id: &MachineId,
        host: &Host,
        names: &[UnitName],
    ) -> Option<Rule> {
        let refused = |name| refusal(id, host, name, &self.units.get(name)?.rules, names);
        if let [only] = names {
            return refused(only);
        }
        let own = |rule: &Rule| !matches!(rule, Rule::NoRoom { .. });
        names.iter().filter_map(refused).find(own).or_else(|| {
            let reserve = Some(self.reserve_of(names)).filter(|sum| !sum.is_zero())?;
            let held = names.iter().map(|name| host.held_by(name));
            host.shortage(
                reserve,
                held.fold(Resources::default(), |sum, held| sum + held),
            )
        })
    }

    /// `None` if the units do not fit, and otherwise whether `Replaces=` leaves them in peace.
    pub(super) fn suits(&self, id: &MachineId, names: &[UnitName]) -> Option<bool> {
        let host = self.hosts.get(id)?;
        if self.group_refusal(id, host, names).is_some() {
            return None;
        }
        let mut calm = true;
        for name in names {
            let rules = &self.units.get(name)?.rules;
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
        self.tally(|id, host| refusal(id, host, name, rules, &[]))
    }

    /// Sorts the present machines by the rule that excludes each.
    pub(super) fn tally(&self, excludes: impl Fn(&MachineId, &Host) -> Option<Rule>) -> Reason {
        let mut by_rule: BTreeMap<Rule, Exclusion> = BTreeMap::new();
        for (id, host) in self
            .hosts
            .iter()
            .filter(|(_, host)| host.presence.is_some())
        {
            let Some(rule) = excludes(id, host) else {
                continue;
            };
            // Machines that are short by different amounts count as one kind.
            let mut kind = rule.clone();
            if let Rule::NoRoom { short, .. } = &mut kind {
                *short = 0;
            }
            let exclusion = by_rule.entry(kind).or_insert_with(|| Exclusion {
                rule: rule.clone(),
                machines: Vec::new(),
                count: 0,
            });
            if rule < exclusion.rule {
                exclusion.rule = rule;
            }
            exclusion
                .machines
                .extend((exclusion.count < LISTED).then(|| id.clone()));
            exclusion.count += 1;
        }
        let mut excluded: Vec<Exclusion> = by_rule.into_values().collect();
        // The nearest misses come first: they say what to wait for.
        excluded.sort_by_key(|exclusion| match exclusion.rule {
            _ if exclusion.rule.is_transient() => 0,
            Rule::Peer { .. } => 1,
            Rule::NoRoom { .. } | Rule::FailedThere => 2,
            Rule::Conflict { .. } => 3,
            _ => 4,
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
        self.rerank(id);
        if let Some(template) = name.template() {
            let counts = self.instances.entry(template.clone()).or_default();
            let count = counts.entry(id.clone()).or_default();
            *count = *count + new - old;
            if *count == 0 && counts.remove(id).is_some() && counts.is_empty() {
                self.instances.remove(&template);
            }
        }
    }

    pub(super) fn count(&self, template: Option<&UnitName>, id: &MachineId) -> usize {
        let counts = template.and_then(|template| self.instances.get(template));
        counts
            .and_then(|counts| counts.get(id))
            .copied()
            .unwrap_or(0)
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
        .or_else(|| host.room.booked_conflict(name, rules))
        .or_else(|| host.objection(id, name, rules, arriving))
}
