//! The agent's loop for a cluster of its own. On every machine it follows the store's members and
//! renews the certificate. On one with a seat it runs the member, and may be the
//! [`Coordinator`].
//!
//! Each pass starts from what the store and the disk have, so a crash at any point loses nothing.

use super::authority::Authority;
use super::coordinator::Coordinator;
use super::etcd_unit::{self, Member};
use super::files::Enrolled;
use super::{client, etcd, identity, now, records, remove, restored};
use crate::inbox::{self, Inbox, Mailbox};
use crate::log::{self, Topic};
use crate::schema::{CLUSTER, MACHINES, REVOKED, SEATS};
use crate::shared::Shared;
use crate::store::{Notice, Range, Store, Txn, Watch};
use anyhow::{Result, bail, ensure};
use fleet_model::cluster::Seats;
use fleet_planner::Time;
use fleet_planner::cluster::Roster;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

/// The time of day may jump, and renewal goes by it.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// Between looks for a later store, while a machine with a seat is absent.
const LOOK_EVERY: Duration = Duration::from_secs(15);
const MOST_ASKED: usize = 32;
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LAST_RETRY: Duration = Duration::from_secs(5);

pub struct Steward {
    shared: Arc<Shared>,
    enrolled: Enrolled,
    mailbox: Mailbox<Wake>,
    inbox: Inbox<Wake>,
    watches: Vec<Watch>,
    /// Whether the watches are those of a machine with a seat.
    watching_all: bool,
    /// The member that this agent has started. One that an operator stops afterwards stays so.
    started: Option<u64>,
    /// The serial numbers that this agent has put in etcd's list.
    revoked: Option<Vec<String>>,
    /// When to look for a later store again. `None` until a machine with a vote is absent.
    look_at: Option<Time>,
    has_looked: bool,
    coordinator: Coordinator,
}

#[derive(PartialEq)]
enum Wake {
    Change,
    Gap,
}

impl Steward {
    pub fn new(shared: Arc<Shared>, enrolled: Enrolled) -> Self {
        let (mailbox, inbox) = inbox::channel();
        Self {
            shared,
            enrolled,
            mailbox,
            inbox,
            watches: Vec::new(),
            watching_all: false,
            started: None,
            revoked: None,
            look_at: None,
            has_looked: false,
            coordinator: Coordinator::default(),
        }
    }

    pub fn run(mut self) {
        // The store may need this member, as after the package was removed and installed again.
        self.started = etcd_unit::member().filter(|_| etcd_unit::start().is_ok());
        let mut retry = None::<Duration>;
        loop {
            let offline = identity::renew_without_store(&mut self.enrolled);
            let offline = offline.and(match retry == Some(LAST_RETRY) {
                true => self.look_for_later_store(self.enrolled.members.clone()),
                false => Ok(()),
            });
            let pause = match self.pass().and_then(|pause| offline.map(|()| pause)) {
                Ok(pause) => {
                    retry = None;
                    pause
                }
                Err(error) => {
                    let pause = retry.map_or(FIRST_RETRY, |it| (it * 2).min(LAST_RETRY));
                    // Most trouble passes with an election, and is not worth a warning.
                    if retry.replace(pause) != Some(pause) && pause == LAST_RETRY {
                        let message = format!("cannot look after the cluster: {error:#}");
                        log::warning(Topic::Store, message).send();
                    }
                    pause
                }
            };
            if (self.inbox.wait(Some(inbox::now() + pause))).contains(&Wake::Gap) {
                self.watches.clear();
            }
        }
    }

