//! `explain`: where a unit is and why, or what keeps it from running.

use super::events;
use crate::client::{self, Client};
use crate::format::{self, Format, Tone, field, fields, timestamp};
use crate::logs::last_words::{self, LastWords};
use crate::{named, out};
use anyhow::{Context, Result, bail};
use fleet_model::logs::{self, Line};
use fleet_model::readiness::ActiveState;
use fleet_model::why::{Copy, EventKind, Explanation};
use fleet_model::{Reason, State, Step};
use serde_json::json;
use std::process::ExitCode;
use std::time::Duration;

/// Copies whose logs are fetched, the troubled ones first.
const WITH_LOGS: usize = 3;
/// A unit that has a machine does not need the verdicts of a large cluster in full.
const MACHINES_SHOWN: usize = 10;
/// As `systemctl status` has them.
const NOT_RUNNING: u8 = 3;
const STATUS_LINES: usize = 10;

#[derive(Debug, clap::Args)]
pub struct Explain {
    /// A unit, or a template for all of its instances
    unit: String,
    /// How many recent log lines to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=logs::LINES as i64))]
    lines: u16,
    #[command(flatten)]
    format: Format,
}

type Log = Option<Result<Vec<Line>, client::Error>>;

pub fn explain(client: &Client, args: &Explain) -> Result<()> {
    let unit = fetch(client, &args.unit)?;
    let lines = args.lines.into();
    let logs = logs(client, &unit.copies, lines);
    if !args.format.is_json() {
        print(&unit, &logs, lines);
        return Ok(());
    }
    let mut value = serde_json::to_value(&unit)?;
    let copies = value
        .get_mut("copies")
        .and_then(|copies| copies.as_array_mut());
    for (copy, log) in copies.into_iter().flatten().zip(logs) {
        match log {
            Some(Ok(log)) => copy["log"] = json!(last_words::tail(&log, lines)),
            Some(Err(error)) => copy["logError"] = json!(error.to_string()),
            None => {}
        }
    }
    format::json(&value)
}

/// `status -o json`, which exits as `systemctl status` would.
pub fn status_as_json(client: &Client, typed: &[String]) -> Result<ExitCode> {
    let units = typed.iter().map(|typed| fetch(client, typed));
    let units: Vec<Explanation> = units.collect::<Result<_>>()?;
    format::json(&units)?;
    Ok(if units.iter().all(runs) {
        0
    } else {
        NOT_RUNNING
    }
    .into())
}

