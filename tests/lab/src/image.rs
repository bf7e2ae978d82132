//! The disks that hosts boot from: a Debian tree and layers above it, each built once and cached.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::process::{Job, tool};
use crate::{Must, secs};

const SYSTEM: &str = "systemd,systemd-sysv,dbus";
const TOOLS: &str = "iproute2,procps,curl,openssh-server,openssh-client,sudo,strace";
const BUILD_LIMIT: Duration = secs(1800);
/// Each build of the package makes a layer, so those are dropped when unused for this long.
const PACKAGE_LIFE: Duration = secs(900);
const PACKAGE: &str = "package";
pub(crate) const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A Debian release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Suite {
    /// Debian 12: systemd 252, etcd 3.4.
    Bookworm,
    /// Debian 13: systemd 257, etcd 3.5.
    Trixie,
}

impl Suite {
    /// The one that `FLEET_SUITE` names, or bookworm.
    pub fn from_env() -> Self {
        match std::env::var("FLEET_SUITE").as_deref() {
            Err(_) | Ok("" | "bookworm") => Self::Bookworm,
            Ok("trixie") => Self::Trixie,
            Ok(other) => panic!("FLEET_SUITE is {other:?}; use bookworm or trixie"),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Bookworm => "bookworm",
            Self::Trixie => "trixie",
        }
    }
}

/// A read-only stack of layers.
#[derive(Clone)]
pub struct Image {
    /// The top one first, as overlayfs wants them.
    layers: Vec<Arc<Layer>>,
}

