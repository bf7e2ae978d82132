//! `wait`: follows a release, or units, as the command that changed them would have.

use super::{End, await_units, rollout};
use crate::client::{self, Client};
use crate::format::Format;
use crate::outcome::{self, Timeout, Verdict as Ended};
use crate::retry::Outage;
use crate::{change, out, ssh, units};
use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args};
use fleet_model::State;
use fleet_model::api::Verb;
use fleet_model::release::{Goals, Release, Subject, Verdict};
use std::process::ExitCode;
use std::time::Instant;

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("subject").required(true).args(["units", "release"])))]
pub struct Wait {
    /// Units, or templates for their instances; the type defaults to .service
    #[arg(value_name = "UNIT")]
    units: Vec<String>,
    /// Follow the latest release of the directory that was applied under this name
    #[arg(long, value_name = "NAME")]
    release: Option<String>,
    /// Follow this release instead, from `fleetctl releases`
    #[arg(long, value_name = "N", requires = "release", conflicts_with = "units")]
    number: Option<u32>,
    #[command(flatten)]
    pub timeout: Timeout,
    #[command(flatten)]
    pub format: Format,
}

pub fn wait(client: &Client, args: &Wait) -> Result<ExitCode> {
    outcome::begin_wait("That ends only this wait, and what is under way goes on");
    let ended = match &args.release {
        Some(name) => for_release(client, name, args.number),
        None => for_units(client, &args.units),
    };
    ended.map(End::code)
}

/// Bears an agent or a store that is away for a while. With no agent at all, the address is wrong,
/// unless `--timeout` says how long to go on.
pub(super) fn patiently<T>(mut ask: impl FnMut() -> Result<T>) -> Result<T> {
    let mut outage = Outage::default();
    loop {
        let error = match ask() {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let cause = error.downcast_ref::<client::Error>();
        let may_pass =
            cause.is_some_and(|it| it.may_pass() && (outcome::is_timed() || !it.finds_no_agent()));
        match outage.pause(Instant::now()).filter(|_| may_pass) {
            Some(pause) => std::thread::sleep(pause),
            None => return Err(error),
        }
    }
}

fn ask(client: &Client, subject: impl Fn() -> Result<Subject>) -> Result<Goals> {
    let goals = patiently(|| Ok(client.goals(&subject()?)?));
    let goals = goals.inspect_err(|_| outcome::judge(Ended::Error));
    goals.context("Error waiting")
}

fn for_units(client: &Client, typed: &[String]) -> Result<End> {
    let find = |typed: &String| {
        units::unit_or_template(client, typed)?.with_context(|| {
            format!(
                "unit {typed} not found; `fleetctl list-unit-files` shows the units, and for a \
                 directory use `fleetctl wait --release {}`",
                ssh::shell_line([typed.as_str()])
            )
        })
    };
    let goals = ask(client, || {
        Ok(Subject {
            units: typed.iter().map(find).collect::<Result<_>>()?,
            ..Subject::default()
        })
    })?;
    let end = follow(client, &goals)?;
    let mut leaving = goals.receipts;
    leaving.retain(|it| it.goal.state == Some(State::Inactive) && !it.goal.name.is_template());
    change::wait_for(client, Verb::Unload, &leaving)?;
    Ok(end)
}

fn for_release(client: &Client, name: &str, number: Option<u32>) -> Result<End> {
    let ask = |number| {
        let mut goals = ask(client, || {
            Ok(Subject {
                release: Some(name.to_owned()),
                number,
                units: Vec::new(),
            })
        })?;
        let release = goals.release.take();
        anyhow::Ok((release.context("the agent named no release")?, goals))
    };
    let (release, goals) = ask(number)?;
    outcome::with(|it| (it.name, it.release) = (Some(name.to_owned()), Some(release.number)));
    if release.verdict.is_final() {
        return tell(client, name, &release);
    }
    match follow(client, &goals) {
        Ok(End::Done) => Ok(say_done(name, &release)),
        // It may have ended between two looks, just before the next change.
        Err(error) if outcome::with(|it| it.verdict) == Ended::Overtaken => {
            match ask(Some(release.number)) {
                Ok((now, _)) if now.verdict.is_final() => tell(client, name, &now),
                _ => Err(error),
            }
        }
        ended => ended,
    }
}

fn follow(client: &Client, goals: &Goals) -> Result<End> {
    let mut end = End::Done;
    for (name, asked) in &goals.rollouts {
        match rollout::follow(client, name, Some(*asked))? {
            End::Done => {}
            End::Paused => end = End::Paused,
            last => return Ok(last),
        }
    }
    Ok(await_units(&goals.receipts, end, |verb, receipts| {
        change::wait_for(client, verb, receipts)
    }))
}

fn say_done(name: &str, release: &Release) -> End {
    out::line(format_args!("Release {} of {name} is done", release.number));
    if release.spared {
        out::note(
            "It has kept units for its rollout; the command that made it destroys them if you run it again",
        );
    }
    End::Done
}

/// Reports a final verdict.
fn tell(client: &Client, name: &str, release: &Release) -> Result<End> {
    if let Some(failure) = &release.failure {
        rollout::explain(client, failure);
    }
    let (ended, words) = match release.verdict {
        Verdict::Done => (Ended::Done, ""),
        Verdict::Failed => (Ended::Failed, "has failed"),
        Verdict::RolledBack => (
            Ended::RolledBack,
            "failed, and the units went back to their earlier version",
        ),
        Verdict::Overtaken => (Ended::Overtaken, "was overtaken by a later change"),
        _ => (Ended::Unknown, "has ended in a way that is not known here"),
    };
    outcome::with(|it| it.verdict = ended);
    if ended != Ended::Done {
        let (number, typed) = (release.number, ssh::shell_line([name]));
        bail!("Release {number} of {name} {words}; see `fleetctl releases {typed}`");
    }
    Ok(say_done(name, release))
}
