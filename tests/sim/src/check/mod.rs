//! Holds a history to the promises. It replays the facts into a picture of its own, and uses
//! nothing of the planner's.

mod budget;
mod endpoints;
mod health;
mod machine;
mod moves;
mod once;
mod order;
mod rollout;
mod settled;
mod store;
mod verdicts;

use crate::catalog::Recipe;
use crate::history::{Fact, History, Local};
use crate::store::{Key, Records, Revision, number};
use crate::world::{M, Ms};
use fleet_model::{Serial, UnitName};
use fleet_protocol::schema;
use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    /// Complete before start.
    P1,
    /// A stop finishes.
    P2,
    /// Silence is not an order.
    P3,
    /// Same text, same unit.
    P4,
    /// Never silent, never stuck. This includes settling once faults end.
    P5,
    /// Boot needs nobody.
    P6,
    /// One at a time.
    P7,
    /// Quiet at rest.
    P8,
    /// A planned change does no harm.
    P9,
    /// "All is well" is true.
    P10,
    /// Drains, rebalances and reservations do what they say.
    Moves,
    /// Rollouts end, and judge a version by its own failures.
    Rollouts,
    /// A verdict on a copy is true, and a machine's trouble is never held against it.
    Readiness,
    /// A version with `RunOnce=` runs once, and what is said of that run is true.
    Once,
    /// `StartAfter=` and `Canary=` hold starts and updates back.
    Order,
    /// No port is given twice, and the endpoints are the ready copies.
    Endpoints,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    pub at: Ms,
    pub what: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} is broken at {} ms: {}",
            self.promise, self.at, self.what
        )
    }
}

type Verdict = Result<(), Violation>;

#[derive(Default)]
struct Picture {
    now: Ms,
    store: Records,
    hosts: Vec<Host>,
    spots: BTreeMap<(M, UnitName), Spot>,
    /// For each unit, a serial of the last command that asked for a stop.
    stop_asked: BTreeMap<UnitName, Serial>,
    at_rest: bool,
    down_until: Ms,
    full_until: Ms,
    led_since: Ms,
    disruptions: budget::Disruptions,
    past: verdicts::Runs,
    jobs: once::Jobs,
    order: order::Order,
    traffic: endpoints::Traffic,
}

#[derive(Default)]
struct Host {
    is_up: bool,
    booted_at: Ms,
    impaired_until: Ms,
    /// When its agent last heard of no change in the store.
    deaf: std::ops::Range<Ms>,
    /// When none of its writes last reached the store.
    mute: std::ops::Range<Ms>,
    /// When its presence last went.
    left_at: Ms,
    receipt: u64,
    /// The store was rewound, and the machine has cause to follow it all the same: it could not
    /// tell, or an operator said so.
    may_follow: bool,
    was_held: bool,
}

/// One unit on one machine.
#[derive(Default)]
struct Spot {
    loaded: Option<&'static Recipe>,
    counters: Option<(Serial, Serial)>,
    copy: Option<Copy>,
    /// When its last copy ended.
    ended_at: Ms,
    /// The start counter under which it last began, unless it has been stopped since.
    ran_for: Option<Serial>,
    /// The engine pass that made its assignment.
    pass: u64,
    /// Its assignment has been withdrawn or deleted since the agent last started it.
    dismissed: bool,
    /// The assignment went without the machine's word, so there may be a second copy.
    forsaken: Option<Forsaken>,
    /// A rewind changed what the store says about it.
    rewound: bool,
    /// Its assignment was garbled before it had arrived, so its machine cannot know whom it follows.
    is_unread: bool,
    /// When its machine last gave the assignment back.
    handed_over_at: Revision,
    /// It has been assigned here as a unit that cannot move.
    was_tied: bool,
}

impl Spot {
    fn end(&mut self, now: Ms) {
        if self.copy.take().is_some() {
            self.ended_at = now;
        }
    }
}

