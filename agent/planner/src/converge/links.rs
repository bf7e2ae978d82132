//! How the units of one machine bear on each other: whose start waits for whom, and who falls
//! with whom. Each answer is worked out only in a round that asks for it.

use super::change::Change;
use super::files::Files;
use super::local::Local;
use super::node::Node;
use super::observed::{Origin, Run, Seen, Source};
use super::unit::admission;
use fleet_model::{Link, UnitName};
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// For each unit that is affected, the unit that is the cause.
type Causes<'a> = BTreeMap<&'a UnitName, &'a UnitName>;
/// `(cause, affected)`.
type Edge<'a> = (&'a UnitName, &'a UnitName);
/// For each cause, the units that it affects directly.
type Graph<'a> = BTreeMap<&'a UnitName, Vec<&'a UnitName>>;

pub(super) struct Links<'a> {
    node: &'a Node,
    stuck: OnceCell<Causes<'a>>,
    coming: OnceCell<Causes<'a>>,
    held: OnceCell<Causes<'a>>,
    fetching: OnceCell<Causes<'a>>,
    falling: OnceCell<Causes<'a>>,
    finishing: OnceCell<Causes<'a>>,
    outgoing: OnceCell<Causes<'a>>,
    making_room: OnceCell<bool>,
    conflicts: OnceCell<Graph<'a>>,
    pulls: OnceCell<Graph<'a>>,
    stops: OnceCell<Graph<'a>>,
    triggers: OnceCell<Graph<'a>>,
}

#[derive(PartialEq)]
enum Loading {
    Done,
    Coming,
    Stuck,
}

impl<'a> Links<'a> {
    pub fn of(node: &'a Node) -> Self {
        Self {
            node,
            stuck: OnceCell::new(),
            coming: OnceCell::new(),
            held: OnceCell::new(),
            fetching: OnceCell::new(),
            falling: OnceCell::new(),
            finishing: OnceCell::new(),
            outgoing: OnceCell::new(),
            making_room: OnceCell::new(),
            conflicts: OnceCell::new(),
            pulls: OnceCell::new(),
            stops: OnceCell::new(),
            triggers: OnceCell::new(),
        }
    }

    /// A unit that must be loaded before this one starts, and whether that unit is stuck.
    pub fn start_waits_for(&self, name: &UnitName) -> Option<(&UnitName, bool)> {
        let stuck = self.stuck.get_or_init(|| {
            let edges = |files| self.group_edges(files).chain(required(files)).collect();
            self.spread(|local| loading(local) == Loading::Stuck, edges)
        });
        // A unit that is merely wanted is worth waiting for, but only while it is on its way.
        let coming = self.coming.get_or_init(|| {
            let edges = |files| {
                let needed = self.group_edges(files).chain(required(files));
                needed.chain(wanted(files)).collect()
            };
            self.spread(|local| loading(local) == Loading::Coming, edges)
        });
        let stuck = stuck.get(name).map(|cause| (*cause, true));
        let coming = || {
            coming
                .get(name)
                .copied()
                .or_else(|| self.coming_companion(name))
                .or_else(|| self.held_requirement(name))
        };
        stuck.or_else(|| Some((coming()?, false)))
    }

