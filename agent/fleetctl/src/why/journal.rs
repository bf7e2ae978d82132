//! `journal` of a global unit or a template: the lines of all its copies, merged by time.
//! It also reads a single unit's when ssh fails.

use crate::client::{self, Client};
use crate::retry::Patience;
use crate::{args, log_line, out};
use anyhow::{Context, Result, ensure};
use fleet_model::logs::{self, Line, Logs, Request};
use fleet_model::why::NamedMachine;
use fleet_model::{MachineId, UnitName};
use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

const MODES: [&str; 6] = [
    "short",
    "short-iso",
    "short-precise",
    "short-iso-precise",
    "cat",
    "json",
];
/// Machines that are asked at once for their last lines.
const AT_ONCE: usize = 16;
/// Each machine that is followed keeps a request open, and an agent takes only so many.
const FOLLOWED: usize = 100;
/// While following, lines wait this long for earlier ones from slower machines.
const SORTING: Duration = Duration::from_millis(300);
/// How soon a quiet `--follow` notices that its reader has left.
const IDLE: Duration = Duration::from_secs(1);

struct Source {
    machine: NamedMachine,
    request: Request,
}

pub fn can_merge(mode: &str) -> bool {
    MODES.contains(&mode)
}

/// `None` if only journalctl itself can print the mode.
pub fn merged(client: &Client, name: &UnitName, args: &args::Journal) -> Result<Option<ExitCode>> {
    if !can_merge(&args.output) {
        ensure!(
            !name.is_template(),
            "The journals of instances can be merged only with --output {}. For {:?}, name one instance.",
            MODES.join(", "),
            args.output
        );
        return Ok(None);
    }
    let lines = usize::try_from(args.lines).unwrap_or(usize::MAX);
    let sources = sources(client, name, lines.clamp(1, logs::LINES))?;
    if sources.is_empty() {
        ensure!(
            !name.is_template(),
            "No instance of {name} is on a machine."
        );
        return Ok(None);
    }
    ensure!(
        !args.follow || sources.len() <= FOLLOWED,
        "{name} is on {} machines, and --follow takes at most {FOLLOWED}. Drop --follow.",
        sources.len()
    );
    let print = |all: &mut Vec<(&NamedMachine, Line)>, last: usize| {
        all.sort_by_key(|(_, line)| line.time_us);
        let skipped = all.len().saturating_sub(last);
        let mut shown = all.drain(..).skip(skipped);
        shown.try_for_each(|(machine, line)| {
            log_line::print(machine, &line, name.is_template(), &args.output)
        })
    };

    let (mut all, mut cursors, mut whole) = (Vec::new(), Vec::new(), true);
    for (source, answer) in sources.iter().zip(ask_all(client, &sources)) {
        match answer {
            Ok(logs) => {
                if logs.truncated || (lines > logs::LINES && logs.lines.len() == logs::LINES) {
                    out::warn(format_args!(
                        "{} sent only its last {} lines",
                        source.machine,
                        logs.lines.len()
                    ));
                }
                all.extend(logs.lines.into_iter().map(|line| (&source.machine, line)));
                cursors.push((source, logs.cursor));
            }
            Err(error) => {
                out::note(format_args!(
                    "Error reading the journal of {}: {error}",
                    source.machine
                ));
                whole = false;
            }
        }
    }
    print(&mut all, lines)?;
    if !args.follow {
        return Ok(Some(out::exit_code(whole)));
    }
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::channel();
        for (source, cursor) in cursors {
            let sender = sender.clone();
            scope.spawn(move || follow(client, source, cursor, &sender));
        }
        drop(sender);
        while !out::is_closed() {
            match receiver.recv_timeout(IDLE) {
                Ok(first) => all.push(first),
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Ok(Some(ExitCode::FAILURE)),
            }
            let until = Instant::now() + SORTING;
            let next = || {
                receiver
                    .recv_timeout(until.checked_duration_since(Instant::now())?)
                    .ok()
            };
            all.extend(std::iter::from_fn(next));
            print(&mut all, usize::MAX)?;
        }
        // The other threads are in the middle of long waits.
        std::process::exit(out::failure().is_some().into())
    })
}

fn sources(client: &Client, name: &UnitName, lines: usize) -> Result<Vec<Source>> {
    let states = client.states((!name.is_template()).then_some(name));
    let mut units: BTreeMap<MachineId, Vec<UnitName>> = BTreeMap::new();
    for state in states.context("Error retrieving unit")? {
        if !name.is_template() || state.name.template().as_ref() == Some(name) {
            units.entry(state.machine_id).or_default().push(state.name);
        }
    }
    let machines = client
        .machines()
        .context("Error retrieving list of machines")?;
    let mut sources = Vec::new();
    for machine in machines {
        let machine = NamedMachine {
            id: machine.id,
            hostname: machine.hostname,
        };
        for some in units
            .remove(&machine.id)
            .unwrap_or_default()
            .chunks(logs::UNITS)
        {
            sources.extend(some.split_first().map(|(first, also)| Source {
                machine: machine.clone(),
                request: Request {
                    also: also.to_vec(),
                    ..Request::last(first.clone(), machine.id.clone(), lines)
                },
            }));
        }
    }
    Ok(sources)
}

fn ask_all(client: &Client, sources: &[Source]) -> Vec<Result<Logs, client::Error>> {
    let ask = |some: &[Source]| {
        std::thread::scope(|scope| {
            let asked = some
                .iter()
                .map(|source| scope.spawn(|| client.logs(&source.request)));
            let threads: Vec<_> = asked.collect();
            let answers = threads.into_iter().map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            answers.collect::<Vec<_>>()
        })
    };
    sources.chunks(AT_ONCE).flat_map(ask).collect()
}

/// Ends only when the machine can no longer be asked.
fn follow<'a>(
    client: &Client,
    source: &'a Source,
    after: Option<String>,
    lines: &Sender<(&'a NamedMachine, Line)>,
) {
    let mut patience = Patience::default();
    let mut request = Request {
        after,
        lines: logs::LINES,
        wait_ms: Some(logs::WAIT_MS),
        ..source.request.clone()
    };
    loop {
        match client.logs(&request) {
            Ok(logs) => {
                patience.restore();
                request.after = logs.cursor.or(request.after);
                for line in logs.lines {
                    let _ = lines.send((&source.machine, line));
                }
            }
            Err(error) => {
                if let Err(error) = patience.bear(error) {
                    return out::note(format_args!(
                        "No longer following {}: {error}",
                        source.machine
                    ));
                }
            }
        }
    }
}
