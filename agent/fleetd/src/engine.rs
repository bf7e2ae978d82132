//! Carries out what [`fleet_protocol::leader`] asks for, against the store.

#[allow(deprecated)]
pub use crate::compat::{chronicle, preview};
pub use fleet_protocol::leader::Message;

use crate::drive::{self, Shell};
use crate::inbox::{Inbox, Mailbox};
use crate::lease::Contact;
use crate::log::{self, Topic};
use crate::shared::{Busy, Shared};
use crate::store::{self, Watch};
use fleet_model::UnitName;
use fleet_protocol::leader::{self, Action, Decided};
use fleet_protocol::link::Now;
use std::sync::Arc;

pub struct Engine {
    inbox: Inbox<Message>,
    shell: EngineShell,
}

struct EngineShell {
    shared: Arc<Shared>,
    contact: Arc<Contact>,
    mailbox: Mailbox<Message>,
    doubt: Box<dyn Fn() + Send>,
    watch: Option<Watch>,
    busy: Option<Busy>,
}

impl Engine {
    /// `doubt` is called when the store may no longer be the same one.
    pub fn open(
        shared: Arc<Shared>,
        contact: Arc<Contact>,
        (mailbox, inbox): (Mailbox<Message>, Inbox<Message>),
        doubt: impl Fn() + Send + 'static,
    ) -> Self {
        let shell = EngineShell {
            shared,
            contact,
            mailbox,
            doubt: Box::new(doubt),
            watch: None,
            busy: None,
        };
        Self { inbox, shell }
    }

    pub fn run(mut self) {
        let shared = self.shell.shared.clone();
        if !shared.config().disable_engine {
            let store = &*shared.store;
            let process = leader::start(
                drive::info(store),
                shared.id.clone(),
                shared.place_settings(),
            );
            drive::run_process(process, store, &self.inbox, &mut self.shell);
        }
    }
}

impl Shell<Message, Action> for EngineShell {
    fn act(&mut self, action: Action) -> store::Result<()> {
        let metrics = &self.shared.metrics;
        match action {
            Action::Watch(number, prefix) => {
                self.watch = None;
                let (mailbox, shared) = (self.mailbox.clone(), self.shared.clone());
                let sink = move |notice| {
                    crate::secrets::keeper::notice_as_leader(&shared, &notice);
                    mailbox.send(Message::Store(number, notice))
                };
                self.watch = Some(self.shared.store.watch(&prefix, Box::new(sink))?);
            }
            Action::Unwatch => self.watch = None,
            Action::Doubt => (self.doubt)(),
            Action::Leading(leading) => self.set_leading(leading),
            Action::Busy(busy) => self.busy = busy.then(|| self.shared.activity.begin()),
            Action::Pass(_) => {}
            Action::Pending(count) => metrics.set_pending(count),
            Action::Reconciled(time) => metrics.reconciled(time),
            Action::WriteFailed => metrics.engine_write_failed(),
            Action::Decided(name, decided) => self.announce(&name, decided),
            Action::SetAside(why) => {
                log::error(
                    Topic::Placement,
                    format_args!("setting a record aside: {why}"),
                )
                .send();
            }
            Action::Warn(message) => log::warning(Topic::Placement, message).send(),
        }
        Ok(())
    }

    fn now(&self) -> Now {
        Now {
            contact_since: self.contact.unbroken_since(),
            ..drive::now()
        }
    }
}

impl EngineShell {
    fn set_leading(&self, leading: bool) {
        self.shared.update(|local| local.leading = leading);
        if !leading {
            return self.shared.metrics.set_pending(0);
        }
        self.shared.metrics.became_leader();
        if self.shared.config().etcd.is_some() {
            log::info(
                Topic::Placement,
                "this machine now leads the cluster's engine",
            )
            .send();
        }
    }

    fn announce(&self, name: &UnitName, decided: Decided) {
        let metrics = &self.shared.metrics;
        let (message, id) = match &decided {
            Decided::Placed(id) => {
                metrics.placed(1);
                (format!("placed {name} on {}", id.short()), id)
            }
            Decided::Withdrawn(id, cause) => {
                metrics.unplaced(1);
                (
                    format!("withdrew {name} from {}, because {cause}", id.short()),
                    id,
                )
            }
            Decided::NotThere(id) => (format!("{} does not have {name}", id.short()), id),
            Decided::Taken(id) => {
                metrics.unplaced(1);
                metrics.machine_lost();
                (format!("took {name} off {}, which is lost", id.short()), id)
            }
            Decided::Waits(reason) => {
                let message = format_args!("{name} waits: {reason}");
                return log::info(Topic::Placement, message).unit(name).send();
            }
        };
        let entry = log::info(Topic::Placement, message).unit(name);
        entry.field("FLEET_MACHINE", id).send();
    }
}
