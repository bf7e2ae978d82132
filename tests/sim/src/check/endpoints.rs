//! Ports and endpoints: no port is given twice, only a copy that serves is listed, and it is taken
//! off the list before it is stopped.

use super::{Picture, Promise, Verdict};
use crate::catalog::{Port, covers, recipe};
use crate::history::{Fact, Lists, Local};
use crate::store::{Key, Value, address, id, number};
use crate::world::{M, Ms, TTL};
use fleet_model::UnitName;
use fleet_model::serving::{Endpoint, Listed};
use std::collections::{BTreeMap, BTreeSet};

/// A stop waits only so long for a machine that cannot write. After a fault, an agent may wait this
/// long before it tries again, and the stop as long again for that.
const RECOVERY: Ms = 2 * TTL;

#[derive(Default)]
pub(super) struct Traffic {
    lists: BTreeMap<M, Lists>,
    /// What each service with `Discover=` last read.
    read: BTreeMap<(M, UnitName), Vec<Listed>>,
    /// The ports on which each unit has passed its check.
    served: BTreeSet<(M, UnitName, u16)>,
    /// The end of each machine's last fault. A shutdown is none.
    troubled_until: BTreeMap<M, Ms>,
    /// The same for the store.
    store_troubled_until: Option<Ms>,
    /// The endpoints that the store lacks only because it was emptied or restored.
    forgotten: BTreeSet<(M, UnitName)>,
}

impl Picture {
    /// Called before the fact is applied.
    pub(super) fn lists_truly(&mut self, fact: &Fact) -> Verdict {
        let traffic = &mut self.traffic;
        match fact {
            Fact::Wrote(_, _, writes) => {
                for write in writes {
                    if let (Key::Endpoint(m, name), value) = write {
                        self.traffic.forgotten.remove(&(*m, name.clone()));
                        if let Some(Value::Endpoint(endpoint)) = value {
                            self.has_served(*m, name, endpoint)?;
                        }
                    }
                }
            }
            Fact::Outage { until } | Fact::Full { until } | Fact::Unreadable { until, .. } => {
                traffic.store_troubled_until = traffic.store_troubled_until.max(Some(*until));
            }
            Fact::Rewound(records) => {
                let lost = self.store.endpoints().map(|(m, it, _)| (m, it.clone()));
                let is_lost = |(m, name): &(M, UnitName)| {
                    records.get(&Key::Endpoint(*m, name.clone())).is_none()
                };
                traffic.forgotten.extend(lost.filter(is_lost));
            }
            Fact::On(m, fact) => return self.served(*m, fact),
            Fact::Rest => return self.endpoints_settled(),
            Fact::Health(_) | Fact::Livelock => {}
        }
        Ok(())
    }

    fn served(&mut self, m: M, fact: &Local) -> Verdict {
        match fact {
            Local::Impaired { what, until } if *what != "shuts down" => {
                let last = self.traffic.troubled_until.entry(m).or_default();
                *last = (*until).max(*last);
            }
            Local::Listens(name, port) => return self.is_free(m, name, *port),
            Local::Checked(name, true) => {
                let port = self.copy(m, name).and_then(|it| it.port);
                (self.traffic.served).extend(port.map(|it| (m, name.clone(), it)));
            }
            Local::Signalled(name) => return self.was_unlisted(m, name),
            Local::Lists(lists) => return self.follows_only_its_store(m, lists),
            Local::Read(name, list) => {
                self.traffic.read.insert((m, name.clone()), list.clone());
            }
            Local::PoweredOff => drop(self.traffic.lists.remove(&m)),
            _ => {}
        }
        Ok(())
    }

    fn is_free(&self, m: M, name: &UnitName, port: u16) -> Verdict {
        let stated = self.copy(m, name).and_then(|it| it.recipe.traits.port);
        let is_own = [Some(Port::Auto), Some(Port::Fixed(port))].contains(&stated) && port != 0;
        let other = self.spots.iter().find(|((on, other), spot)| {
            *on == m && other != name && spot.copy.as_ref().is_some_and(|it| it.port == Some(port))
        });
        let other = other.map(|((_, other), _)| other);
        self.require(is_own && other.is_none(), Promise::Endpoints, || {
            format!("{name} starts on m{m} with the port {port}, beside {other:?}")
        })
    }

