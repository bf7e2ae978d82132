//! The names that earlier releases had for public items.

#![allow(deprecated)]

use crate::engine::{self, Engine};
use crate::inbox::{Inbox, Mailbox};
use crate::member::{self, Member};
use crate::shared::Shared;
use crate::store::{self, Guard, Lease, Store};
use crate::{agent, drive, lease, node};
use fleet_model::{Machine, UnitName};
use fleet_planner::{Time, place::Cluster};
use fleet_protocol::lease::LeaseChange;
use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

#[deprecated = "renamed to `NodeReport`"]
pub type Account = crate::node::NodeReport;
#[deprecated = "renamed to `Assignments`"]
pub type Orders = crate::node::Assignments;

#[deprecated = "moved to `fleet_protocol::go_back`"]
pub fn go_back(
    store: &dyn Store,
    rollout: &str,
    units: &[UnitName],
    leading: &Guard,
) -> store::Result<()> {
    drive::run(store, async |link| {
        fleet_protocol::go_back::go_back(&link, rollout, units, leading).await
    })
}

#[deprecated = "moved to `preview::cluster`"]
pub fn preview(shared: &Shared) -> store::Result<Cluster> {
    crate::preview::cluster(shared)
}

#[deprecated = "moved to `events` and `fleet_protocol::events`"]
pub mod chronicle {
    use super::{Guard, Store, drive, store};
    pub use crate::events::{history, page};
    use crate::log::{self, Topic};
    use fleet_model::why::Event;
    pub use fleet_protocol::events::EventBuilder as Teller;
    use fleet_protocol::events::EventLog;

    pub struct Chronicle(EventLog);

    impl Chronicle {
        pub fn open(store: &dyn Store) -> store::Result<(Self, Vec<Event>)> {
            let (log, events) = drive::run(store, async |link| EventLog::open(&link).await)?;
            Ok((Self(log), events))
        }

        pub fn write(&mut self, store: &dyn Store, leading: &Guard, events: Vec<Event>) {
            if let Err(lost) = drive::run(store, async |link| {
                self.0.write(&link, leading, events).await
            }) {
                log::warning(Topic::Store, lost).send();
            }
        }
    }
}

#[deprecated = "moved to `lease::Contact`"]
pub type Contact = lease::Contact;

#[deprecated = "use `Contact::change` with `LeaseChange::Arm`"]
#[derive(Clone)]
pub struct Arming(Arc<Contact>, Lease);

impl Arming {
    pub fn arm(&self) {
        self.0.change(LeaseChange::Arm(self.1));
    }
}

impl lease::Contact {
    #[deprecated = "use `change`"]
    pub fn begin(&self, lease: Lease, asked: Time) {
        self.change(LeaseChange::Begin { lease, asked });
    }

    #[deprecated = "use `change`"]
    pub fn end(&self) {
        self.change(LeaseChange::End);
    }

    #[deprecated = "use `change`"]
    pub fn interrupt(&self) {
        self.change(LeaseChange::Interrupt);
    }

    #[deprecated = "use `change`"]
    pub fn arming(self: &Arc<Self>, lease: Lease) -> Arming {
        Arming(self.clone(), lease)
    }

    #[deprecated = "call `renew` in a loop"]
    pub fn renew_forever(
        &self,
        shared: &Shared,
        member: &Mailbox<member::Message>,
        engine: &Mailbox<engine::Message>,
    ) {
        agent::keep_lease(self, &*shared.store, member, engine);
    }
}

#[deprecated = "use `Member::new`"]
pub struct Wiring {
    pub inbox: Inbox<member::Message>,
    pub mailbox: Mailbox<member::Message>,
    pub node: Mailbox<node::Message>,
    pub engine: Mailbox<engine::Message>,
    pub contact: Arc<Contact>,
}

impl Member {
    #[deprecated = "use `Member::new`"]
    pub fn open(
        shared: Arc<Shared>,
        file: PathBuf,
        machine: Machine,
        holdings: BTreeSet<UnitName>,
        wiring: Wiring,
    ) -> std::io::Result<Self> {
        let output = agent::from_member(wiring.node, wiring.engine, wiring.contact.clone());
        let channel = (wiring.mailbox, wiring.inbox);
        Self::new(
            shared,
            file,
            machine,
            holdings,
            wiring.contact,
            channel,
            output,
        )
    }
}

impl Engine {
    #[deprecated = "use `Engine::open`"]
    pub fn new(
        shared: Arc<Shared>,
        channel: (Mailbox<engine::Message>, Inbox<engine::Message>),
        member: Mailbox<member::Message>,
        contact: Arc<Contact>,
    ) -> Self {
        Self::open(shared, contact, channel, move || {
            member.send(member::Message::Doubt)
        })
    }
}

impl node::NodeLoop {
    #[deprecated = "use `NodeLoop::new`"]
    pub fn open(
        shared: Arc<Shared>,
        root: &std::path::Path,
        systemd: Box<dyn crate::systemd::Systemd>,
        channel: (Mailbox<node::Message>, Inbox<node::Message>),
        member: Mailbox<member::Message>,
    ) -> std::io::Result<Self> {
        Self::new(shared, root, systemd, channel, agent::from_node(member))
    }
}

#[deprecated = "moved to `fleet_planner::Backoff`"]
#[derive(Default)]
pub struct Backoff(fleet_planner::Backoff);

impl Backoff {
    pub fn next_try(&mut self) -> Time {
        self.0.next_try(crate::inbox::now())
    }
}
