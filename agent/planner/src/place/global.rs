//! Global units: one assignment on every machine that suits them.

use super::choose::refusal;
use super::cluster::Cluster;
use fleet_model::{Assignment, Cause, Failover, MachineId, Reason, Rule, UnitName};

impl Cluster {
    pub(super) fn settle_global(&mut self, name: &UnitName) {
        let Some(spec) = self.wanted(name).filter(|_| !self.aside.contains(name)) else {
            return;
        };
        let rules = spec.rules.clone();
        let wanted = Assignment {
            unit: spec.unit.for_machine(),
            movable: false,
            fenced: rules.failover == Failover::Fenced && !self.settings.alone,
            withdrawn: None,
            unknown: Default::default(),
        };
        let (mut crowded, mut stopping_on) = (false, None);
        for id in self.hosts.keys().cloned().collect::<Vec<MachineId>>() {
            let Some(host) = self.hosts.get(&id) else {
                continue;
            };
            let objection = match host.units.get(name) {
                // An absent machine keeps its copy, which must still be running when it returns.
                Some(_) if self.settings.alone && host.presence.is_none() => {
                    self.assign(&id, name, None);
                    continue;
                }
                Some(_) if self.held_back(&id, name) || host.defers(name, &rules) => continue,
                Some(resident) if resident.is_live() => {
                    let objection = host.objection(&id, name, &rules, &[]);
                    objection.filter(|rule| {
                        host.can_judge() && !matches!(rule, Rule::ConflictStopping { .. })
                    })
                }
                Some(_) => {
                    if refusal(&id, host, name, &rules, &[]).is_none() {
                        stopping_on.get_or_insert(id);
                    }
                    continue;
                }
                None => refusal(&id, host, name, &rules, &[]),
            };
            match objection {
                None => self.assign(&id, name, Some(wanted.clone())),
                Some(rule) => {
                    crowded |= rule.is_crowding();
                    self.withdraw(&id, name, Cause::Ineligible { rule });
                }
            }
        }
        self.drop_unconfirmed(name);
        let pending = match stopping_on {
            Some(machine) => Some(Reason::AwaitingStop {
                unit: name.clone(),
                machine,
            }),
            None => self
                .home(name)
                .is_none()
                .then(|| self.exclusions(name, &rules)),
        };
        self.conclude(name, pending);
        if crowded {
            self.waiting.for_room.insert(name.clone());
        }
    }
}
