//! One machine: its power, its commands, its files and its cable.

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
use crate::process::{Job, Output, children, quote, tool};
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
            include_str!("scripts/init.sh"),
        ]);
        self.0.image.mount_for(&mut command, &self.0.disk);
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

    /// Runs a shell command on its files, whether it is on or off. It must succeed.
    #[track_caller]
    pub fn on_disk(&self, script: impl AsRef<str>) -> Output {
        self.file_job(script.as_ref(), b"").wait().succeeded()
    }

    /// Writes a file and the folders above it, whether the host is on or off. A relative path
    /// starts at `/root`, as commands do.
    #[track_caller]
    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        let script = format!(
            r#"file={}; mkdir -p -- "$(dirname -- "$file")"; cat >"$file""#,
            quote(path)
        );
        self.file_job(&script, content.as_ref()).wait().succeeded();
        self
    }

    /// [`put`](Self::put) for a program.
    #[track_caller]
    pub fn put_executable(&self, path: &str, content: impl AsRef<[u8]>) -> &Self {
        self.put(path, content)
            .on_disk(format!("chmod 755 -- {}", quote(path)));
        self
    }

    /// Copies a file of this machine to the host, as a program.
    #[track_caller]
    pub fn upload(&self, from: impl AsRef<std::path::Path>, to: &str) -> &Self {
        let from = from.as_ref();
        self.put_executable(
            to,
            fs::read(from).must(format_args!("read {}", from.display())),
        )
    }

    /// The text of a file, or "" if there is none yet.
    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        self.on_disk(format!("[ ! -e {0} ] || cat -- {0}", quote(path)))
            .stdout
    }

    /// The bytes of a file, which must exist.
    #[track_caller]
    pub fn read_bytes(&self, path: &str) -> Vec<u8> {
        self.file_job(&format!("cat -- {}", quote(path)), b"")
            .bytes()
    }

    #[track_caller]
    pub fn exists(&self, path: &str) -> bool {
        self.on_disk(format!("[ ! -e {} ] || echo yes", quote(path)))
            .text()
            == "yes"
    }

    /// What its generators have logged, in all boots.
    pub fn kmsg(&self) -> String {
        self.0.kmsg.stdout()
    }

    /// Puts a tmpfs of `mebibytes` on `dir`, with the same contents, until the next boot. A
    /// program that has files open there needs a restart to see it.
    #[track_caller]
    pub fn small_disk(&self, dir: &str, mebibytes: u32) {
        self.run(format!(
            "mkdir -p {0}; cd {0}; mount -t tmpfs -o size={mebibytes}m tmpfs {0}; cp -a . {0}",
            quote(dir)
        ));
    }

    /// Uses up the space of a [`small_disk`](Self::small_disk).
    #[track_caller]
    pub fn fill_disk(&self, dir: &str) {
        self.run(format!("mountpoint {}", quote(dir)));
        self.fails(format!("cat /dev/zero >>{}/.filler", quote(dir)))
            .says("No space left");
    }

    /// Undoes [`fill_disk`](Self::fill_disk).
    #[track_caller]
    pub fn free_disk(&self, dir: &str) {
        self.run(format!("rm {}/.filler", quote(dir)));
    }

    /// Silently drops all that it sends and receives, until [`heal`](Self::heal), across boots.
    pub fn cut(&self) {
        self.drop_packets(&[INBOUND, OUTBOUND]);
    }

    /// Drops only what it receives.
    pub fn cut_inbound(&self) {
        self.drop_packets(&[INBOUND]);
    }

    /// Drops only what it sends.
    pub fn cut_outbound(&self) {
        self.drop_packets(&[OUTBOUND]);
    }

    /// Drops only its traffic with one address, such as an etcd member's.
    pub fn cut_from(&self, ip: &str) {
        self.drop_packets(&[&format!("in ip saddr {ip}")]);
        self.drop_packets(&[&format!("out ip daddr {ip}")]);
    }

    pub fn heal(&self) {
        self.0.net.nft("add table inet cut; delete table inet cut");
    }

    fn drop_packets(&self, matches: &[&str]) {
        let rules = matches
            .iter()
            .map(|rule| format!("add rule inet cut {rule} drop; "));
        self.0.net.nft(&format!(
            "add table inet cut; \
             add chain inet cut in {{ type filter hook input priority 0; }}; \
             add chain inet cut out {{ type filter hook output priority 0; }}; {}",
            rules.collect::<String>()
        ));
    }

    /// Files are reached from inside, where an absolute link cannot lead onto this machine.
    #[track_caller]
    fn file_job(&self, script: &str, input: &[u8]) -> Job {
        if self.is_on() {
            return self.spawn_with_input(format!("set -e; {script}"), input);
        }
        let mut command = self
            .0
            .image
            .chroot(&self.0.disk, &format!("cd /root; {script}"));
        Job::start(
            format!("{} (off)# {script}", self.name()),
            &mut command,
            input,
        )
    }
}

const INBOUND: &str = "in iifname eth0";
const OUTBOUND: &str = "out oifname eth0";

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
