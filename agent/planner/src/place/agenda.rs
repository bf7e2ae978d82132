//! What is due for another look, and which event makes it so.
//!
//! A unit is due when one of its own records changes. One that waits also names the [`Topic`]s
//! that could end the wait, or change its reason. Nothing else is ever looked at (P8).

use super::state::{Event, Footprint, State, literal_peers, literal_prefix, template_or_self};
use crate::Time;
use fleet_model::{Glob, MachineId, Peer, Rules, UnitName};
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::ops::Bound;

/// Something that a unit or a rollout can wait for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Topic {
    /// This time has come. These sort first, and by time.
    Time(Time),
    /// Any machine comes, goes or changes.
    Machines,
    /// A reservation is made or given back, or a fixed port is.
    Room,
    /// A copy comes or goes that names the waiting unit in `Conflicts=` or `Replaces=`.
    Objections,
    /// Any move fails, or its failure ends.
    FailedMoves,
    /// This unit is written, or a copy of it comes or goes.
    Unit(UnitName),
    /// A unit that the glob matches, or a copy of one, comes or goes.
    Matching(Glob),
    /// Anything happens to an instance of the template, or to a sidekick of one.
    Template(UnitName),
}

impl Topic {
    /// What other units can do to change which machines suit a unit with these rules.
    pub fn of_rules(rules: &Rules) -> impl Iterator<Item = Self> {
        let peers = rules.peers.iter().map(|peer| match peer {
            Peer::Unit(name) => Self::Unit(name.clone()),
            Peer::Matching(glob) => Self::Matching(glob.clone()),
        });
        let globs = rules.conflicts.iter().chain(&rules.replaces);
        let room = takes_room(rules).then_some(Self::Room);
        peers
            .chain(globs.cloned().map(Self::Matching))
            .chain(room)
            .chain([Self::Objections])
    }
}

#[derive(Debug, Default)]
pub struct Agenda {
    units: Queue<UnitName>,
    rollouts: Queue<String>,
    /// The machines whose companions are due.
    companions: BTreeSet<MachineId>,
    /// Those that keep a companion until something happens to their other copies.
    watched: BTreeSet<MachineId>,
    /// A thousand machines may change between two passes, and their waiters are woken once.
    machines_changed: bool,
    work: u64,
}

/// Those that are due, and those that wait, by topic.
#[derive(Debug)]
struct Queue<T> {
    due: BTreeSet<T>,
    waiters: BTreeMap<Topic, BTreeSet<T>>,
    topics: HashMap<T, Vec<Topic>>,
    /// The globs of the `Matching` topics, by the text that their matches begin with.
    globs: HashMap<String, BTreeSet<Glob>>,
    /// Topics that have come up since the last round, and that something waits for.
    raised: BTreeSet<Topic>,
}

impl Agenda {
    /// Makes the unit due.
    pub fn wake(&mut self, state: &State, name: &UnitName) {
        if state.knows(name) {
            self.units.due.insert(name.clone());
        } else {
            self.units.due.remove(name);
            self.units.wait(name, Vec::new());
        }
    }

    pub fn wake_rollout(&mut self, name: String) {
        self.rollouts.due.insert(name);
    }

    pub fn wake_rollouts_for(&mut self, topic: &Topic) {
        self.rollouts.raise(topic);
    }

    /// Replaces what the unit waits for.
    pub fn wait(&mut self, name: &UnitName, topics: Vec<Topic>) {
        self.units.wait(name, topics);
    }

    pub fn rollout_waits(&mut self, name: &String, topics: Vec<Topic>) {
        self.rollouts.wait(name, topics);
    }

    /// Says whether any news of the machine's copies makes its companions due.
    pub fn watch_machine(&mut self, id: &MachineId, watched: bool) {
        match watched {
            true => self.watched.insert(id.clone()),
            false => self.watched.remove(id),
        };
    }

