//! Whether the store is whole, and whether its records can be believed.

use super::own_cluster::{FULL_ADVICE, MEMBER_ADVICE, OwnCluster};
use super::problem::Finding;
use super::records::Records;
use fleet_model::store_health::StoreHealth;
use fleet_model::why::{Problem, ProblemKind as Kind};

/// What the agent that was asked knows besides the records. The default has no doubts.
#[derive(Clone, Debug, Default)]
pub struct Observer {
    pub store_name: String,
    pub store: StoreHealth,
    /// It has just started, so the records may show what was true before.
    pub is_starting: bool,
    /// Why its own machine is not present, if it is not.
    pub apart: Option<String>,
    /// Why it cannot reach systemd. The records show that only once it has lasted.
    pub systemd_trouble: Option<String>,
    /// Set if `fleetd init` made the cluster.
    pub own_cluster: Option<OwnCluster>,
}

pub fn problems(records: &Records, observer: &Observer) -> Vec<Problem> {
    let mut problems: Vec<Problem> = (findings(records, observer).into_iter())
        .map(Finding::of_cluster)
        .collect();
    problems.extend(records.unreadable.iter().map(|(key, record)| {
        let what = format!(
            "the record {key} cannot be read ({}), and is set aside",
            record.error
        );
        let advice = "upgrade fleet-node here if a newer release wrote it; otherwise restore or \
                      delete that key, which in etcd is below etcd_key_prefix";
        Problem {
            unit: record.unit.clone(),
            machine: record.machine.as_ref().map(|id| records.named(id)),
            ..Finding::new(Kind::Unreadable, what, advice).of_cluster()
        }
    }));
    problems
}

fn findings(records: &Records, observer: &Observer) -> Vec<Finding> {
    const CHECK_ETCD: &str = "see `etcdctl endpoint status --cluster`";
    let if_own = |advice| observer.own_cluster.as_ref().map(|_| advice);
    let mut found = Vec::new();
    let mut add = |kind, what: String, advice: &str| found.push(Finding::new(kind, what, advice));
    if let Some(full) = &observer.store.full {
        let what = "the store is full and takes no writes, so nothing can change or fail over, \
                    and the states of units may be out of date";
        add(
            Kind::Store,
            what.into(),
            if_own(FULL_ADVICE).unwrap_or(full),
        );
    }
    if let Some(refusal) = &observer.store.refusal {
        let what = "the store turns this agent's writes away, so the states of units may be out \
                    of date";
        add(Kind::Store, what.into(), refusal);
    }
    for member in &observer.store.members {
        if let Some(trouble) = &member.trouble {
            add(
                Kind::Store,
                format!("etcd member {} does not serve: {trouble}", member.name),
                if_own(MEMBER_ADVICE).unwrap_or(
                    "see etcd's journal and the disk on that member's machine; if it is gone for \
                     good, run `etcdctl member remove` and add another",
                ),
            );
        }
    }
    for unknown in &observer.store.unknown {
        let what = format!("the store's condition is not fully known: {unknown}");
        add(Kind::Unknown, what, CHECK_ETCD);
    }
    if let Some(why) = &observer.apart {
        let what = format!("the agent that was asked is not part of the cluster: {why}");
        add(
            Kind::Unknown,
            what,
            "see `journalctl -u fleet` on its machine",
        );
    }
    if let Some(why) = &observer.systemd_trouble {
        let what = format!("the agent that was asked cannot reach systemd: {why}");
        add(
            Kind::Unknown,
            what,
            "see `journalctl -u fleet` on its machine",
        );
    }
    if observer.is_starting {
        let what = "the agent that was asked has just started, and has yet to report on its units";
        add(
            Kind::Starting,
            what.into(),
            "ask again; if it lasts, see `journalctl -u fleet`",
        );
    }
    for key in &records.unfinished {
        let what = format!("a large command is accepted, and only partly written ({key})");
        add(
            Kind::Starting,
            what,
            "ask again; if it lasts, see `journalctl -u fleet` on the engine's machine",
        );
    }
    found
}

/// What is worth knowing, and does no harm yet.
pub fn notes(observer: &Observer) -> Vec<String> {
    // The members usually share a version, and then one note does for all.
    let mut faults: Vec<(&String, Vec<&str>)> = Vec::new();
    for member in &observer.store.members {
        let Some(fault) = &member.unsafe_version else {
            continue;
        };
        match faults.iter_mut().find(|(known, _)| *known == fault) {
            Some((_, names)) => names.push(&member.name),
            None => faults.push((fault, vec![&member.name])),
        }
    }
    let note = |(fault, names): (_, Vec<&str>)| format!("{fault} (on {})", names.join(", "));
    faults.into_iter().map(note).collect()
}
