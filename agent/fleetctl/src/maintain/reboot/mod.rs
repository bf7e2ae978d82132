//! `reboot`: asks the cluster to reboot machines one after another.

mod follow;

use super::names::Names;
use crate::client::Client;
use crate::format::{self, Format};
use crate::out;
use anyhow::{Context, Result, anyhow};
use clap::{ArgGroup, Args};
use fleet_model::reboot::{Downtime, Preview, Request, TIMEOUT_SEC};

#[derive(Debug, Args)]
#[command(
    mut_arg("output", |arg| arg.requires_if("json", "dry_run")),
    group(ArgGroup::new("what").required(true).args(["machines", "all", "follow", "cancel"]))
)]
pub struct Reboot {
    /// Hostnames, machine ids, or the starts of ids, in the order to reboot them
    #[arg(value_name = "MACHINE")]
    machines: Vec<String>,
    /// Reboot every machine that is present
    #[arg(long)]
    all: bool,
    /// Run this with /bin/sh -c on each machine, once it is drained
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["follow", "cancel"])]
    before: Option<String>,
    /// Stop if a step, such as the command or a machine's return, takes longer
    #[arg(long, value_name = "SECONDS", default_value_t = TIMEOUT_SEC, conflicts_with_all = ["follow", "cancel"])]
    timeout: u64,
    /// Show the machines and the units that would be down, and change nothing
    #[arg(long, conflicts_with_all = ["follow", "cancel"])]
    dry_run: bool,
    /// Return once the request is stored
    #[arg(long, conflicts_with = "follow")]
    no_block: bool,
    /// Follow the reboot that is under way, or say how the last one ended
    #[arg(long)]
    follow: bool,
    /// End the reboot that is under way, or dismiss one that has failed
    #[arg(long)]
    cancel: bool,
    #[command(flatten)]
    format: Format,
}

pub fn reboot(client: &Client, args: &Reboot) -> Result<()> {
    if args.cancel {
        return cancel(client, args.no_block);
    }
    if args.follow {
        let latest = client
            .latest_reboot()
            .context("Error retrieving the reboot")?;
        let reboot = latest.reboot.context("No reboot has been asked for")?;
        return follow::follow(client, reboot);
    }
    let failed = "Error rebooting";
    let request = request(client, args)?;
    let preview = client.preview_reboot(&request).context(failed)?;
    if args.format.is_json() {
        return format::json(&preview);
    }
    show(&preview, args.dry_run);
    if args.dry_run {
        return Ok(());
    }
    let stored = match preview.running {
        // Were it to end just now, a request would reboot the machines again.
        true => client.latest_reboot().context(failed)?,
        false => client
            .reboot(&request)
            .map_err(|error| match error.may_pass() {
                true => {
                    anyhow!("{failed}: {error}; `fleetctl reboot --follow` shows if it has begun")
                }
                false => anyhow!("{failed}: {error}"),
            })?,
    };
    out::line("The cluster goes on without this command; `fleetctl reboot --follow` follows it");
    match stored.reboot {
        Some(reboot) if !args.no_block => follow::follow(client, reboot),
        _ => Ok(()),
    }
}

fn request(client: &Client, args: &Reboot) -> Result<Request> {
    let names = Names::read(client)?;
    // The machine that is rebooting is absent, and drained.
    let (machines, _) = super::find_all(client, &names, &args.machines)?;
    Ok(Request {
        machines,
        all: args.all,
        before: args.before.clone(),
        timeout_sec: Some(args.timeout),
    })
}

fn show(preview: &Preview, dry_run: bool) {
    if preview.running {
        out::note("A reboot is already under way, and these machines are left.");
    }
    let will = match dry_run && !preview.running {
        true => "would",
        false => "will",
    };
    for Downtime { machine, down } in &preview.machines {
        let down: Vec<&str> = down.iter().map(|name| name.as_str()).collect();
        out::line(match down.join(", ").as_str() {
            "" => format!("Machine {machine} {will} reboot"),
            down => format!("Machine {machine} {will} reboot, with these units down: {down}"),
        });
    }
    preview.warnings.iter().for_each(out::warn);
}

fn cancel(client: &Client, no_block: bool) -> Result<()> {
    let latest = client
        .cancel_reboot()
        .context("Error cancelling the reboot")?;
    match latest.reboot {
        None => out::line("No reboot is under way"),
        Some(reboot) if no_block && reboot.is_under_way() => out::line("Triggered the cancel"),
        Some(reboot) => return follow::cancelled(client, reboot),
    }
    Ok(())
}
