//! A real etcd cluster on the switch, and the things that go wrong with one.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::net::{Net, address};
use crate::process::{Job, Output};
use crate::{Host, Image, Lab, Must, Pki, Suite, lock, wait_until};

/// With `-p PID`, this command keeps each sync of that process from returning.
pub(crate) const HOLD_SYNCS: [&str; 7] = [
    "strace",
    "-f",
    "-qq",
    "-o",
    "/dev/null",
    "--trace=fsync,fdatasync",
    "--inject=fsync,fdatasync:delay_enter=1000s",
];

pub struct EtcdOptions {
    /// 1 by default.
    pub members: usize,
    /// Serve clients over TLS, and ask them for certificates.
    pub tls: bool,
    /// More flags for every member.
    pub flags: Vec<String>,
}

impl EtcdOptions {
    /// Three members, with a quota that [`Etcd::fill`] soon uses up.
    pub fn three_small() -> Self {
        Self {
            members: 3,
            flags: vec![format!("--quota-backend-bytes={}", 12 << 20)],
            ..Self::default()
        }
    }
}

impl Default for EtcdOptions {
    fn default() -> Self {
        Self {
            members: 1,
            tls: false,
            flags: Vec::new(),
        }
    }
}

/// A handle on a cluster. What it does, it does to all members; see also [`Etcd::member`].
#[derive(Clone)]
pub struct Etcd {
    setup: Arc<Setup>,
    members: Arc<[Member]>,
}

struct Setup {
    switch: Arc<Net>,
    cgroup: PathBuf,
    dir: PathBuf,
    program: PathBuf,
    flags: Vec<String>,
    ips: Vec<String>,
    pki: Option<Pki>,
}

/// One member, with an address of its own.
pub struct Member {
    setup: Arc<Setup>,
    ip: String,
    process: Mutex<Option<Job>>,
    /// The strace that holds its syncs back.
    staller: Mutex<Option<Job>>,
}

impl Etcd {
    /// Starts a cluster whose members' addresses end in `first` and up.
    pub(crate) fn new(lab: &Lab, first: usize, options: EtcdOptions) -> Self {
        assert!(
            first + options.members <= 11,
            "the switch has room for ten etcd members"
        );
        let ips: Vec<_> = (first..first + options.members).map(address).collect();
        for ip in &ips {
            lab.switch.ip(&format!("addr replace {ip}/24 dev switch\n"));
        }
        let pki = options.tls.then(|| lab.pki());
        if let Some(pki) = &pki {
            pki.issue("etcd", &ips.iter().map(String::as_str).collect::<Vec<_>>());
            pki.issue("client", &[]);
        }
        let program = match lab.suite() {
            Suite::Bookworm => "etcd".into(),
            suite => Image::debian(suite)
                .with(&["etcd-server"])
                .file("usr/bin/etcd"),
        };
        let setup = Arc::new(Setup {
            switch: lab.switch.clone(),
            cgroup: lab.outside(),
            dir: lab.folder("etcd"),
            program,
            flags: options.flags,
            ips,
            pki,
        });
        let member = |ip: &String| Member {
            setup: setup.clone(),
            ip: ip.clone(),
            process: Mutex::new(None),
            staller: Mutex::new(None),
        };
        let etcd = Self {
            members: setup.ips.iter().map(member).collect(),
            setup,
        };
        etcd.start();
        etcd
    }

    pub fn members(&self) -> &[Member] {
        &self.members
    }

    pub fn member(&self, index: usize) -> &Member {
        &self.members[index]
    }