    /// Makes due all that waits for what has happened by now.
    pub fn gather(&mut self, state: &mut State) {
        self.take_events(state);
        if std::mem::take(&mut self.machines_changed) {
            self.units.due.extend(state.globals().iter().cloned());
            self.units.raise_for_machines();
            self.rollouts.raise_for_machines();
        }
        self.units.gather(state.now());
        self.rollouts.gather(state.now());
    }

    pub fn has_due_units(&self) -> bool {
        !self.units.due.is_empty()
    }

    pub fn has_due_companions(&self) -> bool {
        !self.companions.is_empty()
    }

    pub fn take_companions(&mut self) -> BTreeSet<MachineId> {
        std::mem::take(&mut self.companions)
    }

    pub fn has_due_rollouts(&self) -> bool {
        !self.rollouts.due.is_empty()
    }

    pub fn take_units(&mut self) -> BTreeSet<UnitName> {
        std::mem::take(&mut self.units.due)
    }

    pub fn take_rollouts(&mut self) -> BTreeSet<String> {
        std::mem::take(&mut self.rollouts.due)
    }

    /// The first time that a unit waits for, and the first that a rollout does.
    pub fn alarms(&self) -> [Option<Time>; 2] {
        [self.units.alarm(), self.rollouts.alarm()]
    }

    /// How many units wait for a machine, or for a better one.
    pub fn pending(&self) -> usize {
        let waiters = self.units.waiters.get(&Topic::Machines);
        waiters.map_or(0, BTreeSet::len)
    }

    pub fn add_work(&mut self, units: usize) {
        self.work += units as u64;
    }

    pub fn work(&self) -> u64 {
        self.work
    }

    pub fn take_events(&mut self, state: &mut State) {
        let mut events = std::mem::take(state.events());
        for event in events.drain(..) {
            self.take(state, event);
        }
        // The few events of one change reuse the buffer, but that of a large pass is let go.
        events.shrink_to(8);
        *state.events() = events;
    }

    fn take(&mut self, state: &State, event: Event) {
        match event {
            Event::Unit { name, former } => self.unit_written(state, &name, former.as_deref()),
            Event::Copy {
                name,
                machine,
                before,
                after,
            } => self.copy_changed(state, &name, &machine, [before, after]),
            Event::Booking { name, rules } => {
                self.came_or_went(&name);
                self.footprint_changed(&rules);
            }
            Event::Progress(name) => self.progressed(state, &name),
            Event::Status { name, machine } => {
                if is_watched(state, &name, &machine) {
                    self.wake(state, &name);
                }
                self.progressed(state, &name);
                self.wake_if_watched(&machine);
            }
            Event::Named(name) => {
                self.wake(state, &name);
                self.progressed(state, &name);
            }
            Event::Machine(id) => {
                self.wake_copies(state, &id);
                self.machines_changed = true;
            }
            Event::Absence(id) => self.wake_copies(state, &id),
            Event::Companions(id) => drop(self.companions.insert(id)),
            Event::MoveFailure => self.raise(&Topic::FailedMoves),
            Event::Settled => self.machines_changed = true,
            Event::Rollout(name) if state.rollout(&name).is_some() => self.wake_rollout(name),
            Event::Rollout(name) => {
                self.rollouts.due.remove(&name);
                self.rollouts.wait(&name, Vec::new());
            }
        }
    }

    /// Its old group may fall apart, and its new one be formed.
    fn unit_written(&mut self, state: &State, name: &UnitName, former: Option<&Rules>) {
        let former_peers = former.into_iter().flat_map(literal_peers);
        for other in former_peers.chain(state.followers(name)).chain([name]) {
            self.wake(state, other);
            self.progressed(state, other);
        }
        // A copy that waits for its turn may follow it by rules that no record has any more.
        self.raise(&Topic::Unit(name.clone()));
        let present = state.unit(name).map(|spec| &*spec.rules);
        if former.is_some() != present.is_some() {
            self.came_or_went(name);
        }
        // A unit that is named in `Replaces=` is not sent where it would evict another.
        for glob in former
            .into_iter()
            .chain(present)
            .flat_map(|it| &it.replaces)
        {
            self.objected_to(glob);
        }
    }

