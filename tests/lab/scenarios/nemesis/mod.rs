//! Seeded faults on three hosts and three etcd members, while clients keep changing units.
//!
//! A seed fixes the faults and each client's commands, but not how they interleave.

mod check;
mod clients;
mod dice;
mod faults;
mod history;
mod self_check;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use fleet_lab::{Cluster, EtcdOptions, Job, Lab, quote, scenarios, secs};

use check::Violation;
use clients::Client;
use dice::Dice;
use faults::{BRIEF, Kind, LASTING};
use history::{Boot, Fault, HOSTS, History, Span, now};

scenarios![
    the_promises_hold_under_faults,
    #[long]
    the_promises_hold_for_five_minutes,
];

const CONF: &str = "agent_ttl=9s\nfence_grace=3s";
/// The faults pause this often, since a later one could free what an earlier one left stuck.
const SPELL: f64 = 300.0;
/// How long the cluster has to come to rest.
const SETTLING: f64 = 180.0;

fn the_promises_hold_under_faults(lab: &Lab) {
    let setting = |name, default| match std::env::var(name) {
        Ok(text) => text.parse().unwrap_or_else(|e| panic!("{name}: {e}")),
        Err(_) => default,
    };
    let seconds = setting("FLEET_NEMESIS_SECONDS", 120);
    play(lab, setting("FLEET_SEED", 1), seconds);
}

fn the_promises_hold_for_five_minutes(lab: &Lab) {
    play(lab, 2, 300);
}

fn play(lab: &Lab, seed: u64, seconds: u64) {
    let mut nemesis = Nemesis::new(lab, seed);
    let start = now();
    let end = start + seconds as f64;
    loop {
        let pause = end.min(now() + SPELL);
        // However slow the machine, each kind of fault happens.
        while now() < pause || nemesis.counts().len() < LASTING.len() + BRIEF.len() {
            nemesis.round();
        }
        let (history, violations) = nemesis.settle();
        let acknowledged = history.writes.iter().filter(|write| write.acknowledged);
        println!(
            "nemesis, seed {seed}, {:.0} s: {} faults, {} writes ({} acknowledged), {} runs, \
             {} lapsed leases, {} violations\n  {:?}",
            now() - start,
            history.faults.len(),
            history.writes.len(),
            acknowledged.count(),
            history.runs.len(),
            history.absences.len(),
            violations.len(),
            nemesis.counts(),
        );
        if !violations.is_empty() {
            let line = |Violation { promise, what }: &_| format!("{promise}: {what}\n");
            let lines: String = violations.iter().map(line).collect();
            let kept = nemesis.keep(&history);
            panic!("{lines}The history and logs are in {}", kept.display());
        }
        let served = history.writes.iter().any(|write| write.acknowledged);
        assert!(served && !history.runs.is_empty(), "nothing was checked");
        if now() >= end {
            return;
        }
    }
}

struct Nemesis {
    cluster: Cluster,
    clients: Vec<Client>,
    dice: Dice,
    lasting: Vec<Kind>,
    brief: Vec<Kind>,
    /// The part of the history that the nemesis and the clients make themselves.
    done: History,
    store_log: PathBuf,
    _watches: Vec<Job>,
}

impl Nemesis {
    fn new(lab: &Lab, seed: u64) -> Self {
        let etcd = lab.etcd_with(EtcdOptions {
            members: 3,
            ..EtcdOptions::default()
        });
        let store_log = lab.folder("watch").join("etcd");
        fs::write(&store_log, "").expect("the lab's folder is writable");
        // One watch on each member, so that a frozen one delays no news.
        let watch = |url: &String| {
            let script = quote(include_str!("watch.sh"));
            let log = quote(&store_log.to_string_lossy());
            lab.spawn_on_switch(format!("bash -c {script} watch {url} {log}"))
        };
        Self {
            _watches: etcd.urls().iter().map(watch).collect(),
            cluster: lab.cluster_with(&etcd, HOSTS, |host| {
                host.put_executable("/usr/local/bin/witness", include_str!("witness.sh"));
                CONF.to_owned()
            }),
            clients: Client::all(seed),
            dice: Dice::new(seed, "faults"),
            lasting: Vec::new(),
            brief: Vec::new(),
            done: History::default(),
            store_log,
        }
    }

