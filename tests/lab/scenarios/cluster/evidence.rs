//! What ran where and when, by the word of systemd and of the units themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fleet_lab::{Cluster, Host, quote, secs, wait_eq};

/// An active unit on a host. A restart changes its invocation id.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Active {
    pub unit: String,
    pub host: String,
    pub invocation: String,
}

/// The active units that match `glob`, on the hosts that are on.
#[track_caller]
pub fn active(hosts: &impl AsRef<[Host]>, glob: &str) -> BTreeSet<Active> {
    let mut all = BTreeSet::new();
    for host in hosts.as_ref().iter().filter(|host| host.is_on()) {
        let show = "systemctl show -p Id,InvocationID,ActiveState";
        let shown = host.run(format!("{show} -- {}", quote(glob))).stdout;
        all.extend(shown.split("\n\n").filter_map(|unit| {
            let value = |key| unit.lines().find_map(|line| line.strip_prefix(key));
            value("ActiveState=").filter(|state| *state == "active")?;
            Some(Active {
                unit: value("Id=")?.to_owned(),
                host: host.name().to_owned(),
                invocation: value("InvocationID=")?.to_owned(),
            })
        }));
    }
    all
}

/// Waits until `count` different units match `glob`, each active on one host only.
#[track_caller]
pub fn wait_running(cluster: &Cluster, glob: &str, count: usize) -> BTreeSet<Active> {
    let mut all = BTreeSet::new();
    let what = format!("the numbers of units and of copies that match {glob}");
    wait_eq(&what, (count, count), || {
        all = active(cluster, glob);
        let names: BTreeSet<_> = all.iter().map(|active| &active.unit).collect();
        (names.len(), all.len())
    });
    all
}

/// For `period`, the units that match `glob` are those of `before`: none stops, restarts, moves or
/// gets a second copy.
#[track_caller]
pub fn undisturbed(
    hosts: &impl AsRef<[Host]>,
    glob: &str,
    before: &BTreeSet<Active>,
    period: Duration,
) {
    assert!(!before.is_empty(), "nothing was running to begin with");
    let start = Instant::now();
    loop {
        let (after, now) = (start.elapsed(), active(hosts, glob));
        let (gone, new) = (before - &now, &now - before);
        assert!(
            now == *before,
            "after {after:.1?}\ngone: {gone:?}\n new: {new:?}"
        );
        if after >= period {
            return;
        }
        // One look a second is enough, since a restart leaves its mark.
        sleep(secs(1));
    }
}

/// One run of a unit, from its first heartbeat to its last, in seconds of uptime.
#[derive(Clone, Debug)]
pub struct Run {
    pub unit: String,
    pub host: String,
    pub first: f64,
    pub last: f64,
}

/// All runs so far on one host, in all of its boots, by their first heartbeat.
#[track_caller]
pub fn runs_on(host: &Host) -> Vec<Run> {
    let beats = host.read("/var/log/beats");
    let mut runs = BTreeMap::new();
    // A last line without its end is still being written.
    for line in beats.split_inclusive('\n').filter(|l| l.ends_with('\n')) {
        let [unit, invocation, time] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line:?} is not a heartbeat");
        };
        let time: f64 = time.parse().expect("a heartbeat ends in a time");
        let run = runs.entry((unit, invocation)).or_insert_with(|| Run {
            unit: unit.to_owned(),
            host: host.name().to_owned(),
            first: time,
            last: time,
        });
        run.last = run.last.max(time);
    }
    let mut runs: Vec<Run> = runs.into_values().collect();
    runs.sort_by(|a, b| a.first.total_cmp(&b.first));
    runs
}

#[track_caller]
fn runs(cluster: &Cluster) -> BTreeMap<String, Vec<Run>> {
    let mut all: Vec<Run> = cluster.hosts.iter().flat_map(runs_on).collect();
    all.sort_by(|a, b| a.first.total_cmp(&b.first));
    let mut by_unit = BTreeMap::<_, Vec<_>>::new();
    for run in all {
        by_unit.entry(run.unit.clone()).or_default().push(run);
    }
    by_unit
}

/// Waits until the heartbeats of `unit` show one run on each of `hosts`, in that order, and no
/// other run.
#[track_caller]
pub fn ran_on(cluster: &Cluster, unit: &str, hosts: &[&Host]) {
    let expected: Vec<&str> = hosts.iter().map(|host| host.name()).collect();
    wait_eq(&format!("the hosts where {unit} has run"), expected, || {
        let runs = runs(cluster).remove(unit).unwrap_or_default();
        runs.into_iter().map(|run| run.host).collect::<Vec<_>>()
    });
}

/// Exactly `count` units have written heartbeats, and no two runs of one have overlapped.
#[track_caller]
pub fn never_twice(cluster: &Cluster, count: usize) {
    wait_eq("the number of units with heartbeats", count, || {
        runs(cluster).len()
    });
    // An old copy that is still alive shows itself only with its next heartbeat.
    sleep(Duration::from_millis(500));
    for runs in runs(cluster).values() {
        for (old, new) in runs.iter().zip(&runs[1..]) {
            assert!(old.last <= new.first, "two at once:\n{old:?}\n{new:?}");
        }
    }
}
