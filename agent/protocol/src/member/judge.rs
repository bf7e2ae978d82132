//! Acts on the planner's judgement of whether the store may be followed.

use super::{Action, Broken, Member, Session};
use crate::lease::LeaseChange;
use crate::schema::Key;
use crate::store::{self, Guard, Txn};
use fleet_model::{Hold, HoldCause};
use fleet_planner::trust::{self, StoreObservation, Trust};

impl Member {
    pub(super) async fn judge(&mut self, session: &mut Session) -> Result<(), Broken> {
        let observed = StoreObservation {
            cluster: &session.cluster,
            receipt: session.receipt_number(),
            hold: session.hold.as_ref().map(|(hold, _)| hold),
            rewound: session.rewound,
        };
        let trust = match trust::judge(&self.memory.now.membership, observed, &self.holdings) {
            Trust::Publish(hold) => {
                let cause = hold.cause;
                self.publish_hold(session, hold).await?;
                Trust::Wait(cause)
            }
            other => other,
        };
        let at_home = trust != Trust::Wait(HoldCause::OtherCluster) || self.memory.now.emptied;
        self.home_lease = at_home.then_some(session.lease);
        let hold = match trust {
            Trust::Wait(cause) => {
                self.port.act(Action::NoContact);
                // The store that has the hold starts no second copy. But if it is another
                // cluster's, the machine's own cluster may, so fenced units must stop.
                if at_home {
                    self.port
                        .act(Action::Lease(LeaseChange::Arm(session.lease)));
                }
                Some(cause)
            }
            _ => {
                self.remember(session);
                (self.memory.now.membership.hold, self.memory.now.emptied) = (None, false);
                // Before any unit arrives: a machine with units and no cluster would go on hold.
                self.try_save().await;
                None
            }
        };
        (self.found_emptied, self.robbed_under) = (false, None);
        if std::mem::replace(&mut self.hold, hold) != hold {
            self.port.act(Action::Hold(hold));
        }
        (session.trust, session.unsent, session.first_sequence) =
            (Some(trust), true, self.sequence + 1);
        Ok(())
    }

    async fn publish_hold(&mut self, session: &mut Session, hold: Hold) -> Result<(), Broken> {
        self.port.act(Action::NoContact);
        // First on disk: once the store has a receipt from this machine, nothing else shows that
        // it is not to be trusted.
        self.memory.now.membership.hold = Some(hold.cause);
        if self.memory.now.membership.cluster.as_ref() != Some(&session.cluster) {
            self.memory.now.emptied = self.found_emptied;
        }
        let saved = self.save().await;
        saved.map_err(|error| store::Error::Full(format!("cannot note a hold: {error}")))?;
        let key = Key::Hold(self.id.clone());
        let written_at = session.hold.as_ref().map_or(0, |(_, revision)| *revision);
        let txn = Txn {
            guards: vec![Guard::WrittenAt(key.to_string(), written_at)],
            ops: vec![key.put(&hold)],
        };
        self.write(session, hold.receipt, txn).await?;
        self.remember(session);
        self.try_save().await;
        Ok(())
    }

    /// From now on, this store's past is the one that others are compared with.
    fn remember(&mut self, session: &mut Session) {
        let membership = &mut self.memory.now.membership;
        let before = membership.cluster.replace(session.cluster.clone());
        if before.as_ref() != Some(&session.cluster) || session.rewound {
            self.revision = 0;
        }
        self.remember_receipt(session);
        self.revision = self.revision.max(session.read_at);
        session.rewound = false;
    }

    pub(super) fn remember_receipt(&mut self, session: &Session) {
        // The revisions of the embedded store say nothing from one run to the next.
        let written_at = session.receipt.filter(|_| !self.alone);
        self.memory.now.membership.receipt = session.receipt_number();
        self.memory.now.receipt_at = written_at.map(|(_, revision)| revision);
    }
}
