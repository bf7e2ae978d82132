//! `drain`, `undrain`, `reboot`, `rebalance` and `set-metadata`.

mod follow;
mod names;
mod reboot;

pub use reboot::{Reboot, reboot};

use crate::client::Client;
use crate::format::{self, Format};
use crate::out;
use crate::outcome::{self, Timeout, Verdict};
use anyhow::{Context, Result, ensure};
use clap::Args;
use fleet_model::moves::{Follow, Forecast, Origin, PlannedMove, SetMetadata, Shift};
use fleet_model::{MachineId, limits};
use names::Names;
use std::process::ExitCode;

#[derive(Debug, Args)]
#[command(mut_arg("timeout", |arg| arg.conflicts_with_all(["dry_run", "no_block"])))]
pub struct Drain {
    /// Hostnames, machine ids, or the starts of ids
    #[arg(value_name = "MACHINE", required = true)]
    machines: Vec<String>,
    /// Show what would move, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Return once the drain is stored
    #[arg(long)]
    no_block: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    format: Format,
}

impl Drain {
    /// A dry run has JSON of its own.
    pub fn run(&self, drain: impl FnOnce() -> Result<()>) -> Result<ExitCode> {
        let drain = || drain().map(|()| ExitCode::SUCCESS);
        match self.dry_run {
            true => drain(),
            false => outcome::run(self.format, self.timeout, drain),
        }
    }
}

#[derive(Debug, Args)]
pub struct Undrain {
    /// Hostnames, machine ids, or the starts of ids
    #[arg(value_name = "MACHINE", required = true)]
    machines: Vec<String>,
}

#[derive(Debug, Args)]
#[command(mut_arg("output", |arg| arg.requires_if("json", "dry_run")))]
pub struct Rebalance {
    /// Show the moves, and make none
    #[arg(long)]
    dry_run: bool,
    /// Return once the moves are stored
    #[arg(long)]
    no_block: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Debug, Args)]
#[command(mut_arg("output", |arg| arg.requires_if("json", "dry_run")))]
pub struct Metadata {
    /// A hostname, a machine id, or the start of one
    machine: String,
    /// What to set; KEY= removes the key
    #[arg(value_name = "KEY=VALUE", required = true, value_parser = pair)]
    pairs: Vec<(String, Option<String>)>,
    /// Show what would move, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    format: Format,
}

fn pair(text: &str) -> Result<(String, Option<String>), &'static str> {
    let (key, value) = text
        .split_once('=')
        .ok_or("write KEY=VALUE, or KEY= to remove the key")?;
    if value.contains(',') && value.contains('=') {
        return Err("give each KEY=VALUE as a word of its own, without commas between them");
    }
    let value = Some(value.trim()).filter(|value| !value.is_empty());
    Ok((key.trim().to_owned(), value.map(String::from)))
}

fn units(count: usize) -> String {
    format!("{count} unit{}", if count == 1 { "" } else { "s" })
}

/// The machines that were typed, which may be drained and away, and all that are drained.
fn find_all(
    client: &Client,
    names: &Names,
    typed: &[String],
) -> Result<(Vec<MachineId>, Vec<MachineId>)> {
    let drained = client
        .drained()
        .context("Error retrieving the drained machines")?;
    let ids = typed
        .iter()
        .map(|typed| names.find(client, typed, &drained));
    Ok((ids.collect::<Result<_>>()?, drained))
}

pub fn drain(client: &Client, args: &Drain) -> Result<()> {
    let names = Names::read(client)?;
    let (ids, _) = find_all(client, &names, &args.machines)?;
    if args.dry_run {
        let forecast = client.preview_drain(ids).context("Error draining")?;
        if args.format.is_json() {
            return format::json(&forecast);
        }
        show(forecast, &names, true);
        return Ok(());
    }
    let follow = client.drain(ids).context("Error draining")?;
    let machines = names.list(&follow.machines);
    if args.no_block {
        out::line(format_args!("Triggered the drain of {machines}"));
        outcome::judge(Verdict::Stored);
        return Ok(());
    }
    outcome::begin_wait(format!(
        "The drain of {machines} goes on; run the command again to follow it"
    ));
    let outcome = follow::follow(client, follow, &names)?;
    outcome::judge(outcome.verdict());
    ensure!(
        !outcome.paused,
        "The drain of {machines} is paused, because a unit failed after it moved. It goes on by \
         itself once that unit is ready or stopped; `fleetctl undrain` ends it"
    );
    ensure!(
        outcome.unready == 0,
        "The drain of {machines} is not complete: {} left, and {} not known to be ready. It \
         stays in force, and goes on once the cause is gone; `fleetctl undrain` ends it",
        units(outcome.unready),
        if outcome.unready == 1 { "is" } else { "are" }
    );
    ensure!(
        outcome.stuck == 0,
        "The drain of {machines} is not complete: {} could not leave. It stays in force, and \
         goes on once the cause is gone; `fleetctl undrain` ends it",
        units(outcome.stuck)
    );
    out::line(format_args!("Drained {machines}{}", outcome.exception()));
    Ok(())
}

