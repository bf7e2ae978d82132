//! A lab's folder and cgroup, and their removal however the runner ends.
//!
//! Namespaces have no names and end with their last process, so these two are all that can be left.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::Must;

const HOME: &str = "/var/lib/fleet-lab";

pub(crate) struct Scratch {
    pub dir: PathBuf,
    pub cgroup: PathBuf,
    sweeper: Child,
}

impl Scratch {
    pub fn new() -> Self {
        let root = nix::unistd::geteuid().is_root();
        assert!(root, "the lab needs root: start it with tests/run");
        let made = fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(HOME);
        made.must(format_args!("create {HOME}"));

        // Held until the new folder is claimed, so that no other run takes it for a leftover.
        let home = File::open(HOME).must(format_args!("open {HOME}"));
        home.lock().must(format_args!("lock {HOME}"));
        sweep_leftovers();
        let dir = tempfile::Builder::new()
            .prefix("fleet-lab-")
            .tempdir_in(HOME);
        let dir = dir.must("create the lab's folder").keep();
        let claim = File::open(&dir).must("open the lab's folder");
        claim.lock().must("lock the lab's folder");
        home.unlock().must(format_args!("unlock {HOME}"));

        // As the sweeper's output, the claim lasts exactly as long as someone will clean up.
        let sweeper = sweeper(&dir).stdin(Stdio::piped()).stdout(claim).spawn();
        let sweeper = sweeper.must("start the lab's sweeper");
        let cgroup = cgroup_of(&dir);
        fs::create_dir(&cgroup).must(format_args!("create the cgroup {}", cgroup.display()));
        let killable = cgroup.join("cgroup.kill").exists();
        assert!(killable, "the lab needs cgroup v2 and Linux 5.14 or later");
        Self {
            dir,
            cgroup,
            sweeper,
        }
    }

    /// A cgroup for processes that must not outlive the lab.
    pub fn cgroup(&self, name: &str) -> PathBuf {
        let cgroup = self.cgroup.join(name);
        fs::create_dir_all(&cgroup).must("create a cgroup");
        cgroup
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the sweeper's input, which sets it off.
        if !self.sweeper.wait().is_ok_and(|status| status.success()) {
            eprintln!(
                "could not remove {}; the next run tries again",
                self.dir.display()
            );
        }
    }
}

/// A command that joins `cgroup` and then becomes the program in its further arguments.
pub(crate) fn in_cgroup(cgroup: &Path) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", r#"echo 0 >"$0/cgroup.procs" && exec "$@""#])
        .arg(cgroup);
    command
}

fn sweep_leftovers() {
    for entry in fs::read_dir(HOME).must("list earlier labs").flatten() {
        if File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok()) {
            let swept = sweeper(&entry.path()).stdin(Stdio::null()).status();
            swept.must("sweep an earlier lab");
        }
    }
}

fn sweeper(dir: &Path) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", include_str!("scripts/sweep.sh"), "sweep"]);
    // In a process group of its own it survives the Ctrl-C that ends the runner.
    command
        .arg(cgroup_of(dir))
        .arg(dir)
        .stderr(Stdio::null())
        .process_group(0);
    command
}

fn cgroup_of(dir: &Path) -> PathBuf {
    let hybrid = Path::new("/sys/fs/cgroup/unified");
    let root = if hybrid.exists() {
        hybrid
    } else {
        Path::new("/sys/fs/cgroup")
    };
    root.join(dir.file_name().expect("a lab's folder has a name"))
}
