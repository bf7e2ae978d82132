//! Real etcd processes on loopback. `ETCD` names another program than the `etcd` on the path.

use crate::until;
use etcd_client::Client;
use fleetd::store::{Etcd, EtcdSettings, Store};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use tempfile::TempDir;
use tokio::runtime::{Builder, Handle};

/// As in the daemon: one thread drives it, and others block on the store.
pub static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

/// With a timeout that a loaded machine does not reach.
pub fn settings(endpoints: &[&str]) -> EtcdSettings {
    EtcdSettings {
        endpoints: endpoints.iter().map(|&url| url.into()).collect(),
        prefix: "/fleet".into(),
        timeout: Duration::from_secs(10),
        ..EtcdSettings::default()
    }
}

pub fn connect(settings: EtcdSettings) -> Etcd {
    Etcd::connect(settings, RUNTIME.clone()).unwrap()
}

/// A free port on a loopback address of its own, so that no other test takes it meanwhile.
pub fn free_address() -> SocketAddr {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    let process = 256 + std::process::id() % 65_000;
    let ip = Ipv4Addr::from(127 << 24 | process << 8 | COUNT.fetch_add(1, Ordering::Relaxed));
    TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap()
}

pub struct Member {
    pub url: String,
    pub address: SocketAddr,
    command: Command,
    process: Child,
    dir: TempDir,
}

impl Member {
    pub fn alone(flags: &[&str]) -> Self {
        let member = Self::launch_alone("http", free_address(), flags);
        member.wait_for(&member.store());
        member
    }

    /// Does not wait until it serves.
    pub fn launch_alone(scheme: &str, address: SocketAddr, flags: &[&str]) -> Self {
        let quick = ["--heartbeat-interval=20", "--election-timeout=100"];
        let flags = [flags, &quick].concat();
        Self::launch(scheme, address, 0, &[free_address()], &flags)
    }

    /// The leader comes first.
    pub fn three() -> [Self; 3] {
        let peers = [(); 3].map(|()| free_address());
        let flags = ["--pre-vote", "--election-timeout=2000"];
        let mut members =
            [0, 1, 2].map(|n| Self::launch("http", free_address(), n, &peers, &flags));
        for member in &members {
            member.wait_for(&member.store());
        }
        members.sort_by_cached_key(|member| {
            let status = member.admin(async |client| client.status().await);
            status.leader() != status.header().unwrap().member_id()
        });
        members
    }

    fn launch(
        scheme: &str,
        address: SocketAddr,
        index: usize,
        peers: &[SocketAddr],
        flags: &[&str],
    ) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let url = format!("{scheme}://{address}");
        let cluster = (0..).zip(peers).map(|(n, at)| format!("m{n}=http://{at}"));
        let peer = format!("http://{}", peers[index]);
        // setpriv, so that etcd does not outlive a test run that is killed.
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "KILL"])
            .arg(std::env::var_os("ETCD").unwrap_or("etcd".into()))
            .args(["--name", &format!("m{index}"), "--data-dir"])
            .arg(dir.path().join("data"))
            .args([
                "--listen-client-urls",
                &url,
                "--advertise-client-urls",
                &url,
            ])
            .args(["--listen-peer-urls", &peer])
            .args(["--initial-advertise-peer-urls", &peer])
            .args(["--initial-cluster", &cluster.collect::<Vec<_>>().join(",")])
            .args(["--logger=zap", "--enable-grpc-gateway=false"])
            .args(flags)
            .stderr(File::create(dir.path().join("log")).unwrap());
        Self {
            url,
            address,
            process: command.spawn().unwrap(),
            command,
            dir,
        }
    }

    /// Waits until `store`, which points at this member, can read.
    pub fn wait_for(&self, store: &Etcd) {
        until("etcd serves", || {
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
            assert!(!stat.contains(") Z "), "etcd ended; is it installed?");
            store.read(&[]).is_ok()
        });
    }

    pub fn store(&self) -> Etcd {
        connect(settings(&[&self.url]))
    }

    pub fn admin<T>(
        &self,
        act: impl AsyncFnOnce(&mut Client) -> Result<T, etcd_client::Error>,
    ) -> T {
        RUNTIME.block_on(async {
            let mut client = Client::connect([&self.url], None).await.unwrap();
            act(&mut client).await.unwrap()
        })
    }

    pub fn compact(&self, revision: u64) {
        self.admin(async |client| client.compact(revision.cast_signed(), None).await);
    }

    pub fn freeze(&self) {
        kill(self.pid(), Signal::SIGSTOP).unwrap();
        waitpid(self.pid(), Some(WaitPidFlag::WUNTRACED)).unwrap();
    }

    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn start_again(&mut self) {
        self.process = self.command.spawn().unwrap();
        self.wait_for(&self.store());
    }

    fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(10)..].join("\n");
            eprintln!("The log of etcd at {} ends:\n{tail}", self.url);
        }
    }
}