    /// A unit of this one's group that waits for the assets of its next version.
    pub fn fetches_with(&self, name: &UnitName) -> Option<&'a UnitName> {
        let fetching = self
            .fetching
            .get_or_init(|| self.spread(Local::awaits_assets, |it| self.group_edges(it).collect()));
        fetching.get(name).copied()
    }

    /// A unit that this one requires, and whose own start waits for another unit.
    fn held_requirement(&self, name: &UnitName) -> Option<&'a UnitName> {
        let is_held = |local: &Local| local.ledger.as_ref().is_some_and(|it| it.start_held);
        let held = (self.held).get_or_init(|| self.spread(is_held, |it| required(it).collect()));
        held.get(name).copied()
    }

    /// A slice or a handler of this unit that is on its way.
    fn coming_companion(&self, name: &UnitName) -> Option<&'a UnitName> {
        let units = &self.node.units;
        let wiring = &units.get(name)?.files()?.wiring;
        let templates = wiring.handlers.iter().filter_map(UnitName::template);
        let named = wiring.slices.iter().chain(&wiring.handlers).cloned();
        let mut here = named
            .chain(templates)
            .filter_map(|it| units.get_key_value(&it));
        let is_coming =
            |local: &Local| local.wanted().is_some() && loading(local) == Loading::Coming;
        here.find(|(_, local)| is_coming(local))
            .map(|(name, _)| name)
    }

    /// The unit that the agent is stopping, if that stop takes this one down too.
    pub fn falls_with(&self, name: &UnitName) -> Option<&UnitName> {
        let falling = self.falling.get_or_init(|| {
            let root = |local: &Local| is_going_down(local) && is_busy(local);
            let mut causes = self.spread(root, |files| stopped_by_text(files).collect());
            for (name, local) in self.node.units.iter().filter(|(_, local)| root(local)) {
                for other in local.ledger.iter().flat_map(|it| it.took_down.keys()) {
                    causes.entry(other).or_insert(name);
                }
            }
            causes
        });
        falling.get(name).copied().filter(|cause| *cause != name)
    }

    /// A unit that is about to be replaced or removed, if its stop will take this one down too.
    pub fn about_to_fall_with(&self, name: &UnitName) -> Option<&'a UnitName> {
        let outgoing = self.outgoing.get_or_init(|| {
            let root = |local: &Local| {
                let is_outgoing = local.ledger.as_ref().is_some_and(|ledger| {
                    let is_old = local
                        .wanted()
                        .is_some_and(|(_, it)| it.version != ledger.version);
                    is_old || ledger.closed || local.is_withdrawn()
                });
                let is_delayed = local.trouble.is_some() || local.awaits_assets();
                is_outgoing && !is_delayed && local.is_ours()
            };
            self.spread(root, stopped_in_a_change)
        });
        outgoing.get(name).copied().filter(|cause| *cause != name)
    }

    /// Of a trigger: the fleet units that must stop before it can start again.
    pub fn making_way_for(&self, name: &UnitName) -> BTreeSet<&'a UnitName> {
        let units = &self.node.units;
        let unit = units.get(name).and_then(|it| it.files()?.unit_in_its_way());
        match unit.filter(|it| units.get(*it).is_some_and(|it| is_busy(it))) {
            Some(unit) => reach(
                self.stops.get_or_init(|| self.graph(stopped_in_a_change)),
                unit,
            ),
            None => BTreeSet::new(),
        }
    }

    /// The units that this one's start would stop, by a `Conflicts=` with any that it pulls in.
    pub fn conflicting_with(&self, name: &'a UnitName) -> Vec<&'a UnitName> {
        let conflicts = self.conflicts.get_or_init(|| {
            self.graph(|files| {
                let (name, others) = (&files.entry.name, files.wiring.conflicts.iter());
                let here = others.filter(|it| self.node.units.contains_key(*it));
                here.flat_map(|it| [(name, it), (it, name)]).collect()
            })
        });
        if conflicts.is_empty() {
            return Vec::new();
        }
        let pulls = self.pulls.get_or_init(|| {
            let reversed = |(needed, user)| (user, needed);
            self.graph(|files| required(files).chain(wanted(files)).map(reversed).collect())
        });
        let started = reach(pulls, name).into_iter();
        let stopped = started.filter_map(|it| conflicts.get(it)).flatten();
        stopped.copied().collect()
    }

    /// Whether a unit is still stopping that others have come in [exchange](Local::exchanged) for.
    pub fn is_making_room(&self) -> bool {
        *self.making_room.get_or_init(|| {
            let mut leaving = self
                .node
                .units
                .values()
                .filter(|it| it.exchanged && it.is_withdrawn());
            leaving.any(|it| it.is_here() && is_busy(it) && it.trouble.is_none() && it.is_ours())
        })
    }

    /// Whether it is a job though it is no oneshot: only a timer starts it, and it is no daemon.
    pub fn is_timed(&self, name: &UnitName) -> bool {
        let Some(Local {
            held: Some(held),
            ledger: Some(ledger),
            ..
        }) = self.node.units.get(name).map(|it| &**it)
        else {
            return false;
        };
        let has_timer = || self.triggers_of(name).iter().any(|it| it.kind() == "timer");
        held.nature.may_run_to_an_end && ledger.start == 0 && (ledger.timed || has_timer())
    }

    /// These units, and those that systemd restarts along with any of them.
    pub fn restarting_with(&self, names: &BTreeSet<&UnitName>) -> Causes<'a> {
        let is_root = |local: &Local| {
            local
                .files()
                .is_some_and(|it| names.contains(&it.entry.name))
        };
        self.spread(is_root, |files| bound(files).collect())
    }

    /// A running job that moves, and that this unit shares a group with.
    pub fn leaves_with_job(&self, name: &UnitName) -> Option<&'a UnitName> {
        let finishing = self.finishing.get_or_init(|| {
            let runs = |local: &Local| {
                let name = local.held.as_ref().map(|held| &held.entry.name);
                let limit =
                    name.and_then(|name| super::finish::limit(name, local, self, Change::Move));
                local.is_withdrawn() && limit.is_some()
            };
            self.spread(runs, |files| self.group_edges(files).collect())
        });
        finishing.get(name).copied()
    }

    /// The fleet units that would start this one.
    pub fn triggers_of(&self, name: &UnitName) -> &[&'a UnitName] {
        let triggers = self.triggers.get_or_init(|| {
            let mut triggers: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (name, local) in &self.node.units {
                if let Some(unit) = local.files().and_then(|it| it.wiring.triggers.as_ref()) {
                    triggers.entry(unit).or_default().push(name);
                }
            }
            triggers
        });
        triggers.get(name).map_or(&[], Vec::as_slice)
    }

    /// Whether a launched trigger starts this unit.
    pub fn is_triggered(&self, name: &UnitName) -> bool {
        let triggers = self.triggers_of(name).iter();
        let mut wanted = triggers.filter_map(|it| self.node.units.get(*it)?.wanted());
        wanted.any(|(assignment, _)| super::keep::launched(assignment))
    }

    /// All that a unit requires, also through other fleet units. Any of them can fail its start.
    pub fn required_by(&self, files: &Files) -> Vec<UnitName> {
        let mut all = files.wiring.requires.clone();
        let mut visited = 0;
        while let Some(name) = all.get(visited) {
            let files = self.node.units.get(name).and_then(|local| local.files());
            for other in files.iter().flat_map(|files| &files.wiring.requires) {
                if !all.contains(other) {
                    all.push(other.clone());
                }
            }
            visited += 1;
        }
        all
    }

    pub fn is_going_down(&self, name: &UnitName) -> bool {
        self.node
            .units
            .get(name)
            .is_some_and(|local| is_going_down(local))
    }

    /// The units that are running or would at the next boot, and the rest of their groups.
    pub fn with_running_group(&self) -> Causes<'a> {
        let boots = |local: &Local| local.held.as_ref().is_some_and(|held| held.entry.boot);
        let runs = |local: &Local| is_busy(local) || boots(local);
        self.spread(runs, |files| self.group_edges(files).collect())
    }

    /// A global peer is no member: its followers depend on it, but not it on them.
    fn group_edges(&self, files: &'a Files) -> impl Iterator<Item = Edge<'a>> + use<'a> {
        let (units, name) = (&self.node.units, &files.entry.name);
        files.peers.iter().flat_map(move |peer| {
            let global = units
                .get(peer)
                .and_then(|local| local.files())
                .is_some_and(|peer| peer.global);
            [Some((peer, name)), (!global).then_some((name, peer))]
                .into_iter()
                .flatten()
        })
    }

    fn graph(&self, edges_of: impl Fn(&'a Files) -> Vec<Edge<'a>>) -> Graph<'a> {
        let mut graph = Graph::new();
        let files = self.node.units.values().filter_map(|local| local.files());
        for (cause, affected) in files.flat_map(edges_of) {
            graph.entry(cause).or_default().push(affected);
        }
        graph
    }

    /// Follows the edges from every unit that `is_root` picks.
    fn spread(
        &self,
        is_root: impl Fn(&Local) -> bool,
        edges_of: impl Fn(&'a Files) -> Vec<Edge<'a>>,
    ) -> Causes<'a> {
        let units = &self.node.units;
        let roots = units.iter().filter(|(_, local)| is_root(local));
        let mut causes: Causes = roots.map(|(name, _)| (name, name)).collect();
        if causes.is_empty() {
            return causes;
        }
        let mut edges = self.graph(edges_of);
        let mut queue: VecDeque<Edge> = causes.keys().map(|name| (*name, *name)).collect();
        while let Some((root, at)) = queue.pop_front() {
            for affected in edges.remove(at).unwrap_or_default() {
                if units.contains_key(affected) && !causes.contains_key(affected) {
                    causes.insert(affected, root);
                    queue.push_back((root, affected));
                }
            }
        }
        causes
    }
}

