//! This machine's side of the store: its presence, its assignments in, and its status out.

mod join;
mod lease;
mod memory;
mod publish;

pub use lease::{Arming, Contact};

use crate::engine;
use crate::inbox::{Backoff, Inbox, Mailbox, now};
use crate::log::{self, Topic};
use crate::node::{self, Assignments, NodeReport};
use crate::schema::{Key, Receipt, decode};
use crate::shared::{Shared, Standing};
use crate::store::{self, Change, Lease, Notice, Revision, Watch};
use fleet_model::{Assignment, Hold, Machine, Status, UnitName};
use fleet_planner::Time;
use fleet_planner::trust::{self, StoreObservation, Trust};
use memory::Memory;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// A lower receipt on disk is safe, so a burst of statuses costs one sync and delays no order.
const SAVE_AFTER: Duration = Duration::from_millis(250);

pub enum Message {
    /// A notice, and the number of the session that it belongs to.
    Store(u64, Notice),
    Renewed(store::Result<()>),
    NodeReport(NodeReport),
    /// The engine saw a gap, and the store may not be the same one.
    Doubt,
    Reconfigured,
    Stop,
}

pub struct Wiring {
    pub inbox: Inbox<Message>,
    pub mailbox: Mailbox<Message>,
    pub node: Mailbox<node::Message>,
    pub engine: Mailbox<engine::Message>,
    pub contact: Arc<Contact>,
}

pub struct Member {
    shared: Arc<Shared>,
    wiring: Wiring,
    memory: Memory,
    holdings: BTreeSet<UnitName>,
    account: Option<NodeReport>,
    session: Option<Session>,
    sessions: u64,
    /// The number of the last orders sent to the node.
    sequence: u64,
    /// The highest revision seen from the cluster in `memory`.
    revision: Revision,
    /// Why the last renewal failed, if it did.
    shaky: Option<String>,
    machine: Machine,
    described_at: Option<Time>,
}

/// The machine's part of the store, read under a lease and followed without a gap.
struct Session {
    _watch: Watch,
    lease: Lease,
    cluster: String,
    read_at: Revision,
    rewound: bool,
    presence: Machine,
    /// Each with the first orders that have it.
    assignments: BTreeMap<UnitName, (Box<Assignment>, u64)>,
    half_written: bool,
    hold: Option<(Hold, Revision)>,
    receipt: Option<Receipt>,
    published: BTreeMap<UnitName, Box<Status>>,
    /// `None` until the store is judged, and again when its hold changes.
    trust: Option<Trust>,
    /// The node has not had the assignments as they are now.
    unsent: bool,
    /// The first orders that were sent with this trust.
    first_sequence: u64,
    announced: bool,
}

/// Why there is no session.
enum Broken {
    Store(store::Error),
    /// The agent must stay out of this store.
    Refused(String),
    /// Something changed under it. Reading afresh is all it takes.
    Stale,
}

impl From<store::Error> for Broken {
    fn from(error: store::Error) -> Self {
        Self::Store(error)
    }
}

impl Member {
    /// `machine` has the facts that do not come from the configuration.
    pub fn open(
        shared: Arc<Shared>,
        file: PathBuf,
        machine: Machine,
        holdings: BTreeSet<UnitName>,
        wiring: Wiring,
    ) -> std::io::Result<Self> {
        Ok(Self {
            memory: Memory::open(file, &shared.id)?,
            shared,
            wiring,
            holdings,
            account: None,
            session: None,
            sessions: 0,
            sequence: 0,
            revision: 0,
            shaky: None,
            machine,
            described_at: None,
        })
    }

    pub fn run(mut self) {
        let (mut backoff, mut retry_at, mut save_at) = (Backoff::default(), None, None);
        let mut busy = None;
        loop {
            if retry_at.is_none_or(|at| now() >= at) {
                retry_at = None;
                match self.step() {
                    Ok(()) if self.has_caught_up() => (backoff, busy) = (Backoff::default(), None),
                    Ok(()) => {}
                    Err(broken) => {
                        self.break_off(broken);
                        retry_at = Some(backoff.next_try());
                        busy.get_or_insert_with(|| self.shared.activity.begin());
                    }
                }
            }
            if save_at.take_if(|at| now() >= *at).is_some() {
                self.save();
            } else if !self.memory.is_saved() {
                save_at.get_or_insert(now() + SAVE_AFTER);
            }
            for message in self
                .wiring
                .inbox
                .wait(retry_at.into_iter().chain(save_at).min())
            {
                if matches!(message, Message::Stop) {
                    return self.depart();
                }
                if let Err(broken) = self.receive(message) {
                    self.break_off(broken);
                }
            }
        }
    }

