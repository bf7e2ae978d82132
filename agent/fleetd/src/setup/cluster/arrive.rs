//! What follows once the machine is in a cluster: the agent starts there, and the store settles.

use super::pending::enable_units;
use super::session::{Session, follow_seats, wait};
use crate::cluster::files::Enrolled;
use crate::cluster::{etcd_unit, records};
use crate::schema::Key;
use crate::setup::{property, say};
use crate::store::{Etcd, Store};
use crate::system::{SERVICE, systemctl};
use anyhow::{Context, Result, ensure};
use fleet_model::{Hold, HoldStage, Machine};
use fleet_planner::cluster::seats::next_step;
use fleet_protocol::seat;
use fleet_protocol::view::{View, at};
use std::time::Duration;

const AGENT_TIME: Duration = Duration::from_secs(30);
/// For two members to be added, with etcd's own pause of 5 s between them.
const USUAL_SEATING_TIME: Duration = Duration::from_secs(15);
const SEATING_TIME: Duration = Duration::from_secs(45);

/// Opens a store that this machine has founded.
pub fn open_store() -> Result<()> {
    systemctl(&["restart", etcd_unit::UNIT]).map(drop)
}

pub fn restart_agent() -> Result<()> {
    enable_units()?;
    systemctl(&["restart", SERVICE]).map(drop)
}

pub struct Arrival<'a> {
    session: &'a Session,
    enrolled: &'a Enrolled,
    pub store: Etcd,
}

impl<'a> Arrival<'a> {
    pub fn new(session: &'a Session, enrolled: &'a Enrolled) -> Result<Self> {
        Ok(Self {
            store: session.store(&enrolled.members, enrolled.address)?,
            session,
            enrolled,
        })
    }

    /// Waits until the machine takes units, or is on hold. Says whether it is on hold.
    pub fn wait_for_agent(&self) -> Result<bool> {
        let id = &self.session.id;
        let (presence, hold) = (Key::Machine(id.clone()), Key::Hold(id.clone()));
        let waited = wait(AGENT_TIME, || {
            follow_seats(&self.store, self.enrolled.address)?;
            let ranges = [at(presence.clone()), at(hold.clone()), seat::range()];
            let view = View::from(self.store.read(&ranges)?);
            let machine: Machine = view.get(&presence)?.context("it is not present")?;
            match view.get::<Hold>(&hold)? {
                Some(hold) if hold.stage == HoldStage::Held => return Ok(true),
                hold => ensure!(
                    hold.is_none() && !machine.unreported,
                    "it has yet to report"
                ),
            }
            ensure!(seat::is_taken(&view), "no machine runs the engine");
            Ok(false)
        });
        waited.map_err(|error| {
            let status = property(SERVICE, "StatusText").unwrap_or_default();
            error.context(format!(
                "this machine is in the cluster, but takes no units yet. Its agent says {status:?}. \
                 Mend that and run this command again, or undo it with `fleetd leave --force`"
            ))
        })
    }

    /// Waits until no seat is changing, and says how the cluster stands.
    pub fn report(&self) -> Result<()> {
        let look = || -> Result<_> {
            let seats = follow_seats(&self.store, self.enrolled.address)?;
            Ok((seats, records::roster(&self.store)?))
        };
        let is_settled = || {
            let (seats, roster) = look()?;
            ensure!(next_step(&seats.seats, &roster, &Default::default()).is_none());
            Ok(())
        };
        let settled = wait(USUAL_SEATING_TIME, is_settled).or_else(|_| {
            say("Waiting for the store to take in a new member; Ctrl-C stops only the wait");
            wait(SEATING_TIME, is_settled)
        });
        let (seats, roster) = look()?;
        let voters = seats
            .voters()
            .filter_map(|seat| roster.machines.get(seat.machine.as_ref()?));
        let voters = Vec::from_iter(voters.map(|it| it.hostname.escape_debug().to_string()));
        let machines = match roster.machines.len() {
            1 => "1 machine".to_owned(),
            count => format!("{count} machines"),
        };
        say(format_args!(
            "The cluster has {machines}, and its store runs on {}",
            voters.join(", ")
        ));
        if settled.is_err() {
            say("The store has yet to take in a new member; see `fleetctl health`");
        }
        Ok(())
    }
}

pub fn explain_hold() {
    say(
        "This machine has units that the store cannot vouch for. It is on hold, and keeps them as \
         they are; `fleetctl accept-store` shows what is at stake",
    );
}
