//! `--follow`: one thread finds where copies appear, one for each machine reads its [`Feed`], and
//! the first sorts and prints.
//!
//! A unit's last lines come after its copy has left, or after the machine is back. Once they are
//! read, or the machine is forgotten, its thread asks nothing and only keeps its place.

use super::Print;
use super::feed::{Feed, Position};
use super::places::{ByMachine, Places, Source, Units};
use crate::client::{self, Client};
use crate::out;
use anyhow::{Result, anyhow, ensure};
use fleet_model::MachineId;
use fleet_model::logs::{Filter, Line};
use fleet_model::why::NamedMachine;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

/// The subject of the worker that finds the copies.
const CLUSTER: &str = "the cluster";
/// Each machine that is followed keeps a request open, and an agent takes only so many.
const MACHINES: usize = 100;
/// How far a machine's clock may be behind the asked agent's, with none of a new unit's lines lost.
const SKEW_SEC: u64 = 60;
/// A question through the store to a machine that has died takes this much longer to fail.
const WAIT_MS: u64 = 10_000;
/// Between two requests of one thread, so that lines and changes come in batches.
const PAUSE: Duration = Duration::from_millis(200);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Between looks at a new unit, until the search that is under way for the others has ended.
const NEW_UNIT_PAUSE: Duration = Duration::from_millis(500);
/// Between looks at the events, which tell of the copies that came and went between two overviews.
const EVENTS_PAUSE: Duration = Duration::from_secs(3);
/// Lines wait this long for earlier ones from slower machines.
const SORTING: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// What was known and shown when following began.
pub struct Start {
    pub places: Places,
    /// In seconds since 1970.
    pub time: u64,
    pub last_event: u64,
    pub positions: BTreeMap<MachineId, Position>,
}

enum News {
    Copies(Source),
    /// All copies of an overview, and all its machines.
    Cluster(ByMachine, BTreeSet<MachineId>),
    Lines(NamedMachine, Vec<Line>),
    Refusal(anyhow::Error),
}

/// For the thread that reads one machine.
enum Update {
    /// They are there, or have been.
    Came(Units),
    /// Only these are there now.
    Copies(Units),
    Forgotten,
}

pub fn check_size(machines: usize) -> Result<()> {
    ensure!(
        machines <= MACHINES,
        "--follow takes at most {MACHINES} machines; name fewer units, or one --machine"
    );
    Ok(())
}

/// Returns when nobody reads the output any more. Its threads end with the process.
pub fn follow(client: Client, mut start: Start, filter: Filter, print: Print) -> Result<()> {
    let (client, (sender, news)) = (Arc::new(client), mpsc::sync_channel(16));
    let worker = |subject: &str| Worker {
        client: client.clone(),
        news: sender.clone(),
        subject: subject.into(),
        is_failing: false,
        has_told: false,
        is_forgotten: false,
    };
    let finder = worker(CLUSTER);
    spawn(move || finder.find_copies(start.places, start.last_event));
    let start_ms = start.time.saturating_sub(SKEW_SEC).saturating_mul(1000);
    let (mut feeds, mut held) = (
        BTreeMap::<MachineId, Sender<Update>>::new(),
        Held::default(),
    );
    while !out::is_closed() {
        match news.recv_timeout(TICK) {
            Ok(News::Copies(Source { machine, units })) => {
                let id = machine.id.clone();
                let feed = feeds.entry(id.clone()).or_insert_with(|| {
                    let position = start.positions.remove(&id).unwrap_or_default();
                    let feed = Feed::new(id, filter.clone(), start_ms, position);
                    let (reader, (sender, updates)) = (worker(machine.name()), mpsc::channel());
                    spawn(move || reader.read(&machine, feed, &updates));
                    sender
                });
                let _ = feed.send(Update::Came(units));
            }
            Ok(News::Cluster(mut copies, machines)) => {
                check_size(copies.len())?;
                for (id, feed) in &feeds {
                    let _ = feed.send(match copies.remove(id) {
                        None if !machines.contains(id) => Update::Forgotten,
                        units => Update::Copies(units.unwrap_or_default()),
                    });
                }
            }
            Ok(News::Lines(machine, lines)) => held.add(machine, lines, Instant::now()),
            Ok(News::Refusal(error)) => {
                held.print(Instant::now() + SORTING, print)?;
                return Err(error);
            }
            Err(_) => {}
        }
        held.print(Instant::now(), print)?;
    }
    Ok(())
}

