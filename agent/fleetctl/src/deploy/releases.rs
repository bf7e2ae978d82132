//! `releases` and `rollback --release`, and what `apply` has to do with the release that it makes.

use super::{End, How, carry_out};
use crate::client::Client;
use crate::format::{self, Format};
use crate::outcome::{self, Verdict as Ended};
use crate::{out, ssh, table};
use anyhow::{Context, Result};
use clap::Args;
use fleet_model::deploy::Deployed;
use fleet_model::release::{self, Conclude, Release, Stamp, Verdict};
use std::process::ExitCode;
use std::time::Duration;

/// Units that the table names for one release.
const NAMED: usize = 3;

#[derive(Debug, Args)]
pub struct Releases {
    /// The name that the directory was applied under
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    name: String,
    #[command(flatten)]
    format: Format,
}

/// The value of `--message`.
pub fn message(text: &str) -> Result<String, String> {
    release::check_message(text).map(|()| text.to_owned())
}

pub fn releases(client: &Client, Releases { name, format }: &Releases) -> Result<()> {
    let listing = client.releases(name).context("Error listing releases")?;
    if format.is_json() {
        return format::json(&listing);
    }
    let header = [
        "RELEASE", "STORED", "VERDICT", "NOTE", "CHANGED", "BY", "MESSAGE",
    ];
    let rows = (listing.releases.iter()).map(|it| row(it, listing.current));
    let rows = [header.map(String::from).to_vec()].into_iter().chain(rows);
    out::document(&table::render(&Vec::from_iter(rows)));
    if let Some(current) = listing
        .current
        .filter(|_| !listing.changed_since.is_empty())
    {
        let names = Vec::from_iter(listing.changed_since.iter().map(|it| it.as_str()));
        out::note(format_args!(
            "Changed or destroyed since release {current}: {}",
            names.join(", ")
        ));
    }
    Ok(())
}

fn row(release: &Release, current: Option<u32>) -> Vec<String> {
    let notes = [
        (Some(release.number) == current).then(|| "current".to_owned()),
        release.rollback_to.map(|it| format!("back to {it}")),
        (release.unit_rolled_back).then(|| "a unit was rolled back".to_owned()),
    ];
    let mut changed = Vec::from_iter(release.changed.iter().take(NAMED).map(|it| it.to_string()));
    if let more @ 1.. = release.changed.len() - changed.len() + release.more_changed as usize {
        changed.push(format!("+{more}"));
    }
    // That of a commit has its subject there.
    let message = release.message.as_deref().unwrap_or_default().trim_start();
    let cells = [
        release.number.to_string(),
        format::timestamp(Duration::from_secs(release.stored_at), false),
        words(&release.verdict).to_owned(),
        Vec::from_iter(notes.into_iter().flatten()).join(", "),
        changed.join(","),
        release.stored_by.clone().unwrap_or_default(),
        message.lines().next().unwrap_or_default().to_owned(),
    ];
    Vec::from(cells.map(|cell| if cell.is_empty() { "-".into() } else { cell }))
}

fn words(verdict: &Verdict) -> &str {
    match verdict {
        Verdict::RollingOut => "rolling out",
        Verdict::Paused => "paused",
        Verdict::NeedsHelp => "needs help",
        Verdict::GoingBack => "failed, going back",
        Verdict::Done => "done",
        Verdict::Failed => "failed",
        Verdict::RolledBack => "failed, gone back",
        Verdict::Overtaken => "overtaken",
        Verdict::Unknown => "unknown",
        Verdict::Other(word) => word,
    }
}

pub(super) fn rollback(
    client: &Client,
    mut request: release::Rollback,
    how: How,
) -> Result<ExitCode> {
    let send = |route: &str, request: &release::Rollback| {
        (client.rollback_release(route, request)).context("Error rolling back")
    };
    let deployed = send(&how.first_route("/rollback-release"), &request)?;
    // The release that it went back to may just have dropped off the list.
    request.to = deployed.release.map(|it| it.number);
    let rest = || send("/rollback-release", &request);
    carry_through(client, &request.name, &deployed, how, rest)
}

/// Follows a release to its end. `rest` sends the request again, for the units that it spared.
pub(super) fn carry_through(
    client: &Client,
    name: &str,
    deployed: &Deployed,
    how: How,
    rest: impl FnMut() -> Result<Deployed>,
) -> Result<ExitCode> {
    announce(name, deployed.release, how);
    if let Some(Stamp { number, .. }) = deployed.release.filter(|_| how.waits()) {
        outcome::with(|it| (it.name, it.release) = (Some(name.to_owned()), Some(number)));
        let rest = match deployed.spared.is_empty() {
            true => "",
            false => ", and then run this command again to destroy what it keeps",
        };
        outcome::begin_wait(format!(
            "Release {number} is stored and goes on; follow it with `fleetctl wait --release {}`{rest}",
            ssh::shell_line([name])
        ));
    }
    let mut end = carry_out(client, deployed, how)?;
    if end == End::Done && !deployed.spared.is_empty() && how.waits() {
        end = carry_out(client, &super::wait::patiently(rest)?, how)?;
    }
    if let Some(stamp) = deployed.release.filter(|it| it.is_open && how.waits()) {
        conclude(client, name, stamp.number);
    }
    Ok(end.code())
}

fn announce(name: &str, stamp: Option<Stamp>, how: How) {
    let Some(stamp) = stamp else { return };
    match (stamp.rollback_to, stamp.number) {
        (Some(to), _) if how.dry_run => out::note(format_args!("Would go back to release {to}")),
        _ if !stamp.is_new => {}
        (Some(to), number) => out::note(format_args!(
            "Release {number} of {name} goes back to release {to}"
        )),
        (None, number) => out::note(format_args!("Release {number} of {name}")),
    }
}

/// Has the verdict stored. If that fails, the next change stores it.
fn conclude(client: &Client, name: &str, number: u32) {
    outcome::end_wait();
    let (ended, failure) = outcome::with(|it| (it.verdict, it.failure.clone()));
    if matches!(ended, Ended::Done | Ended::Failed | Ended::RolledBack) {
        let name = name.to_owned();
        let request = Conclude {
            name,
            number,
            failure,
        };
        client.conclude(&request).unwrap_or_else(out::debug);
    }
}
