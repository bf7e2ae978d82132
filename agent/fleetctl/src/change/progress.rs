//! Shows on stderr what a command waits for: a live line on a terminal, and elsewhere one note
//! for each slow unit.

use crate::out;
use fleet_model::UnitName;
use indicatif::{ProgressBar, ProgressStyle};
use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

/// A quicker command would only flicker.
const DRAW_AFTER: Duration = Duration::from_millis(300);
const NOTE_AFTER: Duration = Duration::from_secs(4);
const TICK: Duration = Duration::from_millis(100);

pub struct Progress {
    began: Instant,
    total: u64,
    /// What each unit that is not done was last said to be doing.
    waiting: BTreeMap<UnitName, String>,
    noted: bool,
    live: bool,
    bar: Option<ProgressBar>,
}

impl Progress {
    pub fn new(names: impl IntoIterator<Item = UnitName>) -> Self {
        let waiting: BTreeMap<_, _> = names
            .into_iter()
            .map(|name| (name, "no answer yet".into()))
            .collect();
        Self {
            began: Instant::now(),
            total: waiting.len() as u64,
            waiting,
            noted: false,
            live: io::stderr().is_terminal()
                && std::env::var_os("TERM").is_some_and(|term| term != "dumb"),
            bar: None,
        }
    }

    pub fn set(&mut self, name: &UnitName, doing: String) {
        if let Some(entry) = self.waiting.get_mut(name) {
            *entry = doing;
        }
    }

    pub fn done(&mut self, name: &UnitName) {
        self.waiting.remove(name);
    }

    /// Lets `print` write whole lines, clear of the live one.
    pub fn above(&self, print: impl FnOnce()) {
        match &self.bar {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    pub fn refresh(&mut self) {
        let waited = self.began.elapsed();
        if self.live && waited >= DRAW_AFTER {
            self.draw(waited);
        } else if waited >= NOTE_AFTER && !self.noted {
            self.noted = true;
            for (name, doing) in &self.waiting {
                out::note(format_args!("Still waiting for unit {name}: {doing}"));
            }
        }
    }

    fn draw(&mut self, waited: Duration) {
        let Some((name, doing)) = self.waiting.first_key_value() else {
            return;
        };
        let bar = self.bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{spinner} {pos}/{len} {elapsed} {wide_msg}");
            let bar = ProgressBar::new(self.total)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
                .with_elapsed(waited);
            bar.enable_steady_tick(TICK);
            bar
        });
        bar.set_position(self.total - self.waiting.len() as u64);
        bar.set_message(out::escape(&format!("{name}: {doing}")));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            bar.finish_and_clear();
        }
    }
}
