//! Refuses rules that are malformed, too large, or at odds with each other.

use super::section::{Draft, Section};
use super::{Failover, KeyTable, Peer, Rules, RulesError};
use crate::{Glob, UnitFile, UnitName, limits};
use std::collections::BTreeSet;

impl<'a> KeyTable<'a> {
    /// The rules of a stored unit. What [`KeyTable::validate`] calls malformed is ignored.
    pub fn rules(self, name: &UnitName, file: &UnitFile) -> Rules {
        let (keys, name) = (self, Some(name));
        let mut rules = Section { keys, file, name }.read().rules;
        if let Some(kind) = name.and_then(|name| crate::quadlet::Kind::of(name, file)) {
            rules.assets.quadlet = Some(kind);
        }
        rules
    }

    pub fn validate(self, name: &UnitName, file: &UnitFile) -> Result<(), RulesError> {
        let section = self.as_written(name, file);
        if section.expanded_size() > limits::UNIT_TEXT {
            return Err(RulesError::TooLarge);
        }
        if section.effort() > limits::UNIT_EFFORT {
            return Err(RulesError::TooIntricate);
        }
        let Draft {
            rules,
            failover,
            faults,
            ..
        } = section.read();
        rules.check_peers()?;
        rules.check_combinations()?;
        // An import passes over a malformed metadata item, so these come after what it refuses.
        let (late, early): (Vec<_>, Vec<_>) = faults
            .into_iter()
            .partition(|fault| matches!(fault, RulesError::Metadata(_) | RulesError::Failover(_)));
        let idle = rules.idle_demand(name).map(RulesError::Demand);
        match (early.into_iter().chain(idle).chain(late).next(), failover) {
            (Some(fault), _) => Err(fault),
            (_, Some(Failover::Yes)) if rules.global => Err(RulesError::CannotMove("Global")),
            (_, Some(Failover::Yes)) if rules.machine_id.is_some() => {
                Err(RulesError::CannotMove("MachineID"))
            }
            _ => Ok(()),
        }
    }

    /// A template has no instance yet, and `zone=%i` must not be judged as `zone=`.
    pub(super) fn as_written(self, name: &'a UnitName, file: &'a UnitFile) -> Section<'a> {
        let (keys, name) = (self, Some(name).filter(|name| !name.is_template()));
        Section { keys, file, name }
    }
}

impl Rules {
    fn check_peers(&self) -> Result<(), RulesError> {
        let mut seen = BTreeSet::new();
        let peers: Vec<_> = self
            .peers
            .iter()
            .filter(|peer| seen.insert(*peer))
            .collect();
        if peers.len() >= limits::GROUP {
            return Err(RulesError::TooManyPeers(peers.len()));
        }
        // What is longer than any name could only make the matching slow.
        let items = peers.into_iter().map(Peer::to_string);
        for peer in items.filter(|item| item.len() <= UnitName::MAX_LEN) {
            let matching = |globs: &[Glob]| {
                globs
                    .iter()
                    .find(|glob| glob.matches(&peer))
                    .map(Glob::to_string)
            };
            if let Some(glob) = matching(&self.conflicts) {
                return Err(RulesError::PeerConflicts { peer, glob });
            }
            if let Some(glob) = matching(&self.replaces) {
                return Err(RulesError::PeerReplaced { peer, glob });
            }
        }
        Ok(())
    }

    fn check_combinations(&self) -> Result<(), RulesError> {
        let id = ("MachineID", self.machine_id.is_some());
        let peers = ("Peers", !self.peers.is_empty());
        let conflicts = ("Conflicts", !self.conflicts.is_empty());
        let global = ("Global", self.global);
        let replaces = ("Replaces", !self.replaces.is_empty());
        let exclusive = [
            (id, peers),
            (id, conflicts),
            (id, global),
            (id, replaces),
            (global, peers),
            (global, replaces),
            (conflicts, replaces),
            (global, ("RunOnce", self.start.once)),
        ];
        exclusive.into_iter().try_for_each(|pair| match pair {
            ((one, true), (other, true)) => Err(RulesError::Incompatible(one, other)),
            _ => Ok(()),
        })
    }

    /// A key that the unit's other rules leave without effect.
    fn idle_demand(&self, name: &UnitName) -> Option<String> {
        let tie = match self.global {
            true => Some("Global="),
            false => self.machine_id.as_ref().map(|_| "MachineID="),
        };
        let tied = |key, tie| format!("{key}= cannot be used with {tie}; remove one of them");
        if self.demands.spread.is_some() {
            if !name.is_template() && name.template().is_none() {
                return Some(format!(
                    "Spread= balances the instances of a template, and {name} is none; remove \
                     it, or name the file like web@.service"
                ));
            }
            if let Some(tie) = tie {
                return Some(tied("Spread", tie));
            }
        }
        let tie = tie.or((self.failover == Failover::No).then_some("Failover=no"));
        let both = self.demands.move_after_failures.and(tie);
        both.map(|tie| tied("MoveAfterFailures", tie))
    }
}
