//! `events`: what has happened in the cluster, and why.

use crate::client::{self, Client};
use crate::format::{self, Format, Tone, timestamp};
use crate::retry::Patience;
use crate::{named, out};
use anyhow::{Context, Result};
use fleet_model::why::{Event, EventKind};
use std::time::Duration;

#[derive(Debug, clap::Args)]
pub struct Events {
    /// Show only this unit, or this template's instances
    unit: Option<String>,
    /// How many recent events to show [default: all that are kept]
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<usize>,
    /// Go on printing new events
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    format: Format,
}

pub fn events(client: &Client, args: &Events) -> Result<()> {
    let failed = "Error retrieving events";
    let unit = args.unit.as_deref().map(|typed| named::any(client, typed));
    let unit = unit.transpose()?;
    let wanted = |event: &Event| unit.as_ref().is_none_or(|unit| event.concerns(unit));
    let print = |event: &Event| match args.format.is_json() {
        true => format::json_line(event),
        false => {
            format::line(
                time(event) + " ",
                tone(event),
                &event.message,
                format_args!(": {}", event.cause),
            );
            Ok(())
        }
    };
    let mut history = client.events().context(failed)?;
    let mut last = history.last().map_or(0, |event| event.id);
    history.retain(wanted);
    history.drain(
        ..history
            .len()
            .saturating_sub(args.lines.unwrap_or(usize::MAX)),
    );
    history.iter().try_for_each(print)?;

    let mut patience = Patience::default();
    while args.follow && !out::is_closed() {
        let mut ended = client::Error::Broken("the stream of events ended".into());
        match client.follow_events(last) {
            Err(error) => ended = error,
            Ok(stream) => {
                for event in stream
                    .map_while(Result::ok)
                    .take_while(|_| !out::is_closed())
                {
                    patience.restore();
                    last = event.as_ref().map_or(last, |event| event.id);
                    event.filter(wanted).iter().try_for_each(print)?;
                }
            }
        }
        patience.bear(ended).context(failed)?;
    }
    Ok(())
}

pub fn time(event: &Event) -> String {
    timestamp(Duration::from_millis(event.time_ms), false)
}

fn tone(event: &Event) -> Tone {
    use EventKind::*;
    match event.kind {
        Crashed | Failed | RolloutFailed | RebootFailed | MachineHeld => Tone::Bad,
        Pending | MachineLeft | RolledBack | Skipped => Tone::Warning,
        RolloutDone | MachineJoined => Tone::Good,
        _ => Tone::Strong,
    }
}
