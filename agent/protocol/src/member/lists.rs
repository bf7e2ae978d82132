//! Follows the endpoints of the units that this machine's units forward to or discover, and no
//! others (P8). Only a store that is trusted changes a list (P3).

use super::{Action, Broken, Member, Session};
use crate::schema::{Key, decode, endpoints_prefix};
use crate::store::{Change, Notice, Revision};
use crate::view::{at, under};
use fleet_model::serving::{Endpoint, Listed, Serving, Target};
use fleet_model::{MachineId, Sparse, UnitName};
use std::collections::{BTreeMap, BTreeSet};

/// All that the machine's units need to know of others.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lists {
    /// By the name in `Discover=`.
    pub discovered: BTreeMap<UnitName, Vec<Listed>>,
    /// By forwarding socket, with its rules.
    pub forwarded: BTreeMap<UnitName, (Sparse<Serving>, Vec<Listed>)>,
    /// Some assignment cannot be read, and may need a list that is not here.
    pub is_partial: bool,
    pub is_shutting_down: bool,
}

#[derive(Default)]
pub(super) struct Watches {
    /// The rules of the units that name any target, as of the node's last assignments.
    users: BTreeMap<UnitName, Sparse<Serving>>,
    targets: BTreeMap<UnitName, Watch>,
    is_partial: bool,
    has_begun: bool,
    /// The machine has the lists as they are now.
    is_sent: bool,
    /// A list has lost its last copy, which is also how the emptying of the store looks.
    is_in_doubt: bool,
}

struct Watch {
    number: u64,
    read_at: Revision,
    copies: BTreeMap<(UnitName, MachineId), Endpoint>,
}

impl Watch {
    fn apply(&mut self, target: &UnitName, change: &Change) {
        let Some(Key::Endpoint(name, id)) = Key::parse(&change.key) else {
            return;
        };
        if name != *target && name.template().as_ref() != Some(target) {
            return;
        }
        match change.value.as_ref().map(|it| decode(&change.key, it)) {
            Some(Ok(endpoint)) => drop(self.copies.insert((name, id), endpoint)),
            // One that cannot be read stays as it was.
            Some(Err(_)) => {}
            None => drop(self.copies.remove(&(name, id))),
        }
    }
}

impl Watches {
    /// Until then nothing is known of the lists, which is not that they are empty.
    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// A notice of a watch that has ended is dropped.
    pub fn notice(&mut self, number: u64, notice: Notice) -> Result<(), Broken> {
        let Some((target, watch)) = self.targets.iter_mut().find(|it| it.1.number == number) else {
            return Ok(());
        };
        let Notice::Changes(changes) = notice else {
            return Err(Broken::Stale);
        };
        let read_at = watch.read_at;
        for change in changes.iter().filter(|it| it.revision > read_at) {
            let had_any = !watch.copies.is_empty();
            watch.apply(target, change);
            // A late notice may go on to add a copy from after the store's loss.
            self.is_in_doubt |= had_any && watch.copies.is_empty();
        }
        self.is_sent = false;
        Ok(())
    }

    fn list(&self, target: &Target) -> Vec<Listed> {
        let copies = self
            .targets
            .get(&target.unit)
            .into_iter()
            .flat_map(|it| &it.copies);
        let listed = copies.filter_map(|((unit, machine), endpoint)| {
            Some(Listed {
                address: endpoint.socket(target.port.as_deref())?,
                unit: unit.clone(),
                machine: machine.clone(),
            })
        });
        listed.collect()
    }

    fn lists(&self, is_shutting_down: bool) -> Lists {
        let mut lists = Lists {
            is_partial: self.is_partial,
            is_shutting_down,
            ..Lists::default()
        };
        for (name, serving) in &self.users {
            if let Some(target) = &serving.forward_to {
                (lists.forwarded).insert(name.clone(), (serving.clone(), self.list(target)));
            }
            for unit in &serving.discover {
                let list = || self.list(&Target::default_port(unit.clone()));
                lists.discovered.entry(unit.clone()).or_insert_with(list);
            }
        }
        lists
    }
}

impl Member {
    /// Watches what the session's assignments name, before the node gets them.
    pub(super) async fn watch_targets(&mut self, session: &mut Session) -> Result<(), Broken> {
        let named = session
            .assignments
            .iter()
            .map(|(name, it)| (name, &it.serving));
        let users = named.filter(|(_, serving)| serving.targets().next().is_some());
        let users = BTreeMap::from_iter(users.map(|(name, it)| (name.clone(), it.clone())));
        let targets = users.values().flat_map(|it| it.targets());
        let targets = BTreeSet::from_iter(targets.map(|(_, target)| target.unit));
        let (watches, is_partial) = (&mut session.watches, !session.unreadable.is_empty());
        watches.targets.retain(|name, watch| {
            let is_named = targets.contains(name);
            if !is_named {
                self.port.act(Action::EndWatch(watch.number));
            }
            is_named
        });
        for target in targets {
            if !watches.targets.contains_key(&target) {
                let watch = self.watch_target(&target).await?;
                watches.is_in_doubt |= watch.copies.is_empty();
                watches.targets.insert(target, watch);
            }
        }
        watches.is_sent &= (&watches.users, watches.is_partial) == (&users, is_partial);
        (watches.users, watches.is_partial, watches.has_begun) = (users, is_partial, true);
        Ok(())
    }

    async fn watch_target(&mut self, target: &UnitName) -> Result<Watch, Broken> {
        self.watches += 1;
        let (number, prefix) = (self.watches, endpoints_prefix(target));
        let watch = Action::Watch(number, prefix.clone());
        self.port.attempt(watch).await?;
        let listing = self.port.read(vec![under(prefix)]).await?;
        let mut watch = Watch {
            number,
            read_at: listing.revision,
            copies: BTreeMap::new(),
        };
        for entry in listing.entries {
            watch.apply(target, &entry.into());
        }
        Ok(watch)
    }

    pub(super) async fn send_lists(&mut self, session: &mut Session) -> Result<(), Broken> {
        if session.watches.is_in_doubt {
            // The watch that would show the store's loss may be behind the one of the list.
            let keys = [Key::Meta, Key::Machine(self.id.clone())];
            let found = self.port.read(keys.map(at).into()).await?.entries;
            if found
                .get(1)
                .is_none_or(|it| it.lease != Some(session.lease))
            {
                return Err(Broken::Stale);
            }
            session.watches.is_in_doubt = false;
        }
        if !std::mem::replace(&mut session.watches.is_sent, true) {
            self.port
                .act(Action::Lists(session.watches.lists(self.machine.leaving)));
        }
        Ok(())
    }
}
