//! One machine: its power and its commands.

mod cable;
mod files;
mod systemd;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, mkfifo};

use crate::image::PATH;
use crate::net::{Net, address};
use crate::process::{Job, Output, children, tool};
use crate::scratch::{Scratch, in_cgroup};
use crate::{Image, Must, lock, secs, wait_until};

/// A handle on a machine. Its disk survives a power cut; its `/run` does not.
#[derive(Clone)]
pub struct Host(Arc<Machine>);

struct Machine {
    name: String,
    ip: String,
    machine_id: String,
    image: Image,
    disk: PathBuf,
    cgroup: PathBuf,
    net: Net,
    /// Reads the pipe that stands in for `/dev/kmsg`, where generators log.
    kmsg: Job,
    power: Mutex<Option<Power>>,
}

struct Power {
    /// The `unshare` that waits for `init`.
    parent: Job,
    init: Pid,
}

impl Host {
    pub(crate) fn new(
        scratch: &Scratch,
        switch: &Net,
        name: &str,
        index: usize,
        image: &Image,
    ) -> Self {
        let uuid = fs::read_to_string("/proc/sys/kernel/random/uuid").must("draw a machine id");
        let disk = scratch.dir.join(format!("host-{index}"));
        let etc = disk.join("upper/etc");
        fs::create_dir_all(&etc).must("create a disk");
        mkfifo(&disk.join("kmsg"), Mode::S_IRUSR | Mode::S_IWUSR).must("create a pipe");
        let mut kmsg = in_cgroup(&scratch.cgroup("outside"));
        kmsg.args(["sh", "-c", "exec cat <>kmsg"])
            .current_dir(&disk);
        let host = Self(Arc::new(Machine {
            name: name.to_owned(),
            ip: address(11 + index),
            // The first byte makes ids sort as the hosts were made, so that placement repeats.
            machine_id: format!("{:02x}{}", 0xa0 + index, &uuid.trim().replace('-', "")[2..]),
            image: image.clone(),
            disk,
            kmsg: Job::start("kmsg", &mut kmsg, b""),
            cgroup: scratch.cgroup.join(format!("host-{index}")),
            net: Net::new(),
            power: Mutex::new(None),
        }));
        switch.ip(&format!(
            "link add port{index} type veth peer name eth0 netns {}
             link set port{index} master switch up\n",
            host.0.net.path()
        ));
        host.0.net.ip(&format!(
            "link set lo up
             addr add {}/24 dev eth0
             link set eth0 up
             route add default via {}\n",
            host.ip(),
            address(1)
        ));
        for (file, line) in [
            ("machine-id", host.machine_id()),
            ("hostname", name),
            (
                "hosts",
                &format!("127.0.0.1 localhost\n{} {name}", host.ip()),
            ),
            ("resolv.conf", "# The lab has no name server."),
        ] {
            fs::write(etc.join(file), format!("{line}\n")).must("name a host");
        }
        host
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn ip(&self) -> &str {
        &self.0.ip
    }

    pub fn machine_id(&self) -> &str {
        &self.0.machine_id
    }

    /// Tells a script where its files are; see [`Image::mount_for`].
    pub(crate) fn mount_for(&self, command: &mut Command) {
        self.0.image.mount_for(command, &self.0.disk);
    }

    pub fn is_on(&self) -> bool {
        lock(&self.0.power)
            .as_mut()
            .is_some_and(|power| power.parent.is_running())
    }

    /// Switches it on and waits for the end of the boot.
    #[track_caller]
    pub fn boot(&self) -> &Self {
        self.power_on().wait_booted()
    }

    /// Switches it on and waits only until commands can run.
    #[track_caller]
    pub fn power_on(&self) -> &Self {
        assert!(!self.is_on(), "{} is already on", self.name());
        self.power_cut();
        fs::create_dir(&self.0.cgroup).must("create a host's cgroup");
        // Only systemd itself may be in the host's cgroup, so `unshare` stays outside.
        let outside = self.0.cgroup.with_file_name("outside");
        let mut command = self.0.net.command(&outside);
        command.args([
            "unshare",
            "--mount",
            "--pid",
            "--uts",
            "--ipc",
            "--fork",
            "--kill-child",
        ]);
        command.arg("sh").args(in_cgroup(&self.0.cgroup).get_args());
        command.args([
            "unshare",
            "--cgroup",
            "sh",
            "-c",
            include_str!("../scripts/init.sh"),
        ]);
        self.mount_for(&mut command);
        command.env("NAME", self.name());
        let mut parent = Job::start(format!("booting {}", self.name()), &mut command, b"");

        let mut init = None;
        wait_until(&format!("systemd starts on {}", self.name()), || {
            assert!(
                parent.is_running(),
                "{} cannot boot: {}",
                self.name(),
                parent.stderr()
            );
            // Until it has changed its root, the path below would be this machine's own.
            init = children(parent.pid()).into_iter().find(|pid| {
                fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"systemd\n")
                    && fs::exists(format!("/proc/{pid}/root/run/systemd/private")).unwrap_or(false)
            });
            init.is_some()
        });
        *lock(&self.0.power) = init.map(|init| Power { parent, init });
        self
    }

