//! The words for what became of each unit. The lines for stdout are fleet 1.0's.

use crate::machines;
use fleet_model::api::{Explained, Machine, Receipt, Verb};
use fleet_model::{MachineId, Reason, State, UnitName};

pub fn word(verb: Verb) -> &'static str {
    match verb {
        Verb::Submit => "submit",
        Verb::Load => "load",
        Verb::Start => "start",
        Verb::Restart => "restart",
        Verb::Stop => "stop",
        Verb::Unload => "unload",
        Verb::Destroy => "destroy",
    }
}

/// A unit for which the command asked nothing new gets no line, as in fleet 1.0.
pub fn is_news(verb: Verb, receipt: &Receipt) -> bool {
    let stops_loaded = receipt.was_running && receipt.previous == Some(State::Loaded);
    let changes = receipt.created || receipt.previous != receipt.goal.state;
    verb == Verb::Restart || changes || stops_loaded
}

/// The line for a change that has just been stored.
pub fn accepted(verb: Verb, receipt: &Receipt, no_block: bool) -> Option<String> {
    let (name, word) = (&receipt.goal.name, word(verb));
    match verb {
        _ if !is_news(verb, receipt) => None,
        Verb::Destroy => no_block.then(|| format!("Destroyed {name}")),
        _ if receipt.global => Some(format!("Triggered global unit {name} {word}")),
        _ => no_block.then(|| format!("Triggered unit {name} {word}")),
    }
}

/// The line for a change that has taken effect.
pub fn reached(verb: Verb, receipt: &Receipt, machines: &[Machine]) -> Option<String> {
    let name = &receipt.goal.name;
    match (receipt.goal.state, machines.first()) {
        _ if !is_news(verb, receipt) => None,
        (None, _) => Some(format!("Destroyed {name}")),
        _ if receipt.global => None,
        (Some(state @ State::Inactive), _) | (Some(state), None) => {
            Some(format!("Unit {name} {state}"))
        }
        (Some(state), Some(machine)) => Some(format!(
            "Unit {name} {state} on {}",
            machines::label(machine, false)
        )),
    }
}

pub fn unconfirmed(verb: Verb, name: &UnitName, machine: &MachineId) -> String {
    let machine = machines::id_label(machine, false);
    match verb {
        Verb::Load | Verb::Start | Verb::Restart => format!(
            "{name} is unconfirmed on machine {machine}, which is out of reach; an old copy may \
             run there until the machine is back"
        ),
        _ => format!(
            "the stop of {name} is unconfirmed: machine {machine} is out of reach, and may run \
             the unit until it is back"
        ),
    }
}

/// The lines, for stderr, on a unit that waiting will not help.
pub fn blocked(verb: Verb, name: &UnitName, why: &Explained) -> Vec<String> {
    let outlook = match (verb, &why.reason) {
        (Verb::Stop | Verb::Unload | Verb::Destroy, _) => Some("The request stays pending."),
        // Its start was tried, and fleet does not try again by itself.
        (_, Reason::Failed { .. } | Reason::StartCancelled | Reason::Unknown) => None,
        (_, Reason::RunFailed { .. } | Reason::RunUnknown { .. }) => None,
        // It has started, and its advice says what comes next.
        (_, Reason::CheckFailed { .. }) => None,
        _ => Some("It stays pending, and goes ahead once the cause is gone."),
    };
    let cause = format!(
        "Unable to {} unit {name}{}: {}",
        word(verb),
        place(why),
        why.message
    );
    let details = outlook
        .map(String::from)
        .into_iter()
        .chain([format!("What to do: {}", why.advice)]);
    [cause]
        .into_iter()
        .chain(details.map(|line| format!("  {line}")))
        .collect()
}

/// ` on MACHINE`, if a machine gave the reason.
pub fn place(why: &Explained) -> String {
    let machine = why
        .machine
        .as_ref()
        .map(|id| format!(" on {}", machines::id_label(id, false)));
    machine.unwrap_or_default()
}

/// Names as Go prints a list.
pub fn list<'a>(names: impl IntoIterator<Item = &'a UnitName>) -> String {
    format!(
        "[{}]",
        names
            .into_iter()
            .map(UnitName::as_str)
            .collect::<Vec<_>>()
            .join(" ")
    )
}