struct Copy {
    recipe: &'static Recipe,
    /// The last stop that it comes after.
    after_stop: Serial,
    is_stopping: bool,
    port: Option<u16>,
    /// Since when it has not passed its check, if it has one.
    unwell_since: Option<Ms>,
    /// It was given up with its machine, which has since been assigned another version.
    forsaken: Option<Forsaken>,
}

#[derive(Clone, Copy)]
struct Forsaken {
    at: Ms,
    fenced: bool,
}

/// The first broken promise, if there is one.
pub fn check(history: &History) -> Result<(), Violation> {
    let mut picture = Picture::default();
    picture.hosts.resize_with(history.machines, Host::default);
    for (at, fact) in &history.facts {
        picture.now = *at;
        picture.take(fact)?;
    }
    Ok(())
}

impl Picture {
    fn take(&mut self, fact: &Fact) -> Verdict {
        // A start that systemd refuses is tried again for ever, and changes nothing.
        let quiet = !self.at_rest || matches!(fact, Fact::On(_, Local::AskedStart(_)));
        self.require(quiet, Promise::P8, || {
            format!("the cluster is not quiet: {fact:?}")
        })?;
        self.keeps_budget(fact)?;
        self.judges_truly(fact)?;
        self.runs_once(fact)?;
        self.keeps_order(fact)?;
        self.lists_truly(fact)?;
        match fact {
            Fact::Wrote(writer, revision, writes) => {
                for write in writes {
                    self.moved(*writer, write)?;
                    self.rolled(*writer, write)?;
                    self.wrote(*writer, *revision, write)?;
                    self.store.apply(*revision, write.clone());
                }
            }
            Fact::Rewound(records) => self.rewound(records),
            Fact::On(m, fact) => self.happened(*m, fact)?,
            Fact::Livelock => self.require(false, Promise::P5, || "a node never rests".into())?,
            Fact::Rest => {
                self.at_rest = true;
                self.rollouts_settled()?;
                self.settled()?;
                self.moves_settled()?;
            }
            Fact::Outage { until } => self.down_until = *until,
            Fact::Full { until } => self.full_until = self.full_until.max(*until),
            Fact::Health(problems) if problems.is_empty() => self.all_is_well()?,
            Fact::Unreadable { key, .. } => match schema::Key::parse(key) {
                Some(schema::Key::Assignment(id, name)) => {
                    let spot = self.spot(number(&id), &name);
                    spot.is_unread = spot.loaded.is_none();
                }
                // It was all that could have shown the machine a restore.
                Some(schema::Key::Receipt(id)) => {
                    let m = number(&id);
                    let host = &mut self.hosts[m];
                    host.may_follow |= host.receipt > self.store.number(&Key::Receipt(m));
                }
                _ => {}
            },
            Fact::Health(_) => {}
        }
        self.note_prerequisites(fact);
        Ok(())
    }

    fn require(&self, holds: bool, promise: Promise, what: impl FnOnce() -> String) -> Verdict {
        match holds {
            true => Ok(()),
            false => Err(Violation {
                promise,
                at: self.now,
                what: what(),
            }),
        }
    }

    fn spot(&mut self, m: M, name: &UnitName) -> &mut Spot {
        self.spots.entry((m, name.clone())).or_default()
    }

    fn find(&self, m: M, name: &UnitName) -> Option<&Spot> {
        self.spots.get(&(m, name.clone()))
    }

    fn is_live(&self, m: M, name: &UnitName) -> bool {
        self.store
            .assignment(m, name)
            .is_some_and(|order| order.withdrawn.is_none())
    }

    fn copy(&self, m: M, name: &UnitName) -> Option<&Copy> {
        self.find(m, name)?.copy.as_ref()
    }

    /// It runs, and passes its check if it has one.
    fn answers(&self, m: M, name: &UnitName) -> bool {
        (self.copy(m, name)).is_some_and(|it| it.unwell_since.is_none())
    }

    fn runs(&self, m: M, name: &UnitName) -> bool {
        self.find(m, name).is_some_and(|spot| spot.copy.is_some())
    }
}
