//! Shows the lines that are there already.

use super::Print;
use super::feed::Position;
use super::follow::is_final;
use super::places::Source;
use crate::client::{self, Client};
use crate::glance::readings::{self, Missing};
use crate::out;
use anyhow::{Result, bail};
use fleet_model::MachineId;
use fleet_model::logs::{self, Filter, Line, Page, Search};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};

pub struct Shown {
    /// Where each machine that has answered goes on.
    pub positions: BTreeMap<MachineId, Position>,
    pub is_whole: bool,
}

/// One machine's lines, of which one page is in memory.
struct Reader<'a> {
    source: &'a Source,
    search: Search,
    lines: VecDeque<Line>,
    more: bool,
}

/// The `last` lines, or else all. It fails if no machine answers and one refuses the search itself.
pub fn show(
    client: &Client,
    sources: &[Source],
    filter: &Filter,
    last: Option<usize>,
    print: Print,
) -> Result<Shown> {
    let search = |source: &Source| Search {
        machine: source.machine.id.clone(),
        units: source.units.iter().cloned().collect(),
        lines: last.map_or(logs::LINES, |lines| lines.max(1)),
        forward: last.is_none(),
        after: None,
        wait_ms: None,
        filter: filter.clone(),
    };
    let searches = BTreeMap::from_iter(sources.iter().map(|it| (&it.machine.id, search(it))));
    let machines = Vec::from_iter(sources.iter().map(|it| &it.machine));
    let mut first = readings::of_each(&machines, |id| client.search_logs(&searches[id]));
    let refusal = first.missing.iter().find(|it| is_refusal(&it.error));
    if let Some(Missing { error, .. }) = refusal.filter(|_| first.answers.is_empty()) {
        let silent = first.missing.iter().filter(|it| !is_refusal(&it.error));
        silent.for_each(out::note);
        bail!("Cannot search the logs: {error}");
    }
    let mut readers = Vec::from_iter(sources.iter().filter_map(|source| {
        let mut reader = Reader {
            source,
            search: search(source),
            lines: VecDeque::new(),
            more: false,
        };
        reader.take(first.answers.remove(&source.machine.id)?);
        Some(reader)
    }));
    let mut is_whole = last.is_none_or(|last| keep_last(&mut readers, last));
    first.missing.extend(merge(client, &mut readers, print)?);
    first.missing.iter().for_each(out::note);
    is_whole &= first.missing.is_empty();
    let positions = readers.into_iter().map(|reader| {
        let position = Position {
            units: reader.source.units.clone(),
            cursor: reader.search.after,
        };
        (reader.search.machine, position)
    });
    let positions = positions.collect();
    Ok(Shown {
        positions,
        is_whole,
    })
}

/// Also by a release that cannot filter (409), and by a journalctl that fails. The latter shares
/// its status with a machine that is busy or out of reach.
fn is_refusal(error: &client::Error) -> bool {
    match error {
        client::Error::Refused { code: 409, .. } => true,
        client::Error::Refused { code: 502, message } => message.contains("journalctl failed"),
        _ => is_final(error),
    }
}

impl Reader<'_> {
    fn take(&mut self, page: Page) {
        (self.lines, self.more) = (page.lines.into(), page.more);
        self.search.after = page.cursor;
    }

    /// The time of its next line, which it may have to fetch.
    fn peek(&mut self, client: &Client) -> Result<Option<u64>, client::Error> {
        while self.lines.is_empty() && self.more && self.search.forward && !out::is_closed() {
            self.take(client.search_logs(&self.search)?);
        }
        Ok(self.lines.front().map(|line| line.time_us))
    }
}

/// Drops all but the `last` lines, and says whether none of those is missing.
fn keep_last(readers: &mut [Reader], last: usize) -> bool {
    let count: usize = readers.iter().map(|it| it.lines.len()).sum();
    let mut is_cut = Vec::from_iter(readers.iter().map(|it| it.more));
    let mut heads = BinaryHeap::from_iter(readers.iter().enumerate().filter_map(head));
    for _ in last..count {
        if let Some(Reverse((_, index))) = heads.pop() {
            readers[index].lines.pop_front();
            // What it has left out is older still.
            is_cut[index] = false;
            heads.extend(head((index, &readers[index])));
        }
    }
    for (reader, _) in readers.iter().zip(&is_cut).filter(|(_, is_cut)| **is_cut) {
        out::note(format_args!(
            "Only the last {} lines of {} came within the limits; --since without --lines reads all",
            reader.lines.len(),
            reader.source.machine.name()
        ));
    }
    !is_cut.contains(&true)
}

fn head((index, reader): (usize, &Reader)) -> Option<Reverse<(u64, usize)>> {
    Some(Reverse((reader.lines.front()?.time_us, index)))
}

/// Prints the lines by time, each machine's in their own order. Returns those that broke off.
fn merge(client: &Client, readers: &mut [Reader], print: Print) -> Result<Vec<Missing>> {
    let (mut heads, mut missing) = (BinaryHeap::new(), Vec::new());
    let mut due = Vec::from_iter(0..readers.len());
    loop {
        for index in due.drain(..) {
            let reader = &mut readers[index];
            match reader.peek(client) {
                Ok(time) => heads.extend(time.map(|time| Reverse((time, index)))),
                Err(error) => missing.push(Missing {
                    machine: reader.source.machine.clone(),
                    error,
                }),
            }
        }
        let Some(Reverse((_, index))) = heads.pop() else {
            return Ok(missing);
        };
        if let Some(line) = readers[index].lines.pop_front() {
            print(&readers[index].source.machine, &line)?;
        }
        due.push(index);
    }
}
