//! Carries the protocol's requests out against the real store, on the caller's thread.

use crate::inbox;
use crate::store::{self, Store};
use fleet_protocol::link::{Link, Now, Step, StoreInfo, Task};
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

pub fn serve(store: &dyn Store, request: Request) -> store::Result<Reply> {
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
    }
}