/// Lines that wait to be sorted, each with when it came.
#[derive(Default)]
struct Held(Vec<(Instant, Arc<NamedMachine>, Line)>);

impl Held {
    fn add(&mut self, machine: NamedMachine, lines: Vec<Line>, now: Instant) {
        let machine = Arc::new(machine);
        (self.0).extend(lines.into_iter().map(|line| (now, machine.clone(), line)));
    }

    /// Prints those that have waited long enough, and all that are earlier than one of them.
    fn print(&mut self, now: Instant, print: Print) -> Result<()> {
        self.0.sort_by_key(|(_, _, line)| line.time_us);
        let last = (self.0.iter()).rposition(|(came, ..)| *came + SORTING <= now);
        let mut due = self.0.drain(..last.map_or(0, |index| index + 1));
        due.try_for_each(|(_, machine, line)| print(&machine, &line))
    }
}

/// A thread that asks again and again, through any outage.
struct Worker {
    client: Arc<Client>,
    news: SyncSender<News>,
    /// Whom it asks.
    subject: String,
    is_failing: bool,
    /// It has said that no answer comes.
    has_told: bool,
    is_forgotten: bool,
}

impl Worker {
    fn find_copies(mut self, mut places: Places, mut last_event: u64) {
        let (filter, client) = (places.overview_filter(), self.client.clone());
        let (mut revision, mut events_at) = (0, Instant::now());
        // The revision of the overview before the last look at the events.
        let mut events_of = 0;
        self.announce(&places, places.current());
        loop {
            let mut look = |this: &Self| {
                let overview = client.overview_after(&filter, revision, EVENTS_PAUSE)?;
                revision = overview.revision;
                places.note_overview(&overview);
                let machines = overview.machines.into_iter().map(|row| row.machine.id);
                let cluster = News::Cluster(places.current().clone(), machines.collect());
                let _ = this.news.send(cluster);
                this.announce(&places, places.current());
                if events_of != revision && events_at.elapsed() >= EVENTS_PAUSE {
                    let mut events = client.events()?;
                    (events_of, events_at) = (revision, Instant::now());
                    let newest = events.last().map_or(0, |event| event.id);
                    events.retain(|event| event.id > last_event);
                    last_event = newest;
                    let told = places.note_events(&events);
                    this.announce(&places, &told);
                }
                Ok(())
            };
            let outcome = look(&self);
            self.pause_after(outcome);
        }
    }

    fn announce(&self, places: &Places, copies: &ByMachine) {
        for (id, units) in copies {
            let (machine, units) = (places.machine(id), units.clone());
            let _ = self.news.send(News::Copies(Source { machine, units }));
        }
    }

    fn read(mut self, machine: &NamedMachine, mut feed: Feed, updates: &Receiver<Update>) {
        loop {
            if self.is_forgotten || feed.is_empty() {
                let Ok(update) = updates.recv() else { return };
                self.apply(update, &mut feed);
                continue;
            }
            let outcome = self.read_once(machine, &mut feed, updates);
            if outcome.is_err() {
                feed.note_failure();
            }
            if !self.is_forgotten {
                self.pause_after(outcome);
            }
        }
    }

