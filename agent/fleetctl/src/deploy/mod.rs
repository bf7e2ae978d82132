//! `apply`, `scale`, `rollback`, `promote`, `restart --rolling`, `history`, `releases` and `wait`.

mod history;
mod own_job;
mod releases;
mod review;
mod rollout;
mod show;
mod wait;

pub use history::history;
pub use releases::{Releases, releases};
pub use show::diff;
pub use wait::{Wait, wait};

use crate::args::{Block, Raise};
use crate::client::Client;
use crate::format::{self, Format};
use crate::outcome::{self, Timeout};
use crate::own_unit::OwnUnit;
use crate::{artifacts, change, directory, named, out};
use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgGroup, Args, ValueHint};
use fleet_model::api::{Receipt, Verb};
use fleet_model::deploy::{self, Action, Change, Deployed};
use fleet_model::{State, UnitName, release};
use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(Clone, Copy, Debug, Args)]
pub struct How {
    /// Show what would change, where each unit would go and what would restart, and change nothing
    #[arg(long, conflicts_with = "timeout")]
    dry_run: bool,
    /// Return once the change is stored; the cluster carries it out
    #[arg(long, conflicts_with = "timeout")]
    no_block: bool,
    #[command(flatten)]
    timeout: Timeout,
    #[command(flatten)]
    format: Format,
}

impl How {
    fn waits(self) -> bool {
        !(self.dry_run || self.no_block)
    }

    /// A command that does not wait prints the agent's answer as its JSON.
    pub fn run(self, command: impl FnOnce() -> Result<ExitCode>) -> Result<ExitCode> {
        match self.waits() {
            true => outcome::run(self.format, self.timeout, command),
            false => command(),
        }
    }

    /// Instances may be spared only if this command will be there to destroy them afterwards.
    fn first_route(self, route: &str) -> String {
        match self.no_block {
            true => route.to_owned(),
            false => format!("{route}?keepOneUp=true"),
        }
    }
}

/// How the wait for a change has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Done,
    /// The rest waits for the job in which this command runs.
    Early,
    /// The rollout waits for `promote`.
    Paused,
    Failed,
}

impl End {
    fn of(success: bool) -> Self {
        if success { Self::Done } else { Self::Failed }
    }

    fn code(self) -> ExitCode {
        out::exit_code(self != Self::Failed)
    }
}

#[derive(Debug, Args)]
pub struct Apply {
    /// A directory of unit files, templates and drop-in directories
    #[arg(value_hint = ValueHint::DirPath)]
    directory: PathBuf,
    /// Destroy the units that an earlier apply of this name made, and the directory no longer has
    #[arg(long)]
    prune: bool,
    /// Let --prune destroy units although the directory has none, or draws warnings
    #[arg(long, requires = "prune")]
    force: bool,
    /// Apply nothing if there is a warning, a note, or any other finding of `lint`
    #[arg(long)]
    strict: bool,
    /// The name that owns the units [default: the directory's]
    #[arg(long)]
    name: Option<String>,
    /// What `fleetctl releases` is to say of this release
    #[arg(short, long, value_name = "TEXT", value_parser = releases::message)]
    message: Option<String>,
    /// Change nothing, show what differs, and exit with 1 if the cluster differs from the directory
    #[arg(long, conflicts_with_all = ["no_block", "timeout"])]
    check: bool,
    #[command(flatten)]
    variables: directory::variables::Options,
    #[command(flatten)]
    how: How,
}

#[derive(Debug, Args)]
pub struct Scale {
    /// A template in the cluster, such as web@.service or just web
    template: String,
    /// How many instances to keep
    count: u32,
    #[command(flatten)]
    how: How,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("subject").required(true).args(["unit", "release"])))]
pub struct Rollback {
    /// A unit or a template
    unit: Option<String>,
    /// Take back all units of the directory that was applied under this name, with their instances
    /// and artifacts
    #[arg(long, value_name = "NAME")]
    release: Option<String>,
    /// A version from `fleetctl history`, or with --release a number from `fleetctl releases`
    /// [default: the last good one that differs]
    #[arg(long, value_name = "VERSION")]
    to: Option<u32>,
    /// With --release: what `fleetctl releases` is to say of the rollback
    #[arg(short, long, value_name = "TEXT", value_parser = releases::message, conflicts_with = "unit")]
    message: Option<String>,
    #[command(flatten)]
    how: How,
}

impl Apply {
    pub fn how(&self) -> How {
        let dry_run = self.how.dry_run || self.check;
        How {
            dry_run,
            ..self.how
        }
    }
}

impl Scale {
    pub fn how(&self) -> How {
        self.how
    }
}

impl Rollback {
    pub fn how(&self) -> How {
        self.how
    }
}

