//! A machine's side of the store: its presence, its assignments in, and its statuses out.

mod join;
mod judge;
mod lists;
mod memory;
mod publish;
mod runs;
mod session;

pub use lists::Lists;
pub use memory::Remembered;

use crate::lease::LeaseChange;
use crate::link::StoreInfo;
use crate::process::{Port, Process};
use crate::store::{self, Change, Lease, Notice, Revision};
use fleet_model::once::Runs;
use fleet_model::{Assignment, Cause, HoldCause, Machine, MachineId, UnitName, feature};
use fleet_planner::converge::NodeReport;
use fleet_planner::trust::Trust;
use fleet_planner::{Backoff, Time};
use memory::Memory;
use session::{Session, Surprise};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A lower receipt on disk is safe, so a burst of statuses costs one sync and delays nothing.
const SAVE_AFTER: Duration = Duration::from_millis(250);
/// Between tries to save on a disk that has refused.
const SAVE_AGAIN_AFTER: Duration = Duration::from_secs(2);

pub struct Setup {
    pub id: MachineId,
    /// The store is this machine's own.
    pub alone: bool,
    pub ttl: Duration,
    pub fence_grace: Duration,
    pub machine: Machine,
    /// What the disk has.
    pub remembered: Remembered,
    /// The units in the snapshot.
    pub holdings: BTreeSet<UnitName>,
}

pub enum Message {
    /// A notice, and the number of its watch.
    Store(u64, Notice),
    Renewed(Lease, store::Result<()>),
    Report(NodeReport),
    /// The leader has cause to think that the store is not the same one.
    Doubt,
    /// The settings were read again. Whoever steps the member follows it with `Described`.
    Reconfigured,
    /// The machine's address, metadata or capacity has changed.
    Described(Machine),
    Stop,
    /// The machine has this new hostname.
    Renamed(String),
}

pub enum Action {
    /// Watch this prefix too, and give its notices this number. It can fail.
    Watch(u64, String),
    /// End the watch that has this number.
    EndWatch(u64),
    /// End all watches.
    Unwatch,
    /// Put this on disk, and sync it. It can fail.
    Save(Remembered),
    Lease(LeaseChange),
    /// For the node.
    Assign(Assignments),
    /// Put these on the disk, and then tell the node.
    Lists(Lists),
    /// The copies that the store may list as endpoints. One that is leaving waits to be left out.
    Listed(BTreeSet<UnitName>),
    /// For the node: the lease may have lapsed, or the store cannot be trusted.
    NoContact,
    /// For the leader: the machine is present under this lease and has judged the store, or no
    /// longer is.
    Session(Option<Lease>),
    /// A key under the machine's prefix that is not the member's, such as a question.
    Foreign(Change),
    Standing(Standing),
    Hold(Option<HoldCause>),
    /// Whether the member is trying again after a failure, so that the agent is not idle.
    Retrying(bool),
    /// A unit is given back: withdrawn for this cause, or else handed over at shutdown.
    Released(UnitName, Option<Cause>),
    /// Something failed that nothing waits for.
    Warn(String),
}

/// All that the store wants of the machine.
pub struct Assignments {
    pub assignments: BTreeMap<UnitName, Assignment>,
    /// Units whose assignments cannot be read. They stay as they are.
    pub aside: BTreeSet<UnitName>,
    /// The records of the jobs with `RunOnce=`.
    pub runs: BTreeMap<UnitName, Runs>,
    pub adopting: bool,
    /// Comes back with each report that answers these assignments.
    pub sequence: u64,
    /// To be armed once the node runs no fenced unit besides these.
    pub lease: Lease,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    /// The agent has just started, and the store may show what was true before.
    #[default]
    Starting,
    /// The machine is present, and has published the state of its units.
    Joined,
    /// The store does not show the machine as it is, for this reason. It may answer all the same.
    Apart(String),
    /// The agent must not use the store, for this reason.
    Refused(String),
}

pub fn start(store: StoreInfo, setup: Setup) -> Process<Message, Action> {
    Process::new(store, |port| Member::new(port, setup).run())
}