    fn apply(&mut self, update: Update, feed: &mut Feed) {
        match update {
            Update::Came(units) => feed.add(units),
            Update::Copies(units) => {
                self.is_forgotten = false;
                feed.set_copies(units);
            }
            Update::Forgotten => {
                if !std::mem::replace(&mut self.is_forgotten, true) && !feed.is_empty() {
                    let subject = &self.subject;
                    out::note(format_args!(
                        "No longer following {subject}, which is forgotten"
                    ));
                }
            }
        }
    }

    fn read_once(
        &mut self,
        machine: &NamedMachine,
        feed: &mut Feed,
        updates: &Receiver<Update>,
    ) -> Result<(), client::Error> {
        // After a failure it does not wait, so as to say at once that the machine is back.
        let wait_ms = if self.is_failing { 0 } else { WAIT_MS };
        let (client, news) = (self.client.clone(), self.news.clone());
        let show = |lines| drop(news.send(News::Lines(machine.clone(), lines)));
        let mut catch_up = |feed: &mut Feed, may_join| {
            updates
                .try_iter()
                .for_each(|update| self.apply(update, feed));
            feed.catch_up(may_join, |search| self.client.search_logs(search), show)
        };
        catch_up(feed, true)?;
        let Some(search) = feed.search(wait_ms) else {
            return Ok(());
        };
        let (asked_at, (sender, answer)) = (Instant::now(), mpsc::channel());
        spawn(move || sender.send(client.search_logs(&search)));
        loop {
            match answer.recv_timeout(NEW_UNIT_PAUSE) {
                Ok(page) => return page.map(|page| show(feed.take(page, asked_at))),
                // The next round meets the same error, if it lasts.
                Err(RecvTimeoutError::Timeout) => catch_up(feed, false).unwrap_or_else(out::debug),
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }

    /// Says when an outage begins and ends, and ends the command if waiting cannot help.
    fn pause_after(&mut self, outcome: Result<(), client::Error>) {
        let subject = &self.subject;
        self.is_failing = outcome.is_err();
        match (self.has_told, outcome) {
            (_, Err(error)) if is_final(&error) => {
                let error = anyhow!("No longer following {subject}: {error}");
                let _ = self.news.send(News::Refusal(error));
            }
            // That is told once, of the cluster.
            (_, Err(error)) if subject != CLUSTER && error.is_of_the_connection() => {
                out::debug(error)
            }
            (false, Err(error)) => {
                self.has_told = true;
                out::note(format_args!(
                    "No answer from {subject}, and trying again: {error}"
                ));
            }
            (true, Err(error)) => out::debug(error),
            (true, Ok(())) => {
                self.has_told = false;
                out::note(format_args!("Following {subject} again"));
            }
            (false, Ok(())) => {}
        }
        sleep(if self.is_failing { RETRY_PAUSE } else { PAUSE });
    }
}

/// An absent machine (404) may come back, and an outdated one (409) be upgraded.
pub fn is_final(error: &client::Error) -> bool {
    matches!(
        error,
        client::Error::Refused {
            code: 400..=403 | 413,
            ..
        }
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::RefCell;

    #[test]
    fn a_line_that_comes_a_little_late_is_still_shown_in_its_place() {
        let (mut held, began, shown) = (Held::default(), Instant::now(), RefCell::new(Vec::new()));
        for (after, times) in [(Duration::ZERO, [2, 4]), (SORTING / 2, [3, 5])] {
            let machine = NamedMachine {
                id: "m".parse().unwrap(),
                hostname: String::new(),
            };
            let lines = times.map(|time_us| Line {
                time_us,
                ..Line::default()
            });
            held.add(machine, lines.into(), began + after);
        }
        let mut shown_at = |now| {
            let print = |_: &NamedMachine, line: &Line| {
                shown.borrow_mut().push(line.time_us);
                Ok(())
            };
            held.print(now, &print).unwrap();
            shown.take()
        };
        assert_eq!(shown_at(began + SORTING / 2), [0; 0]);
        assert_eq!(shown_at(began + SORTING), [2, 3, 4]);
        assert_eq!(shown_at(began + SORTING * 2), [5]);
    }
}