    #[track_caller]
    pub fn wait_booted(&self) -> &Self {
        let state = self
            .spawn("systemctl is-system-running --wait")
            .wait_within(secs(120));
        let booted = matches!(state.text().as_str(), "running" | "degraded");
        assert!(booted, "the boot did not finish:\n{state}");
        self
    }

    /// Pulls the plug: every process dies at once. What is in the page cache survives.
    pub fn power_cut(&self) -> &Self {
        let power = lock(&self.0.power).take();
        if let Some(Power { mut parent, init }) = power {
            if parent.is_running() {
                // PID 1 goes first, so that it cannot react to the deaths of the others.
                let _ = kill(init, Signal::SIGKILL);
            }
            parent.wait();
        }
        if self.0.cgroup.exists() {
            fs::write(self.0.cgroup.join("cgroup.kill"), "1").must("empty a host's cgroup");
            wait_until("the host's last process is gone", || {
                let events = fs::read_to_string(self.0.cgroup.join("cgroup.events"));
                events.must("read cgroup.events").contains("populated 0")
            });
            tool(
                Command::new("find")
                    .arg(&self.0.cgroup)
                    .args(["-type", "d", "-delete"]),
            );
        }
        self
    }

    /// Shuts it down in order, with stop jobs, and waits until it is off.
    #[track_caller]
    pub fn shut_down(&self) -> &Self {
        self.begin_shutdown();
        crate::wait_within(secs(120), &format!("{} is off", self.name()), || {
            !self.is_on()
        });
        self.power_cut()
    }

    /// Starts an orderly shutdown and returns at once.
    #[track_caller]
    pub fn begin_shutdown(&self) {
        // To systemd, this signal means "start poweroff.target".
        tool(Command::new("sh").args(["-c", r#"kill -s RTMIN+4 "$0""#, &self.pid().to_string()]));
    }

    #[track_caller]
    pub fn reboot(&self) -> &Self {
        self.shut_down().boot()
    }

    /// Waits until it has gone down by itself, and boots it as firmware would.
    #[track_caller]
    pub fn await_reboot(&self) -> &Self {
        self.wait_off().boot()
    }

    /// Waits until the host has gone down by itself.
    #[track_caller]
    pub fn wait_off(&self) -> &Self {
        crate::wait_within(secs(120), &format!("{} is off", self.name()), || {
            !self.is_on()
        });
        self
    }

    /// The process id that the host's systemd has on this machine.
    #[track_caller]
    pub fn pid(&self) -> i32 {
        let init = lock(&self.0.power)
            .as_ref()
            .map(|power| power.init.as_raw());
        let Some(init) = init else {
            panic!("{} is off", self.name())
        };
        init
    }

    /// A shell command as root in `/root`, not yet started, for callers that bring their own
    /// input and output.
    #[track_caller]
    pub fn command(&self, script: &str) -> Command {
        // From a cgroup of the host, the caller can be identified by its systemd and D-Bus.
        let mut command = in_cgroup(&self.0.cgroup.join("init.scope"));
        command.args([
            "nsenter",
            "--all",
            "--target",
            &self.pid().to_string(),
            "sh",
            "-c",
        ]);
        command.arg(format!("cd /root; {script}"));
        command.env_clear().envs([
            ("PATH", PATH),
            ("HOME", "/root"),
            ("USER", "root"),
            ("LANG", "C.UTF-8"),
        ]);
        command
    }

    /// Starts a shell command in the background.
    #[track_caller]
    pub fn spawn(&self, script: impl AsRef<str>) -> Job {
        self.spawn_with_input(script, b"")
    }

    #[track_caller]
    pub fn spawn_with_input(&self, script: impl AsRef<str>, input: impl AsRef<[u8]>) -> Job {
        let script = script.as_ref();
        Job::start(
            format!("{}# {script}", self.name()),
            &mut self.command(script),
            input.as_ref(),
        )
    }

    /// Runs a shell command, which must succeed. Of several, each must.
    #[track_caller]
    pub fn run(&self, script: impl AsRef<str>) -> Output {
        self.run_within(crate::PATIENCE, script)
    }

    #[track_caller]
    pub fn run_within(&self, limit: Duration, script: impl AsRef<str>) -> Output {
        self.spawn(format!("set -e; {}", script.as_ref()))
            .wait_within(limit)
            .succeeded()
    }

    /// Runs a shell command, which must fail.
    #[track_caller]
    pub fn fails(&self, script: impl AsRef<str>) -> Output {
        self.try_run(script).failed()
    }

    /// Runs a shell command, whatever its exit code.
    #[track_caller]
    pub fn try_run(&self, script: impl AsRef<str>) -> Output {
        self.spawn(script).wait()
    }

    /// The trimmed output of a shell command, whatever its exit code.
    #[track_caller]
    pub fn out(&self, script: impl AsRef<str>) -> String {
        self.try_run(script).text()
    }

    /// Repeats a shell command until it succeeds.
    #[track_caller]
    pub fn wait_for(&self, script: impl AsRef<str>) -> Output {
        let mut last = self.try_run(&script);
        if !last.ok() {
            crate::wait::poll(crate::PATIENCE, Duration::from_millis(200), || {
                last = self.try_run(&script);
                last.ok().then_some(())
            });
        }
        assert!(
            last.ok(),
            "waited {:?} in vain for this to succeed:\n{last}",
            crate::PATIENCE
        );
        last
    }
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
