//! `top`: the CPU, memory and tasks of machines and units, between two readings.

use super::amounts::size;
use super::grid::{Cell, Grid};
use super::readings::{self, Missing, Readings};
use super::screen::{Layout, Screen};
use super::selection::{self, Selection};
use crate::client::Client;
use crate::format::{self, Tone};
use crate::out;
use anyhow::{Context, Result};
use fleet_model::overview::{Filter, Overview};
use fleet_model::usage::{Sample, Usage};
use fleet_model::why::NamedMachine;
use fleet_model::{MachineId, UnitName};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::time::Duration;

/// Between the first two readings, and between later ones.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_secs(2);
/// Where agents have no TLS, each reading takes writes to the store. This bounds their rate.
const PAUSE_PER_MACHINE: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
pub struct Top {
    #[command(flatten)]
    selection: Selection,
    /// What puts a line first
    #[arg(long, value_name = "COLUMN", default_value = "cpu")]
    sort: Sort,
    /// Show it again every two seconds
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    layout: Layout,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Sort {
    Cpu,
    Memory,
    Tasks,
    Name,
}

#[derive(Serialize)]
struct Report {
    machines: Vec<Line>,
    units: Vec<Line>,
    missing: Vec<Missing>,
}

#[derive(Serialize)]
struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<UnitName>,
    machine: NamedMachine,
    /// Thousandths of a core.
    cpu: Option<u64>,
    memory: Option<u64>,
    tasks: Option<u64>,
}

type Samples = BTreeMap<MachineId, Sample>;

pub fn top(client: &Client, args: &Top) -> Result<ExitCode> {
    let filter = args.selection.filter(client)?;
    let mut overview = selection::overview(client, &filter)?;
    args.selection.note_if_none(overview.units.len(), "unit");
    let read = |overview: &Overview| {
        let machines = machines(overview, &filter, args.selection.names_units());
        readings::of_each(&machines, |id| client.usage(id))
    };
    let mut before = read(&overview).answers;
    std::thread::sleep(FIRST_PAUSE);
    let mut screen = Screen::new(args.layout);
    while !out::is_closed() {
        let Readings { answers, missing } = read(&overview);
        let report = report(&overview, &before, &answers, missing, args.sort);
        if !args.watch {
            args.layout
                .print(&report, || tables(&report, args.layout))?;
            report.missing.iter().for_each(out::note);
            return Ok(out::exit_code(report.missing.is_empty()));
        }
        screen.show(&report, || {
            warnings(&report) + &tables(&report, args.layout)
        })?;
        before = answers;
        let machines = u32::try_from(before.len()).unwrap_or(u32::MAX);
        std::thread::sleep(PAUSE.max(PAUSE_PER_MACHINE * machines));
        overview = loop {
            match client.overview(&filter) {
                Ok(next) => break next,
                Err(_) if out::is_closed() => return Ok(ExitCode::SUCCESS),
                Err(error) => screen.bear(error).context("Error following the overview")?,
            }
        };
    }
    Ok(ExitCode::SUCCESS)
}

/// Those with a unit that is asked for; if none is, the present ones too.
fn machines<'a>(overview: &'a Overview, filter: &Filter, by_unit: bool) -> Vec<&'a NamedMachine> {
    let used = (overview.units.iter()).filter_map(|row| Some(&row.machine.as_ref()?.id));
    let used = BTreeSet::from_iter(used);
    let rows = overview
        .machines
        .iter()
        .filter(|row| match filter.machines.is_empty() {
            false => filter.machines.contains(&row.machine.id),
            true => used.contains(&row.machine.id) || (row.present && !by_unit),
        });
    rows.map(|row| &row.machine).collect()
}

fn report(
    overview: &Overview,
    before: &Samples,
    after: &Samples,
    missing: Vec<Missing>,
    sort: Sort,
) -> Report {
    let line = |unit: Option<&UnitName>, machine: &NamedMachine| {
        let usage = |sample: &Sample| match unit {
            Some(unit) => Some((sample.at_us, *sample.units.get(unit)?)),
            None => Some((sample.at_us, sample.machine)),
        };
        let now = usage(after.get(&machine.id)?)?;
        let earlier = before.get(&machine.id).and_then(usage);
        Some(Line {
            unit: unit.cloned(),
            machine: machine.clone(),
            cpu: earlier.and_then(|earlier| cpu_share(earlier, now)),
            memory: now.1.memory,
            tasks: now.1.tasks,
        })
    };
    let machines = (overview.machines.iter()).filter_map(|row| line(None, &row.machine));
    let units =
        (overview.units.iter()).filter_map(|row| line(Some(&row.unit), row.machine.as_ref()?));
    Report {
        machines: sorted(machines.collect(), sort),
        units: sorted(units.collect(), sort),
        missing,
    }
}

/// In thousandths of a core. `None` if the unit has been restarted, or its machine.
fn cpu_share((began_us, before): (u64, Usage), (ended_us, after): (u64, Usage)) -> Option<u64> {
    let used_ns = after.cpu_ns?.checked_sub(before.cpu_ns?)?;
    used_ns.checked_div(ended_us.checked_sub(began_us)?)
}

fn sorted(mut lines: Vec<Line>, sort: Sort) -> Vec<Line> {
    lines.sort_by_key(|line| match sort {
        Sort::Cpu => Reverse((line.cpu, line.memory)),
        Sort::Memory => Reverse((line.memory, None)),
        Sort::Tasks => Reverse((line.tasks, None)),
        Sort::Name => Reverse((None, None)),
    });
    lines
}

fn tables(report: &Report, layout: Layout) -> String {
    let table = |headings, lines: &[Line]| {
        let mut grid = Grid::new(headings, layout.has_legend());
        for line in lines {
            let cells = [
                Cell::new(line.machine.name()),
                Cell::or_dash(line.cpu.map(|it| format!("{}.{}%", it / 10, it % 10))),
                Cell::or_dash(line.memory.map(size)),
                Cell::or_dash(line.tasks),
            ];
            grid.push(line.unit.iter().map(Cell::new).chain(cells));
        }
        grid.render()
    };
    let machines = table("MACHINE CPU MEMORY TASKS", &report.machines);
    machines + "\n" + &table("UNIT MACHINE CPU MEMORY TASKS", &report.units)
}

fn warnings(report: &Report) -> String {
    let line = |it: &Missing| {
        format!(
            "{}\n",
            format::paint(Tone::Bad, &out::escape(&it.to_string()))
        )
    };
    report.missing.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_needs_two_readings_of_one_run() {
        let reading = |at_us, cpu_ns| {
            (
                at_us,
                Usage {
                    cpu_ns,
                    ..Usage::default()
                },
            )
        };
        let share =
            |at_us, cpu_ns| cpu_share(reading(1_000_000, Some(900)), reading(at_us, cpu_ns));
        assert_eq!(share(3_000_000, Some(3_000_000_900)), Some(1500));
        assert_eq!(share(3_000_000, Some(5)), None, "it was restarted");
        assert_eq!(share(5, Some(1000)), None, "its machine was");
        assert_eq!(share(1_000_000, Some(900)), None);
        assert_eq!(share(3_000_000, None), None);
    }
}
