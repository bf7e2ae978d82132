//! Commands with a time limit, in the foreground or the background.

use std::fmt;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Must;
use crate::wait::{PATIENCE, poll};

/// Makes `text` one word of a shell command.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// How a command ended, and what it printed.
#[derive(Clone, Debug)]
pub struct Output {
    pub command: String,
    /// The exit code, or 128 plus the signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub took: Duration,
}

impl Output {
    pub fn ok(&self) -> bool {
        self.code == 0
    }

    /// Asserts exit code 0.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.ok(), "this command failed:\n{self}");
        self
    }

    /// Asserts any other exit code.
    #[track_caller]
    pub fn failed(self) -> Self {
        assert!(!self.ok(), "this command should have failed:\n{self}");
        self
    }

    /// Asserts that `text` is on standard output or standard error.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(said, "this command should have said {text:?}:\n{self}");
        self
    }

    /// Standard output without surrounding blanks.
    pub fn text(&self) -> String {
        self.stdout.trim().to_owned()
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.command)?;
        for (stream, text) in [("out", &self.stdout), ("err", &self.stderr)] {
            for line in text.lines() {
                writeln!(f, "  {stream}| {line}")?;
            }
        }
        write!(f, "  exit {} after {:.2?}", self.code, self.took)
    }
}

/// A running command. Dropping it kills it.
///
/// It writes to files, not pipes, so that a daemon which it leaves behind cannot block a reader.
#[must_use = "dropping a job kills it"]
pub struct Job {
    label: String,
    child: Child,
    stdout: File,
    stderr: File,
    started: Instant,
}

impl Job {
    #[track_caller]
    pub(crate) fn start(label: impl Into<String>, command: &mut Command, input: &[u8]) -> Self {
        let label = label.into();
        let file = || tempfile::tempfile().must("create a temporary file");
        let share = |file: &File| file.try_clone().must("share a file");
        let (mut stdin, stdout, stderr) = (file(), file(), file());
        let written = stdin.write_all(input).and_then(|()| stdin.rewind());
        written.must("store a command's input");
        command.stdin(stdin).stdout(share(&stdout));
        command.stderr(share(&stderr)).process_group(0);
        let started = Instant::now();
        let child = command.spawn().must(format_args!("run {label}"));
        Self {
            label,
            child,
            stdout,
            stderr,
            started,
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.status().is_none()
    }

    /// What it has printed so far.
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stdout)).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&contents(&self.stderr)).into_owned()
    }

    /// Signals the command and all that it has started, as a terminal would.
    pub fn signal(&mut self, signal: Signal) {
        if !self.is_running() {
            return;
        }
        // nsenter is spared so that it can reap its child. An orphan from inside a host would fall
        // to this machine's PID 1, and the host could not power off until that had reaped it.
        let mut targets = children(self.pid());
        if targets.is_empty() || !stat(self.pid()).contains("(nsenter) ") {
            targets.push(self.pid());
        }
        while let Some(pid) = targets.pop() {
            targets.extend(children(pid));
            // It may end by itself at any moment, which is as good.
            let _ = kill(pid, signal);
        }
    }

    /// Waits for its end, whatever the exit code.
    #[track_caller]
    pub fn wait(self) -> Output {
        self.wait_within(PATIENCE)
    }

    #[track_caller]
    pub fn wait_within(mut self, limit: Duration) -> Output {
        let status = self.ended_within(limit);
        self.output(status)
    }

    /// Kills it, and returns what it had printed.
    pub fn kill(mut self) -> Output {
        self.signal(Signal::SIGKILL);
        self.wait()
    }

    /// Waits for its success, and returns its output unconverted.
    #[track_caller]
    pub(crate) fn bytes(mut self) -> Vec<u8> {
        let status = self.ended_within(PATIENCE);
        self.output(status).succeeded();
        contents(&self.stdout)
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    #[track_caller]
    fn ended_within(&mut self, limit: Duration) -> ExitStatus {
        let Some(status) = poll(limit, Duration::from_millis(10), || self.status()) else {
            let output = self.output(ExitStatus::from_raw(Signal::SIGKILL as i32));
            panic!("this command was killed for taking over {limit:?}:\n{output}");
        };
        status
    }

    fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().must("wait for a command");
        if status.is_none() {
            self.continue_nsenter();
        }
        status
    }

    /// nsenter stops when its child does, but does not go on with it. A soft reboot stops and
    /// continues all that runs in a host.
    fn continue_nsenter(&self) {
        let is_stopped = |child: Pid| stat(child).contains(") T ");
        if stat(self.pid()).contains("(nsenter) T ")
            && !children(self.pid()).into_iter().any(is_stopped)
        {
            kill(self.pid(), Signal::SIGCONT).must("continue nsenter");
        }
    }

    fn output(&self, status: ExitStatus) -> Output {
        Output {
            command: self.label.clone(),
            code: status.code().unwrap_or(128 + status.signal().unwrap_or(0)),
            stdout: self.stdout(),
            stderr: self.stderr(),
            took: self.started.elapsed(),
        }
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

/// Begins with the id, the name in brackets and the state. Empty once the process is gone.
fn stat(pid: Pid) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default()
}

pub(crate) fn children(parent: Pid) -> Vec<Pid> {
    let list = std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"));
    let pids = list.as_deref().unwrap_or("").split_whitespace();
    pids.filter_map(|pid| pid.parse().ok())
        .map(Pid::from_raw)
        .collect()
}

fn contents(file: &File) -> Vec<u8> {
    let length = file.metadata().must("measure a command's output").len();
    let mut bytes = vec![0; length as usize];
    let read = file.read_at(&mut bytes, 0).must("read a command's output");
    bytes.truncate(read);
    bytes
}

/// Runs one of this machine's tools, which must succeed.
#[track_caller]
pub(crate) fn tool(command: &mut Command) -> Output {
    Job::start(format!("{command:?}"), command, b"")
        .wait()
        .succeeded()
}
