//! Structured entries in the journal, or plain lines on stderr when there is no journal.

use fleet_model::UnitName;
use libsystemd::logging::{self, Priority};
use std::fmt::Display;
use std::io::Write;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

static JOURNAL: LazyLock<bool> = LazyLock::new(logging::connected_to_journal);
static VERBOSE: AtomicBool = AtomicBool::new(false);

/// A kind of entry. Its `MESSAGE_ID` never changes, so that `journalctl` can select it.
#[derive(Clone, Copy, Debug)]
pub enum Topic {
    Agent,
    Store,
    Request,
    Placement,
    Unit,
    Hold,
}

impl Topic {
    fn message_id(self) -> &'static str {
        match self {
            Self::Agent => "8f3b1c5e72a94d0c9e61b7a4d2f05c01",
            Self::Store => "8f3b1c5e72a94d0c9e61b7a4d2f05c02",
            Self::Request => "8f3b1c5e72a94d0c9e61b7a4d2f05c03",
            Self::Placement => "8f3b1c5e72a94d0c9e61b7a4d2f05c04",
            Self::Unit => "8f3b1c5e72a94d0c9e61b7a4d2f05c05",
            Self::Hold => "8f3b1c5e72a94d0c9e61b7a4d2f05c06",
        }
    }
}

#[must_use = "an entry is written by `send`"]
pub struct Entry {
    priority: Priority,
    message: String,
    fields: Vec<(&'static str, String)>,
}

pub fn set_verbose(verbose: bool) {
    VERBOSE.store(verbose, Ordering::Relaxed);
}

pub fn error(topic: Topic, message: impl Display) -> Entry {
    Entry::new(Priority::Error, topic, message)
}

pub fn warning(topic: Topic, message: impl Display) -> Entry {
    Entry::new(Priority::Warning, topic, message)
}

pub fn info(topic: Topic, message: impl Display) -> Entry {
    Entry::new(Priority::Info, topic, message)
}

/// Written only with `verbosity` above 0.
pub fn debug(topic: Topic, message: impl Display) {
    if VERBOSE.load(Ordering::Relaxed) {
        Entry::new(Priority::Debug, topic, message).send();
    }
}

impl Entry {
    fn new(priority: Priority, topic: Topic, message: impl Display) -> Self {
        // Messages quote users' text, which must not steer a terminal or forge a line.
        let mut plain = String::new();
        for c in message.to_string().chars() {
            match c.is_control() {
                true => plain.extend(c.escape_default()),
                false => plain.push(c),
            }
        }
        Self {
            priority,
            message: plain,
            fields: vec![
                ("MESSAGE_ID", topic.message_id().to_owned()),
                ("SYSLOG_IDENTIFIER", "fleetd".to_owned()),
            ],
        }
    }

    pub fn field(mut self, name: &'static str, value: impl Display) -> Self {
        self.fields.push((name, value.to_string()));
        self
    }

    /// `journalctl -u NAME` shows root's entries with this `OBJECT_SYSTEMD_UNIT` as well.
    pub fn unit(self, name: &UnitName) -> Self {
        self.field("FLEET_UNIT", name)
            .field("OBJECT_SYSTEMD_UNIT", name)
    }

    pub fn send(self) {
        let fields = self.fields.into_iter();
        if !*JOURNAL || logging::journal_send(self.priority, &self.message, fields).is_err() {
            // With stderr gone too, there is nowhere left to say so.
            let _ = writeln!(std::io::stderr(), "{}", self.message);
        }
    }
}
