//! Rollouts. The units' records already have the new version; this decides when each machine's
//! assignment gets it.
//!
//! All progress can be read from assignments and statuses, so a new leader carries on where the
//! last one stopped. Going back is a rollout too, to the old version.

use super::cluster::{Cluster, literal_peers};
use super::health::Readiness;
use super::host::{Absence, Host};
use crate::Time;
use fleet_model::deploy::{Copy, Failure, Rolling, Rollout, Stage};
use fleet_model::{MachineId, Reason, Rules, Unit, UnitName, limits};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

/// How many of the copies that are changing a rollout's record names.
const NAMED: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Rollouts {
    /// Those that are not over.
    active: BTreeMap<String, Rollout>,
    /// The units that name each rollout, over or not.
    pub members: HashMap<String, BTreeSet<UnitName>>,
    /// Those whose records cannot be read.
    pub aside: BTreeSet<String>,
    /// The copies whose turn has come in this pass.
    admitted: HashSet<(UnitName, MachineId)>,
}

/// What the rollouts need from the engine after a pass.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct RolloutNews {
    /// Records that have changed, to be stored after the decisions.
    pub records: Vec<(String, Rollout)>,
    /// Rollouts that have failed, with the units that must get their old versions back.
    pub go_back: Vec<(String, Vec<UnitName>)>,
    pub wake_at: Option<Time>,
}

/// What changes together: an instance and its sidekicks, or a global unit on one machine.
#[derive(Default)]
struct Slot {
    /// The copies that still have another version.
    outdated: Vec<(UnitName, MachineId)>,
    /// It does not serve anyway, so changing it costs nothing.
    broken: bool,
    /// A copy that has the version, and is not ready.
    unready: Option<Copy>,
}

/// The slots of each template, or of each unit that has none.
type Kinds = BTreeMap<UnitName, BTreeMap<(UnitName, Option<MachineId>), Slot>>;

impl Rollouts {
    pub fn index(&mut self, name: &UnitName, old: Option<&Unit>, new: Option<&Unit>) {
        let rollout = |unit: Option<&Unit>| Some(unit?.book.rolling.as_ref()?.rollout.clone());
        if let Some(old) = rollout(old)
            && self
                .members
                .get_mut(&old)
                .is_some_and(|set| set.remove(name) && set.is_empty())
        {
            self.members.remove(&old);
        }
        if let Some(new) = rollout(new) {
            self.members.entry(new).or_default().insert(name.clone());
        }
    }

    fn part<'a>(&self, unit: &'a Unit) -> Option<&'a Rolling> {
        let rolling = unit.book.rolling.as_deref()?;
        unit.is_in(&rolling.rollout, self.active.get(&rolling.rollout)?)
            .then_some(rolling)
    }
}

impl Cluster {
    pub fn set_rollout(&mut self, name: &str, rollout: Option<Rollout>) {
        let rollouts = &mut self.rollouts;
        let terms = |rollout: &Rollout| (rollout.since, rollout.stalled_by().is_some());
        let before = rollouts.active.remove(name).as_ref().map(terms);
        let active = rollout.filter(|rollout| !rollout.stage.is_over());
        if before != active.as_ref().map(terms) {
            self.dirty
                .extend(rollouts.members.get(name).into_iter().flatten().cloned());
        }
        rollouts
            .active
            .extend(active.map(|rollout| (name.to_owned(), rollout)));
    }

    /// A rollout that has only a machine on hold left keeps no other copy from moving.
    pub(super) fn is_in_rollout(&self, name: &UnitName) -> bool {
        self.wanted(name)
            .and_then(|spec| self.rollouts.part(&spec.unit))
            .and_then(|part| self.rollouts.active.get(&part.rollout))
            .is_some_and(|rollout| rollout.stalled_by().is_none())
    }

    pub fn is_rolling(&self) -> bool {
        !self.rollouts.active.is_empty()
    }

    /// Whether the unit's last write was made for a rollout that is set aside.
    pub(super) fn is_frozen(&self, name: &UnitName) -> bool {
        self.wanted(name).is_some_and(|spec| {
            spec.unit.book.rolling.as_ref().is_some_and(|rolling| {
                rolling.serial == spec.unit.serial && self.rollouts.aside.contains(&rolling.rollout)
            })
        })
    }