    fn receive(&mut self, message: Message) -> Result<(), Broken> {
        match message {
            Message::Store(number, notice) if number == self.sessions => {
                match (notice, &mut self.session) {
                    (Notice::Changes(changes), Some(session)) => {
                        let read_at = session.read_at;
                        for change in changes
                            .into_iter()
                            .filter(|change| change.revision > read_at)
                        {
                            self.revision = self.revision.max(change.revision);
                            crate::ask::notice(&self.shared, &change.key, change.value.as_deref());
                            session.apply(change, self.sequence + 1)?;
                        }
                    }
                    (Notice::Gap, Some(_)) => return Err(Broken::Stale),
                    (_, None) => {}
                }
            }
            Message::Renewed(Ok(())) => {
                if let (Some(_), Some(session)) = (self.shaky.take(), &mut self.session) {
                    session.unsent = true;
                }
            }
            Message::Renewed(Err(store::Error::LeaseEnded)) => {
                return Err(store::Error::LeaseEnded.into());
            }
            Message::Renewed(Err(error)) => {
                self.shaky = Some(error.to_string());
                self.wiring.node.send(node::Message::NoContact);
            }
            Message::NodeReport(account) => {
                self.holdings = account.holdings.clone();
                self.machine.leaving = account.report.shutting_down;
                self.machine.unfit = account.unfit.clone();
                self.account = Some(account);
            }
            Message::Doubt => return Err(Broken::Stale),
            Message::Reconfigured => self.described_at = None,
            Message::Store(..) | Message::Stop => {}
        }
        Ok(())
    }

    fn step(&mut self) -> Result<(), Broken> {
        self.describe_machine();
        let mut session = match self.session.take() {
            Some(session) => session,
            None => self.join()?,
        };
        if let Some(why) = self.shaky.clone() {
            self.session = Some(session);
            self.set_standing(Standing::Apart(why));
            return Ok(());
        }
        if session.trust.is_none() {
            self.judge(&mut session)?;
        }
        if !std::mem::replace(&mut session.announced, true) {
            self.wiring
                .engine
                .send(engine::Message::Session(Some(session.lease)));
        }
        self.send_orders(&mut session);
        self.publish(&mut session)?;
        self.session = Some(session);
        if self.has_caught_up() {
            self.set_standing(Standing::Joined);
        }
        Ok(())
    }

    /// Whether the store shows what this machine is doing, as far as it may.
    fn has_caught_up(&self) -> bool {
        self.session.as_ref().is_some_and(|session| {
            let answered = self
                .account
                .as_ref()
                .is_some_and(|account| account.sequence >= session.first_sequence);
            self.shaky.is_none() && (answered || !session.is_followed())
        })
    }

    fn judge(&mut self, session: &mut Session) -> Result<(), Broken> {
        let showing = StoreObservation {
            cluster: &session.cluster,
            receipt: session.receipt.unwrap_or_default().number,
            hold: session.hold.as_ref().map(|(hold, _)| hold),
            rewound: session.rewound,
        };
        let trust = match trust::judge(&self.memory.now.membership, showing, &self.holdings) {
            Trust::Publish(hold) => {
                let cause = hold.cause;
                self.publish_hold(session, hold)?;
                Trust::Wait(cause)
            }
            other => other,
        };
        let hold = match trust {
            Trust::Wait(cause) => {
                self.wiring.node.send(node::Message::NoContact);
                // The store that has the hold starts no second copy. But if it is another
                // cluster's, the machine's own cluster may, so fenced units must stop.
                if cause != fleet_model::HoldCause::OtherCluster {
                    self.wiring.contact.arming(session.lease).arm();
                }
                Some(cause)
            }
            _ => {
                self.remember(session);
                self.memory.now.membership.hold = None;
                // Before any unit arrives: a machine with units and no cluster would go on hold.
                self.save();
                None
            }
        };
        if self.shared.local().hold != hold {
            match hold {
                Some(cause) => {
                    let id = self.shared.id.short();
                    let next =
                        format!("its units stay as they are until `fleetctl accept-store {id}`");
                    log::warning(
                        Topic::Hold,
                        format_args!("this machine is on hold: {cause}; {next}"),
                    )
                }
                None => log::info(
                    Topic::Hold,
                    "the hold is over, and this machine follows the store",
                ),
            }
            .send();
            self.shared.update(|local| local.hold = hold);
        }
        (session.trust, session.unsent, session.first_sequence) =
            (Some(trust), true, self.sequence + 1);
        Ok(())
    }

