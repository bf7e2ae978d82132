//! When a machine's lease is renewed, and what each renewal proves.

use crate::store::{self, Lease};
use fleet_planner::Time;
use std::time::Duration;

/// With four renewals in a TTL, a stall of half a TTL costs nothing.
const RENEWALS_PER_TTL: u32 = 4;
const RETRY: Duration = Duration::from_millis(100);

/// The machine's contact with the store.
///
/// Fenced units live until [`Contact::fence_until`], which is always before the store can end the
/// lease for lack of renewals.
#[derive(Debug)]
pub struct Contact {
    ttl: Duration,
    held: Option<Held>,
}

#[derive(Debug)]
struct Held {
    lease: Lease,
    /// When the last acknowledged renewal was sent.
    renewed: Time,
    unbroken_since: Option<Time>,
    /// Renewals of this lease keep fenced units alive.
    armed: bool,
    failed_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseChange {
    /// Renew this lease from now on. It was good for a whole TTL at `asked`.
    Begin {
        lease: Lease,
        asked: Time,
    },
    /// The machine runs no fenced unit that this lease does not cover.
    Arm(Lease),
    /// The store may have been away for a moment that no renewal noticed.
    Interrupt,
    End,
}

impl Contact {
    pub fn new(ttl: Duration) -> Self {
        Self { ttl, held: None }
    }

    pub fn lease(&self) -> Option<Lease> {
        self.held.as_ref().map(|held| held.lease)
    }

    pub fn change(&mut self, change: LeaseChange, now: Time) {
        match (change, &mut self.held) {
            (LeaseChange::Begin { lease, asked }, held) => {
                *held = Some(Held {
                    lease,
                    renewed: asked,
                    unbroken_since: Some(now),
                    armed: false,
                    failed_at: None,
                });
            }
            (LeaseChange::Arm(lease), Some(held)) => held.armed |= held.lease == lease,
            (LeaseChange::Interrupt, Some(held)) => {
                held.unbroken_since = held.unbroken_since.map(|_| now);
            }
            (LeaseChange::End, held) => *held = None,
            (_, None) => {}
        }
    }

    /// The lease to renew next, and when.
    pub fn due(&self) -> Option<(Lease, Time)> {
        let held = self.held.as_ref()?;
        let regular = held.renewed + self.ttl / RENEWALS_PER_TTL;
        Some((held.lease, held.failed_at.map_or(regular, |at| at + RETRY)))
    }

    /// Takes the answer to a renewal. True if contact was broken, and is back.
    pub fn renewed(
        &mut self,
        lease: Lease,
        sent: Time,
        answer: &store::Result<()>,
        now: Time,
    ) -> bool {
        let was_broken = self.unbroken_since(now).is_none();
        let Some(held) = self.held.as_mut().filter(|held| held.lease == lease) else {
            return false;
        };
        match answer {
            Ok(()) => {
                (held.renewed, held.failed_at) = (sent, None);
                if was_broken {
                    held.unbroken_since = Some(now);
                }
                return was_broken;
            }
            Err(store::Error::LeaseEnded) => self.held = None,
            Err(_) => (held.unbroken_since, held.failed_at) = (None, Some(now)),
        }
        false
    }

    pub fn unbroken_since(&self, now: Time) -> Option<Time> {
        let held = self.held.as_ref()?;
        held.unbroken_since
            .filter(|_| now <= held.renewed + self.ttl / 2)
    }

    /// The last third of the TTL is the margin before the leader may think the machine lost.
    pub fn fence_until(&self) -> Option<Time> {
        let held = self.held.as_ref().filter(|held| held.armed)?;
        Some(held.renewed + self.ttl * 2 / 3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TTL: Duration = Duration::from_secs(12);

    fn at(seconds: u64) -> Time {
        Time::from_secs(seconds)
    }

    fn begun(lease: i64) -> Contact {
        let mut contact = Contact::new(TTL);
        let (lease, asked) = (Lease(lease), at(0));
        contact.change(LeaseChange::Begin { lease, asked }, at(1));
        contact
    }

    #[test]
    fn the_fence_counts_from_when_a_renewal_was_sent_and_only_for_an_armed_lease() {
        let mut contact = begun(2);
        contact.change(LeaseChange::Arm(Lease(1)), at(1));
        assert_eq!(contact.fence_until(), None);
        contact.change(LeaseChange::Arm(Lease(2)), at(1));
        contact.renewed(Lease(2), at(3), &Ok(()), at(5));
        assert_eq!(contact.fence_until(), Some(at(11)));
    }

    #[test]
    fn a_late_renewal_breaks_contact_though_none_failed() {
        let mut contact = begun(1);
        assert_eq!(contact.unbroken_since(at(6)), Some(at(1)));
        assert_eq!(contact.unbroken_since(at(7)), None);
        assert!(contact.renewed(Lease(1), at(3), &Ok(()), at(8)));
        assert_eq!(contact.unbroken_since(at(8)), Some(at(8)));
    }

    #[test]
    fn the_end_of_an_earlier_lease_changes_nothing() {
        let mut contact = begun(2);
        contact.renewed(Lease(1), at(2), &Err(store::Error::LeaseEnded), at(2));
        assert_eq!(contact.due(), Some((Lease(2), at(3))));
    }
}