#[derive(Debug, Args)]
pub struct Promote {
    /// A template, or a global unit
    unit: String,
    /// Return once the request is stored; the cluster carries it out
    #[arg(long)]
    no_block: bool,
}

pub fn apply(
    client: &Client,
    Apply {
        directory,
        prune,
        force,
        strict,
        name,
        variables,
        message,
        check,
        mut how,
    }: Apply,
) -> Result<ExitCode> {
    how.dry_run |= check;
    let read = review::read(&directory, &variables, strict)?;
    let shown = directory.display();
    ensure!(
        force || !read.units.is_empty(),
        "{shown} has no unit files, and apply does not look in subdirectories; to destroy all that \
         it once had, add --prune --force"
    );
    // Links are not followed, so that `current -> release-7` keeps one name.
    let own = directory
        .file_name()
        .map(Into::into)
        .or_else(|| Some(directory.canonicalize().ok()?.file_name()?.to_owned()));
    let name = name.or_else(|| own?.into_string().ok());
    let name = name.with_context(|| format!("{shown} has no usable name; give one with --name"))?;
    if !prune {
        review::warn_of_taken_aliases(client, &read).context("Error applying the directory")?;
    }
    let mut units = read.units;
    let artifacts = artifacts::pack(&read.shipped, &mut units)?;
    let has_message = message.is_some();
    let mut request = deploy::Apply {
        name: name.clone(),
        message,
        units,
        prune,
        dry_run: how.dry_run,
    };
    let mut send = |route: &str, dry_run| {
        request.dry_run = dry_run;
        client
            .deploy(route, &request)
            .context("Error applying the directory")
    };
    // A misnamed file, or a mistyped `Instances=`, looks like one that was removed.
    if prune && !force && !how.dry_run && !read.report.warnings.is_empty() {
        let changes = send("/apply", true)?.changes;
        if let Some(Change { name, .. }) = changes.iter().find(|it| it.action == Action::Destroy) {
            bail!(
                "Nothing was applied: {name} would be destroyed, perhaps for a mistake named above; correct that, or add --force"
            );
        }
    }
    if check {
        return compare(client, &send("/apply", true)?, how.format);
    }
    if !how.dry_run {
        artifacts.send(client)?;
    }
    let deployed = send(&how.first_route("/apply"), how.dry_run)?;
    if has_message && deployed.release.is_none() && !how.dry_run && !deployed.changes.is_empty() {
        out::warn(
            "no release was recorded, and so neither was the message; an agent of an older release records none",
        );
    }
    releases::carry_through(client, &name, &deployed, how, || send("/apply", false))
}

/// `apply --check`. The units' records have a new version before their copies do.
fn compare(client: &Client, deployed: &Deployed, format: Format) -> Result<ExitCode> {
    print(client, deployed, format, true)?;
    ensure!(
        deployed.changes.is_empty() && deployed.spared.is_empty(),
        "The cluster differs from the directory"
    );
    if let Some(name) = &deployed.rollout {
        let state = client
            .rollout(name, None)
            .context("Error reading the rollout")?;
        ensure!(
            state.rollout.restart || state.rollout.stage.is_over(),
            "The cluster differs from the directory until its rollout is over"
        );
    }
    Ok(ExitCode::SUCCESS)
}

pub fn scale(
    client: &Client,
    Scale {
        template,
        count,
        how,
    }: Scale,
) -> Result<ExitCode> {
    let template = named::existing(client, &template)?;
    let request = deploy::Scale {
        template,
        count,
        dry_run: how.dry_run,
    };
    let send = |route: &str| client.deploy(route, &request).context("Error scaling");
    let mut deployed = send(&how.first_route("/scale"))?;
    if !deployed.spared.is_empty() && !how.dry_run {
        // The count is wanted whatever becomes of the rollout, which another command began.
        let first = carry_out(client, &deployed, how);
        deployed = send("/scale")?;
        let second = carry_out(client, &deployed, how)?;
        return Ok(out::exit_code(![first?, second].contains(&End::Failed)));
    }
    carry_out(client, &deployed, how).map(End::code)
}

pub fn rollback(client: &Client, args: Rollback) -> Result<ExitCode> {
    let Rollback { to, how, .. } = args;
    if let Some(name) = args.release {
        let request = release::Rollback {
            name,
            to,
            message: args.message,
            dry_run: how.dry_run,
        };
        return releases::rollback(client, request, how);
    }
    let request = deploy::Rollback {
        unit: named::existing(client, &args.unit.unwrap_or_default())?,
        version: to,
        dry_run: how.dry_run,
    };
    carry_out(
        client,
        &client
            .deploy("/rollback", &request)
            .context("Error rolling back")?,
        how,
    )
    .map(End::code)
}

