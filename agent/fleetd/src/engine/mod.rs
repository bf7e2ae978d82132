//! The engine: one elected agent mirrors the store, calls `place`, and stores its decisions.

pub mod chronicle;
mod mirror;
mod pack;
mod term;

use crate::inbox::{Backoff, Inbox, Mailbox, now};
use crate::log::{self, Topic};
use crate::member::{self, Contact};
use crate::schema::{Key, encode};
use crate::shared::Shared;
use crate::store::{self, Guard, Lease, Notice, Op, Outcome, Range, Txn, Watch};
use fleet_planner::Time;
use std::sync::Arc;

pub enum Message {
    /// The machine is present under this lease and has judged the store, or no longer is.
    Session(Option<Lease>),
    /// A notice, and the number of the watch that it came from.
    Store(u64, Notice),
    /// Contact with the store is back.
    Wake,
    Stop,
}

pub struct Engine {
    shared: Arc<Shared>,
    inbox: Inbox<Message>,
    mailbox: Mailbox<Message>,
    member: Mailbox<member::Message>,
    contact: Arc<Contact>,
    session: Option<Lease>,
    watches: u64,
    stopped: bool,
}

/// The cluster as the leader would see it now, for asking the planner "what if".
pub fn preview(shared: &Shared) -> store::Result<fleet_planner::place::Cluster> {
    Ok(mirror::Mirror::load(shared)?.0.cluster)
}

/// Why a term or a wait for one has ended.
enum End {
    /// The session or the leader has changed.
    Changed,
    Store(store::Error),
}

impl From<store::Error> for End {
    fn from(error: store::Error) -> Self {
        Self::Store(error)
    }
}

impl Engine {
    pub fn new(
        shared: Arc<Shared>,
        (mailbox, inbox): (Mailbox<Message>, Inbox<Message>),
        member: Mailbox<member::Message>,
        contact: Arc<Contact>,
    ) -> Self {
        Self {
            shared,
            inbox,
            mailbox,
            member,
            contact,
            session: None,
            watches: 0,
            stopped: false,
        }
    }

    pub fn run(mut self) {
        let (mut backoff, mut last_error) = (Backoff::default(), None);
        while !self.stopped {
            let Some(lease) = self
                .session
                .filter(|_| !self.shared.config().disable_engine)
            else {
                let _ = self.listen(None);
                continue;
            };
            let Err(End::Store(error)) = self.campaign(lease) else {
                (backoff, last_error) = (Backoff::default(), None);
                continue;
            };
            if last_error.replace(error.clone()).as_ref() != Some(&error) {
                log::warning(
                    Topic::Placement,
                    format_args!("the engine will try again: {error}"),
                )
                .send();
            }
            let (_busy, until) = (self.shared.activity.begin(), backoff.next_try());
            while now() < until && self.listen(Some(until)).is_ok() {}
        }
    }

    /// Leads if nobody does, and otherwise waits for the leader to go.
    fn campaign(&mut self, lease: Lease) -> Result<(), End> {
        let key = Key::Leader.to_string();
        let watch = self.watch(&key)?;
        let listing = self.shared.store.read(&[Range::Key(key.clone())])?;
        let leads = match listing.entries.first() {
            Some(leader) => leader.lease == Some(lease),
            None => {
                let txn = Txn {
                    guards: vec![Guard::WrittenAt(key.clone(), 0)],
                    ops: vec![Op::PutLeased(key, encode(&self.shared.id), lease)],
                };
                self.shared.store.commit(&txn)? != Outcome::Conflict
            }
        };
        if leads {
            drop(watch);
            self.shared.update(|local| local.leading = true);
            let end = term::lead(self, lease);
            self.shared.update(|local| local.leading = false);
            self.shared.metrics.set_pending(0);
            return end;
        }
        while !self
            .listen(None)?
            .iter()
            .any(|change| change.value.is_none())
        {}
        Ok(())
    }

    /// Notices of earlier watches are dropped from now on.
    fn watch(&mut self, prefix: &str) -> store::Result<Watch> {
        self.watches += 1;
        let (number, mailbox) = (self.watches, self.mailbox.clone());
        let sink = move |notice| mailbox.send(Message::Store(number, notice));
        self.shared.store.watch(prefix, Box::new(sink))
    }

    /// Waits for messages, and returns the changes among them.
    fn listen(&mut self, deadline: Option<Time>) -> Result<Vec<store::Change>, End> {
        let (mut changes, mut ended) = (Vec::new(), false);
        for message in self.inbox.wait(deadline) {
            match message {
                Message::Session(session) => {
                    ended |= std::mem::replace(&mut self.session, session) != session;
                }
                Message::Store(number, _) if number != self.watches => {}
                Message::Store(_, Notice::Changes(more)) => changes.extend(more),
                // If the store has been restored, this machine must say so before it leads.
                Message::Store(_, Notice::Gap) => {
                    if self.session.take().is_some() {
                        self.member.send(member::Message::Doubt);
                    }
                    ended = true;
                }
                Message::Wake => {}
                Message::Stop => (self.stopped, ended) = (true, true),
            }
        }
        if ended {
            Err(End::Changed)
        } else {
            Ok(changes)
        }
    }
}
