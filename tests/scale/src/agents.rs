//! Processes full of agents, each with its own folder and its own connection to etcd.

use crate::systemd::StandIn;
use anyhow::{Context, Result};
use fleet_model::Machine;
use fleetd::agent::Agent;
use fleetd::config::Config;
use fleetd::shared::Shared;
use fleetd::store::{Etcd, EtcdSettings};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::ops::Range;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

/// The default of a second assumes that etcd does not share its cores with a thousand agents.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const JOIN_AT_ONCE: usize = 20;

/// Where the first agent of a process serves the API.
pub fn socket(folder: &Path, first: usize) -> PathBuf {
    folder.join(format!("{first}.sock"))
}

/// Runs these agents until standard input ends.
pub fn serve(url: &str, folder: &Path, numbers: Range<usize>) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    let settings = EtcdSettings {
        endpoints: vec![url.to_owned()],
        timeout: REQUEST_TIMEOUT,
        ..EtcdSettings::default()
    };
    let (_keep_serving, stop) = tokio::sync::watch::channel(false);
    for number in numbers.clone() {
        let root = folder.join(number.to_string());
        fs::create_dir_all(root.join("run/systemd/system"))?;
        let store = Etcd::connect(settings.clone(), handle.clone())?;
        let config = Config {
            etcd: Some(settings.clone()),
            public_ip: Some("127.0.0.1".into()),
            ..Config::default()
        };
        let id = format!("{number:08x}").repeat(4).parse();
        let id = id.map_err(anyhow::Error::msg)?;
        let shared = Arc::new(Shared::new(id, Arc::new(store), config));
        let systemd = Box::new(StandIn::new(root.clone()));
        Agent::start(&shared, &root, Machine::default(), systemd)?;
        if number % JOIN_AT_ONCE == 0 {
            shared.standing(REQUEST_TIMEOUT);
        }
        if number == numbers.start {
            let listener = UnixListener::bind(socket(folder, number))?;
            let sockets = vec![(listener.into(), "fleet.socket".into())];
            handle.spawn(fleetd::api::serve(shared, sockets, stop.clone()));
        }
    }
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

/// One such process. Dropping it is a power cut for all of its machines.
pub struct Agents {
    child: Child,
    starts: Arc<AtomicUsize>,
}

impl Agents {
    pub fn spawn(url: &str, folder: &Path, numbers: Range<usize>) -> Result<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .args(["--agents", url])
            .arg(folder)
            .args([numbers.start, numbers.end].map(|number| number.to_string()))
            // As in fleet.service, where that is one agent's process.
            .envs((numbers.len() == 1).then_some(("MALLOC_ARENA_MAX", "1")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(folder.join(format!("{}.log", numbers.start)))?)
            .spawn()?;
        let lines = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let starts = Arc::new(AtomicUsize::new(0));
        let counter = starts.clone();
        std::thread::spawn(move || {
            for _ in lines.map_while(Result::ok) {
                counter.fetch_add(1, Ordering::Relaxed);
            }
        });
        Ok(Self { child, starts })
    }

    /// How many units its systemds have started.
    pub fn starts(&self) -> usize {
        self.starts.load(Ordering::Relaxed)
    }

    /// In bytes.
    pub fn peak_memory(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        let peak = peak.context("the process has ended")?;
        Ok(peak.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }
}

impl Drop for Agents {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