pub fn promote(client: &Client, Promote { unit, no_block }: Promote) -> Result<ExitCode> {
    let found = named::existing(client, &unit);
    let unit = found.map_err(|error| paused_directory(client, &unit).unwrap_or(error))?;
    let request = deploy::Named {
        unit,
        dry_run: false,
    };
    let deployed = client
        .deploy("/promote", &request)
        .context("Error promoting")?;
    out::line(format_args!("Promoted {}", request.unit));
    follow(client, &deployed, no_block).map(End::code)
}

/// The error for a `promote` that names a paused rollout in place of one of its units.
fn paused_directory(client: &Client, typed: &str) -> Option<anyhow::Error> {
    let state = client.rollout(typed.trim_end_matches('/'), None).ok()?;
    let unit = state.rollout.paused.first()?;
    Some(anyhow!(
        "{typed} is a directory, whose units are promoted one by one; run `fleetctl promote {unit}`"
    ))
}

/// Takes the units one after another, and stops at the first that fails.
pub fn restart(client: &Client, Raise { create, block }: &Raise) -> Result<ExitCode> {
    ensure!(
        !create.units.is_empty(),
        "No units given; name a template, such as web@.service"
    );
    for typed in &create.units {
        let (unit, dry_run) = (named::any(client, typed)?, false);
        let deployed = client.deploy("/rolling-restart", &deploy::Named { unit, dry_run });
        if follow(
            client,
            &deployed.context("Error restarting")?,
            block.no_block,
        )? == End::Failed
        {
            return Ok(ExitCode::FAILURE);
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Shows and follows one of several changes that a command has made. Says whether it went well.
pub fn see_through(client: &Client, deployed: &Deployed, no_block: bool) -> bool {
    let how = How {
        dry_run: false,
        no_block,
        timeout: Timeout::default(),
        format: Format::default(),
    };
    let end = carry_out(client, deployed, how);
    let end = end.inspect_err(|error| out::note(format_args!("Error: {error:#}")));
    end.is_ok_and(|end| end != End::Failed)
}

fn follow(client: &Client, deployed: &Deployed, no_block: bool) -> Result<End> {
    match deployed.rollout.as_ref().filter(|_| !no_block) {
        Some(name) => rollout::follow(client, name, deployed.asked),
        None => Ok(End::Done),
    }
}

fn print(client: &Client, deployed: &Deployed, format: Format, dry_run: bool) -> Result<()> {
    match format.is_json() {
        // The release's number is on stderr, and this keeps the shape that scripts know.
        true => format::json(&Deployed {
            release: None,
            ..deployed.clone()
        }),
        false => show::changes(client, deployed, dry_run),
    }
}

fn carry_out(client: &Client, deployed: &Deployed, how: How) -> Result<End> {
    if !how.waits() {
        return print(client, deployed, how.format, how.dry_run).map(|()| End::Done);
    }
    show::changes(client, deployed, false)?;
    outcome::with(|it| {
        it.changes
            .get_or_insert_default()
            .extend(deployed.changes.clone())
    });
    outcome::begin_wait("The change is stored and goes on; follow it with `fleetctl wait`");
    let end = follow(client, deployed, false)?;
    if matches!(end, End::Early | End::Failed) {
        return Ok(end);
    }
    Ok(await_units(&deployed.receipts, end, |verb, receipts| {
        change::follow(client, verb, receipts, Block::default())
    }))
}

/// Waits for the units of a change whose rollout is done or has paused, as `end` says.
fn await_units(
    receipts: &[Receipt],
    end: End,
    wait: impl Fn(Verb, &[Receipt]) -> Result<()>,
) -> End {
    // Any instance may be waiting for `promote`, also a new one.
    let is_due = |it: &Receipt| {
        end == End::Done
            || it.goal.state.is_none()
            || (it.created && it.goal.name.instance().is_none())
    };
    // The start of a job lasts as long as the job.
    let is_own = |name: &UnitName| OwnUnit::get().is_some_and(|own| own.name == *name);
    // What the change has written goes first, since it may remove an obstacle of the rest.
    let mut raising = [
        (Verb::Load, Some(State::Loaded)),
        (Verb::Start, Some(State::Launched)),
    ];
    raising.sort_by_key(|(_, state)| {
        let goals = receipts.iter().filter(|it| it.goal.state == *state);
        Reverse(goals.map(|it| it.goal.serial).max())
    });
    let mut success = true;
    for (verb, state) in [(Verb::Destroy, None)].into_iter().chain(raising) {
        let receipts = receipts
            .iter()
            .filter(|receipt| receipt.goal.state == state && is_due(receipt))
            .filter(|receipt| verb != Verb::Start || !is_own(&receipt.goal.name));
        let receipts: Vec<Receipt> = receipts.cloned().collect();
        if let Err(error) = wait(verb, &receipts) {
            out::note(format_args!("Error: {error:#}"));
            success = false;
        }
    }
    if success { end } else { End::Failed }
}
