//! Network namespaces, held by a file descriptor so that they end with the runner.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

use crate::Must;
use crate::process::Job;
use crate::scratch::in_cgroup;

/// The switch has the first addresses of this /24, for etcd members; hosts follow from `.11`.
pub(crate) fn address(last: usize) -> String {
    format!("10.77.0.{last}")
}

pub(crate) struct Net(File);

impl Net {
    pub fn new() -> Self {
        let namespace = on_thread(|| {
            unshare(CloneFlags::CLONE_NEWNET)?;
            File::open("/proc/thread-self/ns/net")
        });
        Self(namespace.must("create a network namespace"))
    }

    /// The name by which other programs find it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    /// A command that runs its further arguments in this network and in `cgroup`.
    pub fn command(&self, cgroup: &Path) -> Command {
        let mut command = in_cgroup(cgroup);
        command.args(["nsenter", &format!("--net={}", self.path())]);
        command
    }

    /// Runs `work` on a thread whose sockets and children belong to this network.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        on_thread(|| {
            setns(&self.0, CloneFlags::CLONE_NEWNET).must("enter a network namespace");
            work()
        })
    }

    #[track_caller]
    pub fn ip(&self, lines: &str) {
        self.configure(&["ip", "-batch", "-"], lines);
    }

    #[track_caller]
    pub fn nft(&self, lines: &str) {
        self.configure(&["nft", lines], "");
    }

    #[track_caller]
    fn configure(&self, argv: &[&str], input: &str) {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.path())).args(argv);
        let label = format!("{} {input}", argv.join(" "));
        Job::start(label, &mut command, input.as_bytes())
            .wait()
            .succeeded();
    }
}

fn on_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
