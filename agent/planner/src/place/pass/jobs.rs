//! What a rollout's record says of the jobs that it waits for, or has cut short.

use super::rollout::NAMED;
use crate::place::state::State;
use fleet_model::deploy::{Copy, Rollout};
use fleet_model::{MachineId, UnitName};

pub(super) fn note_jobs(state: &State, members: &[UnitName], rollout: &mut Rollout) {
    let copy = |name: &UnitName, id: &MachineId| Copy {
        unit: name.clone(),
        machine: Some(id.clone()),
    };
    let waiting = |name| state.awaiting_job(name).map(move |id| copy(name, id));
    rollout.awaiting_job = members.iter().flat_map(waiting).take(NAMED).collect();
    for name in members {
        let ids = state.live_copies(name).map(|(id, _, _)| id);
        let parting = state.parting(name);
        let left = parting.filter(|it| it.cut && it.serial >= rollout.since);
        let cut = ids.filter(|id| was_cut_for_update(state, id, name));
        for cut in cut
            .chain(left.map(|it| &it.machine))
            .map(|id| copy(name, id))
        {
            if rollout.cut.len() < NAMED && !rollout.cut.contains(&cut) {
                rollout.cut.push(cut);
            }
        }
    }
}

/// A status tells of an earlier cut for as long as the copy is not replaced again.
fn was_cut_for_update(state: &State, id: &MachineId, name: &UnitName) -> bool {
    state.report(id, name).is_some_and(|it| it.was_cut)
        && !state.is_outdated(id, name)
        && (state.has_new_version(name) || state.update_of(id, name).is_some())
}
