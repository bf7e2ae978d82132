//! Carries the protocol's requests out against the real store, on the caller's thread.

use crate::inbox::{self, Inbox};
use crate::store::{self, Store};
use fleet_protocol::link::{Link, Now, Step, StoreInfo, Task};
use fleet_protocol::process::{Input, Next, Process};
use fleet_protocol::store::{Reply, Request};

/// Runs a conversation with the store to its end.
pub fn run<T>(store: &dyn Store, work: impl AsyncFnOnce(Link) -> T) -> T {
    let (mut task, mut reply) = (Task::new(info(store), |link| work(link)), None);
    loop {
        reply = match task.step(reply, now()) {
            Step::Request(request) => Some(serve(store, request)),
            Step::Suspended => None,
            Step::Done(result) => return result,
        };
    }
}

/// What a [`Process`] needs besides the store.
pub trait Shell<M, A> {
    fn act(&mut self, action: A) -> store::Result<()>;

    fn now(&self) -> Now {
        now()
    }

    /// Sees the messages before the process does.
    fn received(&mut self, _messages: &mut Vec<M>) {}
}

/// Runs a process to its end.
pub fn run_process<M: 'static, A: 'static>(
    mut process: Process<M, A>,
    store: &dyn Store,
    inbox: &Inbox<M>,
    shell: &mut impl Shell<M, A>,
) {
    let mut input = Input::Start;
    loop {
        let effects = process.step(input, shell.now());
        let mut outcome = Ok(());
        for action in effects.actions {
            outcome = shell.act(action);
        }
        input = match effects.next {
            Next::Request(request) => Input::Reply(serve(store, request)),
            Next::Outcome => Input::Outcome(outcome),
            Next::Messages(until) => {
                let mut messages = inbox.wait(until);
                shell.received(&mut messages);
                Input::Messages(messages)
            }
            Next::End => return,
        };
    }
}

fn serve(store: &dyn Store, request: Request) -> store::Result<Reply> {
    match request {
        Request::Read(ranges) => store.read(&ranges).map(Reply::Listing),
        Request::Commit(txn) => store.commit(&txn).map(Reply::Outcome),
        Request::Grant(ttl) => store.grant(ttl).map(Reply::Lease),
        Request::Renew(lease) => store.renew(lease).map(|()| Reply::Done),
        Request::Revoke(lease) => store.revoke(lease).map(|()| Reply::Done),
        Request::CheckWritable => store.check_writable().map(|()| Reply::Done),
        Request::Pause(time) => {
            std::thread::sleep(time);
            Ok(Reply::Done)
        }
    }
}

pub fn info(store: &dyn Store) -> StoreInfo {
    StoreInfo {
        limits: store.limits(),
        name: store.describe(),
    }
}

pub fn now() -> Now {
    Now {
        time: inbox::now(),
        since_epoch: inbox::wall_clock(),
        contact_since: None,
    }
}
