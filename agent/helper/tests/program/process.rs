//! The program as systemd would run it: with a status socket, a runtime directory and a journal.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_fleet-helper-under-test");
/// Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(20);
/// To show that something does not happen.
pub const A_WHILE: Duration = Duration::from_millis(200);

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub struct Unit {
    dir: TempDir,
    statuses: UnixDatagram,
    child: Option<Child>,
}

impl Unit {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let statuses = UnixDatagram::bind(dir.path().join("notify")).unwrap();
        Self {
            dir,
            statuses,
            child: None,
        }
    }

    /// Runs in the unit's directory, so that relative paths lead there.
    pub fn start(&mut self, command: &mut Command) {
        command
            .current_dir(self.dir.path())
            .stderr(File::create(self.path("log")).unwrap());
        command
            .env("NOTIFY_SOCKET", self.path("notify"))
            .env("RUNTIME_DIRECTORY", self.dir.path());
        self.child = Some(command.spawn().unwrap());
    }

    pub fn start_check(&mut self, words: &str, more: &[&str]) {
        self.start(
            Command::new(PROGRAM)
                .arg("check")
                .args(words.split(' '))
                .args(more),
        );
    }

    /// Returns once it has said that it is waiting.
    pub fn check(words: &str, more: &[&str]) -> Self {
        let mut unit = Self::new();
        unit.start_check(words, more);
        assert_eq!(unit.status(), "waiting");
        unit
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn status_within(&self, limit: Duration) -> Option<String> {
        let mut buffer = [0; 1024];
        self.statuses.set_read_timeout(Some(limit)).unwrap();
        let length = self.statuses.recv(&mut buffer).ok()?;
        let message = str::from_utf8(&buffer[..length]).unwrap();
        Some(
            message
                .strip_prefix("STATUS=")
                .unwrap()
                .trim_end()
                .to_owned(),
        )
    }

    pub fn status(&self) -> String {
        self.status_within(PATIENCE)
            .unwrap_or_else(|| panic!("no status; the log is {:?}", self.log()))
    }

    /// Passes over the statuses before it.
    pub fn await_status(&self, beginning: &str) -> String {
        loop {
            let status = self.status();
            if status.starts_with(beginning) {
                return status;
            }
        }
    }

    pub fn assert_no_status(&self) {
        assert_eq!(self.status_within(A_WHILE), None);
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn await_log(&self, text: &str) {
        eventually(text, || self.log().contains(text));
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.as_ref().unwrap().id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid()).into()
    }

    pub fn open_files(&self) -> usize {
        fs::read_dir(self.proc("fd")).unwrap().count()
    }

    /// Waits until the process has not run at all for a while.
    pub fn await_rest(&self) {
        let activity = || {
            let status = fs::read_to_string(self.proc("status")).unwrap();
            let lines = status
                .lines()
                .filter(|line| line.contains("ctxt_switches") || line.starts_with("State"));
            lines.collect::<String>()
        };
        eventually("it is at rest", || {
            let before = activity();
            thread::sleep(A_WHILE * 3);
            before.contains("sleeping") && activity() == before
        });
    }

    pub fn is_running(&mut self) -> bool {
        self.child.as_mut().unwrap().try_wait().unwrap().is_none()
    }

    pub fn exit_code(&mut self) -> i32 {
        eventually("it exits", || !self.is_running());
        self.child.take().unwrap().wait().unwrap().code().unwrap()
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        if let Some(child) = &mut self.child {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