    fn copy_changed(
        &mut self,
        state: &State,
        name: &UnitName,
        id: &MachineId,
        [before, after]: [Option<Footprint>; 2],
    ) {
        self.progressed(state, name);
        self.came_or_went(name);
        for footprint in before.iter().chain(&after) {
            self.footprint_changed(&footprint.rules);
        }
        self.wake_if_watched(id);
        let Some(machine) = state.machine(id) else {
            return;
        };
        // A companion may have kept its machine for this follower alone.
        for peer in before.iter().flat_map(|it| &it.rules.peers) {
            let peers: Vec<&UnitName> = match peer {
                Peer::Unit(peer) => vec![peer],
                Peer::Matching(glob) => machine.matching(glob).map(|it| it.0).collect(),
            };
            let peers = peers.into_iter().filter(|it| state.is_only_companion(it));
            peers.for_each(|peer| self.wake(state, peer));
        }
        match after.filter(|after| after.live) {
            Some(Footprint { rules, .. }) => {
                let evicted = rules.replaces.iter().flat_map(|it| machine.matching(it));
                evicted.for_each(|(other, _)| self.wake(state, other));
                if machine.replacer(name, &rules).is_some() {
                    self.wake(state, name);
                }
            }
            None if before.is_some_and(|before| before.live) => {
                let follows = |rules: &Rules| rules.peers.iter().any(|peer| peer.matches(name));
                // A copy whose turn has come goes by the rules of a version that it may not have.
                let will_follow = |it| state.to_place(it).is_some_and(|it| follows(&it.rules));
                let followers = (machine.copies())
                    .filter(|(other, copy)| follows(&copy.rules) || will_follow(other));
                followers.for_each(|(other, _)| self.wake(state, other));
            }
            None => {}
        }
    }

    fn wake_copies(&mut self, state: &State, id: &MachineId) {
        for (name, _) in state.machine(id).into_iter().flat_map(|it| it.copies()) {
            self.units.due.insert(name.clone());
            self.progressed(state, name);
        }
        for (name, _) in state.machine(id).into_iter().flat_map(|it| it.companions()) {
            self.progressed(state, name);
        }
        self.companions.insert(id.clone());
    }

    fn wake_if_watched(&mut self, id: &MachineId) {
        self.companions.extend(self.watched.get(id).cloned());
    }

    fn progressed(&mut self, state: &State, name: &UnitName) {
        if self.units.has_template_waiters() || self.rollouts.has_template_waiters() {
            for lead in state.leads(name) {
                self.raise(&Topic::Template(template_or_self(lead)));
            }
        }
    }

    fn came_or_went(&mut self, name: &UnitName) {
        self.units.raise_for_name(name);
        self.rollouts.raise_for_name(name);
    }

    fn footprint_changed(&mut self, rules: &Rules) {
        // Units that do not fit say by how much, so an arrival concerns them too.
        if takes_room(rules) {
            self.raise(&Topic::Room);
        }
        for glob in rules.conflicts.iter().chain(&rules.replaces) {
            self.objected_to(glob);
        }
    }

    fn objected_to(&mut self, glob: &Glob) {
        self.rollouts.raise(&Topic::Objections);
        let Some(waiters) = self.units.waiters.get(&Topic::Objections) else {
            return;
        };
        let prefix = literal_prefix(glob);
        let near = waiters.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        let near = near.take_while(|name| name.as_str().starts_with(prefix));
        let matches = near.filter(|name| glob.matches(name.as_str()));
        self.units.due.extend(matches.cloned());
    }

    fn raise(&mut self, topic: &Topic) {
        self.units.raise(topic);
        self.rollouts.raise(topic);
    }
}

