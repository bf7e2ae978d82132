//! Starts the loops that make up an agent, connects them, and ends them.

use crate::cluster::files::Enrolled;
use crate::cluster::steward::Steward;
use crate::engine::{self, Engine};
use crate::inbox::{self, Mailbox, Pulse};
use crate::lease::Contact;
use crate::member::{self, Member};
use crate::node::{self, NodeLoop, under};
use crate::shared::Shared;
use crate::store::{self, Store};
use crate::systemd::Systemd;
use crate::thread::spawn;
use fleet_model::Machine;
use fleet_protocol::lease::LeaseChange;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

const MEMBERSHIP: &str = "/var/lib/fleet/membership";
/// The embedded store's lease ends with the process, so it needs no renewing.
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
/// Longer than any one call to systemd or the store may take.
const HUNG_AFTER: Duration = Duration::from_secs(300);

pub struct Agent {
    node: Mailbox<node::Message>,
    member: Mailbox<member::Message>,
    engine: Mailbox<engine::Message>,
    pulses: [Pulse; 3],
    departed: oneshot::Receiver<()>,
}

impl Agent {
    /// `root` is `/`, except where many agents share a machine to measure a large cluster.
    pub fn start(
        shared: &Arc<Shared>,
        root: &Path,
        machine: Machine,
        systemd: Box<dyn Systemd>,
    ) -> io::Result<Self> {
        let config = shared.config();
        let contact = match config.etcd {
            Some(_) => Contact::new(
                config.agent_ttl,
                (root == Path::new("/")).then_some(config.fence_grace),
            ),
            None => Contact::new(FOREVER, None),
        };
        let (node, node_inbox) = inbox::channel();
        let (member, member_inbox) = inbox::channel();
        let (engine, engine_inbox) = inbox::channel();
        let pulses = [
            node_inbox.pulse(),
            member_inbox.pulse(),
            engine_inbox.pulse(),
        ];

        let node_loop = NodeLoop::new(
            shared.clone(),
            root,
            systemd,
            (node.clone(), node_inbox),
            from_node(member.clone()),
        )?
        .with_contact(contact.clone());
        let member_loop = Member::new(
            shared.clone(),
            under(root, MEMBERSHIP),
            machine,
            node_loop.holdings(),
            contact.clone(),
            (member.clone(), member_inbox),
            from_member(node.clone(), engine.clone(), contact.clone()),
        )?
        .under(root);
        let doubts = member.clone();
        let engine_loop = Engine::open(
            shared.clone(),
            contact.clone(),
            (engine.clone(), engine_inbox),
            move || doubts.send(member::Message::Doubt),
        );

        let (depart, departed) = oneshot::channel();
        spawn("node", move || node_loop.run())?;
        spawn("engine", move || engine_loop.run())?;
        spawn("member", move || {
            member_loop.run();
            let _ = depart.send(());
        })?;
        if config.etcd.is_some() {
            let (shared, member, engine) = (shared.clone(), member.clone(), engine.clone());
            spawn("lease", move || {
                keep_lease(&contact, &*shared.store, &member, &engine)
            })?;
        }
        if config.cluster.is_some()
            && let Some(enrolled) = Enrolled::load().map_err(io::Error::other)?
        {
            let shared = shared.clone();
            spawn("steward", move || Steward::new(shared, enrolled).run())?;
        }
        Ok(Self {
            node,
            member,
            engine,
            pulses,
            departed,
        })
    }

    pub fn is_hung(&self) -> bool {
        self.pulses
            .iter()
            .any(|pulse| pulse.away_for() > HUNG_AFTER)
    }

    pub fn reconfigured(&self) {
        self.member.send(member::Message::Reconfigured);
    }

    pub fn renamed(&self, hostname: String) {
        self.member.send(member::Message::Renamed(hostname));
    }

    /// Publishes a last report. Nothing depends on that, so a caller may stop waiting.
    pub async fn stop(self) {
        self.engine.send(engine::Message::Stop);
        self.node.send(node::Message::Stop);
        let _ = self.departed.await;
    }
}

pub(crate) fn from_node(reports: Mailbox<member::Message>) -> impl Fn(node::Output) {
    move |output| match output {
        node::Output::Report(it) => reports.send(member::Message::Report(it)),
        node::Output::Stopped => reports.send(member::Message::Stop),
    }
}

pub(crate) fn from_member(
    node: Mailbox<node::Message>,
    engine: Mailbox<engine::Message>,
    contact: Arc<Contact>,
) -> impl Fn(member::Output) {
    move |output| match output {
        member::Output::Assign(sent) => {
            let contact = contact.clone();
            node.send(node::Message::Assignments(node::Assignments {
                assignments: sent.assignments,
                aside: sent.aside,
                runs: sent.runs,
                adopting: sent.adopting,
                sequence: sent.sequence,
                arming: Box::new(move || contact.change(LeaseChange::Arm(sent.lease))),
            }));
        }
        member::Output::Lists(digests) => node.send(node::Message::Lists(digests)),
        member::Output::SuspectDisk => node.send(node::Message::SuspectDisk),
        member::Output::NoContact => node.send(node::Message::NoContact),
        member::Output::Session(lease) => engine.send(engine::Message::Session(lease)),
    }
}

pub(crate) fn keep_lease(
    contact: &Contact,
    store: &dyn Store,
    member: &Mailbox<member::Message>,
    engine: &Mailbox<engine::Message>,
) {
    loop {
        let renewal = contact.renew(store);
        // Only a failure makes the member send the assignments again.
        let is_current = contact.lease() == Some(renewal.lease);
        if is_current && contact.was_missed() && renewal.answer.is_ok() {
            let late = store::Error::Unavailable("the lease was renewed too late".into());
            member.send(member::Message::Renewed(renewal.lease, Err(late)));
        }
        if renewal.recovered {
            engine.send(engine::Message::Wake);
        }
        member.send(member::Message::Renewed(renewal.lease, renewal.answer));
    }
}
