//! What the machine writes to the store. Every write is conditional on its presence, and all but
//! the presence itself raise its receipt.

use super::session::Known;
use super::{Action, Broken, Member, Session};
use crate::schema::{Key, Receipt, encode};
use crate::store::{Guard, Op, Outcome, Revision, Txn};
use fleet_model::readiness::Readiness;
use fleet_model::serving::Endpoint;
use fleet_model::{Parting, Progress, Reason, Status, UnitName};
use fleet_planner::converge::Report;
use fleet_planner::trust::Trust;
use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};

/// A generous bound on a status, whose reason may quote a path or an error.
const STATUS_BYTES: usize = 8 * 1024;

enum News {
    Status(Box<Status>),
    /// The same, and the copy's endpoint changes with it.
    Serving(Box<Status>, Option<Endpoint>),
    /// The assignment that was written at this revision is given back.
    Released(Revision, Option<Parting>),
}

impl News {
    /// How many operations it takes.
    fn ops(&self) -> usize {
        match self {
            Self::Status(_) => 1,
            Self::Serving(..) => 2,
            Self::Released(..) => 4,
        }
    }
}

impl Member {
    /// Writes whatever the store does not yet show.
    pub(super) async fn publish(&mut self, session: &mut Session) -> Result<(), Broken> {
        self.publish_presence(session).await?;
        if !session.is_followed() {
            return Ok(());
        }
        self.publish_runs(session).await?;
        let limits = self.port.store().limits;
        let per_write = ((limits.ops - 1) / 2)
            .min(limits.bytes / STATUS_BYTES)
            .max(1);
        let mut news = self.news(session).into_iter().peekable();
        while news.peek().is_some() {
            // The receipt takes one.
            let (mut some, mut ops) = (Vec::new(), 1);
            while some.len() < per_write
                && let Some(next) =
                    news.next_if(|it| some.is_empty() || ops + it.1.ops() <= limits.ops)
            {
                ops += next.1.ops();
                some.push(next);
            }
            self.publish_news(session, some).await?;
        }
        self.machine.unreported &= self.answer(session).is_none();
        self.publish_presence(session).await?;
        let grace = session.receipt.map(|(receipt, _)| receipt.fence_grace_ms);
        if grace != Some(self.fence_grace_ms()) {
            self.write(session, 0, Txn::default()).await?;
        }
        if self.answer(session).is_some_and(|report| report.at_rest)
            && session.trust == Some(Trust::Adopt)
            && let Some((_, revision)) = session.hold
        {
            let key = Key::Hold(self.id.clone());
            let txn = Txn {
                guards: vec![Guard::WrittenAt(key.to_string(), revision)],
                ops: vec![key.delete()],
            };
            self.write(session, 0, txn).await?;
            session.hold = None;
        }
        Ok(())
    }

    async fn publish_presence(&self, session: &mut Session) -> Result<(), Broken> {
        if session.presence.as_ref() != Some(&self.machine) {
            let key = Key::Machine(self.id.clone()).to_string();
            let guards = vec![self.present(session)];
            let ops = vec![Op::PutLeased(key, encode(&self.machine), session.lease)];
            session.presence_at = self.commit(Txn { guards, ops }).await?;
            session.presence = Some(self.machine.clone());
        }
        Ok(())
    }

    fn news(&self, session: &Session) -> Vec<(UnitName, News)> {
        let Some(answer) = self.answer(session) else {
            return Vec::new();
        };
        let news = session.assignments.iter().filter_map(|(name, known)| {
            let published = session.published.get(name).map(Box::as_ref);
            let news = if answer.report.released.contains(name) {
                // A report on earlier assignments says nothing about this one.
                (answer.sequence >= known.sequence).then(|| {
                    let last = answer.report.parting.get(name);
                    let ran = published.and_then(|status| status.last_run);
                    let parting = Parting::of(name, &self.id, &known.assignment, last, ran);
                    News::Released(known.revision, parting)
                })
            } else {
                let status = &*self.status(name, &answer.report)?;
                let listed = session.listed.get(name);
                let endpoint = self.endpoint(name, known, &answer.report, listed);
                match endpoint.as_ref().map(Some) == listed.map(Option::as_ref) {
                    true => {
                        (published != Some(status)).then(|| News::Status(status.clone().into()))
                    }
                    false => Some(News::Serving(status.clone().into(), endpoint)),
                }
            };
            Some((name.clone(), news?))
        });
        news.collect()
    }

    fn address(&self) -> Option<IpAddr> {
        match self.alone {
            true => Some(Ipv4Addr::LOCALHOST.into()),
            false => self.machine.ip.parse().ok(),
        }
    }

