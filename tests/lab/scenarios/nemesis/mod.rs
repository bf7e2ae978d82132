//! Seeded faults on three hosts and three etcd members, while clients keep changing units.
//!
//! A seed fixes the faults and each client's commands, but not how they interleave.

mod budget;
mod check;
mod clients;
mod dice;
mod faults;
mod health;
mod history;
mod maintenance;
mod releases;
mod self_check;
mod store;
mod watches;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use fleet_lab::{Host, Lab, scenarios, wait_until};

use check::Violation;
use clients::Client;
use dice::Dice;
use faults::{BRIEF, BRIEF_IN_ETCD, Kind, LASTING};
use health::Monitor;
use history::{Boot, Fault, HOSTS, History, Span, Verb, now};
use maintenance::Drains;
use store::{RENEWAL, Setup, Store};
use watches::Watches;

scenarios![
    the_promises_hold_under_faults,
    #[long]
    the_promises_hold_for_five_minutes,
    #[long]
    the_promises_hold_on_a_cluster_of_its_own,
];

/// The faults pause this often, since a later one could free what an earlier one left stuck.
const SPELL: f64 = 300.0;
/// How long the cluster has to come to rest.
const SETTLING: f64 = 180.0;

fn the_promises_hold_under_faults(lab: &Lab) {
    play_as_asked(lab, store::external);
}

fn the_promises_hold_for_five_minutes(lab: &Lab) {
    play(lab, store::external, 2, 300);
}

fn the_promises_hold_on_a_cluster_of_its_own(lab: &Lab) {
    play_as_asked(lab, store::own);
}

fn play_as_asked(lab: &Lab, setup: Setup) {
    let setting = |name, default| match std::env::var(name) {
        Ok(text) => text.parse().unwrap_or_else(|e| panic!("{name}: {e}")),
        Err(_) => default,
    };
    let seconds = setting("FLEET_NEMESIS_SECONDS", 100);
    play(lab, setup, setting("FLEET_SEED", 1), seconds);
}

fn play(lab: &Lab, setup: Setup, seed: u64, seconds: u64) {
    let mut nemesis = Nemesis::new(lab, setup, seed);
    let start = now();
    let end = start + seconds as f64;
    loop {
        let pause = end.min(now() + SPELL);
        while now() < pause || !nemesis.has_done_all() {
            nemesis.round();
        }
        let (mut history, mut violations) = nemesis.settle(check::caught_up);
        if violations.is_empty() {
            nemesis.empty_and_refill_etcd();
            (history, violations) = nemesis.settle(check::rest);
        }
        let rollbacks = history.writes.iter().filter(|it| it.verb == Verb::Rollback);
        let doomed = history
            .runs
            .iter()
            .filter(|it| clients::is_doomed(it.version));
        let all_well = history.answers.iter().filter(|answer| answer.all_well);
        let acknowledged = history.writes.iter().filter(|write| write.acknowledged);
        println!(
            "nemesis, seed {seed}, {:.0} s: {} faults, {} writes ({} acknowledged), {} runs, \
             {} lapsed leases, {} drains, {} rollbacks, {} runs that failed, \
             {} paced stops, {} migrations, {} stops after unlisting, \
             {} health checks ({} all well), {} violations\n  {:?}",
            now() - start,
            history.faults.len(),
            history.writes.len(),
            acknowledged.count(),
            history.runs.len(),
            history.absences.len(),
            history.drains.len(),
            rollbacks.count(),
            doomed.count(),
            history.planned_stops(),
            history.jobs.len(),
            history.stops_that_could_unlist().count(),
            history.answers.len(),
            all_well.count(),
            violations.len(),
            nemesis.counts(),
        );
        if nemesis.store.is_own() {
            let (losses, renewals) = (nemesis.lost_quorums(), nemesis.renewals());
            println!("  {losses} lost quorums, {renewals:?} renewals");
        }
        if !violations.is_empty() {
            let line = |Violation { promise, what }: &_| format!("{promise}: {what}\n");
            let lines: String = violations.iter().map(line).collect();
            let kept = nemesis.keep(&history);
            panic!("{lines}The history and logs are in {}", kept.display());
        }
        let served = history.writes.iter().any(|write| write.acknowledged);
        assert!(served && !history.runs.is_empty(), "nothing was checked");
        let renewed = !nemesis.store.is_own() || !nemesis.renewals().contains(&0);
        assert!(renewed, "a machine never renewed its certificate");
        if now() >= end {
            return;
        }
    }
}

struct Nemesis<'a> {
    hosts: Vec<Host>,
    store: Store,
    clients: Vec<Client>,
    monitor: Monitor,
    drains: Drains,
    dice: Dice,
    rounds: usize,
    lasting: Vec<Kind>,
    brief: Vec<Kind>,
    lasting_in_etcd: Vec<Option<Kind>>,
    brief_in_etcd: Vec<Kind>,
    /// The part of the history that the nemesis and the clients make themselves.
    done: History,
    watches: Watches<'a>,
}