    /// The member that leads etcd's own consensus.
    #[track_caller]
    pub fn leader(&self) -> &Member {
        let mut leader = None;
        wait_until("etcd has a leader", || {
            // One whose disk is stalled goes on believing that it leads.
            let mut members = self.members.iter().filter(|it| lock(&it.staller).is_none());
            leader = members.find(|member| {
                member
                    .status()
                    .is_some_and(|status| status["leader"] == status["header"]["member_id"])
            });
            leader.is_some()
        });
        leader.expect("just waited for")
    }

    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(Member::url).collect()
    }

    /// The authority behind a cluster with TLS. It has issued `etcd` and `client`.
    pub fn pki(&self) -> Option<&Pki> {
        self.setup.pki.as_ref()
    }

    /// Gives `host` the certificates that it needs, and returns the lines for its fleet.conf.
    pub fn conf_for(&self, host: &Host) -> String {
        let mut conf = format!("etcd_servers={}\n", Value::from(self.urls()));
        if let Some(pki) = self.pki() {
            pki.install(host, "client", "/etc/fleet/tls");
            conf += "etcd_cafile=/etc/fleet/tls/ca.pem\n\
                     etcd_certfile=/etc/fleet/tls/client.pem\n\
                     etcd_keyfile=/etc/fleet/tls/client.key\n";
        }
        conf
    }

    /// Starts the members that are down, and waits until the cluster answers.
    #[track_caller]
    pub fn start(&self) {
        self.members.iter().for_each(Member::start);
        self.members.iter().for_each(Member::wait_ready);
    }

    pub fn kill(&self) {
        self.members.iter().for_each(Member::kill);
    }

    /// Stops the processes: connections stay open, and nothing answers.
    pub fn freeze(&self) {
        self.members.iter().for_each(Member::freeze);
    }

    pub fn thaw(&self) {
        self.members.iter().for_each(Member::thaw);
    }

    /// From now on no sync of `member` returns. It goes on answering what needs no disk. Another
    /// tenant then writes, so that it falls behind, and loses the lead if it had it.
    #[track_caller]
    pub fn stall(&self, member: &Member) {
        member.hold_syncs();
        wait_until("the other members take a write", || {
            let put = ["--command-timeout=1s", "put", "tenant", "value"];
            self.try_ctl(&put).ok()
        });
    }

    /// Waits until nothing has been written for `period`.
    #[track_caller]
    pub fn wait_quiet(&self, period: Duration) {
        let mut last = (self.revision(), Instant::now());
        wait_until("etcd is left alone", || {
            let revision = self.revision();
            if revision != last.0 {
                last = (revision, Instant::now());
            }
            last.1.elapsed() >= period
        });
    }

    /// Another tenant rewrites a large value until etcd raises its alarm and takes no writes. The
    /// quota must be as small as that of [`EtcdOptions::three_small`].
    #[track_caller]
    pub fn fill(&self) {
        let (url, value) = (self.leader().url(), vec![b'x'; 1 << 20]);
        wait_until("etcd is full", || {
            let put = self.setup.ctl_with_input(&url, &["put", "filler"], &value);
            put.stderr.contains("database space exceeded")
        });
    }

    /// Undoes [`fill`](Self::fill) by the recipe that the agent gives, at one member's address.
    #[track_caller]
    pub fn make_room(&self, revision: u64) {
        let url = self.leader().url();
        let compact = ["compact", "--physical", &revision.to_string()];
        let run = |url: &str, step: &[&str]| {
            let patient = [&["--command-timeout=50s"], step].concat();
            self.setup.ctl(url, &patient).succeeded();
        };
        for step in [
            &compact[..],
            &["defrag", "--cluster"],
            &["alarm", "disarm"],
            &["put", "recovered", "yes"],
        ] {
            run(&url, step);
        }
        // In place of the recipe's second, which a busy machine may stretch: the read waits until
        // the member has applied the write, and `defrag` puts that on its disk.
        for url in self.urls() {
            run(&url, &["get", "recovered"]);
            run(&url, &["defrag"]);
        }
    }

    /// Brings the cluster back empty.
    #[track_caller]
    pub fn wipe(&self) {
        self.destroy();
        self.start();
    }

    /// Saves a snapshot for [`restore`](Self::restore).
    #[track_caller]
    pub fn save(&self) -> PathBuf {
        let file = self.setup.dir.join(format!("backup-{}", self.revision()));
        let save = ["snapshot", "save", &file.to_string_lossy()];
        self.setup.ctl(&self.leader().url(), &save).succeeded();
        file
    }

    /// Brings the cluster back from a snapshot.
    #[track_caller]
    pub fn restore(&self, snapshot: &Path) {
        self.destroy();
        for member in self.members() {
            let (file, identity) = (snapshot.to_string_lossy(), member.identity());
            let mut args = vec!["snapshot", "restore", &file];
            args.extend(identity.iter().map(String::as_str));
            self.setup.ctl(&member.url(), &args).succeeded();
        }
        self.start();
    }

    /// Runs etcdctl against the members that are up and not stalled. It must succeed.
    #[track_caller]
    pub fn ctl(&self, args: &[&str]) -> Output {
        self.try_ctl(args).succeeded()
    }

    #[track_caller]
    pub fn try_ctl(&self, args: &[&str]) -> Output {
        let works = |member: &&Member| member.is_up() && lock(&member.staller).is_none();
        let up = self.members.iter().filter(works);
        self.setup
            .ctl(&up.map(Member::url).collect::<Vec<_>>().join(","), args)
    }

    /// The number that every write raises.
    #[track_caller]
    pub fn revision(&self) -> u64 {
        let status = self.leader().status().unwrap_or_default();
        status["header"]["revision"]
            .as_u64()
            .expect("etcd's leader reports a revision")
    }

    /// All keys, sorted.
    #[track_caller]
    pub fn keys(&self) -> Vec<String> {
        let keys = self.ctl(&["get", "", "--prefix", "--keys-only"]).stdout;
        keys.lines()
            .filter(|key| !key.is_empty())
            .map(str::to_owned)
            .collect()
    }

    fn destroy(&self) {
        self.kill();
        for member in self.members() {
            fs::remove_dir_all(self.setup.dir.join(&member.ip)).must("remove etcd's data");
        }
    }
}

impl Member {
    pub fn ip(&self) -> &str {
        &self.ip
    }