struct Member {
    port: Port<Message, Action>,
    id: MachineId,
    alone: bool,
    ttl: Duration,
    fence_grace: Duration,
    machine: Machine,
    memory: Memory,
    /// The units that the node has, or may have taken up since its last report.
    holdings: BTreeSet<UnitName>,
    report: Option<NodeReport>,
    /// The lease that is being renewed.
    lease: Option<Lease>,
    /// The one before it, if the machine's presence was deleted under it.
    former_lease: Option<Lease>,
    /// The last lease under which the store was judged to be the machine's own.
    home_lease: Option<Lease>,
    session: Option<Session>,
    /// The last number that a watch was given.
    watches: u64,
    /// The number of the latest session's watches on the machine's own records.
    own_watch: u64,
    /// The number of the last assignments sent to the node.
    sequence: u64,
    /// The highest revision seen from the cluster in `memory`.
    revision: Revision,
    /// A live assignment vanished while the machine was present under this lease.
    robbed_under: Option<Lease>,
    /// The store has lost its records, and still knew the machine's lease afterwards.
    found_emptied: bool,
    renewal_error: Option<String>,
    save_failed: bool,
    standing: Standing,
    hold: Option<HoldCause>,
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
    fn new(port: Port<Message, Action>, setup: Setup) -> Self {
        let mut machine = setup.machine;
        machine.features.extend(feature::ALL.map(String::from));
        Self {
            port,
            memory: Memory::new(setup.remembered, &setup.id),
            id: setup.id,
            alone: setup.alone,
            ttl: setup.ttl,
            fence_grace: setup.fence_grace,
            machine,
            holdings: setup.holdings,
            report: None,
            lease: None,
            former_lease: None,
            home_lease: None,
            session: None,
            watches: 0,
            own_watch: 0,
            sequence: 0,
            revision: 0,
            robbed_under: None,
            found_emptied: false,
            renewal_error: None,
            save_failed: false,
            standing: Standing::Starting,
            hold: None,
        }
    }

    async fn run(mut self) {
        let (mut backoff, mut retry_at, mut save_at) = (None::<Backoff>, None, None::<Time>);
        loop {
            if retry_at.is_none_or(|at| self.port.time() >= at) {
                retry_at = None;
                match self.step().await {
                    Ok(()) if self.has_caught_up() && backoff.take().is_some() => {
                        self.port.act(Action::Retrying(false));
                    }
                    Ok(()) => {}
                    Err(broken) => {
                        self.break_off(broken);
                        self.port.act(Action::Retrying(true));
                        retry_at = Some(backoff.get_or_insert_default().next_try(self.port.time()));
                    }
                }
            }
            if save_at.take_if(|at| self.port.time() >= *at).is_some() && !self.try_save().await {
                save_at = Some(self.port.time() + SAVE_AGAIN_AFTER);
            }
            if !self.memory.is_saved() {
                save_at.get_or_insert(self.port.time() + SAVE_AFTER);
            }
            let until = retry_at.into_iter().chain(save_at).min();
            for message in self.port.messages(until).await {
                if matches!(message, Message::Stop) {
                    return self.depart().await;
                }
                if let Err(broken) = self.receive(message) {
                    self.break_off(broken);
                }
            }
        }
    }

    fn receive(&mut self, message: Message) -> Result<(), Broken> {
        match message {
            Message::Store(number, notice) if number == self.own_watch => self.notice(notice)?,
            Message::Store(number, notice) => {
                if let Some(session) = &mut self.session {
                    session.watches.notice(number, notice)?;
                }
            }
            Message::Renewed(lease, answer) if Some(lease) == self.lease => match answer {
                Ok(()) => {
                    if let (Some(_), Some(session)) = (self.renewal_error.take(), &mut self.session)
                    {
                        session.unsent = true;
                    }
                }
                Err(store::Error::LeaseEnded) => return Err(store::Error::LeaseEnded.into()),
                Err(error) => {
                    self.renewal_error = Some(error.to_string());
                    self.port.act(Action::NoContact);
                }
            },
            Message::Report(report) => {
                if report.at_rest && report.sequence == self.sequence {
                    self.holdings.clear();
                }
                // One that it could not take up yet may arrive at any moment, with no further word.
                let units = report.holdings.iter().chain(report.report.units.keys());
                self.holdings.extend(units.cloned());
                self.machine.leaving = report.report.shutting_down;
                self.machine.unfit = report.unfit.clone();
                self.report = Some(report);
            }
            Message::Doubt => return Err(Broken::Stale),
            Message::Described(machine) => {
                self.machine.ip = machine.ip;
                self.machine.metadata = machine.metadata;
                self.machine.capacity = machine.capacity;
                self.machine.features.remove(feature::PODMAN);
                (self.machine.features).extend(machine.features.get(feature::PODMAN).cloned());
            }
            Message::Renamed(hostname) => self.machine.hostname = hostname,
            Message::Renewed(..) | Message::Reconfigured | Message::Stop => {}
        }
        Ok(())
    }

    fn notice(&mut self, notice: Notice) -> Result<(), Broken> {
        let Some(session) = &mut self.session else {
            return Ok(());
        };
        let Notice::Changes(mut changes) = notice else {
            return Err(Broken::Stale);
        };
        changes.retain(|change| change.revision > session.read_at);
        match session.surprise(&changes) {
            Some(Surprise::Absent) => self.lose_presence(),
            Some(Surprise::Receipt) => {}
            Some(Surprise::Robbed) => self.robbed_under = Some(session.lease),
            None => {
                for change in changes {
                    self.revision = self.revision.max(change.revision);
                    session.apply(change, self.sequence + 1, &self.port);
                }
                return Ok(());
            }
        }
        Err(Broken::Stale)
    }

