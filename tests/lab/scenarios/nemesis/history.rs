//! What happened, as plain data for the checker. Times are seconds of the shared uptime.

use std::collections::{BTreeMap, BTreeSet};

use fleet_lab::Output;

use super::clients::{JOB, is_ours};
use super::faults::Kind;

pub const HOSTS: usize = 3;

pub fn now() -> f64 {
    let uptime = std::fs::read_to_string("/proc/uptime").expect("Linux has an uptime");
    number(uptime.split(' ').next().unwrap_or_default())
}

#[track_caller]
fn number<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().expect("the logs have a number here")
}

/// The number in the first `version-N` of a text.
fn version_in(text: &str) -> Option<u32> {
    number_after("version-", text)
}

fn number_after<T: std::str::FromStr>(label: &str, text: &str) -> Option<T> {
    let (_, rest) = text.split_once(label)?;
    let mut digits = rest.split(|c: char| !c.is_ascii_digit());
    digits.next()?.parse().ok()
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub writes: Vec<Write>,
    /// In the store's order.
    pub records: Vec<Record>,
    pub runs: Vec<Run>,
    /// The runs of the job with `RunOnce=`, which are not among the others.
    pub jobs: Vec<Run>,
    pub faults: Vec<Fault>,
    /// When etcd lacked a machine's record, whether a fault or mere load was the cause.
    pub absences: Vec<Span>,
    /// When etcd had a machine marked as drained.
    pub drains: Vec<Span>,
    pub boots: Vec<Boot>,
    pub answers: Vec<Answer>,
    /// The units that `fleetctl list-units` calls active at the end, with their hosts.
    pub listed: BTreeSet<(String, usize)>,
    /// The endpoints that etcd has at the end.
    pub endpoints: BTreeSet<Endpoint>,
    /// Each file of endpoints on each host at the end, with what it has.
    pub lists: Vec<(String, BTreeSet<Endpoint>)>,
    pub last_change: f64,
    pub end: f64,
}

/// A host and a port.
pub type Endpoint = (usize, u16);

/// The endpoints in a file of either kind. `ips` are the hosts' addresses.
pub fn endpoints_in(file: &str, ips: &[&str]) -> BTreeSet<Endpoint> {
    let endpoint = |word: &str| {
        let (ip, port) = word.split_once(':')?;
        Some((ips.iter().position(|it| *it == ip)?, number(port)))
    };
    file.split(['"', ' ', '\n']).filter_map(endpoint).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Submit,
    Start,
    Apply,
    Rollback,
    Destroy,
    Drain,
}

/// A client's command. Unless it is acknowledged, it may take effect at any later time, or never.
#[derive(Clone, Debug)]
pub struct Write {
    pub verb: Verb,
    pub units: &'static [&'static str],
    pub version: u32,
    pub sent: f64,
    pub returned: Option<f64>,
    pub acknowledged: bool,
    pub said: String,
}

impl Write {
    pub fn sent(verb: Verb, units: &'static [&'static str], version: u32) -> Self {
        Self {
            verb,
            units,
            version,
            sent: now(),
            returned: None,
            acknowledged: false,
            said: String::new(),
        }
    }

    pub fn note(&mut self, output: Output) {
        self.returned = Some(now());
        self.acknowledged = output.ok();
        self.said = output.stdout + &output.stderr;
    }
}

/// One run of `fleetctl health`, on the span's host.
#[derive(Clone, Debug)]
pub struct Answer {
    pub span: Span,
    pub all_well: bool,
    pub said: String,
}

/// A change to a unit's record in etcd. It was made some time before it was `seen`.
#[derive(Clone, Debug)]
pub struct Record {
    pub unit: String,
    /// `None` if the unit was destroyed.
    pub version: Option<u32>,
    pub launched: bool,
    /// A rollout may put an earlier version back by itself.
    pub by_rollout: bool,
    pub seen: f64,
}

/// One invocation of a unit, by its own log.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub unit: String,
    pub host: usize,
    pub version: u32,
    pub first: f64,
    pub last: f64,
    /// When it found that systemd lacked the other unit of its group.
    pub alone: Option<f64>,
    /// When its `ExecStop=` ran, and the version of that command.
    pub stops: Vec<(f64, u32)>,
    /// The same for `ExecStopPost=`.
    pub ends: Vec<(f64, u32)>,
    pub port: Option<u16>,
    /// Its `ExecStop=` found that etcd still had it as an endpoint.
    pub stopped_listed: bool,
    /// When a job had done its work.
    pub succeeded: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub host: usize,
    pub from: f64,
    pub to: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub span: Span,
}

/// The time from a power cut to the end of a boot without a network, and what was active then.
#[derive(Clone, Debug)]
pub struct Boot {
    pub span: Span,
    pub active: Vec<String>,
}