/// The unit, and all that it leads to.
fn reach<'a>(graph: &Graph<'a>, from: &'a UnitName) -> BTreeSet<&'a UnitName> {
    let (mut all, mut open) = (BTreeSet::new(), vec![from]);
    while let Some(name) = open.pop() {
        if all.insert(name) {
            open.extend(graph.get(name).into_iter().flatten());
        }
    }
    all
}

fn required(files: &Files) -> impl Iterator<Item = Edge<'_>> {
    edges(files, &files.wiring.requires, |link| {
        matches!(link, Link::RequiredBy(_))
    })
}

fn wanted(files: &Files) -> impl Iterator<Item = Edge<'_>> {
    let is_reverse = |link: &Link| !matches!(link, Link::RequiredBy(_));
    edges(files, &files.wiring.wants, is_reverse).chain(mounted(files))
}

fn mounted(files: &Files) -> impl Iterator<Item = Edge<'_>> {
    edges(files, &files.wiring.mounts, |_| false)
}

/// Without the links, which a unit loses before it is stopped for good.
fn stopped_by_text(files: &Files) -> impl Iterator<Item = Edge<'_>> {
    edges(files, &files.wiring.stops_with, |_| false)
}

fn stopped_in_a_change(files: &Files) -> Vec<Edge<'_>> {
    let makes_way = files.unit_in_its_way().map(|it| (&files.entry.name, it));
    let edges = stopped_by_text(files).chain(mounted(files));
    edges.chain(makes_way).collect()
}