    /// The leader may now take the machine's units, so its lease must keep no fenced unit alive.
    fn lose_presence(&mut self) {
        if let Some(lease) = self.lease.take() {
            self.former_lease = Some(lease);
            self.port.act(Action::Lease(LeaseChange::End));
        }
    }

    async fn step(&mut self) -> Result<(), Broken> {
        let mut session = match self.session.take() {
            Some(session) => session,
            None => self.join().await?,
        };
        let followed = self.follow(&mut session).await;
        self.session = Some(session);
        if followed.is_ok() && self.has_caught_up() {
            self.set_standing(Standing::Joined);
        }
        followed
    }

    async fn follow(&mut self, session: &mut Session) -> Result<(), Broken> {
        if let Some(why) = self.renewal_error.clone() {
            self.set_standing(Standing::Apart(why));
            return Ok(());
        }
        if session.trust.is_none() {
            self.judge(session).await?;
        }
        if !std::mem::replace(&mut session.announced, true) {
            self.port.act(Action::Session(Some(session.lease)));
        }
        loop {
            if session.has_news_for_node() {
                self.send_assignments(session).await?;
            } else if session.is_followed() && session.watches.has_begun() {
                self.send_lists(session).await?;
            }
            self.publish(session).await?;
            // The node waits to hear that a claim on a run is stored.
            if !session.has_news_for_node() {
                return Ok(());
            }
        }
    }

    async fn send_assignments(&mut self, session: &mut Session) -> Result<(), Broken> {
        self.watch_targets(session).await?;
        self.send_lists(session).await?;
        let runs = self.read_runs(session).await?;
        session.unsent = false;
        self.sequence += 1;
        let assignments = session.assignments.iter();
        let live = assignments
            .clone()
            .filter(|(_, it)| it.assignment.withdrawn.is_none());
        self.holdings.extend(live.map(|(name, _)| name.clone()));
        self.port.act(Action::Assign(Assignments {
            assignments: assignments
                .map(|(name, known)| (name.clone(), Assignment::clone(&known.assignment)))
                .collect(),
            aside: session.unreadable.clone(),
            runs,
            adopting: session.trust == Some(Trust::Adopt),
            sequence: self.sequence,
            lease: session.lease,
        }));
        Ok(())
    }

    /// The node's last report, if it answers assignments of this session and trust.
    fn answer(&self, session: &Session) -> Option<&NodeReport> {
        let report = self.report.as_ref();
        report.filter(|report| report.sequence >= session.first_sequence)
    }

    /// Whether the store shows what this machine is doing, as far as it may.
    fn has_caught_up(&self) -> bool {
        let answered = |session: &Session| self.answer(session).is_some() || !session.is_followed();
        self.renewal_error.is_none() && self.session.as_ref().is_some_and(answered)
    }

    fn break_off(&mut self, broken: Broken) {
        // A full store changed nothing, and what it says is still true.
        if !matches!(broken, Broken::Store(store::Error::Full(_))) || self.session.is_none() {
            self.session = None;
            self.port.act(Action::Unwatch);
            self.port.act(Action::NoContact);
            self.port.act(Action::Session(None));
            self.port.act(Action::Lease(LeaseChange::Interrupt));
        }
        match broken {
            Broken::Store(store::Error::LeaseEnded) => {
                self.lease = None;
                self.port.act(Action::Lease(LeaseChange::End));
                self.set_standing(Standing::Apart("this machine's lease has ended".into()));
            }
            Broken::Store(error) => self.set_standing(Standing::Apart(error.to_string())),
            Broken::Refused(why) => self.set_standing(Standing::Refused(why)),
            Broken::Stale => {}
        }
    }

    fn set_standing(&mut self, standing: Standing) {
        if self.standing != standing {
            self.standing = standing.clone();
            self.port.act(Action::Standing(standing));
        }
    }

    async fn save(&mut self) -> store::Result<()> {
        if !self.memory.is_saved() {
            self.port
                .attempt(Action::Save(self.memory.now.clone()))
                .await?;
            self.memory.saved();
            self.machine.lease_unsaved = false;
        }
        Ok(())
    }

    /// For what is safe to lose.
    async fn try_save(&mut self) -> bool {
        let error = self.save().await.err();
        let failed_before = std::mem::replace(&mut self.save_failed, error.is_some());
        if let Some(error) = error.filter(|_| !failed_before) {
            self.port.act(Action::Warn(format!(
                "cannot note the store's receipt: {error}"
            )));
        }
        !self.save_failed
    }
}