/// `status` with no ssh: the explanation of each unit, up to the first that does not run.
pub fn status_as_text(client: &Client, typed: &[String]) -> Result<ExitCode> {
    for (index, typed) in typed.iter().enumerate() {
        if index > 0 {
            out::line("");
        }
        if let code @ 1.. = show_status(client, typed)? {
            return Ok(code.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the exit code that `systemctl status` would.
pub fn show_status(client: &Client, typed: &str) -> Result<u8> {
    let unit = fetch(client, typed)?;
    let logs = logs(client, &unit.copies, STATUS_LINES);
    print(&unit, &logs, STATUS_LINES);
    Ok(if runs(&unit) { 0 } else { NOT_RUNNING })
}

fn runs(unit: &Explanation) -> bool {
    !unit.copies.is_empty() && unit.copies.iter().all(is_up)
}

fn fetch(client: &Client, typed: &str) -> Result<Explanation> {
    let name = named::any(client, typed)?;
    match client.explain(&name) {
        Err(client::Error::Refused { code: 404, message }) if message == "unit does not exist" => {
            bail!("Unit {name} does not exist. `fleetctl events {name}` shows whether it once did")
        }
        other => other.context("Error retrieving the explanation"),
    }
}

fn is_up(copy: &Copy) -> bool {
    ActiveState::of(&copy.active_state) == ActiveState::Active
}

fn is_troubled(copy: &Copy) -> bool {
    copy.why.is_some() || copy.restarts > 0 || !is_up(copy)
}

/// One for each copy. Of several copies, only the troubled ones have logs worth the room.
fn logs(client: &Client, copies: &[Copy], lines: usize) -> Vec<Log> {
    let mut room = 0..WITH_LOGS;
    std::thread::scope(|scope| {
        let ask = |copy: &Copy| {
            let wanted = lines > 0 && copy.present && (copies.len() == 1 || is_troubled(copy));
            let request = last_words::request(&copy.unit, &copy.machine.id, lines);
            (wanted && room.next().is_some())
                .then(|| scope.spawn(move || Ok(client.logs(&request)?.lines)))
        };
        let asked: Vec<_> = copies.iter().map(ask).collect();
        asked
            .into_iter()
            .map(|thread| thread?.join().ok())
            .collect()
    })
}

fn print(unit: &Explanation, logs: &[Log], lines: usize) {
    let (name, is_template) = (&unit.name, unit.name.is_template());
    format::line("", Tone::Strong, name, "");
    match unit.desired_state {
        _ if is_template => fields(
            "Wanted",
            [format!(
                "a template; its instances are in {} places",
                unit.copies.len()
            )],
        ),
        _ if unit.destroyed => field(
            "Wanted",
            Tone::Warning,
            "no: it was destroyed, and has yet to stop",
        ),
        State::Inactive => fields(
            "Wanted",
            [format!("only submitted; `fleetctl start {name}` runs it")],
        ),
        state if unit.global => fields("Wanted", [format!("{state} on every eligible machine")]),
        state => fields("Wanted", [state]),
    }
    for pending in &unit.pending {
        let why = match &pending.why.reason {
            _ if is_template => format!("{}: {}", pending.name, pending.why.message),
            Reason::NoEligibleMachine { .. } => "no machine is eligible".into(),
            _ => pending.why.message.clone(),
        };
        field("Pending", Tone::Warning, why);
        fields("What to do", [&pending.why.advice]);
    }
    machines(unit);
    for (copy, log) in unit.copies.iter().zip(logs) {
        out::line("");
        self::copy(unit, copy);
        match log {
            Some(Ok(log)) if copy.why.is_some() || copy.exit.is_some() => {
                let reason = copy.why.as_ref().map(|why| &why.reason);
                let LastWords { program, system } = LastWords::about(reason, log, lines);
                let label = if program.is_empty() { "Log" } else { "System" };
                fields("Log", program.into_iter().flat_map(log_lines));
                fields(label, system.into_iter().flat_map(log_lines));
            }
            Some(Ok(log)) => fields(
                "Log",
                last_words::tail(log, lines).iter().flat_map(log_lines),
            ),
            Some(Err(error)) => field("Log", Tone::Warning, format_args!("not available: {error}")),
            None => {}
        }
    }
    if !unit.events.is_empty() {
        out::line("");
    }
    let told = unit.events.iter();
    fields(
        "Events",
        told.map(|event| format!("{} {}: {}", events::time(event), event.message, event.cause)),
    );
}

fn machines(unit: &Explanation) {
    let whole = unit.copies.is_empty() || !unit.pending.is_empty();
    let shown = if whole { usize::MAX } else { MACHINES_SHOWN };
    let names = unit
        .machines
        .iter()
        .map(|candidate| candidate.machine.to_string());
    let width = names.map(|name| name.chars().count()).max().unwrap_or(0);
    let lines = unit.machines.iter().take(shown).map(|candidate| {
        let (name, message) = (candidate.machine.to_string(), &candidate.message);
        match (&candidate.excluded_by, candidate.units) {
            (Some(_), _) => format!("{name:width$}  {message}"),
            (None, 1) => format!("{name:width$}  {message}; 1 unit"),
            (None, units) => format!("{name:width$}  {message}; {units} units"),
        }
    });
    let more = unit.machines.len().saturating_sub(shown);
    fields(
        "Machines",
        lines.chain((more > 0).then(|| format!("and {more} more, which -o json lists"))),
    );
}

fn copy(unit: &Explanation, copy: &Copy) {
    match unit.name.is_template() {
        true => field(
            "Instance",
            Tone::Strong,
            format_args!("{} on {}", copy.unit, copy.machine),
        ),
        false => field("On", Tone::Strong, &copy.machine),
    }
    if !unit.name.is_template() && !unit.global && !unit.destroyed && copy.leaving.is_none() {
        fields("Why here", [why_here(unit, copy)]);
    }
    let earlier = |turn| format!("the earlier one; the new one waits for {turn}");
    fields("Version", copy.turn.iter().map(earlier));
    fields("Leaving", &copy.leaving);
    match &copy.stays {
        Some(stay) if stay.is_stuck() => {
            field("Drain", Tone::Bad, format_args!("stuck: {stay}"));
            fields("What to do", [stay.advice(&copy.machine.id)]);
        }
        Some(stay) => fields("Drain", [format!("the unit is still here: {stay}")]),
        None => {}
    }
    let doing: String = copy.step.iter().map(|step| format!("; {step}")).collect();
    let tone = match ActiveState::of(&copy.active_state) {
        _ if copy.why.is_some() => Tone::Bad,
        ActiveState::Active => Tone::Good,
        ActiveState::Failed => Tone::Bad,
        _ => Tone::Warning,
    };
    let is_hidden = (copy.why.iter()).any(|why| matches!(why.reason, Reason::Shadowed { .. }));
    match copy.active_state.as_str() {
        _ if !copy.present => field("State", Tone::Bad, "unknown, since the machine is absent"),
        "" if is_hidden => field("State", tone, "unknown: it may run while it is hidden"),
        "" => field("State", tone, format_args!("not loaded{doing}")),
        active => field(
            "State",
            tone,
            format_args!("{active} ({}){doing}", copy.sub_state),
        ),
    }
    fields("Readiness", copy.readiness.iter().filter(|_| copy.present));
    fields("Reason", copy.why.iter().map(|why| &why.message));
    if let Some(exit) = &copy.exit {
        fields("Result", [&exit.result]);
        fields("Exit code", exit.code);
        fields("Signal", &exit.signal);
    }
    fields(
        "Restarts",
        (copy.restarts > 0 || copy.exit.is_some()).then_some(copy.restarts),
    );
    fields("What to do", copy.why.iter().map(|why| &why.advice));
    if copy.why.is_none() && copy.step == Some(Step::Stopping) {
        let kill = format!("systemctl kill -s KILL {}", copy.unit);
        fields(
            "What to do",
            [format!(
                "wait; if the stop hangs, `{kill}` on its machine ends it"
            )],
        );
    }
}

fn why_here(unit: &Explanation, copy: &Copy) -> String {
    let mut others = (unit.machines.iter()).filter(|it| it.machine.id != copy.machine.id);
    let choice = match others.any(|candidate| candidate.excluded_by.is_none()) {
        false => "no other machine is eligible",
        true => {
            "it was the best of the eligible machines when the unit was placed, and a unit stays put"
        }
    };
    let mut past = unit.events.iter().rev();
    match past.find(|event| matches!(event.kind, EventKind::Placed | EventKind::Moved)) {
        Some(event) if event.kind == EventKind::Moved => {
            format!("it moved because {}; {choice}", event.cause)
        }
        _ => choice.into(),
    }
}

fn log_lines(line: &Line) -> Vec<String> {
    let time = timestamp(Duration::from_micros(line.time_us), false);
    let text = format!("{time} {line}").replace('\t', " ");
    text.lines().map(String::from).collect()
}
