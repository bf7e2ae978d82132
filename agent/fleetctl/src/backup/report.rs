//! Says what an import did, and what it skipped.

use super::found::Source;
use crate::{machines, out};
use fleet_model::backup::{Drain, Imported, Outcome, Placement};

/// Returns whether nothing is left for the operator to do. `answer` is `None` if no agent was asked.
pub fn print(source: &Source, answer: Option<Imported>, dry_run: bool) -> bool {
    let answer = answer.unwrap_or_default();
    let verb = if dry_run { "Would import" } else { "Imported" };
    let (mut created, mut same, mut skipped) = (0, 0, source.skipped.len());
    for unit in &source.units {
        let name = &unit.name;
        let differs = match answer.units.get(name) {
            None | Some(Outcome::Created) => {
                created += 1;
                out::line(format_args!("{verb} {name}, {}", unit.desired_state));
                continue;
            }
            Some(Outcome::Same) => {
                same += 1;
                continue;
            }
            Some(Outcome::OtherText) => "text, drop-in or file",
            Some(Outcome::OtherState) => "desired state, owner or count",
        };
        skipped += 1;
        out::line(format_args!(
            "Skipped {name}: the cluster has it with another {differs}, which stays"
        ));
    }
    for (name, outcome) in &answer.secrets {
        match outcome {
            Outcome::Created => out::line(format_args!("{verb} the secret {name}")),
            Outcome::Same => {}
            Outcome::OtherText | Outcome::OtherState => out::line(format_args!(
                "Skipped the secret {name}: the cluster has it with another value, which stays"
            )),
        }
    }
    for it in &source.skipped {
        out::line(format_args!("Skipped {}: {}", it.what, it.why));
    }
    for (id, reserved) in &answer.machines {
        let (machine, units) = (machines::id_label(id, false), count(reserved.units));
        for key in &reserved.kept_metadata {
            out::line(format_args!(
                "Skipped the metadata {key} of {machine}: the cluster has another value, which stays"
            ));
        }
        match reserved.drain {
            Some(Drain::Applied) => out::line(format_args!("{verb} the drain of {machine}")),
            Some(Drain::Skipped) => out::line(format_args!(
                "Skipped the drain of {machine}: the machine is in service in this cluster; to \
                 drain it, run `fleetctl drain {}`",
                id.short()
            )),
            None => {}
        }
        out::line(match reserved.placement {
            _ if reserved.units == 0 => continue,
            Placement::Kept => format!("Machine {machine} keeps {units}"),
            Placement::Reported => format!("Machine {machine} keeps what it runs"),
            Placement::Awaited => format!(
                "Machine {machine} keeps {units} once it joins; if it never will, run `fleetctl \
                 forget-machine {}`, and they start elsewhere without their data",
                id.short()
            ),
            Placement::Dropped => format!(
                "Skipped the placement of {units} on {machine}: the machine is lost, so they are \
                 placed afresh, without their data"
            ),
        });
    }
    out::line(format_args!(
        "{verb} {}; {same} already there, {skipped} skipped",
        count(created)
    ));
    for id in &answer.held {
        out::note(format_args!(
            "Machine {} stays on hold, because following the store could stop or change its units; \
             see `fleetctl accept-store`",
            machines::id_label(id, false)
        ));
    }
    answer.held.is_empty() && !source.skipped.iter().any(|it| it.matters)
}

fn count(units: usize) -> String {
    format!("{units} unit{}", if units == 1 { "" } else { "s" })
}