    /// From now on, this store's past is the one that others are compared with.
    fn remember(&mut self, session: &mut Session) {
        let membership = &mut self.memory.now.membership;
        if membership.cluster.replace(session.cluster.clone()).as_ref() != Some(&session.cluster)
            || session.rewound
        {
            self.revision = 0;
        }
        membership.receipt = session.receipt.unwrap_or_default().number;
        self.revision = self.revision.max(session.read_at);
        session.rewound = false;
    }

    fn send_orders(&mut self, session: &mut Session) {
        if session.is_followed() && !session.half_written && std::mem::take(&mut session.unsent) {
            self.sequence += 1;
            let assignments = session.assignments.iter();
            self.wiring
                .node
                .send(node::Message::Assignments(Assignments {
                    assignments: assignments
                        .map(|(name, (order, _))| (name.clone(), Assignment::clone(order)))
                        .collect(),
                    aside: BTreeSet::new(),
                    adopting: session.trust == Some(Trust::Adopt),
                    sequence: self.sequence,
                    arming: {
                        let arming = self.wiring.contact.arming(session.lease);
                        Box::new(move || arming.arm())
                    },
                }));
        }
    }

    fn break_off(&mut self, broken: Broken) {
        self.session = None;
        self.wiring.node.send(node::Message::NoContact);
        self.wiring.engine.send(engine::Message::Session(None));
        self.wiring.contact.interrupt();
        match broken {
            Broken::Store(store::Error::LeaseEnded) => {
                self.wiring.contact.end();
                self.set_standing(Standing::Apart("this machine's lease has ended".into()));
            }
            Broken::Store(error) => self.set_standing(Standing::Apart(error.to_string())),
            Broken::Refused(why) => self.set_standing(Standing::Refused(why)),
            Broken::Stale => {}
        }
    }

    fn set_standing(&self, standing: Standing) {
        let before = self.shared.local().standing.clone();
        if before == standing {
            return;
        }
        match (&before, &standing) {
            // An outage words its error anew with each endpoint that is tried.
            (Standing::Apart(_), Standing::Apart(why)) => log::debug(Topic::Store, why),
            (_, Standing::Apart(why)) => {
                log::warning(
                    Topic::Store,
                    format_args!("{why}; units keep running, trying again"),
                )
                .send();
            }
            (_, Standing::Refused(why)) => log::error(Topic::Store, why).send(),
            _ => log::info(
                Topic::Store,
                format_args!("using the {}", self.store_name()),
            )
            .send(),
        }
        self.shared.set_standing(standing);
    }

    fn store_name(&self) -> String {
        match self.shared.config().etcd {
            Some(_) => format!("cluster store, {}", self.shared.store.describe()),
            None => self.shared.store.describe(),
        }
    }

    fn save(&mut self) {
        if let Err(error) = self.memory.save() {
            log::warning(
                Topic::Store,
                format_args!("cannot note the store's receipt: {error}"),
            )
            .send();
        }
    }
}

impl Session {
    fn is_followed(&self) -> bool {
        matches!(self.trust, Some(Trust::Follow | Trust::Adopt))
    }

    /// `sequence` is the number that the next orders will have.
    fn apply(&mut self, change: Change, sequence: u64) -> store::Result<()> {
        let Change {
            key,
            value,
            revision,
        } = change;
        match (Key::parse(&key), value) {
            (Some(Key::Assignment(_, name)), Some(value)) => {
                self.assignments
                    .insert(name, (decode(&key, &value)?, sequence));
            }
            (Some(Key::Assignment(_, name)), None) => {
                self.assignments.remove(&name);
                self.published.remove(&name);
            }
            (Some(Key::Open(_)), value) => self.half_written = value.is_some(),
            (Some(Key::Hold(_)), value) => {
                let hold = value.map(|value| decode(&key, &value)).transpose()?;
                (self.hold, self.trust) = (hold.map(|hold| (hold, revision)), None);
            }
            _ => return Ok(()),
        }
        self.unsent = true;
        Ok(())
    }
}