    pub fn url(&self) -> String {
        let scheme = if self.setup.pki.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://{}:2379", self.ip)
    }

    /// Starts it if it is down, without waiting.
    pub fn start(&self) {
        if self.is_up() {
            return;
        }
        let setup = &self.setup;
        let mut command = setup.switch.command(&setup.cgroup);
        command.arg(&setup.program).args(self.identity());
        command.args(["--listen-peer-urls", &peer_url(&self.ip)]);
        command.args([
            "--listen-client-urls",
            &self.url(),
            "--advertise-client-urls",
            &self.url(),
        ]);
        if let Some(pki) = &setup.pki {
            command
                .current_dir(pki.dir())
                .args(["--client-cert-auth", "--trusted-ca-file=ca.pem"]);
            command.args(["--cert-file=etcd.pem", "--key-file=etcd.key"]);
        }
        command
            .args(&setup.flags)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        // etcd 3.4 refuses to run on arm64 without this.
        command.envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
        *lock(&self.process) = Some(Job::start("etcd", &mut command, b""));
    }

    /// Waits until it answers and knows a leader.
    #[track_caller]
    pub fn wait_ready(&self) {
        wait_until(&format!("etcd answers at {}", self.url()), || {
            let log = || {
                lock(&self.process)
                    .as_ref()
                    .map(Job::stderr)
                    .unwrap_or_default()
            };
            assert!(self.is_up(), "etcd is not running:\n{}", log());
            let listens = || std::net::TcpStream::connect((self.ip(), 2379)).is_ok();
            self.setup.switch.enter(listens)
                && self
                    .status()
                    .is_some_and(|status| status["leader"].as_u64() > Some(0))
        });
    }

    pub fn kill(&self) {
        // A process that is being traced cannot be reaped.
        let mut process = lock(&self.process).take();
        process.iter_mut().for_each(|it| it.signal(Signal::SIGKILL));
        self.resume_disk();
    }

    #[track_caller]
    fn hold_syncs(&self) {
        let pid = lock(&self.process).as_ref().map(Job::pid);
        let pid = pid.expect("this etcd member is down");
        let mut strace = self.setup.switch.command(&self.setup.cgroup);
        strace.args(HOLD_SYNCS).args(["-p", &pid.to_string()]);
        *lock(&self.staller) = Some(Job::start("strace", &mut strace, b""));
        wait_until("strace holds each thread of etcd", || {
            let threads = fs::read_dir(format!("/proc/{pid}/task")).must("list etcd's threads");
            threads.flatten().all(|thread| {
                let status = fs::read_to_string(thread.path().join("status"));
                !status.unwrap_or_default().contains("TracerPid:\t0\n")
            })
        });
    }

    /// Undoes [`Etcd::stall`]: the syncs that were held back go ahead.
    pub fn resume_disk(&self) {
        drop(lock(&self.staller).take());
    }

    pub fn freeze(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::SIGCONT);
    }

    fn signal(&self, signal: Signal) {
        lock(&self.process)
            .as_mut()
            .expect("this etcd member is down")
            .signal(signal);
    }

    fn is_up(&self) -> bool {
        lock(&self.process).as_mut().is_some_and(Job::is_running)
    }

    fn status(&self) -> Option<Value> {
        let ask = || {
            self.setup
                .ctl(&self.url(), &["endpoint", "status", "-w", "json"])
        };
        let answer: Value = serde_json::from_str(&self.is_up().then(ask)?.stdout).ok()?;
        answer.get(0)?.get("Status").cloned()
    }

    /// The flags that `etcd` and `etcdctl snapshot restore` share.
    fn identity(&self) -> [String; 4] {
        let peers = self
            .setup
            .ips
            .iter()
            .map(|ip| format!("{ip}={}", peer_url(ip)));
        [
            format!("--name={}", self.ip),
            format!("--data-dir={}", self.setup.dir.join(&self.ip).display()),
            format!("--initial-advertise-peer-urls={}", peer_url(&self.ip)),
            format!("--initial-cluster={}", peers.collect::<Vec<_>>().join(",")),
        ]
    }
}

impl Setup {
    #[track_caller]
    fn ctl(&self, endpoints: &str, args: &[&str]) -> Output {
        self.ctl_with_input(endpoints, args, b"")
    }

    #[track_caller]
    fn ctl_with_input(&self, endpoints: &str, args: &[&str], input: &[u8]) -> Output {
        let mut command = self.switch.command(&self.cgroup);
        command.args(["etcdctl", "--endpoints", endpoints]);
        if let Some(pki) = &self.pki {
            command.current_dir(pki.dir());
            command.args(["--cacert=ca.pem", "--cert=client.pem", "--key=client.key"]);
        }
        command
            .args(args)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        Job::start(format!("etcdctl {}", args.join(" ")), &mut command, input).wait()
    }
}

fn peer_url(ip: &str) -> String {
    format!("http://{ip}:2380")
}