    /// One or two lasting faults, with a brief one during them and another during the recovery.
    fn round(&mut self) {
        self.pass(2..5);
        let first = self.dice.within(0..HOSTS);
        let mut open = Vec::new();
        for offset in 0..1 + usize::from(self.dice.one_in(3)) {
            let kind = self.dice.draw(&mut self.lasting, LASTING);
            open.push(self.cause(kind, (first + offset) % HOSTS));
        }
        self.pass(1..3);
        self.strike();
        // Either about as long as a lease, or long enough for units to move.
        let short = self.dice.one_in(3);
        self.pass(if short { 0..7 } else { 12..20 });
        for &index in &open {
            let Fault { kind, span } = &mut self.done.faults[index];
            kind.mend(&self.cluster.hosts[span.host]);
            span.to = now();
        }
        self.pass(0..3);
        self.strike();
        self.pass(2..5);
        for index in open {
            let Fault { kind, span } = self.done.faults[index];
            kind.clear_away(&self.cluster.hosts[span.host]);
        }
    }

    fn strike(&mut self) {
        let kind = self.dice.draw(&mut self.brief, BRIEF);
        let hosts = &self.cluster.hosts;
        let on: Vec<_> = (0..HOSTS).filter(|host| hosts[*host].is_on()).collect();
        let host = on[self.dice.within(0..on.len())];
        self.cause(kind, host);
    }

    /// Returns the fault's place in the history.
    fn cause(&mut self, kind: Kind, host: usize) -> usize {
        let mut revision = 1;
        if kind == Kind::Compaction {
            // No further than the watches have come.
            let log = self.store_log();
            revision = history::changes(&log).last().map_or(1, |c| c.revision);
        }
        let (from, machine) = (now(), &self.cluster.hosts[host]);
        kind.cause(&self.cluster, machine, revision);
        let to = now();
        let span = Span { host, from, to };
        if kind == Kind::LonelyBoot {
            let mut active = machine.active_units("*.service");
            active.retain(|unit| clients::is_ours(unit));
            self.done.boots.push(Boot { span, active });
        }
        self.done.faults.push(Fault { kind, span });
        self.done.faults.len() - 1
    }

    /// Lets the clients work for some seconds.
    fn pass(&mut self, seconds: std::ops::Range<usize>) {
        let end = now() + self.dice.within(seconds) as f64;
        while now() < end {
            for client in &mut self.clients {
                client.collect(&mut self.done.writes);
                client.send(&self.cluster.hosts, &mut self.done.writes);
            }
            sleep(Duration::from_millis(200));
        }
    }

    /// Waits for the cluster to come to rest, and checks all that has happened so far.
    fn settle(&mut self) -> (History, Vec<Violation>) {
        let limit = now() + SETTLING;
        loop {
            sleep(secs(4));
            let history = self.history();
            let mut violations = check::rest(&history);
            if violations.is_empty() || history.end > limit {
                violations.extend(check::safety(&history));
                return (history, violations);
            }
        }
    }

    fn history(&mut self) -> History {
        for client in &mut self.clients {
            client.collect(&mut self.done.writes);
        }
        let mut history = self.done.clone();
        history.end = now();
        let hosts = &self.cluster.hosts;
        let list = hosts[0].out("fleetctl list-units --no-legend -l --fields=unit,machine,active");
        for (index, host) in hosts.iter().enumerate() {
            history.read_runs(index, &host.read("/var/log/witness"));
            let here = |line: &&str| line.contains(host.machine_id()) && line.ends_with("\tactive");
            let lines = list.lines().filter(here);
            let units = lines.filter_map(|line| line.split('\t').next());
            let units = units.map(|unit| (unit.to_owned(), index));
            history.listed.extend(units);
        }
        let machines: Vec<_> = hosts.iter().map(|host| host.machine_id()).collect();
        history.read_store(&history::changes(&self.store_log()), &machines);
        history
    }

    fn store_log(&self) -> String {
        fs::read_to_string(&self.store_log).expect("the watches write text")
    }

    fn counts(&self) -> BTreeMap<Kind, usize> {
        let mut counts = BTreeMap::new();
        for fault in &self.done.faults {
            *counts.entry(fault.kind).or_default() += 1;
        }
        counts
    }

    /// Saves the evidence in a folder that outlives the lab.
    fn keep(&self, history: &History) -> PathBuf {
        let folder = tempfile::Builder::new().prefix("fleet-nemesis-").tempdir();
        let folder = folder.expect("there is a temporary folder").keep();
        let save = |name: &str, text| fs::write(folder.join(name), text).expect("it is writable");
        save("history", format!("{history:#?}"));
        save("etcd", self.store_log());
        for host in &self.cluster.hosts {
            let journal = "journalctl --sync; journalctl -q -o short-monotonic";
            save(host.name(), host.out(journal));
        }
        folder
    }
}