    /// Whether this copy keeps the version that it has, until its turn comes.
    pub(super) fn held_back(&self, id: &MachineId, name: &UnitName) -> bool {
        let paced = |unit| {
            self.rollouts
                .part(unit)
                .is_some_and(|rolling| rolling.paced)
        };
        self.wanted(name).is_some_and(|spec| {
            (paced(&spec.unit) || self.is_frozen(name)) && self.is_outdated(id, name, &spec.unit)
        }) && !self.rollouts.admitted.contains(&(name.clone(), id.clone()))
    }

    fn is_outdated(&self, id: &MachineId, name: &UnitName, new: &Unit) -> bool {
        let live = self
            .assignment(id, name)
            .filter(|old| old.withdrawn.is_none());
        live.is_some_and(|old| !old.unit.has_content_of(new) || old.unit.stop != new.stop)
    }

    /// Gives the next copies their turn. If that marks units, the caller settles them and asks
    /// again.
    pub(super) fn roll(&mut self) -> RolloutNews {
        let mut news = RolloutNews::default();
        self.rollouts.admitted.clear();
        for (name, old) in self.rollouts.active.clone() {
            if self.rollouts.aside.contains(&name) {
                continue;
            }
            let members = self.rollouts.members.get(&name).into_iter().flatten();
            let members = members.filter(|member| {
                self.units
                    .get(*member)
                    .is_some_and(|spec| spec.unit.is_in(&name, &old))
            });
            let members: Vec<UnitName> = members.cloned().collect();
            if old.stage == Stage::Failed {
                news.go_back.push((name, members));
                continue;
            }
            let mut new = old.clone();
            let kinds = self.survey(&members, &mut new, &mut news.wake_at);
            if new.stage != Stage::Failed {
                self.take_turns(kinds, &mut new);
            }
            if new != old {
                news.records.push((name, new));
            }
        }
        news
    }

    /// Sorts the copies into slots, and notes in `rollout` the first that has failed.
    fn survey(
        &self,
        members: &[UnitName],
        rollout: &mut Rollout,
        wake_at: &mut Option<Time>,
    ) -> Kinds {
        let mut kinds = Kinds::new();
        rollout.held = None;
        for name in members {
            let paced = |unit| {
                self.rollouts
                    .part(unit)
                    .is_some_and(|rolling| rolling.paced)
            };
            let Some(spec) = self
                .wanted(name)
                .filter(|spec| paced(&spec.unit) && !self.aside.contains(name))
            else {
                continue;
            };
            let lead = self.lead(name);
            let live = self
                .homes(name)
                .filter(|(_, _, old)| old.withdrawn.is_none());
            let mut homes: Vec<_> = live.map(|(id, host, _)| Some((id, host))).collect();
            if homes.is_empty() {
                homes.push(None);
            }
            let held = homes
                .iter()
                .flatten()
                .find(|(id, host)| host.is_on_hold() && self.is_outdated(id, name, &spec.unit));
            rollout.held = rollout.held.take().or(held.map(|(id, _)| (*id).clone()));
            // A lost machine gets the version when the rollout is over.
            let is_out = |host: &Host| {
                host.is_on_hold() || (host.presence.is_none() && host.absence >= Absence::Lost)
            };
            homes.retain(|home| !home.is_some_and(|(_, host)| is_out(host)));
            for home in homes {
                let machine = home.map(|(id, _)| id.clone());
                let copy = Copy {
                    unit: name.clone(),
                    machine: machine.clone(),
                };
                let slots = kinds
                    .entry(lead.template().unwrap_or(lead.clone()))
                    .or_default();
                let slot = slots
                    .entry((lead.clone(), machine.filter(|_| spec.rules.global)))
                    .or_default();
                let readiness = match home {
                    None => self.homeless_readiness(name),
                    Some((_, host)) if !host.can_judge() => Readiness::Pending,
                    Some((id, host))
                        if rollout.stage == Stage::Rolling
                            && !spec.rules.global
                            && host.unfit(id, &spec.rules).is_some()
                            && self.suits_no_machine(&spec.rules) =>
                    {
                        Readiness::Failed(self.tally(|id, host| host.unfit(id, &spec.rules)))
                    }
                    Some((id, _)) if self.is_outdated(id, name, &spec.unit) => {
                        slot.outdated.push((name.clone(), id.clone()));
                        let blamed = rollout
                            .failure
                            .as_ref()
                            .is_some_and(|failure| failure.copy == copy);
                        slot.broken |=
                            blamed || matches!(self.readiness(id, lead), Readiness::Failed(_));
                        continue;
                    }
                    Some((id, _)) => self.updated_readiness(id, name, lead),
                };
                match readiness {
                    Readiness::Ready => continue,
                    Readiness::Pending => {}
                    Readiness::ReadyAt(at) => {
                        *wake_at = Some(wake_at.map_or(at, |other| other.min(at)))
                    }
                    Readiness::Failed(reason) if rollout.stage == Stage::Rolling => {
                        rollout.stage = Stage::Failed;
                        rollout.failure = Some(Failure {
                            copy: copy.clone(),
                            reason,
                            at_ms: 0,
                            unknown: Default::default(),
                        });
                    }
                    // There is nothing further to go back to.
                    Readiness::Failed(_) => continue,
                }
                slot.unready.get_or_insert(copy);
            }
        }
        kinds
    }

