//! Prints what a deployment changes.

use crate::client::Client;
use crate::{machines, out};
use anyhow::Result;
use fleet_model::api::Machine;
use fleet_model::deploy::{Action, Change, Deployed, TextChange};
use fleet_model::{State, UnitName};
use similar::TextDiff;

/// More machines than this are counted, not named.
const NAMED: usize = 3;

pub fn changes(client: &Client, deployed: &Deployed, dry_run: bool) -> Result<()> {
    let machines = if dry_run {
        client.machines()?
    } else {
        Vec::new()
    };
    for change in &deployed.changes {
        change
            .texts
            .iter()
            .for_each(|text| out::document(&diff(text, ["cluster", "new"])));
    }
    for change in &deployed.changes {
        out::line(line(change, &machines));
    }
    for name in &deployed.spared {
        out::line(format_args!("keep     {name} (until the rollout is done)"));
    }
    for (name, &canaries) in deployed.canaries.iter().filter(|_| dry_run) {
        let copies = updated_copies(deployed, name);
        if canaries > 0 && copies > canaries as usize {
            out::line(format_args!(
                "pause    {name} (after {canaries} of {copies}, until `fleetctl promote`)"
            ));
        }
    }
    match (deployed.changes.is_empty(), dry_run) {
        (true, _) if deployed.rollout.is_some() => {
            out::line("Nothing to change; a rollout is under way")
        }
        (true, _) => out::line("Nothing to change"),
        (false, true) => out::note("This was a dry run: nothing was changed"),
        (false, false) => {}
    }
    Ok(())
}

/// How many copies of a global unit, or of a template's instances, a dry run would update.
fn updated_copies(deployed: &Deployed, name: &UnitName) -> usize {
    let is_updated = |it: &&Change| {
        matches!(it.action, Action::Restart | Action::Update)
            && it.name.template().as_ref().unwrap_or(&it.name) == name
            && !it.name.is_template()
    };
    let updated = deployed.changes.iter().filter(is_updated);
    updated.map(|it| it.machines.len()).sum()
}

pub fn diff(
    TextChange {
        path,
        before,
        after,
    }: &TextChange,
    [old, new]: [&str; 2],
) -> String {
    let side = |place: &str, text: &str| {
        if text.is_empty() {
            "/dev/null".into()
        } else {
            format!("{place}/{path}")
        }
    };
    let diff = TextDiff::from_lines(before.as_str(), after.as_str());
    diff.unified_diff()
        .header(&side(old, before), &side(new, after))
        .to_string()
}

fn line(change: &Change, machines: &[Machine]) -> String {
    let verb = match change.action {
        Action::Create => "create",
        Action::Restart => "restart",
        Action::Update => "update",
        Action::Start => "start",
        Action::Load => "load",
        Action::Destroy => "destroy",
    };
    let mut line = format!("{verb:<8} {}", change.name);
    let label =
        |id: &fleet_model::MachineId| match machines.iter().find(|machine| machine.id == *id) {
            Some(machine) => machines::label(machine, false),
            None => machines::id_label(id, false),
        };
    match change.machines.len() {
        0 => {}
        1..=NAMED => {
            line += &format!(
                " on {}",
                change
                    .machines
                    .iter()
                    .map(label)
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        many => line += &format!(" on {many} machines"),
    }
    let mut notes = Vec::new();
    if change.action == Action::Create && change.state == Some(State::Loaded) {
        notes.push("loaded, for its trigger".to_owned());
    }
    notes.extend(change.files.iter().map(|file| format!("file {file}")));
    notes.extend(
        change
            .pending
            .iter()
            .map(|why| format!("would wait: {}", why.message)),
    );
    match notes.is_empty() {
        true => line,
        false => format!("{line} ({})", notes.join("; ")),
    }
}