/// A last line without its end is still being written.
fn whole_lines(log: &str) -> impl Iterator<Item = &str> {
    let lines = log.split_inclusive('\n');
    lines.filter_map(|line| line.strip_suffix('\n'))
}

/// One line from `watch.sh`.
pub struct Change<'a> {
    pub revision: u64,
    seen: f64,
    key: &'a str,
    value: Option<&'a str>,
}

/// Each change once, from the member that reported it first, in the store's order.
pub fn changes(log: &str) -> Vec<Change<'_>> {
    let mut all = BTreeMap::new();
    for line in whole_lines(log) {
        let [seen, revision, kind, key, value] = line.splitn(5, ' ').collect::<Vec<_>>()[..] else {
            panic!("{line:?} is not a change");
        };
        let key = key.trim_matches('"');
        let change = Change {
            revision: number(revision),
            seen: number(seen),
            key: key.split_once("/fleet/").map_or(key, |(_, key)| key),
            value: (kind == "PUT").then_some(value),
        };
        all.entry((change.revision, key)).or_insert(change);
    }
    all.into_values().collect()
}

impl History {
    /// Adds the runs in one host's log from `witness.sh`.
    pub fn read_runs(&mut self, host: usize, log: &str) {
        let mut runs = BTreeMap::new();
        for line in whole_lines(log) {
            let [step, unit, id, version, time] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{line:?} is not a unit's note");
            };
            let version = version_in(version).expect("each note has a version");
            let time = number(time);
            let run = runs.entry((unit, id)).or_insert_with(|| Run {
                unit: unit.to_owned(),
                host,
                version,
                first: time,
                ..Run::default()
            });
            run.last = run.last.max(time);
            match step {
                "alone" => run.alone = Some(time),
                "stop" => run.stops.push((time, version)),
                "end" => run.ends.push((time, version)),
                "listed" => run.stopped_listed = true,
                "succeeded" => run.succeeded = Some(time),
                _ => run.port = run.port.or(number_after("port=", step)),
            }
        }
        let (jobs, others) = runs.into_values().partition(|run| run.unit == JOB);
        for (all, new) in [(&mut self.jobs, jobs), (&mut self.runs, others)] {
            all.append(&mut { new });
            all.sort_by(|a, b| a.first.total_cmp(&b.first));
        }
    }

    /// Adds the records, absences, drains and endpoints in etcd's changes. `machines` are the hosts' ids.
    pub fn read_store(&mut self, changes: &[Change], machines: &[&str]) {
        let (mut absences, mut drains) = (Spans::default(), Spans::default());
        let mut endpoints = BTreeMap::new();
        let host = |id: &str| {
            let host = machines.iter().position(|machine| *machine == id);
            host.expect("only the lab's hosts join")
        };
        let revisions = changes.chunk_by(|a, b| a.revision == b.revision);
        for (revision, together) in (2..).zip(revisions) {
            assert_eq!(together[0].revision, revision, "the watch missed a change");
            // An emptied etcd asks for nothing and has lost no machine, so it excuses no stop.
            if together
                .iter()
                .any(|c| c.key == "meta" && c.value.is_none())
            {
                endpoints.clear();
                continue;
            }
            let by_rollout = together.iter().any(|c| c.key.starts_with("rollouts/"));
            for change in together {
                let (seen, value) = (change.seen, change.value);
                self.last_change = seen;
                match change.key.split_once('/') {
                    Some(("units", unit)) if is_ours(unit) => self.records.push(Record {
                        unit: unit.to_owned(),
                        version: value.and_then(version_in),
                        launched: value.is_some_and(|value| value.contains("launched")),
                        by_rollout,
                        seen,
                    }),
                    Some(("endpoints", copy)) => {
                        let id = copy.rsplit('/').next().unwrap_or_default();
                        let port = value.and_then(|it| number_after(r#"number\":"#, it));
                        endpoints.insert(copy, port.map(|port| (host(id), port)));
                    }
                    Some(("machines", id)) => absences.note(host(id), value.is_none(), seen),
                    Some(("overrides", id)) => {
                        let drained = value.is_some_and(|it| it.contains(r#"drained\":true"#));
                        drains.note(host(id), drained, seen);
                    }
                    _ => {}
                }
            }
        }
        (self.absences, self.drains) = (absences.0, drains.0);
        self.endpoints = endpoints.into_values().flatten().collect();
    }
}

/// The times for which something holds of each host. One that has not ended lasts for ever.
#[derive(Default)]
struct Spans(Vec<Span>);

impl Spans {
    fn note(&mut self, host: usize, holds: bool, time: f64) {
        let is_open = |span: &&mut Span| span.host == host && span.to.is_infinite();
        match self.0.iter_mut().find(is_open) {
            Some(open) if !holds => open.to = time,
            None if holds => self.0.push(Span {
                host,
                from: time,
                to: f64::INFINITY,
            }),
            _ => {}
        }
    }
}
