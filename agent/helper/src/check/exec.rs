//! An attempt that runs a command.

use super::judge::Outcome;
use super::output::{MOST_OUTPUT, Output};
use super::waiter::{Stop, Waiter, Woken};
use crate::words;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::PollFlags;
use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawnp};
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid, waitpid};
use nix::unistd::Pid;
use std::ffi::{CString, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};
use std::{env, io};

/// For a killed command to end. One that is stuck in the kernel must not hang the check, and is
/// collected after a later attempt.
const KILL_WAIT: Duration = Duration::from_millis(100);

pub fn attempt(
    command: &[OsString],
    timeout: Duration,
    waiter: &mut Waiter,
) -> Result<Outcome, Stop> {
    let deadline = Instant::now() + timeout;
    let (child, mut output) = match spawn(command) {
        Ok(spawned) => spawned,
        Err(error) => {
            let program = command.first().map(|program| program.to_string_lossy());
            let (program, cause) = (program.unwrap_or_default(), words::cause(error));
            return Ok(Err(format!("cannot run {program}: {cause}")));
        }
    };
    let ended = supervise(child, &mut output, deadline, waiter);
    // The child is not collected yet, so its number cannot have passed to another process.
    let _ = killpg(child, Signal::SIGKILL);
    let _ = kill(child, Signal::SIGKILL);
    let ended = ended?;
    output.read();
    collect(child, waiter)?;
    let answer = match ended {
        _ if output.is_flood() => {
            return Ok(Err(format!("the output is over {} MiB", MOST_OUTPUT >> 20)));
        }
        Some(Ok(())) => return Ok(Ok(())),
        Some(Err(answer)) => answer,
        None => format!("no answer within {}", words::span(timeout)),
    };
    Ok(Err(match output.last_line().as_str() {
        "" => answer,
        line => format!("{answer}: {line}"),
    }))
}

/// Not `std::process::Command`, whose child would inherit the blocked signals.
fn spawn(command: &[OsString]) -> io::Result<(Pid, Output)> {
    let args = command.iter().map(|arg| CString::new(arg.as_bytes()));
    let args = args.collect::<Result<Vec<_>, _>>()?;
    let program = args.first().ok_or(io::ErrorKind::InvalidInput)?;
    let variables = env::vars_os().filter(|(name, _)| name != "NOTIFY_SOCKET");
    let variables = variables
        .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()));
    let variables = variables.collect::<Result<Vec<_>, _>>()?;

    let (null, (reader, writer)) = (File::open("/dev/null")?, io::pipe()?);
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let mut files = PosixSpawnFileActions::init()?;
    files.add_dup2(null.as_raw_fd(), 0)?;
    files.add_dup2(writer.as_raw_fd(), 1)?;
    files.add_dup2(writer.as_raw_fd(), 2)?;

    let mut attributes = PosixSpawnAttr::init()?;
    attributes.set_pgroup(Pid::from_raw(0))?;
    attributes.set_sigmask(&SigSet::empty())?;
    attributes.set_sigdefault(&SigSet::from(Signal::SIGPIPE))?;
    attributes.set_flags(
        PosixSpawnFlags::POSIX_SPAWN_SETPGROUP
            | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK
            | PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF,
    )?;
    let child = posix_spawnp(program, &files, &attributes, &args, &variables)?;
    Ok((child, Output::new(reader)))
}

/// Waits for the command rather than for its pipe, which a process that it left may hold open.
/// Returns nothing if it has to be cut short.
fn supervise(
    child: Pid,
    output: &mut Output,
    deadline: Instant,
    waiter: &mut Waiter,
) -> Result<Option<Outcome>, Stop> {
    while !output.is_flood() {
        let pipe = output.pipe().map(|pipe| (pipe, PollFlags::POLLIN));
        match waiter.wait(pipe, Some(deadline))? {
            Woken::Ready => output.read(),
            Woken::Child if outcome(child).is_none() => {}
            Woken::Child | Woken::Deadline => return Ok(outcome(child)),
        }
    }
    Ok(None)
}

/// Leaves the child to be collected.
fn outcome(child: Pid) -> Option<Outcome> {
    let flags = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    match waitid(Id::Pid(child), flags) {
        Ok(WaitStatus::Exited(_, 0)) => Some(Ok(())),
        Ok(WaitStatus::Exited(_, status)) => Some(Err(format!("exit status {status}"))),
        Ok(WaitStatus::Signaled(_, signal, _)) => Some(Err(format!("killed by {signal}"))),
        Ok(_) => None,
        // A real-time signal has no name.
        Err(_) => Some(Err("killed by a signal".to_owned())),
    }
}

fn collect(child: Pid, waiter: &mut Waiter) -> Result<(), Stop> {
    let limit = Some(Instant::now() + KILL_WAIT);
    while outcome(child).is_none() && waiter.wait(None, limit)? != Woken::Deadline {}
    while waitpid(None, Some(WaitPidFlag::WNOHANG)).is_ok_and(|status| status.pid().is_some()) {}
    Ok(())
}
