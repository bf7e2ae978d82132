//! What the machine writes to the store. Every write is conditional on its presence, and raises
//! its receipt.

use super::{Broken, Member, Session};
use crate::log::{self, Topic};
use crate::schema::{Key, Receipt, encode};
use crate::store::{self, Guard, Op, Outcome, Txn};
use fleet_model::{Hold, Status, UnitName};
use fleet_planner::trust::Trust;

/// A generous bound on a status, whose reason may quote a path or an error.
const STATUS_BYTES: usize = 8 * 1024;

impl Member {
    /// Writes whatever the store does not yet show.
    pub(super) fn publish(&mut self, session: &mut Session) -> Result<(), Broken> {
        if session.presence != self.machine {
            let key = Key::Machine(self.shared.id.clone()).to_string();
            let guards = vec![Guard::Leased(key.clone(), session.lease)];
            self.commit(&Txn {
                guards,
                ops: vec![Op::PutLeased(key, encode(&self.machine), session.lease)],
            })?;
            session.presence = self.machine.clone();
        }
        if !session.is_followed() {
            return Ok(());
        }
        let limits = self.shared.store.limits();
        let per_write = ((limits.ops - 1) / 2)
            .min(limits.bytes / STATUS_BYTES)
            .max(1);
        for news in self.news(session).chunks(per_write) {
            self.publish_news(session, news)?;
        }
        if session
            .receipt
            .is_none_or(|receipt| receipt.fence_grace_ms != self.fence_grace_ms())
        {
            self.write(session, 0, Txn::default())?;
        }
        let adopted = self
            .account
            .as_ref()
            .is_some_and(|account| account.at_rest && account.sequence >= session.first_sequence);
        if adopted
            && session.trust == Some(Trust::Adopt)
            && let Some((_, revision)) = session.hold.take()
        {
            let key = Key::Hold(self.shared.id.clone());
            let txn = Txn {
                guards: vec![Guard::WrittenAt(key.to_string(), revision)],
                ops: vec![key.delete()],
            };
            self.write(session, 0, txn)?;
        }
        Ok(())
    }

    /// Statuses that have changed, and with `None` assignments to give back.
    fn news(&self, session: &Session) -> Vec<(UnitName, Option<Status>)> {
        let Some(account) = self
            .account
            .as_ref()
            .filter(|account| account.sequence >= session.first_sequence)
        else {
            return Vec::new();
        };
        let news = session.assignments.iter().filter_map(|(name, (_, since))| {
            if account.report.released.contains(name) {
                // An account of earlier orders says nothing about this assignment.
                return (account.sequence >= *since).then(|| (name.clone(), None));
            }
            let status = account.report.units.get(name)?;
            (session.published.get(name).map(Box::as_ref) != Some(status))
                .then(|| (name.clone(), Some(status.clone())))
        });
        news.collect()
    }

    fn publish_news(
        &mut self,
        session: &mut Session,
        news: &[(UnitName, Option<Status>)],
    ) -> Result<(), Broken> {
        let id = &self.shared.id;
        let mut txn = Txn::default();
        for (name, status) in news {
            let key = Key::Status(name.clone(), id.clone());
            match status {
                Some(status) => txn.ops.push(key.put(status)),
                None => txn.ops.extend([
                    key.delete(),
                    Key::Assignment(id.clone(), name.clone()).delete(),
                ]),
            }
        }
        self.write(session, 0, txn)?;
        for (name, status) in news {
            if let Some(status) = status {
                session
                    .published
                    .insert(name.clone(), Box::new(status.clone()));
            } else if let Some((order, _)) = session.assignments.remove(name) {
                session.published.remove(name);
                match order.withdrawn {
                    Some(cause) => {
                        log::info(Topic::Unit, format_args!("removed {name}, because {cause}"))
                    }
                    None => log::info(
                        Topic::Unit,
                        format_args!("handed {name} over: the machine is shutting down"),
                    ),
                }
                .unit(name)
                .send();
            }
        }
        Ok(())
    }

    pub(super) fn publish_hold(&mut self, session: &mut Session, hold: Hold) -> Result<(), Broken> {
        // First on disk: once the store has a receipt from this machine, nothing else shows that
        // it is not to be trusted.
        self.memory.now.membership.hold = Some(hold.cause);
        self.memory
            .save()
            .map_err(|error| store::Error::Full(format!("cannot note a hold: {error}")))?;
        let key = Key::Hold(self.shared.id.clone());
        let written_at = session.hold.as_ref().map_or(0, |(_, revision)| *revision);
        let txn = Txn {
            guards: vec![Guard::WrittenAt(key.to_string(), written_at)],
            ops: vec![key.put(&hold)],
        };
        self.write(session, hold.receipt, txn)?;
        self.remember(session);
        self.save();
        Ok(())
    }

    fn write(
        &mut self,
        session: &mut Session,
        least_receipt: u64,
        mut txn: Txn,
    ) -> Result<(), Broken> {
        let id = &self.shared.id;
        let key = Key::Receipt(id.clone());
        let receipt = Receipt {
            number: least_receipt.max(session.receipt.unwrap_or_default().number + 1),
            fence_grace_ms: self.fence_grace_ms(),
        };
        txn.guards.push(Guard::Leased(
            Key::Machine(id.clone()).to_string(),
            session.lease,
        ));
        // A store that was restored behind an unbroken connection fails this.
        txn.guards.push(match &session.receipt {
            Some(last) => Guard::Holds(key.to_string(), encode(last)),
            None => Guard::WrittenAt(key.to_string(), 0),
        });
        txn.ops.push(key.put(&receipt));
        self.commit(&txn)?;
        session.receipt = Some(receipt);
        if self.memory.now.membership.cluster.as_ref() == Some(&session.cluster) {
            self.memory.now.membership.receipt = receipt.number;
        }
        Ok(())
    }

    fn commit(&mut self, txn: &Txn) -> Result<(), Broken> {
        match self.shared.store.commit(txn)? {
            Outcome::Committed(_) => Ok(()),
            Outcome::Conflict => Err(Broken::Stale),
        }
    }

    fn fence_grace_ms(&self) -> u64 {
        u64::try_from(self.shared.config().fence_grace.as_millis()).unwrap_or(u64::MAX)
    }
}