    /// A copy that cannot be listed serves nobody, and the node does not know the address.
    fn status<'a>(&self, name: &UnitName, report: &'a Report) -> Option<Cow<'a, Status>> {
        let mut status = Cow::Borrowed(report.units.get(name)?);
        if report.serving.contains_key(name) && self.address().is_none() {
            let status = status.to_mut();
            status.progress = Progress::Blocked(Reason::NoAddress);
            status.readiness = Some(Readiness::Unhealthy(Reason::NoAddress));
        }
        Some(status)
    }

    /// Where the copy is to be listed. One of which the machine knows nothing stays as it is.
    fn endpoint(
        &self,
        name: &UnitName,
        known: &Known,
        report: &Report,
        listed: Option<&Option<Endpoint>>,
    ) -> Option<Endpoint> {
        if known.serving.ports.is_empty() {
            return None;
        }
        if report.units.get(name)?.readiness == Some(Readiness::Unknown) {
            return listed?.clone();
        }
        let address = self.address()?;
        let ports = report.serving.get(name)?.clone();
        Some(Endpoint { address, ports })
    }

    async fn publish_news(
        &mut self,
        session: &mut Session,
        news: Vec<(UnitName, News)>,
    ) -> Result<(), Broken> {
        let (mut txn, mut listing) = (Txn::default(), Vec::new());
        for (name, news) in &news {
            let status = Key::Status(name.clone(), self.id.clone());
            let endpoint = Key::Endpoint(name.clone(), self.id.clone());
            match news {
                News::Status(news) => txn.ops.push(status.put(news)),
                News::Serving(news, Some(it)) => {
                    txn.ops.extend([status.put(news), endpoint.put(it)]);
                    listing.push(name);
                }
                News::Serving(news, None) => txn.ops.extend([status.put(news), endpoint.delete()]),
                News::Released(revision, parting) => {
                    // The leader may just have tied the unit to this machine.
                    let assignment = Key::Assignment(self.id.clone(), name.clone());
                    txn.guards
                        .push(Guard::WrittenAt(assignment.to_string(), *revision));
                    let key = Key::Parting(name.clone());
                    txn.ops
                        .push(parting.as_ref().map_or(key.delete(), |it| key.put(it)));
                    txn.ops.extend([status.delete(), assignment.delete()]);
                    (txn.ops).extend(session.listed.contains_key(name).then(|| endpoint.delete()));
                }
            }
        }
        if !listing.is_empty() {
            let names = session.listed.keys().chain(listing).cloned();
            self.port.act(Action::Listed(names.collect()));
        }
        self.write(session, 0, txn).await?;
        let mut has_unlisted = false;
        for (name, news) in news {
            match news {
                News::Status(status) => drop(session.published.insert(name, status)),
                News::Serving(status, endpoint) => {
                    match endpoint {
                        Some(_) => drop(session.listed.insert(name.clone(), endpoint)),
                        None => has_unlisted |= session.listed.remove(&name).is_some(),
                    }
                    session.published.insert(name, status);
                }
                News::Released(..) => {
                    has_unlisted |= session.listed.remove(&name).is_some();
                    session.published.remove(&name);
                    if let Some(known) = session.assignments.remove(&name) {
                        (self.port).act(Action::Released(name, known.assignment.withdrawn));
                    }
                }
            }
        }
        if has_unlisted {
            (self.port).act(Action::Listed(session.listed.keys().cloned().collect()));
        }
        Ok(())
    }

    pub(super) async fn write(
        &mut self,
        session: &mut Session,
        least_receipt: u64,
        mut txn: Txn,
    ) -> Result<(), Broken> {
        let key = Key::Receipt(self.id.clone());
        let receipt = Receipt {
            number: least_receipt.max(session.receipt_number() + 1),
            fence_grace_ms: self.fence_grace_ms(),
            on_hold: self.memory.now.membership.hold.is_some(),
        };
        txn.guards.push(self.present(session));
        // This fails a write that was delayed past a later one, and a write to a store that was
        // restored behind an unbroken connection.
        let written_at = session.receipt.map_or(0, |(_, revision)| revision);
        txn.guards
            .push(Guard::WrittenAt(key.to_string(), written_at));
        txn.ops.push(key.put(&receipt));
        session.receipt = Some((receipt, self.commit(txn).await?));
        if self.memory.now.membership.cluster.as_ref() == Some(&session.cluster) {
            self.remember_receipt(session);
        }
        Ok(())
    }

    fn present(&self, session: &Session) -> Guard {
        Guard::Leased(Key::Machine(self.id.clone()).to_string(), session.lease)
    }

    async fn commit(&self, txn: Txn) -> Result<Revision, Broken> {
        match self.port.commit(txn).await? {
            Outcome::Committed(revision) => Ok(revision),
            Outcome::Conflict => Err(Broken::Stale),
        }
    }

    fn fence_grace_ms(&self) -> u64 {
        u64::try_from(self.fence_grace.as_millis()).unwrap_or(u64::MAX)
    }
}
