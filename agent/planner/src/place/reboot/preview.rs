//! What a reboot will take down, and what will stand in its way.

use super::Admitted;
use crate::place::Cluster;
use crate::place::state::{Condition, State, template_or_self};
use fleet_model::reboot::{Downtime, Preview, Target};
use fleet_model::{MachineId, State as Desired, UnitName, run};
use std::collections::BTreeSet;

/// More would bury the list of machines.
const WARNINGS: usize = 20;

pub fn preview(cluster: &Cluster, admitted: &Admitted) -> Preview {
    let (state, mut preview) = (cluster.state(), Preview::default());
    let (Admitted::New(reboot) | Admitted::Running(reboot)) = admitted;
    preview.running = matches!(admitted, Admitted::Running(_));
    let mut templates = BTreeSet::new();
    for Target { machine, .. } in reboot.machines.iter().skip(reboot.done) {
        let mut down = Vec::new();
        let copies = state.machine(&machine.id).into_iter();
        for (name, copy) in copies.flat_map(|it| it.copies()) {
            if !copy.is_live() || run::is_run(name) {
                continue;
            }
            if !copy.assignment.movable && copy.assignment.unit.desired == Desired::Launched {
                down.push(name.clone());
                if name.instance().is_some() || state.is_global(name) {
                    templates.insert(template_or_self(name));
                }
            } else if copy.assignment.movable && is_stuck(state, &machine.id, name) {
                preview.warnings.push(format!(
                    "no other machine takes {name} now, which would stop the reboot at {machine}"
                ));
            }
        }
        let machine = machine.clone();
        preview.machines.push(Downtime { machine, down });
    }
    let absent = state.absent_with_copies().filter(|_| !preview.running);
    let absent = absent.map(|id| format!("machine {} is absent, and is left out", id.short()));
    preview.warnings.extend(absent);
    for template in &templates {
        preview.warnings.extend(down_already(state, template));
    }
    preview.warnings.truncate(WARNINGS);
    preview
}

fn is_stuck(state: &State, from: &MachineId, name: &UnitName) -> bool {
    let group = state.members(name);
    let mut others = state.present().filter(|(id, _)| *id != from);
    others.all(|(id, machine)| state.group_refusal(id, machine, &group).is_some())
        && !matches!(state.condition(from, name), Condition::Failed(_))
}

/// The budget leaves out a copy that is down for good, so fewer serve than `UpdateBatch=` suggests.
fn down_already(state: &State, template: &UnitName) -> Option<String> {
    state.instances(template).find_map(|name| {
        let (id, _, _) = state.live_copies(name).find(|(id, _, _)| {
            let condition = state.condition(id, name);
            matches!(condition, Condition::Failed(_) | Condition::Stranded(_))
        })?;
        Some(format!(
            "{name} is already down on machine {}, and the reboot does not wait for it",
            state.named(id)
        ))
    })
}
