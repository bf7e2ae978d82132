//! Lets `fleetd init` and `restore` keep the agent from starting while they replace its store.
//!
//! It is a lock, so it ends with the command, however that ends. Requests wait in the socket.

use super::start::AGENT_LOCK;
use crate::lock_file;
use crate::system::{SERVICE, systemctl};
use std::fs::File;

const LOCK: &str = "/run/fleet/pause.lock";

/// For the agent, which holds the result until it is the sole agent.
pub fn wait() -> Option<File> {
    let file = File::open(LOCK).ok()?;
    file.lock_shared().ok().map(|()| file)
}

/// Restarts the agent. None runs from when this returns until the result is dropped.
pub fn begin() -> anyhow::Result<File> {
    let pause = lock_file::open(LOCK)?;
    pause.lock()?;
    systemctl(&["restart", "--no-block", SERVICE])?;
    lock_file::open(AGENT_LOCK)?.lock()?;
    Ok(pause)
}
