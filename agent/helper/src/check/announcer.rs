//! Decides when a verdict is sent. Each one that is sent may cost a write to the store.

use crate::verdict::Verdict;
use std::time::{Duration, Instant};

/// Before the first change of the answer alone. A copy that starts within it sends none.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// The pause doubles up to this, since an answer that holds a clock changes for ever.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

pub struct Announcer {
    sent: Option<Verdict>,
    sent_at: Instant,
    pause: Duration,
    /// Differs from `sent` in its answer alone.
    held: Option<Verdict>,
}

impl Announcer {
    pub fn new(now: Instant) -> Self {
        Self {
            sent: None,
            sent_at: now,
            pause: FIRST_PAUSE,
            held: None,
        }
    }

    /// Returns the verdict if it is to be sent at once.
    pub fn offer(&mut self, verdict: Verdict, now: Instant) -> Option<Verdict> {
        match &self.sent {
            Some(sent) if (sent.state, sent.failures) == (verdict.state, verdict.failures) => {
                self.held = (*sent != verdict).then_some(verdict);
                self.take_due(now)
            }
            _ => self.force(verdict, now),
        }
    }

    /// Returns the verdict unless it is the last one that was sent.
    pub fn force(&mut self, verdict: Verdict, now: Instant) -> Option<Verdict> {
        (self.held, self.sent_at, self.pause) = (None, now, FIRST_PAUSE);
        (self.sent.replace(verdict.clone()).as_ref() != Some(&verdict)).then_some(verdict)
    }

    pub fn due(&self) -> Option<Instant> {
        self.held.as_ref().map(|_| self.sent_at + self.pause)
    }

    pub fn take_due(&mut self, now: Instant) -> Option<Verdict> {
        self.due().filter(|&due| due <= now)?;
        (self.sent, self.sent_at) = (self.held.take(), now);
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
        self.sent.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(announcer: &mut Announcer, text: &str, now: Instant) -> bool {
        announcer.offer(text.parse().unwrap(), now).is_some()
    }

    #[test]
    fn an_answer_with_a_clock_is_sent_ever_more_seldom() {
        let began = Instant::now();
        let mut announcer = Announcer::new(began);
        let at = |s| began + Duration::from_secs(s);
        let sent = (0..2300).filter(|&s| offer(&mut announcer, &format!("failing: {s}"), at(s)));
        let expected = [0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 1023, 1623, 2223];
        assert_eq!(sent.collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_state_or_a_count_never_waits_and_a_repeat_is_never_sent() {
        let now = Instant::now();
        let mut announcer = Announcer::new(now);
        let texts = [
            "waiting",
            "waiting: a",
            "failing (1): a",
            "failing (2): a",
            "passing (2)",
        ];
        assert_eq!(
            texts.map(|text| offer(&mut announcer, text, now)),
            [true, false, true, true, true]
        );
        assert!(!offer(&mut announcer, "passing (2)", now + LONGEST_PAUSE));
        assert_eq!(announcer.due(), None);
    }

    #[test]
    fn the_latest_held_answer_is_sent_when_it_is_due() {
        let now = Instant::now();
        let mut announcer = Announcer::new(now);
        for text in ["waiting", "waiting: a", "waiting: b"] {
            offer(&mut announcer, text, now);
        }
        assert_eq!(announcer.take_due(now), None);
        assert_eq!(announcer.take_due(now + FIRST_PAUSE).unwrap().answer, "b");
    }
}
