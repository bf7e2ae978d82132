//! Lets `fleetd init` and `restore` keep the agent from starting while they replace its store.
//!
//! It is a lock, so it ends with the command, however that ends. Requests wait in the socket.

use super::start::AGENT_LOCK;
use std::fs::File;
use std::io;

const LOCK: &str = "/run/fleet/pause.lock";

/// For the agent, which holds the result until it is the sole agent.
pub fn wait() -> Option<File> {
    let file = File::open(LOCK).ok()?;
    file.lock_shared().ok().map(|()| file)
}

/// No agent runs from when this returns until the result is dropped. `restart` must have systemd
/// restart the agent, and not wait for that.
pub fn begin<E: From<io::Error>>(restart: impl FnOnce() -> Result<(), E>) -> Result<File, E> {
    let pause = File::create(LOCK)?;
    pause.lock()?;
    restart()?;
    File::create(AGENT_LOCK)?.lock()?;
    Ok(pause)
}
