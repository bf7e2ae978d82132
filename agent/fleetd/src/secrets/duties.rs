//! What a machine has yet to do for the cluster's secrets, for the keeper's thread to find.

use std::sync::{Condvar, Mutex};

#[derive(Default)]
pub struct Keeper {
    pub(super) duties: Mutex<Duties>,
    pub(super) woken: Condvar,
}

#[derive(Default)]
pub(super) struct Duties {
    pub has_thread: bool,
    pub tend: bool,
    pub collect: bool,
    /// The store may have generations besides the current ones.
    pub may_have_old: bool,
}