fn takes_room(rules: &Rules) -> bool {
    !rules.demands.reserve.is_zero() || rules.serving.fixed_ports().next().is_some()
}

/// Whether a status of this copy can change what is decided about its unit. Most cannot.
fn is_watched(state: &State, name: &UnitName, id: &MachineId) -> bool {
    state.moving(name).is_some()
        || state.update_of(id, name).is_some()
        || !state.falls(name).is_empty()
        || state.rules(name).demands.move_after_failures.is_some()
        || state.machine(id).is_some_and(|it| it.unfit().is_some())
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self {
            due: BTreeSet::new(),
            waiters: BTreeMap::new(),
            topics: HashMap::default(),
            globs: HashMap::default(),
            raised: BTreeSet::new(),
        }
    }
}

impl<T: Clone + Ord + Hash> Queue<T> {
    fn wait(&mut self, waiter: &T, mut topics: Vec<Topic>) {
        topics.sort();
        topics.dedup();
        if self.topics.get(waiter).map_or(&[][..], Vec::as_slice) == topics {
            return;
        }
        for topic in self.topics.remove(waiter).unwrap_or_default() {
            let waiters = self.waiters.get_mut(&topic);
            if waiters.is_some_and(|set| set.remove(waiter) && set.is_empty()) {
                self.drop_topic(&topic);
            }
        }
        for topic in &topics {
            if let Topic::Matching(glob) = topic {
                let globs = self.globs.entry(literal_prefix(glob).to_owned());
                globs.or_default().insert(glob.clone());
            }
            let waiters = self.waiters.entry(topic.clone()).or_default();
            waiters.insert(waiter.clone());
        }
        if !topics.is_empty() {
            topics.shrink_to_fit();
            self.topics.insert(waiter.clone(), topics);
        }
    }

    fn drop_topic(&mut self, topic: &Topic) {
        self.waiters.remove(topic);
        if let Topic::Matching(glob) = topic {
            let globs = self.globs.get_mut(literal_prefix(glob));
            if globs.is_some_and(|set| set.remove(glob) && set.is_empty()) {
                self.globs.remove(literal_prefix(glob));
            }
        }
    }

    fn raise(&mut self, topic: &Topic) {
        if self.waiters.contains_key(topic) {
            self.raised.insert(topic.clone());
        }
    }

    fn raise_for_name(&mut self, name: &UnitName) {
        if self.waiters.is_empty() {
            return;
        }
        self.raise(&Topic::Unit(name.clone()));
        let text = name.as_str();
        let prefixes = (0..=text.len()).filter_map(|end| text.get(..end));
        let globs = prefixes.filter_map(|prefix| self.globs.get(prefix));
        let matching = globs.flatten().filter(|glob| glob.matches(text));
        self.raised.extend(matching.cloned().map(Topic::Matching));
    }

    /// A budget depends on machines that have none of its copies, such as one that is rebooting.
    fn raise_for_machines(&mut self) {
        self.raise(&Topic::Machines);
        let templates = self.waiters.keys().rev();
        let templates = templates.take_while(|topic| matches!(topic, Topic::Template(_)));
        self.raised.extend(templates.cloned());
    }

    fn has_template_waiters(&self) -> bool {
        matches!(self.waiters.last_key_value(), Some((Topic::Template(_), _)))
    }

    fn gather(&mut self, now: Time) {
        let raised = std::mem::take(&mut self.raised);
        let raised = raised.iter().filter_map(|topic| self.waiters.get(topic));
        let overdue = self.waiters.range(..=Topic::Time(now)).map(|(_, it)| it);
        self.due.extend(raised.chain(overdue).flatten().cloned());
    }

    fn alarm(&self) -> Option<Time> {
        match self.waiters.first_key_value()? {
            (Topic::Time(at), _) => Some(*at),
            _ => None,
        }
    }
}