    /// Returns how long nothing needs doing, unless the store changes.
    fn pass(&mut self) -> Result<Duration> {
        let shared = self.shared.clone();
        let store = &*shared.store;
        self.watch(store, self.watching_all)?;
        let (seats, _) = records::seats(store)?;
        let is_seated = seats.of(&shared.id).is_some();
        if is_seated != self.watching_all {
            self.watch(store, is_seated)?;
            return Ok(Duration::ZERO);
        }
        self.stay_enrolled(store)?;
        // None of these may keep the others from their work.
        let followed = self.follow(store, &seats);
        let renewed = match now() >= identity::renewal_due(&self.enrolled) {
            true => identity::renew(store, &mut self.enrolled),
            false => Ok(()),
        };
        let coordinated = match is_seated {
            true => self.coordinator.pass(&shared, &self.enrolled),
            false => Ok(LONGEST_SLEEP),
        };
        if seats.of(&shared.id).is_some_and(|it| it.voter) && self.is_superseded(store, &seats)? {
            return Ok(Duration::ZERO);
        }
        let pause = followed.and(renewed).and(coordinated)?;
        let renewal = identity::renewal_due(&self.enrolled).saturating_sub(now());
        let look = self.look_at.map(|at| at.saturating_sub(inbox::now()));
        let pause = pause.min(look.filter(|it| !it.is_zero()).unwrap_or(pause));
        Ok(pause.min(LONGEST_SLEEP).min(Duration::from_secs(renewal)))
    }

    /// Members that were off during a restore can form the old store again, and that works as well
    /// as the new one. The machines that it misses are the ones that would know.
    fn is_superseded(&mut self, store: &dyn Store, seats: &Seats) -> Result<bool> {
        let seated = records::seated(store, seats)?;
        let all_here = seated.machines.keys().all(|id| seated.present.contains(id));
        if self.has_looked && all_here {
            self.look_at = None;
            return Ok(false);
        }
        if self.look_at.is_some_and(|at| inbox::now() < at) {
            return Ok(false);
        }
        // Presences outlast an outage, so at first any machine may be absent.
        let Roster {
            machines, present, ..
        } = records::roster(store)?;
        let mut others = Vec::from_iter(machines.iter());
        others.retain(|(id, _)| !self.has_looked || !present.contains(*id));
        others.sort_by_key(|(id, _)| (seats.of(id).is_none(), present.contains(*id)));
        let addresses = others.iter().take(MOST_ASKED).map(|(_, it)| it.address);
        let generation = self.enrolled.generation;
        self.look_for_later_store(addresses.collect())?;
        self.has_looked = true;
        self.look_at = Some(inbox::now() + LOOK_EVERY);
        Ok(self.enrolled.generation > generation)
    }

    fn look_for_later_store(&mut self, mut addresses: Vec<IpAddr>) -> Result<()> {
        addresses.retain(|it| *it != self.enrolled.address);
        let (etcd, servers) = (
            etcd(&*self.shared.store)?,
            addresses.into_iter().map(client::server),
        );
        let later = restored::look(&etcd.runtime(), &self.enrolled, servers.collect())?;
        let Some(later) = later.filter(|_| !etcd_unit::is_being_replaced()) else {
            return Ok(());
        };
        // Its data stays, as it may be newer than the backup.
        etcd_unit::stop()?;
        (self.enrolled.generation, self.enrolled.members) = (later.generation, later.members);
        etcd.set_endpoints(self.enrolled.etcd().endpoints);
        let message = format!("the store was restored, and is now {}", etcd.describe());
        log::warning(Topic::Store, message).send();
        self.enrolled.save()
    }

    fn watch(&mut self, store: &dyn Store, all: bool) -> Result<()> {
        if !self.watches.is_empty() && all == self.watching_all {
            return Ok(());
        }
        let prefixes = match all {
            true => [CLUSTER.into(), MACHINES.into()],
            false => [SEATS.into(), records::enrolment_key(&self.shared.id)],
        };
        let watch = |prefix: &String| {
            let mailbox = self.mailbox.clone();
            let sink = move |notice| match notice {
                Notice::Changes(_) => mailbox.send(Wake::Change),
                Notice::Gap => mailbox.send(Wake::Gap),
            };
            store.watch(prefix, Box::new(sink))
        };
        self.watches = prefixes.iter().map(watch).collect::<Result<_, _>>()?;
        self.watching_all = all;
        Ok(())
    }

