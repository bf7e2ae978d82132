//! The best machine for some units, in the order of a ranking. Or, if there is none, which rule
//! excluded which machines.

use super::ranking::TooLong;
use super::units::Spec;
use super::{MachineState, State};
use fleet_model::{Exclusion, MachineId, Reason, Resources, Rule, Rules, UnitName};
use std::collections::BTreeMap;

/// How many machines a search may pass over before it is worth ranking them for this kind of unit.
const SHORT_SEARCH: usize = 48;
/// How many rules a reason lists, and machines for each, however large the cluster.
const LISTED: usize = 6;

/// How well some units suit a machine that would take them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    /// `Replaces=` would evict one of them again.
    Contested,
    Lasting,
}

impl State {
    /// A machine, other than those to `avoid`, where all of `names` fit. One where `Replaces=`
    /// would evict one of them again is a last resort.
    pub fn choose(&mut self, names: &[UnitName], avoid: &[MachineId]) -> Option<MachineId> {
        let drained = self.drained_home(names).filter(|id| !avoid.contains(id));
        drained.or_else(|| self.search(names, Fit::Contested, avoid))
    }

    /// Whether some machine would take all of `names`, and keep them.
    pub fn has_lasting_place(&mut self, names: &[UnitName]) -> bool {
        self.search(names, Fit::Lasting, &[]).is_some()
    }

    fn search(&mut self, names: &[UnitName], least: Fit, avoid: &[MachineId]) -> Option<MachineId> {
        let spreads = |name: &&UnitName| {
            let spec = self.to_place(name);
            spec.is_some_and(|spec| spec.rules.demands.spread.is_some())
        };
        let lead = names.iter().find(spreads).or(names.first())?;
        let rules = self.to_place(lead)?.rules.clone();
        let template = lead.template();
        let fit_of =
            |state: &Self, id: &MachineId| state.fit(id, names).filter(|_| !avoid.contains(id));
        if rules.demands.spread.is_none() && !self.is_ranked(template.as_ref(), &rules) {
            let mut least_loaded = self.machines.least_loaded().take(SHORT_SEARCH);
            let ideal = |id: &&MachineId| {
                self.count(template.as_ref(), id) == 0 && fit_of(self, id) == Some(Fit::Lasting)
            };
            if let Some(id) = least_loaded.find(ideal) {
                return Some(id.clone());
            }
        }
        // Units of like size share one ranking, until it has too many full machines in front.
        let reserve = self.reserve_of(names);
        let shared = Some((reserve.rounded_down(), SHORT_SEARCH)).filter(|(it, _)| *it != reserve);
        for (room, tries) in shared.into_iter().chain([(reserve, usize::MAX)]) {
            self.rank(template.as_ref(), &rules, room);
            let ranking = self.rankings.last()?;
            let mut last_resort = false;
            let best = ranking.best(tries, |id| {
                let fit = fit_of(self, id);
                last_resort |= fit.is_some() && least == Fit::Contested;
                fit == Some(Fit::Lasting)
            });
            match best {
                Ok(None) if last_resort => {
                    return ranking
                        .best(usize::MAX, |id| fit_of(self, id).is_some())
                        .ok()?;
                }
                Ok(best) => return best,
                Err(TooLong) => {}
            }
        }
        None
    }

    fn reserve_of(&self, names: &[UnitName]) -> Resources {
        let specs = names.iter().filter_map(|name| self.to_place(name));
        specs.fold(Resources::default(), |sum, spec| {
            sum + spec.rules.demands.reserve
        })
    }

    /// Why the machine does not take these units together.
    pub fn group_refusal(
        &self,
        id: &MachineId,
        machine: &MachineState,
        names: &[UnitName],
    ) -> Option<Rule> {
        let refused = |name| machine.refusal(id, name, &self.to_place(name)?.rules, names);
        if let [only] = names {
            return refused(only);
        }
        let own = |rule: &Rule| !matches!(rule, Rule::NoRoom { .. });
        names.iter().filter_map(refused).find(own).or_else(|| {
            let reserve = Some(self.reserve_of(names)).filter(|sum| !sum.is_zero())?;
            let held = names.iter().map(|name| machine.held_by(name));
            machine.shortage(
                reserve,
                held.fold(Resources::default(), |sum, held| sum + held),
            )
        })
    }

    /// `None` if the machine does not take the units.
    pub fn fit(&self, id: &MachineId, names: &[UnitName]) -> Option<Fit> {
        let machine = self.machine(id)?;
        if self.group_refusal(id, machine, names).is_some() {
            return None;
        }
        let is_contested = |name| {
            self.to_place(name).is_some_and(|Spec { rules, .. }| {
                // Units that are evicted and evict others in turn could go round for ever.
                machine.replacer(name, rules).is_some()
                    || (machine.would_evict(name, rules) && self.is_named_in_replaces(names))
            })
        };
        Some(match names.iter().any(is_contested) {
            true => Fit::Contested,
            false => Fit::Lasting,
        })
    }

    /// Why no machine takes the unit.
    pub fn exclusions(&self, name: &UnitName, rules: &Rules) -> Reason {
        self.exclusions_by(|id, machine| machine.refusal(id, name, rules, &[]))
    }

    /// Sorts the present machines by the rule that excludes each.
    pub fn exclusions_by(
        &self,
        excludes: impl Fn(&MachineId, &MachineState) -> Option<Rule>,
    ) -> Reason {
        let mut by_rule: BTreeMap<Rule, Exclusion> = BTreeMap::new();
        for (id, machine) in self.present() {
            let Some(rule) = excludes(id, machine) else {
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
            Rule::NoRoom { .. } | Rule::FailedThere | Rule::Unfit { .. } => 2,
            Rule::Conflict { .. } | Rule::Port { .. } => 3,
            _ => 4,
        });
        excluded.truncate(LISTED);
        match excluded.is_empty() {
            true => Reason::NoMachines,
            false => Reason::NoEligibleMachine { excluded },
        }
    }
}
