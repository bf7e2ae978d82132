//! The leader's part in a rolling reboot: it stores each step, with the drain that goes with it.

use crate::events::EventBuilder;
use crate::link::Link;
use crate::mirror::Mirror;
use crate::reboot::{call, put};
use crate::schema::Key;
use crate::store::{self, Guard, Outcome, Revision};
use crate::view::{View, at};
use fleet_model::Overrides;
use fleet_model::reboot::{End, Reboot, Stage};
use fleet_model::why::EventKind as Kind;
use fleet_planner::place::reboot::{Next, Timer, advance};
use std::pin::Pin;
use std::time::Duration;

/// Between looks at a reboot while nothing changes. Its time limits are whole seconds.
pub const PAUSE: Duration = Duration::from_secs(1);

/// Returns the revision of its write, if it made one. Boxed, which keeps its code apart from that
/// of an agent that never reboots a machine.
pub fn step<'a>(
    link: &'a Link,
    leading: &'a Guard,
    mirror: &'a Mirror,
    timer: &'a mut Timer,
    events: &'a mut EventBuilder,
) -> Pin<Box<dyn Future<Output = store::Result<Option<Revision>>> + 'a>> {
    Box::pin(async move {
        let Some((old, next)) = mirror.cluster.reboot().zip(advance(&mirror.cluster, timer)) else {
            return Ok(None);
        };
        let Some(key) = old.target().map(|it| Key::Overrides(it.machine.id.clone())) else {
            return Ok(None);
        };
        let view = View::from(link.read(vec![at(Key::Reboot), at(key.clone())]).await?);
        // If the mirror is behind, the change that it lacks brings another pass.
        if view.get::<Reboot>(&Key::Reboot).ok().flatten().as_ref() != Some(old) {
            return Ok(None);
        }
        let mut txn = put(&view, &next.reboot);
        txn.guards.extend([leading.clone(), view.unchanged(&key)]);
        txn.ops.extend(call(old, &next.reboot));
        if let Some(drained) = next.drained {
            let before = view.get::<Overrides>(&key).map(Option::unwrap_or_default);
            // A drain that someone else has just begun is not the reboot's to end.
            let Some(before) = before.ok().filter(|it| !(it.drained && drained)) else {
                return Ok(None);
            };
            let after = Overrides { drained, ..before };
            txn.ops.push(match after == Overrides::default() {
                true => key.delete(),
                false => key.put(&after),
            });
        }
        let Outcome::Committed(revision) = link.commit(txn).await? else {
            return Ok(None);
        };
        announce(old, &next, events);
        Ok(Some(revision))
    })
}

fn announce(old: &Reboot, Next { reboot, cut, .. }: &Next, events: &mut EventBuilder) {
    let Some(machine) = old.target().map(|it| &it.machine) else {
        return;
    };
    for name in cut {
        let message = format!("a job was cut short for {name} on {machine}");
        let cause = "it was still running when its FinishSec= ran out";
        events.add(Kind::JobCut, Some(name), Some(&machine.id), message, cause);
    }
    let place = format!("it is machine {} of {}", old.done + 1, old.machines.len());
    let (kind, what, cause) = match (reboot.end, reboot.stage) {
        (Some(End::Failed), _) => (Kind::RebootFailed, "stopped at", reboot.reason.as_str()),
        (Some(End::Cancelled), _) => (Kind::Reboot, "was cancelled at", &*place),
        (_, stage) if stage == old.stage => return,
        (_, Stage::Draining) => (Kind::Reboot, "drains", &*place),
        (_, Stage::Command) => (Kind::Reboot, "runs its command on", "it is drained"),
        (_, Stage::Rebooting) => (Kind::Reboot, "reboots", "it is drained"),
        (_, Stage::Queued) => (
            Kind::Reboot,
            "is done with",
            "it is back, with its units ready",
        ),
        _ => return,
    };
    let message = format!("the rolling reboot {what} {machine}");
    events.add(kind, None, Some(&machine.id), message, cause);
}