    fn take_turns(&mut self, kinds: Kinds, rollout: &mut Rollout) {
        (rollout.total, rollout.done) = (0, 0);
        rollout.current.clear();
        for slots in kinds.into_values() {
            let first = slots
                .keys()
                .next()
                .and_then(|(lead, _)| self.units.get(lead));
            let batch = first.map_or(1, |spec| spec.rules.update.batch);
            let changing =
                |slot: &&Slot| slot.unready.is_some() || (slot.broken && !slot.outdated.is_empty());
            let mut room = batch.saturating_sub(slots.values().filter(changing).count());
            for slot in slots.into_values() {
                rollout.total += 1;
                rollout.done += usize::from(slot.outdated.is_empty() && slot.unready.is_none());
                // A slot that is half changed, as after a failover, is finished without delay.
                let free = slot.broken || slot.unready.is_some();
                rollout
                    .current
                    .extend(slot.unready.filter(|_| rollout.current.len() < NAMED));
                if !slot.outdated.is_empty() && (free || room > 0) {
                    room -= usize::from(!free);
                    self.dirty
                        .extend(slot.outdated.iter().map(|(name, _)| name.clone()));
                    self.rollouts.admitted.extend(slot.outdated);
                }
            }
        }
        if rollout.done == rollout.total && rollout.held.is_none() {
            rollout.stage = match rollout.stage {
                Stage::Rolling => Stage::Done,
                _ => Stage::RolledBack,
            };
        }
    }

    /// The unit that this one is a sidekick of, or itself.
    fn lead<'a>(&'a self, mut name: &'a UnitName) -> &'a UnitName {
        for _ in 0..limits::GROUP {
            let mut peers = self
                .units
                .get(name)
                .into_iter()
                .flat_map(|spec| literal_peers(&spec.rules));
            let is_lead = |peer: &&UnitName| {
                peer.instance() == name.instance()
                    && self.wanted(peer).is_some_and(|spec| !spec.rules.global)
            };
            match peers.find(is_lead) {
                Some(peer) => name = peer,
                None => break,
            }
        }
        name
    }

    /// Known before anything stops, since it depends on the machines alone.
    fn suits_no_machine(&self, rules: &Rules) -> bool {
        let mut present = self
            .hosts
            .iter()
            .filter(|(_, host)| host.presence.is_some());
        present.all(|(id, host)| host.unfit(id, rules).is_some())
    }

    fn homeless_readiness(&self, name: &UnitName) -> Readiness {
        let pending = self.plan(name).and_then(|plan| plan.pending.clone());
        pending
            .filter(|reason| !reason.is_transient())
            .map_or(Readiness::Pending, Readiness::Failed)
    }

    /// A new sidekick may take its lead down with it, so that must be ready again too.
    fn updated_readiness(&self, id: &MachineId, name: &UnitName, lead: &UnitName) -> Readiness {
        // A copy that kept running all along may have restarts from long ago.
        let is_new = self.units.get(name).is_some_and(|spec| {
            let rolling = spec.unit.book.rolling.as_ref();
            rolling.is_some_and(|rolling| spec.unit.stop >= rolling.since)
        });
        let health = self
            .health(id, name)
            .filter(|health| is_new && health.is_started());
        let restarts = health.map_or(0, |health| health.restarts);
        match self.readiness(id, name) {
            Readiness::Ready | Readiness::ReadyAt(_) | Readiness::Pending if restarts > 0 => {
                Readiness::Failed(Reason::Failed {
                    detail: "it did not stay active".into(),
                    restarting: true,
                })
            }
            Readiness::Ready if lead != name && self.home(lead) == Some(id) => {
                self.readiness(id, lead)
            }
            other => other,
        }
    }
}