    /// A restored store lacks the machines that joined after its backup, and the later certificates.
    fn stay_enrolled(&self, store: &dyn Store) -> Result<()> {
        let (id, certificate) = (&self.shared.id, &self.enrolled.certificate);
        let (record, unchanged) = records::enrolment(store, id)?;
        let record = match record {
            Some(mut record) => {
                let mut serials = record.certificates.iter().map(|it| &it.serial);
                let is_spare = certificate.serial == record.spare_serial;
                if is_spare || serials.any(|it| *it == certificate.serial) {
                    return Ok(());
                }
                record.spare_serial.clone_from(&self.enrolled.spare_serial);
                record.add(certificate.clone());
                record
            }
            None => {
                let serials = [&certificate.serial, &self.enrolled.spare_serial];
                let keys = serials.map(|it| Range::Key(format!("{REVOKED}{it}")));
                if !store.read(&keys)?.entries.is_empty() {
                    // A restored store may not have known the certificate that is in use.
                    remove::revoke(store, certificate)?;
                    // etcd looks at a certificate only when a connection is made.
                    etcd(store)?.hang_up();
                    bail!("this machine was removed from the cluster");
                }
                identity::enrolment(&self.enrolled)?
            }
        };
        let txn = Txn {
            guards: vec![unchanged],
            ops: vec![records::put(&records::enrolment_key(id), &record)],
        };
        Ok(store.commit(&txn).map(drop)?)
    }

    /// Uses the members that the store lists, and runs this machine's if it is one of them.
    fn follow(&mut self, store: &dyn Store, seats: &Seats) -> Result<()> {
        ensure!(
            seats.generation >= self.enrolled.generation,
            "{} is a store from before the last restore",
            store.describe()
        );
        let next = Enrolled {
            generation: seats.generation,
            members: seats.voters().map(|seat| seat.address).collect(),
            ..self.enrolled.clone()
        };
        etcd(store)?.set_endpoints(next.etcd().endpoints);
        ensure!(
            !etcd_unit::is_being_replaced(),
            "`fleetd init` or `restore` was interrupted on this machine; run it again"
        );
        let wanted = seats.of(&self.shared.id).map(|seat| seat.member);
        if wanted != etcd_unit::member() {
            self.change_member(store, wanted, next.generation > self.enrolled.generation)?;
        }
        if next != self.enrolled {
            next.save()?;
            self.enrolled = next;
        }
        if wanted.is_some() && wanted == etcd_unit::member() {
            self.provide(store)?;
            if self.started != wanted {
                etcd_unit::start()?;
                self.started = wanted;
            }
        }
        Ok(())
    }

    /// etcd's own list decides, since the copy in the store may lag.
    fn change_member(
        &mut self,
        store: &dyn Store,
        wanted: Option<u64>,
        restored: bool,
    ) -> Result<()> {
        let members = etcd(store)?.members()?;
        let is_member = |id: &u64| members.iter().any(|it| it.member == *id);
        if let Some(old) = etcd_unit::member() {
            if is_member(&old) {
                return Ok(());
            }
            // After a restore, its data may be newer than the backup.
            match restored {
                true => etcd_unit::stop()?,
                false => etcd_unit::erase()?,
            }
            log::info(Topic::Store, "gave up this machine's seat in the store").send();
        }
        self.revoked = None;
        if let Some(id) = wanted.filter(is_member) {
            self.provide(store)?;
            Member::new(self.enrolled.address, Some(id), &members)?.configure()?;
            log::info(Topic::Store, "taking a seat in the store").send();
        }
        Ok(())
    }

    fn provide(&mut self, store: &dyn Store) -> Result<()> {
        let revoked = records::revoked(store)?;
        if self.revoked.as_ref() != Some(&revoked) {
            etcd_unit::provide(&Authority::read(store)?, &revoked)?;
            self.revoked = Some(revoked);
        }
        Ok(())
    }
}
