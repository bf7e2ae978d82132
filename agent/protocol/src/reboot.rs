//! The transactions of a rolling reboot. Each is conditional on the record that it was decided on.

use crate::schema::{Key, encode, node_prefix};
use crate::store::{self, Guard, Op, Txn};
use crate::view::View;
use fleet_model::MachineId;
use fleet_model::reboot::{End, Reboot};
use fleet_planner::place::reboot::Earlier;

/// The key that tells a machine to read the record, since a machine watches only its own prefix.
pub fn call_key(id: &MachineId) -> String {
    format!("{}reboot", node_prefix(id))
}

/// Writes the record.
pub fn put(view: &View, reboot: &Reboot) -> Txn {
    Txn {
        guards: vec![view.unchanged(&Key::Reboot)],
        ops: vec![Key::Reboot.put(reboot)],
    }
}

/// Calls the machine that is in hand in `old` to its next stage, or lets it go.
pub(crate) fn call(old: &Reboot, new: &Reboot) -> Option<Op> {
    let key = call_key(&old.target()?.machine.id);
    match new.is_under_way() && new.done == old.done {
        true => (new.stage != old.stage).then(|| Op::Put(key, encode(&new.stage))),
        false => Some(Op::Delete(key)),
    }
}

/// `view` has the record and all overrides.
pub fn earlier(view: &View) -> store::Result<Option<Earlier>> {
    let written_at = |key: &Key| match view.unchanged(key) {
        Guard::WrittenAt(_, revision) => revision,
        _ => 0,
    };
    Ok(view.get::<Reboot>(&Key::Reboot)?.map(|reboot| Earlier {
        is_untouched: reboot.target().is_some_and(|it| {
            written_at(&Key::Overrides(it.machine.id.clone())) <= written_at(&Key::Reboot)
        }),
        reboot,
    }))
}

/// Asks the leader to end the reboot, or dismisses one that has failed. One that no leader of this
/// release can end is deleted. Also returns the record as it is to be, if it changes.
pub fn cancel(view: &View) -> (Txn, Option<Reboot>) {
    let mut reboot = match view.get::<Reboot>(&Key::Reboot) {
        Ok(None) => return (Txn::default(), None),
        Ok(Some(reboot)) if reboot.is_understood() => reboot,
        _ => {
            let (guards, ops) = (
                vec![view.unchanged(&Key::Reboot)],
                vec![Key::Reboot.delete()],
            );
            return (Txn { guards, ops }, None);
        }
    };
    match reboot.end {
        None => reboot.cancel = true,
        Some(End::Failed) => reboot.end = Some(End::Cancelled),
        Some(_) => return (Txn::default(), None),
    }
    (put(view, &reboot), Some(reboot))
}
