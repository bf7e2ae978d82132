//! The lease unit's main process, which keeps systemd's watchdog set to the deadline.

use super::term::{DIR, Term, now};
use anyhow::{Context, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use sd_notify::NotifyState;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

/// The watchdog takes a span of time, so a delay in sending it sets the watchdog late by as much.
/// After a longer delay than this, it is set again.
const PROMPT: Duration = Duration::from_millis(20);

const NO_RENEWAL: &str = "this machine's lease in etcd has not been renewed in time, so fenced \
                          units may not run; see `systemctl status fleet`";

/// Runs until the deadline passes, and then fails.
pub fn hold() -> anyhow::Result<()> {
    let dir = Path::new(DIR);
    ensure!(dir.exists(), NO_RENEWAL);
    let renewals = Inotify::init(InitFlags::IN_CLOEXEC)
        .and_then(|inotify| {
            inotify.add_watch(dir, AddWatchFlags::IN_MOVED_TO)?;
            Ok(inotify)
        })
        .with_context(|| format!("cannot watch {DIR}; check the fs.inotify limits"))?;
    loop {
        let term = Term::read(dir)?;
        let measured = now()?;
        let left = term.deadline.saturating_sub(measured);
        ensure!(!left.is_zero(), NO_RENEWAL);
        // One message, so that the unit is never active without the watchdog. 0 would turn it off.
        let watchdog = format!("WATCHDOG_USEC={}", left.as_micros().max(1));
        sd_notify::notify(&[NotifyState::Ready, NotifyState::Custom(&watchdog)])
            .context("cannot set systemd's watchdog")?;
        if now()? < measured + PROMPT {
            wait(&renewals, left).context("cannot wait for a renewal")?;
        }
    }
}

fn wait(renewals: &Inotify, limit: Duration) -> nix::Result<()> {
    // Rounded up, so that the last fraction of a millisecond is not spent spinning.
    let limit = PollTimeout::try_from(limit.as_millis() + 1).unwrap_or(PollTimeout::MAX);
    match poll(
        &mut [PollFd::new(renewals.as_fd(), PollFlags::POLLIN)],
        limit,
    ) {
        Ok(0) | Err(Errno::EINTR) => Ok(()),
        Ok(_) => renewals.read_events().map(drop),
        Err(error) => Err(error),
    }
}
