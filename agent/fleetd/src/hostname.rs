//! The machine's hostname, and the kernel's word that it has changed.

use std::fs::File;
use std::future::pending;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Reports an exceptional condition after each change, however that was made.
const FILE: &str = "/proc/sys/kernel/hostname";

pub fn current() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

pub struct HostnameWatch {
    /// Some containers hide the file. A new name then shows when the agent next starts.
    file: Option<AsyncFd<File>>,
    last: String,
}

impl HostnameWatch {
    /// [`current`] must be read after this, so that no change falls between the two.
    pub fn new() -> Self {
        Self {
            file: File::open(FILE).ok().and_then(register),
            last: current(),
        }
    }

    /// Waits for a new name. Cancelling it loses none.
    pub async fn changed(&mut self) -> String {
        while let Some(file) = &self.file
            && let Ok(mut event) = file.ready(Interest::PRIORITY).await
        {
            event.clear_ready();
            // The kernel also reports the names of other namespaces.
            let name = current();
            if name != self.last {
                self.last.clone_from(&name);
                return name;
            }
        }
        pending().await
    }
}

#[allow(unsafe_code, reason = "tokio has no safe way to wait on a plain file")]
fn register(file: File) -> Option<AsyncFd<File>> {
    // SAFETY: the result owns the file, whose descriptor so stays open and the same.
    unsafe { AsyncFd::register_with_interest(file, Interest::PRIORITY) }.ok()
}
