//! What a check says of its copy: the `STATUS=` line of its unit, read by the agent and by people.
//!
//! The form is `STATE[ (FAILURES)][: ANSWER]`. A running check outlives an upgrade of the agent, so
//! the form must not change.

use crate::words::one_line;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub state: State,
    /// A total that only rises, so that a reader who misses a line misses no failure.
    pub failures: u32,
    /// The cause, or nothing. In text it is one line of at most 200 bytes, with no control character.
    pub answer: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It has not passed yet, and still has time to.
    Waiting,
    Passing,
    Failing,
    /// The copy is about to stop, and its connections are given time to end.
    Leaving,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not the verdict of a check")]
pub struct ParseError(String);

impl State {
    fn word(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Passing => "passing",
            Self::Failing => "failing",
            Self::Leaving => "leaving",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.word())
    }
}

impl FromStr for State {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let all = [Self::Waiting, Self::Passing, Self::Failing, Self::Leaving];
        let found = all.into_iter().find(|state| state.word() == text);
        found.ok_or_else(|| ParseError(one_line(text)))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.state)?;
        if self.failures > 0 {
            write!(f, " ({})", self.failures)?;
        }
        match one_line(&self.answer).as_str() {
            "" => Ok(()),
            answer => write!(f, ": {answer}"),
        }
    }
}

impl FromStr for Verdict {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let parse = || {
            let (head, answer) = text.split_once(": ").unwrap_or((text, ""));
            let (state, failures) = match head.split_once(" (") {
                Some((state, rest)) => (state, rest.strip_suffix(')')?.parse().ok()?),
                None => (head, 0),
            };
            Some(Self {
                state: state.parse().ok()?,
                failures,
                answer: one_line(answer),
            })
        };
        parse().ok_or_else(|| ParseError(one_line(text)))
    }
}

#[cfg(test)]
mod tests {
    use super::State::*;
    use super::*;

    fn verdict(state: State, failures: u32, answer: &str) -> Verdict {
        Verdict {
            state,
            failures,
            answer: answer.to_owned(),
        }
    }

    #[test]
    fn the_texts_stay_as_released() {
        let pinned = |text: &str, verdict: Verdict| {
            assert_eq!(verdict.to_string(), text);
            assert_eq!(text.parse(), Ok(verdict));
        };
        pinned("waiting", verdict(Waiting, 0, ""));
        pinned(
            "waiting: connection refused",
            verdict(Waiting, 0, "connection refused"),
        );
        pinned("passing", verdict(Passing, 0, ""));
        pinned("passing (2)", verdict(Passing, 2, ""));
        pinned(
            "failing: HTTP 500 Internal Server Error",
            verdict(Failing, 0, "HTTP 500 Internal Server Error"),
        );
        pinned(
            "failing (2): exit status 1: no (3)",
            verdict(Failing, 2, "exit status 1: no (3)"),
        );
        pinned(
            "leaving: 3 connections are open",
            verdict(Leaving, 0, "3 connections are open"),
        );
    }

    #[test]
    fn other_text_is_no_verdict() {
        for text in ["", "ready", "passing (", "passing (-1)", "passing (2) x"] {
            assert!(text.parse::<Verdict>().is_err(), "{text}");
        }
    }

    #[test]
    fn an_answer_is_made_safe_both_ways() {
        assert_eq!(verdict(Failing, 0, "a\nb").to_string(), "failing: a b");
        let read = format!("failing: \x1b{}", "x".repeat(300)).parse();
        assert_eq!(read, Ok(verdict(Failing, 0, &"x".repeat(200))));
    }
}