fn bound(files: &Files) -> impl Iterator<Item = Edge<'_>> {
    edges(files, &files.wiring.stops_with, |link| {
        matches!(link, Link::RequiredBy(_))
    })
}

/// The unit depends on `targets`; through `[Install]` links, others depend on it.
fn edges<'a>(
    files: &'a Files,
    targets: &'a [UnitName],
    is_reverse: fn(&Link) -> bool,
) -> impl Iterator<Item = Edge<'a>> {
    let name = &files.entry.name;
    let links = files
        .entry
        .links
        .iter()
        .filter(move |link| is_reverse(link));
    let own = targets.iter().map(move |target| (target, name));
    own.chain(links.map(move |link| (name, link.other())))
}

fn is_busy(local: &Local) -> bool {
    local.seen.as_ref().is_none_or(Seen::is_busy)
}

fn is_going_down(local: &Local) -> bool {
    let ledger = local.ledger.as_ref();
    ledger.is_some_and(|ledger| ledger.closed || ledger.run == Run::Stopping)
}

fn loading(local: &Local) -> Loading {
    // Its old version is there, and may be for an hour yet.
    if (local.ledger.as_ref()).is_some_and(|it| it.waits_since.is_some()) {
        return Loading::Done;
    }
    let unfinished = match &local.trouble {
        Some(_) => Loading::Stuck,
        None => Loading::Coming,
    };
    let Some((assignment, files)) = local.wanted() else {
        // Once it is gone, systemd will say whether anything misses it.
        return match local.is_here() {
            true if local.aside => loading_aside(local, unfinished),
            true => unfinished,
            false => Loading::Done,
        };
    };
    let (Some(seen), Some(source)) = (&local.seen, &local.source) else {
        return Loading::Coming;
    };
    let (Some(held), Some(ledger)) = (&local.held, &local.ledger) else {
        let refused = !local.is_here() && admission(files, seen, source).is_err();
        return if refused { Loading::Stuck } else { unfinished };
    };
    // It was loaded, and now runs while another file hides it. Its stop or update may never come.
    if !local.is_ours() && seen.is_busy() && !ledger.closed && ledger.extras.is_some() {
        return Loading::Stuck;
    }
    let current = !ledger.closed
        && !held.entry.stopping
        && (ledger.version, ledger.extras) == (files.version, Some(files.extras))
        && ledger.start_held == (assignment.start_held && !seen.is_busy())
        && (ledger.confirmed || !super::files::needs_confirming(assignment));
    let unseen = source.outdated || source.origin == Origin::Nobody;
    let may_appear =
        !local.memo.reloaded || (source.origin == Origin::Nobody && !local.memo.written);
    // A start now would cancel the stop half of its restart.
    let restarting = super::keep::owes_stop(assignment, ledger) || ledger.run == Run::Stopping;
    if !current || (unseen && may_appear) || restarting {
        return unfinished;
    }
    loading_at_rest(seen, source)
}

/// A unit whose assignment cannot be read is still loaded as the snapshot has it.
fn loading_aside(local: &Local, unfinished: Loading) -> Loading {
    let is_removed = |it: &&Files| it.entry.stopping && it.entry.next.is_none();
    // Its removal cannot end before the assignment is mended.
    let Some(held) = local.held.as_deref().filter(|it| !is_removed(it)) else {
        return Loading::Done;
    };
    let (Some(seen), Some(source)) = (&local.seen, &local.source) else {
        return Loading::Coming;
    };
    let is_open = local.ledger.as_ref().is_some_and(|it| !it.closed);
    let may_appear =
        source.origin == Origin::Nobody && !(local.memo.written && local.memo.reloaded);
    if !is_open || held.entry.stopping || may_appear {
        return unfinished;
    }
    loading_at_rest(seen, source)
}

/// For a unit that the node has nothing more to do for.
fn loading_at_rest(seen: &Seen, source: &Source) -> Loading {
    match source.origin == Origin::Ours && seen.is_loaded() {
        true => Loading::Done,
        false => Loading::Stuck,
    }
}