impl<'a> Nemesis<'a> {
    fn new(lab: &'a Lab, setup: Setup, seed: u64) -> Self {
        let (hosts, store) = setup(lab);
        let mut watches = Watches::new(lab);
        watches.attach(&store, &hosts);
        Self {
            hosts,
            store,
            clients: Client::all(seed),
            dice: Dice::new(seed, "faults"),
            lasting: Vec::new(),
            brief: Vec::new(),
            lasting_in_etcd: Vec::new(),
            brief_in_etcd: Vec::new(),
            monitor: Monitor::new(seed),
            drains: Drains::default(),
            rounds: 0,
            done: History::default(),
            watches,
        }
    }

    /// However slow the machine, each kind of fault happens, and a cluster of its own loses its quorum.
    fn has_done_all(&self) -> bool {
        faults::drawn(&self.store).all(|kind| self.counts().contains_key(&kind))
            && (!self.store.is_own() || self.lost_quorums() > 0)
    }

    /// One or two lasting faults of machines and perhaps one of etcd, with a brief fault during
    /// them and more during the recovery. Every other round has a drain under way.
    fn round(&mut self) {
        self.rounds += 1;
        self.pass(1..3);
        let drained = self
            .rounds
            .is_multiple_of(2)
            .then(|| self.dice.within(0..HOSTS));
        if let Some(host) = drained {
            let hosts = &self.hosts;
            let through = &hosts[self.dice.within(0..HOSTS)];
            (self.drains).begin(&hosts[host], through, &mut self.done.writes);
        }
        self.pass(1..4);
        let first = self.dice.within(0..HOSTS);
        let mut open = Vec::new();
        // A stall needs the other two members, which the faults of machines may take away.
        if self.store.is_own() {
            open.extend(self.harm_etcd(first));
        }
        for offset in 0..1 + usize::from(self.dice.one_in(3)) {
            let kind = self.dice.draw(&mut self.lasting, LASTING);
            open.push(self.cause(kind, (first + offset) % HOSTS));
        }
        self.pass(1..3);
        if !self.store.is_own() {
            open.extend(self.harm_etcd(first));
        }
        self.strike();
        // Either about as long as a lease, or long enough for units to move.
        let short = self.dice.one_in(3);
        self.pass(if short { 0..7 } else { 12..20 });
        for &index in &open {
            let Fault { kind, span } = self.done.faults[index];
            kind.mend(&self.store, &self.hosts[span.host], || self.watched());
            self.done.faults[index].span.to = now();
            self.watches.attach(&self.store, &self.hosts);
        }
        self.pass(0..3);
        let kind = self.dice.draw(&mut self.brief_in_etcd, BRIEF_IN_ETCD);
        self.cause(kind, first);
        if self.dice.one_in(2) {
            self.strike();
        }
        self.pass(2..5);
        for index in open {
            let Fault { kind, span } = self.done.faults[index];
            kind.clear_away(&self.hosts[span.host]);
        }
        if let Some(host) = drained {
            Drains::end(&self.hosts[host]);
        }
    }

    fn harm_etcd(&mut self, host: usize) -> Option<usize> {
        let kinds = faults::lasting_in(&self.store);
        let kind = self.dice.draw(&mut self.lasting_in_etcd, kinds)?;
        Some(self.cause(kind, host))
    }

    fn strike(&mut self) {
        let kind = self.dice.draw(&mut self.brief, BRIEF);
        let hosts = &self.hosts;
        let on: Vec<_> = (0..HOSTS).filter(|host| hosts[*host].is_on()).collect();
        let host = on[self.dice.within(0..on.len())];
        self.cause(kind, host);
    }

    /// Returns the fault's place in the history.
    fn cause(&mut self, kind: Kind, host: usize) -> usize {
        let (from, machine) = (now(), &self.hosts[host]);
        kind.cause(&self.store, machine, || self.watched());
        let to = now();
        let span = Span { host, from, to };
        if kind == Kind::LonelyBoot {
            let mut active = machine.active_units("*.service");
            active.retain(|unit| clients::is_ours(unit));
            self.done.boots.push(Boot { span, active });
        }
        self.watches.attach(&self.store, &self.hosts);
        self.done.faults.push(Fault { kind, span });
        self.done.faults.len() - 1
    }

    /// A current revision that the watches have passed, so that a compaction hides nothing.
    fn watched(&self) -> u64 {
        let revision = self.store.revision();
        wait_until("the watches have caught up", || {
            self.watches.revision() >= revision
        });
        revision
    }

