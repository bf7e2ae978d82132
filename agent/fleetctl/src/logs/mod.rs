//! `logs`: the lines of several units on several machines, merged by time.

mod feed;
mod follow;
mod history;
pub mod last_words;
mod places;
mod time;

use crate::client::Client;
use crate::format::{self, timestamp};
use crate::glance::selection::{self, Selection};
use crate::{log_line, out};
use anyhow::{Context, Result, bail};
use fleet_model::logs::{self, Filter, Line, PRIORITIES};
use fleet_model::why::NamedMachine;
use places::Places;
use serde::Serialize;
use std::process::ExitCode;
use std::time::Duration;

const DEFAULT_LINES: usize = 100;

#[derive(Debug, clap::Args)]
pub struct Logs {
    #[command(flatten)]
    selection: Selection,
    /// Show the last N lines; by default 100, or all with --since
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=logs::LINES as i64))]
    lines: Option<u16>,
    /// Go on with new lines, through moves, rollouts and outages
    #[arg(short, long, conflicts_with = "until")]
    follow: bool,
    /// Only lines from this time on
    #[arg(short = 'S', long, value_name = "TIME", value_parser = time::parse)]
    since: Option<u64>,
    /// Only lines up to this time
    #[arg(short = 'U', long, value_name = "TIME", value_parser = time::parse)]
    until: Option<u64>,
    /// Only messages that match this Perl-style regular expression; in any case if it has no capital
    #[arg(short, long, value_name = "PATTERN")]
    grep: Option<String>,
    /// Only this priority and the more urgent: emerg, alert, crit, err, warning, notice, info,
    /// debug, or 0 to 7
    #[arg(short, long, value_name = "LEVEL", value_parser = priority)]
    priority: Option<u8>,
    /// Print text for people, the messages alone, or a line of JSON for each
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Output,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Output {
    Text,
    Cat,
    Json,
}

pub fn logs(client: Client, args: &Logs) -> Result<ExitCode> {
    let filter = Filter {
        since_ms: args.since,
        until_ms: args.until,
        grep: args.grep.clone(),
        priority: args.priority,
    };
    if let Err(why) = filter.check() {
        bail!("Cannot search the logs: {why}");
    }
    let mut places = Places::new(args.selection.filter(&client)?);
    let overview = selection::overview(&client, &places.overview_filter())?;
    let events = client.events().context("Error retrieving the events")?;
    places.note_overview(&overview);
    places.note_events(&events);
    let is_matched = report_unmatched(&places, args.follow)?;
    let sources = places.to_search()?;
    if args.follow {
        follow::check_size(places.current().len())?;
    }

    let last = args.lines.map(usize::from);
    let last = last.or(args.since.is_none().then_some(DEFAULT_LINES));
    let print = |machine: &NamedMachine, line: &Line| args.output.print(machine, line);
    let mut shown = history::show(&client, &sources, &filter, last, &print)?;
    for (machine, is_missed) in places.absent() {
        let name = machine.name();
        out::note(format_args!("No lines from {name}, which is absent"));
        shown.is_whole &= !is_missed;
    }
    if let Some(advice) = places.omission(&sources).filter(|_| last != Some(0)) {
        out::note(format_args!(
            "Lines may be missing from machines that the units left before the oldest event; {advice}"
        ));
    }
    if !args.follow {
        return Ok(out::exit_code(shown.is_whole && is_matched));
    }
    let start = follow::Start {
        places,
        time: overview.time,
        last_event: events.last().map_or(0, |event| event.id),
        positions: shown.positions,
    };
    follow::follow(client, start, filter, &print).map(|()| ExitCode::SUCCESS)
}

/// Says whether all that was asked for exists.
fn report_unmatched(places: &Places, may_come: bool) -> Result<bool> {
    let owners = (places.unknown_owners()).map(|owner| format!("No unit has the owner {owner:?}"));
    let patterns = (places.unmatched()).map(|pattern| format!("No unit matches {pattern:?}"));
    let complaints = Vec::from_iter(patterns.chain(owners));
    for complaint in &complaints {
        match may_come {
            true => out::note(format_args!("{complaint} yet")),
            false => out::note(format_args!("{complaint}; see `fleetctl ps`")),
        }
    }
    Ok(complaints.is_empty())
}

type Print<'a> = &'a dyn Fn(&NamedMachine, &Line) -> Result<()>;

#[derive(Serialize)]
struct Entry<'a> {
    time: String,
    machine: &'a NamedMachine,
    #[serde(flatten)]
    line: &'a Line,
}

impl Output {
    fn print(self, machine: &NamedMachine, line: &Line) -> Result<()> {
        match self {
            Self::Text => log_line::print(machine, line, true, "short"),
            Self::Cat => log_line::print(machine, line, false, "cat"),
            Self::Json => format::json_line(&Entry {
                time: timestamp(Duration::from_micros(line.time_us), true),
                machine,
                line,
            }),
        }
    }
}

fn priority(typed: &str) -> Result<u8, String> {
    let mut levels = (0u8..).zip(PRIORITIES);
    let found = levels.find(|(number, name)| *name == typed || number.to_string() == typed);
    found
        .map(|(number, _)| number)
        .ok_or_else(|| format!("use 0 to 7, or one of {}", PRIORITIES.join(", ")))
}