pub fn undrain(client: &Client, args: &Undrain) -> Result<()> {
    let names = Names::read(client)?;
    let (ids, drained) = find_all(client, &names, &args.machines)?;
    client
        .undrain(ids.clone())
        .context("Error ending the drain")?;
    for id in ids {
        let state = if drained.contains(&id) {
            "takes units again"
        } else {
            "was not drained"
        };
        out::line(format_args!("Machine {} {state}", names.of(&id)));
    }
    Ok(())
}

pub fn rebalance(client: &Client, args: &Rebalance) -> Result<()> {
    let names = Names::read(client)?;
    let plan = client
        .rebalance(args.dry_run)
        .context("Error rebalancing")?;
    if args.format.is_json() {
        return format::json(&plan);
    }
    if plan.running {
        out::note("A rebalance is already under way, and these are its moves.");
    } else if plan.partial {
        out::warn(format_args!(
            "one rebalance moves at most {} units; run it again afterwards",
            limits::MOVES
        ));
    } else if plan.transfers.is_empty() {
        out::line("No move would make the load more even");
        return Ok(());
    }
    if args.dry_run || args.no_block {
        let will = if args.dry_run && !plan.running {
            "would"
        } else {
            "will"
        };
        for PlannedMove { name, from, to } in &plan.transfers {
            out::line(format_args!(
                "Unit {name} {will} move from {} to {}",
                names.of(from),
                names.of(to)
            ));
        }
        return Ok(());
    }
    let origin = |PlannedMove { name, from, .. }| Origin { name, from };
    let follow = Follow {
        units: plan.transfers.into_iter().map(origin).collect(),
        ..Follow::default()
    };
    let outcome = follow::follow(client, follow, &names)?;
    ensure!(
        outcome.stuck + outcome.unready == 0,
        "The rebalance ended after moving {}. Once the cause is removed, run `fleetctl rebalance` again",
        units(outcome.moved + outcome.unready)
    );
    out::line(format_args!(
        "Rebalanced by moving {}{}",
        units(outcome.moved),
        outcome.exception()
    ));
    Ok(())
}

pub fn set_metadata(client: &Client, args: &Metadata) -> Result<()> {
    let names = Names::read(client)?;
    let request = SetMetadata {
        machine: names.find(client, &args.machine, &[])?,
        metadata: args.pairs.iter().cloned().collect(),
    };
    let forecast = client
        .set_metadata(&request, args.dry_run)
        .context("Error setting metadata")?;
    if args.format.is_json() {
        return format::json(&forecast);
    }
    if !args.dry_run {
        out::line(format_args!(
            "Set the metadata of {}",
            names.of(&request.machine)
        ));
    }
    show(forecast, &names, args.dry_run);
    Ok(())
}

fn show(forecast: Forecast, names: &Names, dry_run: bool) {
    if dry_run && forecast.shifts.is_empty() {
        out::line("No unit would move");
    }
    let will = if dry_run { "would" } else { "will" };
    for Shift {
        name,
        from,
        to,
        pending,
    } in forecast.shifts
    {
        let what = match (names.list(&from), names.list(&to)) {
            (from, to) if from.is_empty() => format!("go to {to}"),
            (from, to) if to.is_empty() => format!("leave {from}"),
            (from, to) => format!("move from {from} to {to}"),
        };
        let then = pending.map(|why| format!(", and run nowhere: {}", why.message));
        out::line(format_args!(
            "Unit {name} {will} {what}{}",
            then.unwrap_or_default()
        ));
    }
    for stay in forecast.stays {
        let (name, from) = (stay.origin.name, names.of(&stay.origin.from));
        let what = match stay.why.is_by_design() {
            true => "would stay on",
            false => "could not leave",
        };
        out::line(format_args!("Unit {name} {what} {from}: {}", stay.message));
    }
}
