//! `accept-store` and `forget-machine`: the operator's answers to a machine that is on hold or
//! gone.

use crate::machines::{self, NoMatch};
use crate::{args::AcceptStore, client::Client, format, out};
use anyhow::{Context, Result, bail, ensure};
use fleet_model::api::{MachineHold, UnitReason};
use fleet_model::{HoldStage, MachineId, Reason, UnitName};

pub fn accept_store(client: &Client, args: &AcceptStore) -> Result<()> {
    let holds = client.holds().context("Error retrieving holds")?;
    let mut named = Vec::new();
    for typed in &args.machines {
        named.push(
            match machines::resolve(
                &machines::id_for(client, typed)?,
                holds.iter().map(|held| &held.machine),
            ) {
                Err(NoMatch::Unknown) => bail!(
                    "No machine {typed:?} is on hold; `fleetctl accept-store` lists those that are"
                ),
                other => other?,
            },
        );
    }
    let chosen = holds
        .iter()
        .filter(|held| named.is_empty() || named.contains(&&held.machine));
    if args.format.is_json() {
        format::json(&holds)?;
    } else {
        chosen.clone().flat_map(describe).for_each(out::line);
    }
    let open: Vec<_> = chosen
        .filter(|held| held.hold.stage == HoldStage::Held)
        .collect();
    if open.is_empty() {
        out::note("No hold is waiting to be accepted.");
        return Ok(());
    }
    ensure!(
        args.all || !named.is_empty(),
        "Nothing was accepted: name the machines, or give --all"
    );
    let mut unwanted: Vec<&str> = open
        .iter()
        .flat_map(|held| &held.unwanted)
        .map(UnitName::as_str)
        .collect();
    unwanted.sort_unstable();
    unwanted.dedup();
    ensure!(
        args.force || unwanted.is_empty(),
        "Nothing was accepted, because that would stop {}. To keep a unit, put it back first with \
         `fleetctl start --no-block FILE`; to let them stop, add --force",
        unwanted.join(", ")
    );
    let ids = open.iter().map(|held| held.machine.clone()).collect();
    client
        .accept_store(ids)
        .context("Error accepting the store")?;
    for held in open {
        out::line(format_args!(
            "Accepted the store on {}",
            machines::id_label(&held.machine, false)
        ));
    }
    Ok(())
}

fn describe(held: &MachineHold) -> Vec<String> {
    let machine = machines::id_label(&held.machine, false);
    let absent = if held.present { "" } else { " (absent)" };
    if held.hold.stage != HoldStage::Held {
        return vec![format!(
            "Machine {machine}{absent} has been accepted, and has yet to follow the store"
        )];
    }
    let head = format!("Machine {machine}{absent} is on hold: {}", held.hold.cause);
    let units = held.hold.units.iter().map(|name| {
        format!(
            "  {} {name}",
            if held.unwanted.contains(name) {
                "stops:"
            } else {
                "stays:"
            }
        )
    });
    [head].into_iter().chain(units).collect()
}

pub fn forget_machine(client: &Client, typed: &str) -> Result<()> {
    let failed = "Error forgetting the machine";
    let id = absent_machine(client, typed).context(failed)?;
    client.forget_machines(vec![id.clone()]).context(failed)?;
    out::line(format_args!("Forgot machine {id}"));
    Ok(())
}

/// An absent machine is in no list, so a short id is matched against whatever still names one.
fn absent_machine(client: &Client, typed: &str) -> Result<MachineId> {
    let typed = &machines::id_for(client, typed)?;
    if typed.len() == 32 && typed.chars().all(|c| c.is_ascii_hexdigit()) {
        return typed.parse().map_err(anyhow::Error::msg);
    }
    let reasons = client.reasons()?;
    let mut ids: Vec<MachineId> = reasons.holds.into_iter().map(|held| held.machine).collect();
    ids.extend(reasons.units.into_iter().filter_map(machine_in));
    ids.extend(
        client
            .units()?
            .into_iter()
            .filter_map(|unit| unit.machine_id),
    );
    // An older agent has no such route.
    let enrolled = client.roster().unwrap_or_default();
    ids.extend(enrolled.into_iter().map(|machine| machine.id));
    // So that the agent can say that the machine is present.
    ids.extend(client.machines()?.into_iter().map(|machine| machine.id));
    match machines::resolve(typed, &ids) {
        Err(NoMatch::Unknown) => {
            bail!("no unit or hold names a machine {typed:?}; give its whole id")
        }
        other => Ok(other?.clone()),
    }
}

fn machine_in(reason: UnitReason) -> Option<MachineId> {
    match reason.why.reason {
        Reason::AwaitingStop { machine, .. }
        | Reason::MachineSilent { machine }
        | Reason::MachineAway { machine }
        | Reason::MachineOnHold { machine } => Some(machine),
        _ => reason.why.machine,
    }
}