    /// It happens at rest, since the import afterwards would undo any change since the export.
    fn empty_and_refill_etcd(&mut self) {
        let saved = maintenance::empty_etcd(&self.hosts, &self.store);
        let from = now();
        self.strike();
        // Time for a stop that must not come.
        self.wait(4.0, |_| {});
        if self.store.is_own() {
            // No renewal succeeds meanwhile, so all fall due, and come together from then on. Spread
            // evenly, they would never leave etcd alone for as long as P8 asks.
            self.wait(RENEWAL, |_| {});
        }
        let (kind, to) = (Kind::EmptiedEtcd, now());
        let span = Span { host: 0, from, to };
        self.done.faults.push(Fault { kind, span });
        let host = &self.hosts[0];
        match &self.store {
            Store::External(_) => maintenance::refill_etcd(host, &saved),
            Store::Own(etcd) => {
                self.watches.detach();
                maintenance::restore_etcd(host, etcd, &saved);
                self.watches.attach(&self.store, &self.hosts);
                host.run("fleetctl accept-store --all");
            }
        }
    }

    /// Lets the clients work for some seconds.
    fn pass(&mut self, seconds: std::ops::Range<usize>) {
        let seconds = self.dice.within(seconds);
        self.wait(seconds as f64, |nemesis| {
            for client in &mut nemesis.clients {
                client.send(&nemesis.hosts, &mut nemesis.done.writes);
            }
        });
    }

    /// Notes what commands answer, for `seconds`.
    fn wait(&mut self, seconds: f64, meanwhile: impl Fn(&mut Self)) {
        let end = now() + seconds;
        while now() < end {
            for client in &mut self.clients {
                client.collect(&mut self.done.writes);
            }
            self.drains.collect(&mut self.done.writes);
            (self.monitor).poll(&self.hosts, &mut self.done.answers);
            meanwhile(self);
            sleep(Duration::from_millis(200));
        }
    }

    /// Waits until `goal` finds nothing amiss, and checks all that has happened so far.
    fn settle(&mut self, goal: fn(&History) -> Vec<Violation>) -> (History, Vec<Violation>) {
        let limit = now() + SETTLING;
        loop {
            self.wait(4.0, Self::resolve_doubt);
            let history = self.history();
            let mut violations = goal(&history);
            if violations.is_empty() || history.end > limit {
                violations.extend(check::safety(&history));
                return (history, violations);
            }
        }
    }

    fn resolve_doubt(&mut self) {
        if let Some(health) = self.done.answers.last() {
            for client in &mut self.clients {
                client.resolve_doubt(health, &self.hosts, &mut self.done.writes);
                // An import forgets the rollouts, but a restore brings them back.
                if self.store.is_own() {
                    client.correct_failure(health, &self.hosts, &mut self.done.writes);
                }
            }
        }
    }

    fn history(&self) -> History {
        let mut history = self.done.clone();
        history.end = now();
        let hosts = &self.hosts;
        let list = hosts[0].out("fleetctl list-units --no-legend -l --fields=unit,machine,active");
        let ips: Vec<_> = hosts.iter().map(|host| host.ip()).collect();
        for (index, host) in hosts.iter().enumerate() {
            for file in clients::LISTS {
                let text = host.try_run(format!("cat {file}")).stdout;
                let name = format!("{file} on {}", host.name());
                (history.lists).push((name, history::endpoints_in(&text, &ips)));
            }
            history.read_runs(index, &host.read("/var/log/witness"));
            let here = |line: &&str| line.contains(host.machine_id()) && line.ends_with("\tactive");
            let lines = list.lines().filter(here);
            let units = lines.filter_map(|line| line.split('\t').next());
            let units = units.filter(|unit| clients::is_ours(unit));
            let units = units.map(|unit| (unit.to_owned(), index));
            history.listed.extend(units);
        }
        let machines: Vec<_> = hosts.iter().map(|host| host.machine_id()).collect();
        history.read_store(&watches::joined(&self.watches.logs()), &machines);
        history
    }

    /// How often two hosts were off or cut off at once.
    fn lost_quorums(&self) -> usize {
        let is_away = |fault: &&Fault| fault.kind.cuts_power() || fault.kind.cuts_network();
        let away: Vec<_> = self.done.faults.iter().filter(is_away).collect();
        let overlap = |pair: &&[&Fault]| pair[1].span.from < pair[0].span.to;
        away.windows(2).filter(overlap).count()
    }

    /// How many certificates each host has renewed.
    fn renewals(&self) -> Vec<usize> {
        let count = |host: &Host| {
            let journal = host.journal("fleet.service");
            journal
                .matches("renewed this machine's certificate")
                .count()
        };
        self.hosts.iter().map(count).collect()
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
        save("etcd", self.watches.logs().join("\n"));
        for host in &self.hosts {
            let journal = "journalctl --sync; journalctl -q -o short-monotonic";
            save(host.name(), host.out(journal));
        }
        folder
    }
}
