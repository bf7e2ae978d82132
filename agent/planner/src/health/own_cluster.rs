//! What is amiss with the seats and the certificates of a cluster that looks after its own etcd.

use super::problem::Finding;
use crate::cluster::seats::{FULL, Step, next_step};
use crate::cluster::{Roster, date};
use fleet_model::MachineId;
use fleet_model::cluster::{Enrolment, Seats};
use fleet_model::why::{NamedMachine, Problem, ProblemKind as Kind};

#[derive(Clone, Debug, Default)]
pub struct OwnCluster {
    pub roster: Roster,
    pub seats: Seats,
    /// Seconds since the epoch.
    pub now: u64,
}

pub const MEMBER_ADVICE: &str = "see `journalctl -u fleet-etcd` and the disk on that machine; if it \
    is gone for good, run `fleetctl forget-machine` with its name, and another machine takes the seat";
pub const FULL_ADVICE: &str = "the agents compact and defragment it within five minutes; if it \
    stays full, destroy units, or raise ETCD_QUOTA_BACKEND_BYTES with `systemctl edit fleet-etcd` on \
    each member";

impl OwnCluster {
    pub(super) fn problems(&self) -> Vec<Problem> {
        let unreadable = self.roster.unreadable.values().map(|why| {
            Finding::new(
                Kind::Unreadable,
                why,
                "that machine keeps its seat meanwhile",
            )
            .of_cluster()
        });
        let machines = self.roster.machines.iter();
        let certificates = machines.filter_map(|(id, machine)| {
            Some(Problem {
                machine: Some(NamedMachine {
                    id: id.clone(),
                    hostname: machine.hostname.clone(),
                }),
                ..self.certificate(id, machine)?.of_cluster()
            })
        });
        let change = self.change_of_seats().map(Finding::of_cluster);
        unreadable.chain(certificates).chain(change).collect()
    }

    fn certificate(&self, id: &MachineId, machine: &Enrolment) -> Option<Finding> {
        let latest = (machine.certificates.last()).filter(|it| self.now >= it.renewal_overdue())?;
        let (label, expiry) = (self.roster.label(id), date(latest.expires_at));
        let forget = format!("if it is gone for good, run `fleetctl forget-machine {id}`");
        let (what, advice) = if self.now > latest.expires_at {
            let advice = format!("paste a new line of `fleetctl token` there; {forget}");
            ("expired", advice)
        } else if self.roster.present.contains(id) {
            let advice = "see `journalctl -u fleet` and the clock there".to_owned();
            ("is not being renewed, and expires", advice)
        } else {
            let advice = format!("start the machine before then; {forget}");
            ("cannot be renewed while it is absent, and expires", advice)
        };
        let what = format!("the certificate of machine {label} {what} at {expiry}");
        Some(Finding::new(Kind::Certificate, what, advice))
    }

    fn change_of_seats(&self) -> Option<Finding> {
        let (change, id) = match next_step(&self.seats.seats, &self.roster, &Default::default())? {
            Step::AddLearner(id, _) => ("get", id),
            Step::Promote(seat) => ("get", seat.machine?),
            Step::Remove(seat) => ("give up", seat.machine?),
        };
        let label = self.roster.label(&id);
        let what = format!("machine {label} has yet to {change} a seat in the store");
        let advice = "that takes seconds; if it lasts, see `journalctl -u fleet -u fleet-etcd` there, and \
                      on the machines that have a seat";
        Some(Finding::new(Kind::Starting, what, advice))
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let voters = self.seats.voters().filter_map(|it| it.machine.as_ref());
        let voters = Vec::from_iter(voters.map(|id| self.roster.label(id)));
        let thin = (self.seats.voters().count() < FULL && self.change_of_seats().is_none()).then(|| {
            format!(
                "the store runs only on {}, and nothing can change while {} is down; it gets three \
                 members once three machines have joined without --no-store",
                voters.join(" and "),
                if voters.len() == 1 { "that" } else { "either" }
            )
        });
        let absent = (self.roster.machines.keys()).filter(|id| !self.roster.present.contains(*id));
        let absent = Vec::from_iter(absent.map(|id| self.roster.label(id)));
        let absent = (!absent.is_empty()).then(|| {
            format!(
                "absent, and free to come back until `fleetctl forget-machine`: {}",
                absent.join(", ")
            )
        });
        let leaving = self.roster.machines.iter().filter(|(_, it)| it.leaving);
        let leaving = leaving.map(|(id, _)| {
            format!(
                "machine {} has begun to leave, and gets no seat; if that was interrupted, run \
                 `fleetd leave` there again, or a line of `fleetctl token` and `fleetctl undrain` to keep it",
                self.roster.label(id)
            )
        });
        thin.into_iter().chain(absent).chain(leaving).collect()
    }
}
