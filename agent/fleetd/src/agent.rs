//! Starts the loops that make up an agent, and ends them.

use crate::engine::{self, Engine};
use crate::inbox::{self, Mailbox, Pulse};
use crate::member::{self, Contact, Member};
use crate::node::{self, NodeLoop, under};
use crate::shared::Shared;
use crate::systemd::Systemd;
use fleet_model::Machine;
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

        let reports = member.clone();
        let node_loop = NodeLoop::open(
            shared.clone(),
            root,
            systemd,
            (node.clone(), node_inbox),
            move |output| match output {
                node::Output::Report(it) => reports.send(member::Message::NodeReport(it)),
                node::Output::Stopped => reports.send(member::Message::Stop),
            },
        )?;
        let wiring = member::Wiring {
            inbox: member_inbox,
            mailbox: member.clone(),
            node: node.clone(),
            engine: engine.clone(),
            contact: contact.clone(),
        };
        let member_loop = Member::open(
            shared.clone(),
            under(root, MEMBERSHIP),
            machine,
            node_loop.holdings(),
            wiring,
        )?;
        let engine_loop = Engine::new(
            shared.clone(),
            (engine.clone(), engine_inbox),
            member.clone(),
            contact.clone(),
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
                contact.renew_forever(&shared, &member, &engine)
            })?;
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

    /// Publishes a last report. Nothing depends on that, so a caller may stop waiting.
    pub async fn stop(self) {
        self.engine.send(engine::Message::Stop);
        self.node.send(node::Message::Stop);
        let _ = self.departed.await;
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(work)
        .map(drop)
}
