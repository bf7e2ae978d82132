//! Both stores against one contract, and each against the faults that only it can meet.

mod contract;
mod embedded;
mod etcd_access;
mod etcd_data;
mod etcd_faults;
mod etcd_health;
mod relay;
mod server;

use fleetd::store::{
    Change, Entry, Notice, Op, Outcome, Range, Result, Revision, Store, Txn, Watch,
};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// Longer than anything takes on a loaded machine. Only a failing test waits it out.
const FOREVER: Duration = Duration::from_secs(60);

fn put(key: &str, value: impl AsRef<[u8]>) -> Op {
    Op::Put(key.into(), value.as_ref().into())
}

fn delete(key: &str) -> Op {
    Op::Delete(key.into())
}

fn try_write(store: &dyn Store, ops: impl Into<Vec<Op>>) -> Result<Outcome> {
    store.commit(&Txn {
        guards: Vec::new(),
        ops: ops.into(),
    })
}

#[track_caller]
fn write(store: &dyn Store, ops: impl Into<Vec<Op>>) -> Revision {
    match try_write(store, ops).unwrap() {
        Outcome::Committed(revision) => revision,
        Outcome::Conflict => panic!("a conflict without a guard"),
    }
}

#[track_caller]
fn get(store: &dyn Store, key: &str) -> Option<Entry> {
    store.read(&[Range::Key(key.into())]).unwrap().entries.pop()
}

#[track_caller]
fn everything(store: &dyn Store) -> Vec<Entry> {
    store.read(&[Range::Prefix(String::new())]).unwrap().entries
}

/// `key=value key=value`
fn show(entries: &[Entry]) -> String {
    let pair = |e: &Entry| format!("{}={}", e.key, String::from_utf8_lossy(&e.value));
    entries.iter().map(pair).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < FOREVER, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Asserts that a call failed with this variant, and with each of the texts in its message.
macro_rules! assert_fails {
    ($result:expr, $variant:ident $(, $text:expr)*) => {
        match $result.map(drop) {
            Err(fleetd::store::Error::$variant(message)) => {
                $(assert!(message.contains($text), "no {:?} in: {message}", $text);)*
            }
            other => panic!("expected {}, got {other:?}", stringify!($variant)),
        }
    };
}
use assert_fails;

struct Watcher {
    watch: Watch,
    notices: mpsc::Receiver<Notice>,
}

impl Watcher {
    #[track_caller]
    fn on(store: &dyn Store, prefix: &str) -> Self {
        let (sender, notices) = mpsc::channel();
        let sink = Box::new(move |notice| drop(sender.send(notice)));
        let watch = store.watch(prefix, sink).unwrap();
        Self { watch, notices }
    }

    #[track_caller]
    fn next(&self) -> Notice {
        self.notices.recv_timeout(FOREVER).unwrap()
    }

    /// The changes up to the end of the notice that reaches `revision`.
    #[track_caller]
    fn through(&self, revision: Revision) -> Vec<Change> {
        let mut all: Vec<Change> = Vec::new();
        while all.last().is_none_or(|change| change.revision < revision) {
            match self.next() {
                Notice::Changes(changes) => all.extend(changes),
                Notice::Gap => panic!("a gap after {all:?}"),
            }
        }
        all
    }
}
