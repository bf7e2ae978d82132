//! Logs every change in etcd. Each member has a watch, so that a frozen one delays no news.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use fleet_lab::{Host, Job, Lab, quote};

use super::history::{Change, changes};
use super::store::Store;

pub struct Watches<'a> {
    lab: &'a Lab,
    log: PathBuf,
    /// The logs of the stores that a restore has replaced, oldest first.
    earlier: Vec<String>,
    /// By the member's URL, each with its command line.
    running: BTreeMap<String, (String, Job)>,
}

impl<'a> Watches<'a> {
    pub fn new(lab: &'a Lab) -> Self {
        Self {
            lab,
            log: empty_log(lab),
            earlier: Vec::new(),
            running: BTreeMap::new(),
        }
    }

    /// Starts a watch on each member that has none, or whose host has booted since.
    pub fn attach(&mut self, store: &Store, hosts: &[Host]) {
        match store {
            Store::External(etcd) => etcd.urls().into_iter().for_each(|it| self.start("", it)),
            Store::Own(_) => {
                for host in hosts.iter().filter(|host| host.is_on()) {
                    self.start(&as_host(host), format!("https://{}:7421", host.ip()));
                }
            }
        }
    }

    fn start(&mut self, prefix: &str, url: String) {
        let script = quote(include_str!("watch.sh"));
        let log = quote(&self.log.to_string_lossy());
        let line = format!("{prefix} bash -c {script} watch {url} {log}");
        if self.running.get(&url).is_none_or(|(old, _)| *old != line) {
            let job = self.lab.spawn_on_switch(&line);
            self.running.insert(url, (line, job));
        }
    }

    /// Ends the log of a store that is about to be replaced. The next counts from 1 again.
    pub fn detach(&mut self) {
        self.running.clear();
        self.earlier.push(self.current());
        self.log = empty_log(self.lab);
    }

    /// The last revision that they have seen of the present store.
    pub fn revision(&self) -> u64 {
        last_revision(&changes(&self.current()))
    }

    /// One for each store, oldest first.
    pub fn logs(&self) -> Vec<String> {
        [&self.earlier[..], &[self.current()]].concat()
    }

    fn current(&self) -> String {
        fs::read_to_string(&self.log).expect("the watches write text")
    }
}

/// The changes in [`Watches::logs`], numbered as if one store had made them all.
pub fn joined(logs: &[String]) -> Vec<Change<'_>> {
    let mut all = Vec::new();
    for log in logs {
        let before = last_revision(&all) - 1;
        for mut change in changes(log) {
            change.revision += before;
            all.push(change);
        }
    }
    all
}

/// An empty etcd is at revision 1.
fn last_revision(changes: &[Change]) -> u64 {
    changes.last().map_or(1, |change| change.revision)
}

fn empty_log(lab: &Lab) -> PathBuf {
    let log = lab.folder("watch").join("etcd");
    fs::write(&log, "").expect("the lab's folder is writable");
    log
}

/// Gives a command the host's network, where no partition comes between it and the member, and the
/// host's certificate as it is at each connection. The paths last until the power is cut.
fn as_host(host: &Host) -> String {
    let pid = host.pid();
    let files = format!("/proc/{pid}/root/var/lib/fleet/cluster");
    format!(
        "ETCDCTL_CACERT={files}/public/ca.pem ETCDCTL_CERT={files}/public/machine.pem \
         ETCDCTL_KEY={files}/machine.key nsenter --net --target {pid}"
    )
}
