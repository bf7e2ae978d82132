//! How the units of one machine bear on each other: whose start waits for whom, and who falls
//! with whom. Each answer is worked out only in a round that asks for it.

use super::files::Files;
use super::local::Local;
use super::node::Node;
use super::observed::{Origin, Run, Seen};
use super::unit::admission;
use fleet_model::{Link, UnitName};
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// For each unit that is affected, the unit that is the cause.
type Causes<'a> = BTreeMap<&'a UnitName, &'a UnitName>;
/// `(cause, affected)`.
type Edge<'a> = (&'a UnitName, &'a UnitName);

pub(super) struct Links<'a> {
    node: &'a Node,
    stuck: OnceCell<Causes<'a>>,
    coming: OnceCell<Causes<'a>>,
    falling: OnceCell<Causes<'a>>,
    triggered: OnceCell<BTreeSet<&'a UnitName>>,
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
            falling: OnceCell::new(),
            triggered: OnceCell::new(),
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
        stuck.or_else(|| coming.get(name).map(|cause| (*cause, false)))
    }

    /// The unit that the agent is stopping, if that stop takes this one down too.
    pub fn falls_with(&self, name: &UnitName) -> Option<&UnitName> {
        let falling = self.falling.get_or_init(|| {
            let root = |local: &Local| is_going_down(local) && is_busy(local);
            self.spread(root, |files| bound(files).collect())
        });
        falling.get(name).copied().filter(|cause| *cause != name)
    }

    /// These units, and those that systemd restarts along with any of them.
    pub fn restarting_with(&self, names: &BTreeSet<&UnitName>) -> Causes<'a> {
        let is_root =
            |local: &Local| files_of(local).is_some_and(|it| names.contains(&it.entry.name));
        self.spread(is_root, |files| bound(files).collect())
    }

    /// Whether a launched timer, socket or path unit starts this unit.
    pub fn is_triggered(&self, name: &UnitName) -> bool {
        let triggered = self.triggered.get_or_init(|| {
            let wanted = self.node.units.values().filter_map(|local| local.wanted());
            let launched = wanted.filter(|(assignment, _)| super::keep::launched(assignment));
            let targets = launched.filter_map(|(_, files)| files.wiring.triggers.as_ref());
            targets.collect()
        });
        triggered.contains(name)
    }

    /// All that a unit requires, also through other fleet units. Any of them can fail its start.
    pub fn required_by(&self, files: &Files) -> Vec<UnitName> {
        let mut all = files.wiring.requires.clone();
        let mut visited = 0;
        while let Some(name) = all.get(visited) {
            let files = self.node.units.get(name).and_then(|local| files_of(local));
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
                .and_then(|local| files_of(local))
                .is_some_and(|peer| peer.global);
            [Some((peer, name)), (!global).then_some((name, peer))]
                .into_iter()
                .flatten()
        })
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
        let mut edges: BTreeMap<&UnitName, Vec<&UnitName>> = BTreeMap::new();
        for (cause, affected) in units
            .values()
            .filter_map(|local| files_of(local))
            .flat_map(edges_of)
        {
            edges.entry(cause).or_default().push(affected);
        }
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

fn files_of(local: &Local) -> Option<&Files> {
    let wanted = local.wanted().map(|(_, files)| files);
    wanted.or(local.held.as_ref()).map(AsRef::as_ref)
}

fn required(files: &Files) -> impl Iterator<Item = Edge<'_>> {
    edges(files, &files.wiring.requires, |link| {
        matches!(link, Link::RequiredBy(_))
    })
}

fn wanted(files: &Files) -> impl Iterator<Item = Edge<'_>> {
    edges(files, &files.wiring.wants, |link| {
        !matches!(link, Link::RequiredBy(_))
    })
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
        .wiring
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
    let unfinished = match &local.trouble {
        Some(_) => Loading::Stuck,
        None => Loading::Coming,
    };
    let Some((assignment, files)) = local.wanted() else {
        // Once it is gone, systemd will say whether anything misses it.
        return if local.is_here() && !local.aside {
            unfinished
        } else {
            Loading::Done
        };
    };
    let (Some(seen), Some(source)) = (&local.seen, &local.source) else {
        return Loading::Coming;
    };
    let (Some(held), Some(ledger)) = (&local.held, &local.ledger) else {
        let refused = !local.is_here() && admission(files, seen, source).is_err();
        return if refused { Loading::Stuck } else { unfinished };
    };
    let current = !ledger.closed
        && !held.entry.stopping
        && (ledger.version, ledger.extras) == (files.version, Some(files.extras))
        && (ledger.confirmed || !super::files::needs_confirming(assignment));
    let unseen = source.outdated || source.origin == Origin::Nobody;
    let may_appear =
        !local.memo.reloaded || (source.origin == Origin::Nobody && !local.memo.written);
    // A start now would cancel the stop half of its restart.
    let restarting = super::keep::owes_stop(assignment, ledger) || ledger.run == Run::Stopping;
    if !current || (unseen && may_appear) || restarting {
        unfinished
    } else if source.origin == Origin::Ours && seen.is_loaded() {
        Loading::Done
    } else {
        Loading::Stuck
    }
}
