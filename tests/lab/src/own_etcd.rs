//! The etcd that `fleetd init` runs on the hosts, and the things that go wrong with it.

use std::sync::Mutex;

use serde_json::Value;

use crate::etcd::HOLD_SYNCS;
use crate::{Host, Job, Output, lock, wait_until};

const UNIT: &str = "fleet-etcd.service";

/// A handle on the members of a cluster of its own. Each is named by its host.
pub struct OwnEtcd {
    hosts: Vec<Host>,
    /// The member whose disk is stalled, and the strace that holds its syncs back.
    stalled: Mutex<Option<(Host, Job)>>,
}

impl OwnEtcd {
    /// Waits until each of `hosts` has a vote.
    #[track_caller]
    pub fn on(hosts: &[Host]) -> Self {
        let etcd = Self {
            hosts: hosts.to_vec(),
            stalled: Mutex::new(None),
        };
        etcd.wait_whole();
        etcd
    }

    /// Waits until each member answers, and lists all of them as voters.
    #[track_caller]
    pub fn wait_whole(&self) {
        let names = Vec::from_iter(self.hosts.iter().map(Host::name)).join(" ");
        for host in &self.hosts {
            host.wait_members(&names);
        }
    }

    #[track_caller]
    pub fn leader(&self) -> &Host {
        self.leader_among(&self.working())
    }

    #[track_caller]
    pub fn follower(&self) -> &Host {
        self.all_but(self.leader())[0]
    }

    /// Kills the leader, and waits until systemd has brought it back and one of them leads.
    #[track_caller]
    pub fn kill_leader(&self) {
        let old = self.leader();
        let killed = old.invocation_id(UNIT);
        signal(old, "KILL");
        wait_until("systemd starts the member again", || {
            old.property(UNIT, "InvocationID") != killed && status(old).is_some()
        });
        self.leader();
    }

    /// Stops the leader's process until another member has taken over.
    #[track_caller]
    pub fn freeze_leader(&self) {
        let old = self.leader();
        signal(old, "STOP");
        self.leader_among(&self.all_but(old));
        signal(old, "CONT");
    }

    /// As [`Etcd::stall`](crate::Etcd::stall). The other members must be able to take a write.
    #[track_caller]
    pub fn stall(&self, member: &Host) {
        let pid = member.property(UNIT, "MainPID");
        let strace = member.spawn(format!("exec {} -p {pid}", HOLD_SYNCS.join(" ")));
        *lock(&self.stalled) = Some((member.clone(), strace));
        member.wait_for(format!(
            r"! grep -q '^TracerPid:\s0$' /proc/{pid}/task/*/status"
        ));
        wait_until("the other members take a write", || {
            let put = ["--command-timeout=1s", "put", "tenant", "value"];
            self.try_ctl(&put).ok()
        });
    }

    /// Undoes [`stall`](Self::stall), unless a power cut has.
    pub fn resume_disk(&self) {
        drop(lock(&self.stalled).take());
    }

    /// Runs etcdctl against the leader, on its host.
    #[track_caller]
    pub fn try_ctl(&self, args: &[&str]) -> Output {
        ctl(self.leader(), &args.join(" "))
    }

    /// The number that every write raises, without what the agents add to it.
    #[track_caller]
    pub fn revision(&self) -> u64 {
        let status = status(self.leader()).unwrap_or_default();
        status["header"]["revision"]
            .as_u64()
            .expect("etcd's leader reports a revision")
    }

    /// One whose disk is stalled goes on believing that it leads.
    fn working(&self) -> Vec<&Host> {
        let stalled = lock(&self.stalled).as_ref().map(|(host, _)| host.clone());
        let works = |host: &&Host| host.is_on() && Some(*host) != stalled.as_ref();
        self.hosts.iter().filter(works).collect()
    }

    fn all_but(&self, member: &Host) -> Vec<&Host> {
        let others = self.working().into_iter();
        others.filter(|host| *host != member).collect()
    }

    #[track_caller]
    fn leader_among<'a>(&self, members: &[&'a Host]) -> &'a Host {
        let leads = |status: Value| status["leader"] == status["header"]["member_id"];
        let mut leader = None;
        wait_until("etcd has a leader", || {
            leader = members.iter().find(|it| status(it).is_some_and(leads));
            leader.is_some()
        });
        leader.expect("just waited for")
    }
}

#[track_caller]
fn ctl(member: &Host, args: &str) -> Output {
    member.try_run(format!("{} {args}", member.etcdctl(member)))
}

fn status(member: &Host) -> Option<Value> {
    let answer = ctl(member, "--command-timeout=2s endpoint status -w json");
    let answer: Value = serde_json::from_str(&answer.stdout).ok()?;
    answer.get(0)?.get("Status").cloned()
}

#[track_caller]
fn signal(member: &Host, signal: &str) {
    member.run(format!(
        "systemctl kill --kill-who=main --signal={signal} {UNIT}"
    ));
}