impl Image {
    /// Debian with systemd, D-Bus, curl, ssh, sudo, strace, procps and iproute2.
    pub fn debian(suite: Suite) -> Self {
        let include = format!("--include={SYSTEM},{TOOLS}");
        let base = Layer::cached(suite.name(), &include, |disk| {
            eprintln!(
                "Building a Debian {} tree; this happens once.",
                suite.name()
            );
            let mut command = Command::new("unshare");
            command.args(["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]);
            command.args(["debootstrap", "--variant=minbase", &include, suite.name()]);
            command
                .arg(disk.join("upper"))
                .args(std::env::var_os("FLEET_MIRROR"));
            Job::start("debootstrap", &mut command, b"")
                .wait_within(BUILD_LIMIT)
                .succeeded();
        });
        Self { layers: vec![base] }.layer("tuned", include_str!("scripts/tune.sh"), None)
    }

    /// Without the tools: only systemd and D-Bus on top of Debian's essential packages.
    pub fn minimal(&self) -> Self {
        let tools = TOOLS.replace(',', " ");
        let script = format!("SUDO_FORCE_REMOVE=yes apt-get purge -y {tools}");
        self.layer("minimal", &script, None)
    }

    /// With more of Debian's packages, such as `python3`, `haproxy` or `rpm`. Their services are
    /// not enabled.
    pub fn with(&self, packages: &[&str]) -> Self {
        let script = format!(
            "ls /etc/systemd/system/*.wants/* >/run/enabled
             apt-get update
             apt-get install -y --no-install-recommends {}
             apt-get clean
             ls /etc/systemd/system/*.wants/* | grep -vxFf /run/enabled | xargs -r rm",
            packages.join(" ")
        );
        self.layer("extra", &script, None)
    }

    /// With a kernel and all else that a [`Vm`](crate::Vm) needs to boot.
    pub fn with_kernel(&self) -> Self {
        self.layer("kernel", include_str!("scripts/kernel.sh"), None)
    }

    /// With the .deb under test installed, as in a prepared machine image.
    pub fn with_fleet(&self) -> Self {
        self.with_package(&crate::package())
    }

    /// With any .deb installed.
    pub fn with_package(&self, deb: &Path) -> Self {
        self.layer(PACKAGE, "dpkg -i /run/input", Some(deb))
    }

    /// The topmost version of a file, as a path on this machine.
    pub(crate) fn file(&self, path: &str) -> PathBuf {
        let mut versions = self.layers.iter().map(|layer| layer.dir.join(path));
        versions
            .find(|file| file.exists())
            .unwrap_or_else(|| panic!("the image has no {path}"))
    }

    /// Tells `init.sh` or `chroot.sh` to put the writable `disk` on top of this image.
    pub(crate) fn mount_for(&self, command: &mut Command, disk: &Path) {
        for part in ["upper", "work", "root"] {
            fs::create_dir_all(disk.join(part)).must("create a disk");
        }
        let lower = std::env::join_paths(self.layers.iter().map(|layer| &layer.dir));
        command.env_clear().env("PATH", PATH).env("DISK", disk);
        command.env(
            "LOWER",
            lower.must("use the cache folder in a mount option"),
        );
    }

    /// A command that runs `script` on `disk` without booting it.
    pub(crate) fn chroot(&self, disk: &Path, script: &str) -> Command {
        let mut command = Command::new("unshare");
        command.args(["--mount", "--pid", "--fork", "--kill-child", "sh", "-c"]);
        command.args([include_str!("scripts/chroot.sh"), "chroot", script]);
        self.mount_for(&mut command, disk);
        command
    }

    fn layer(&self, kind: &str, script: &str, input: Option<&Path>) -> Self {
        let input_sum = input.map(|file| checksum(Command::new("sha256sum").arg(file)));
        let recipe = format!(
            "{:?} {script} {input_sum:?}",
            self.layers[0].dir.file_name()
        );
        let layer = Layer::cached(kind, &recipe, |disk| {
            let script = format!(
                "printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d
                 chmod +x /usr/sbin/policy-rc.d
                 {script}
                 rm /usr/sbin/policy-rc.d"
            );
            let mut command = self.chroot(disk, &script);
            command
                .env("ONLINE", "1")
                .env("DEBIAN_FRONTEND", "noninteractive");
            command.envs(input.map(|file| ("INPUT", file)));
            command.envs(std::env::var_os("http_proxy").map(|proxy| ("http_proxy", proxy)));
            let job = Job::start(format!("building the {kind} layer"), &mut command, b"");
            job.wait_within(BUILD_LIMIT).succeeded();
        });
        Self {
            layers: [&[layer], &self.layers[..]].concat(),
        }
    }
}

struct Layer {
    dir: PathBuf,
    /// A shared lock, which keeps other runs from pruning the layer.
    _in_use: File,
}

impl Layer {
    /// The layer for `recipe`. If there is none yet, `build` fills `upper` in the folder given.
    fn cached(kind: &str, recipe: &str, build: impl FnOnce(&Path)) -> Arc<Self> {
        let hash = checksum(Command::new("sh").args(["-c", r#"echo "$0" | sha256sum"#, recipe]));
        let entry = cache().join(format!("{kind}-{hash}"));
        let in_use = {
            let cache = locked(&cache());
            prune_packages(&entry);
            fs::create_dir_all(&entry).must("create a cache entry");
            let in_use = File::open(&entry).must("open a cache entry");
            in_use.lock_shared().must("lock a cache entry");
            in_use
                .set_modified(SystemTime::now())
                .must("touch a cache entry");
            drop(cache);
            in_use
        };

        let dir = entry.join(format!("{kind}-{hash}"));
        let _building = locked(&entry.join("build"));
        if !dir.exists() {
            // A name of its own, since the build of a killed run may still be writing.
            let disk = tempfile::tempdir_in(entry.join("build")).must("create a build folder");
            build(disk.path());
            fs::rename(disk.path().join("upper"), &dir).must("finish a layer");
        }
        Arc::new(Self {
            dir,
            _in_use: in_use,
        })
    }
}

fn prune_packages(wanted: &Path) {
    for entry in fs::read_dir(cache()).must("list the cache").flatten() {
        let age = entry
            .metadata()
            .and_then(|data| data.modified())
            .map(|time| time.elapsed());
        if entry.file_name().to_string_lossy().starts_with(PACKAGE)
            && entry.path() != wanted
            && matches!(age, Ok(Ok(age)) if age > PACKAGE_LIFE)
            && File::open(entry.path()).is_ok_and(|dir| dir.try_lock().is_ok())
        {
            fs::remove_dir_all(entry.path()).must("prune the cache");
        }
    }
}

/// Creates a folder that only root can enter, since the trees hold setuid programs, and locks it.
fn locked(dir: &Path) -> File {
    let made = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir);
    let file = made
        .and_then(|()| File::open(dir))
        .must(format_args!("open {}", dir.display()));
    file.lock().must("lock the cache");
    file
}

fn checksum(sha256sum: &mut Command) -> String {
    tool(sha256sum)
        .stdout
        .chars()
        .filter(char::is_ascii_hexdigit)
        .take(12)
        .collect()
}

fn cache() -> PathBuf {
    std::env::var_os("FLEET_LAB_CACHE")
        .map(PathBuf::from)
        .unwrap_or_else(|| {
            std::env::home_dir()
                .unwrap_or_else(|| "/root".into())
                .join(".cache/fleet-lab")
        })
}