    fn has_served(&self, m: M, name: &UnitName, endpoint: &Endpoint) -> Verdict {
        let served = |port| self.traffic.served.contains(&(m, name.clone(), port));
        let socket = endpoint.socket(None);
        let holds = socket.is_some_and(|it| it.ip() == address(m) && served(it.port()));
        self.require(holds, Promise::Endpoints, || {
            format!("{name} is listed at {socket:?}, where it has passed no check on m{m}")
        })
    }

    fn was_unlisted(&self, m: M, name: &UnitName) -> Verdict {
        let is_listed = self.store.get(&Key::Endpoint(m, name.clone())).is_some();
        let trouble = self.traffic.troubled_until.get(&m).copied();
        let trouble = trouble.max(self.traffic.store_troubled_until);
        let could_write = trouble.is_none_or(|until| self.now >= until.saturating_add(RECOVERY))
            && self.store.hold(m).is_none();
        self.require(!(is_listed && could_write), Promise::Endpoints, || {
            format!("{name} is stopped on m{m} while it is listed")
        })
    }

    /// P3: a store that has lost its records takes no copy off a list.
    fn follows_only_its_store(&mut self, m: M, lists: &Lists) -> Verdict {
        let old = self.traffic.lists.insert(m, lists.clone());
        for (name, old) in old.iter().flatten() {
            let gone = |it: &&Listed| {
                let copy = (number(&it.machine), it.unit.clone());
                lists.get(name).is_some_and(|new| !new.contains(it))
                    && self.traffic.forgotten.contains(&copy)
            };
            let gone = old.iter().find(gone).filter(|_| !self.hosts[m].may_follow);
            self.require(gone.is_none(), Promise::P3, || {
                format!("m{m} takes {gone:?} off its list, on the word of a store that forgot it")
            })?;
        }
        Ok(())
    }

    fn endpoints_settled(&self) -> Verdict {
        let listed = |m, unit: &UnitName, port| Listed {
            address: (address(m), port).into(),
            unit: unit.clone(),
            machine: id(m),
        };
        let serving = self
            .spots
            .iter()
            .filter(|((m, it), _)| self.answers(*m, it));
        let ready = serving
            .filter_map(|((m, name), spot)| Some(listed(*m, name, spot.copy.as_ref()?.port?)));
        let ready = Vec::from_iter(ready);
        let is_exactly = |list: &[Listed], covers: &dyn Fn(&UnitName) -> bool| {
            let wanted = Vec::from_iter(ready.iter().filter(|it| covers(&it.unit)));
            list.len() == wanted.len() && wanted.iter().all(|it| list.contains(it))
        };
        let stored = self.store.endpoints();
        let stored =
            Vec::from_iter(stored.map(|(m, name, it)| listed(m, name, it.ports[0].number)));
        self.require(is_exactly(&stored, &|_| true), Promise::Endpoints, || {
            format!("the store lists {stored:?}, and {ready:?} are ready")
        })?;
        for (m, name, copy) in self.store.assignments().filter(|it| self.hosts[it.0].is_up) {
            let text = recipe(&copy.unit.text);
            let mut here = self.store.assignments().filter(|it| it.0 == m);
            let rival = here.find(|it| recipe(&it.2.unit.text).shares_port_with(text));
            self.require(rival.is_none(), Promise::Endpoints, || {
                format!("{name} shares its port on m{m} with {rival:?}")
            })?;
            let Some(target) = &text.traits.target else {
                continue;
            };
            let file = if text.is_socket() { name } else { target };
            let file = self.traffic.lists.get(&m).and_then(|it| it.get(file));
            let read = self.traffic.read.get(&(m, name.clone()));
            let read = read.filter(|_| self.runs(m, name));
            let is_right = |list: &Vec<_>| is_exactly(list, &|it| covers(target, it));
            let holds = file.is_some_and(is_right) && read.is_none_or(is_right);
            self.require(holds, Promise::Endpoints, || {
                format!("{name} on m{m} is given {file:?} and has read {read:?}, of {ready:?}")
            })?;
        }
        Ok(())
    }
}
