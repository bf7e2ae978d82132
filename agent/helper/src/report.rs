//! What the program tells systemd: lines for the journal, and the unit's status.
//!
//! A failure to report is ignored, since there is nowhere left to report it.

use sd_notify::NotifyState;
use std::fmt::Display;
use std::io::{self, Write};
use std::time::{Duration, Instant};

/// Between two lines about a trouble that goes on: enough to show that it does, and no flood.
const REPEAT_PAUSE: Duration = Duration::from_secs(60);

pub fn error(message: impl Display) {
    log(3, message);
}

pub fn warning(message: impl Display) {
    log(4, message);
}

pub fn info(message: impl Display) {
    log(6, message);
}

fn log(priority: u8, message: impl Display) {
    let _ = io::stderr().write_all(format!("<{priority}>{message}\n").as_bytes());
}

pub fn status(text: impl Display) {
    let _ = sd_notify::notify(&[NotifyState::Status(&text.to_string())]);
}

/// One kind of warning that may recur at any rate.
#[derive(Default)]
pub struct Recurring {
    last: Option<Instant>,
}

impl Recurring {
    pub fn warn(&mut self, now: Instant, message: impl Display) {
        if self.admit(now) {
            warning(message);
        }
    }

    fn admit(&mut self, now: Instant) -> bool {
        let due = self.last.is_none_or(|last| now >= last + REPEAT_PAUSE);
        if due {
            self.last = Some(now);
        }
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lasting_trouble_is_logged_once_a_minute() {
        let (mut trouble, began) = (Recurring::default(), Instant::now());
        let logged = (0..150).filter(|&s| trouble.admit(began + Duration::from_secs(s)));
        assert_eq!(logged.collect::<Vec<_>>(), [0, 60, 120]);
    }
}
