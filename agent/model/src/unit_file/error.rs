//! Why a unit file or a list of options is refused.

use super::syntax::SECTION_MAX;
use crate::limits;
use std::fmt;

pub const INCLUDE_ADVICE: &str =
    "systemd no longer reads .include; copy that file's settings into this one, or into a drop-in";

/// Displays as the cause and the fix. The caller puts the file and the line in front.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{fault}")]
pub struct ParseError {
    /// Counted from 1. `None` for options that came from no file, and for a file as a whole.
    pub line: Option<usize>,
    fault: Fault,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("the file is saved as UTF-16, which systemd cannot read; save it as UTF-8")]
    Utf16,
    #[error("found a NUL byte, which a unit file cannot hold; check that this is a text file")]
    Nul,
    #[error("the line is not valid UTF-8, which systemd refuses; save the file as UTF-8")]
    NotUtf8,
    #[error("the unit's text is over the limit of {} KiB; move scripts and data to files of their own", limits::UNIT_TEXT / 1024)]
    TooLarge,
    #[error("the section header {0} does not end in \"]\"; write it as [Name], alone on its line")]
    Header(Excerpt),
    #[error(
        "invalid section name {0}; use a name such as Service, of at most {SECTION_MAX} bytes, without brackets, quotes, backslashes or control characters"
    )]
    Section(Excerpt),
    #[error("invalid option name {0}; use a name such as ExecStart")]
    Name(Excerpt),
    #[error(
        "{0} has no \"=\"; write Name=Value, or end the line before it in a backslash, with no blank after that, to continue it"
    )]
    NoAssignment(Excerpt),
    #[error("{INCLUDE_ADVICE}")]
    Include,
    #[error(
        "the value of {0} has a raw newline or carriage return; send one option for each line, or put a backslash before each newline"
    )]
    RawNewline(Excerpt),
    #[error(
        "the value of {0} ends in the middle of a continuation and would swallow the next option; remove its last backslash, or the comment after that"
    )]
    OpenContinuation(Excerpt),
}

impl Fault {
    pub fn at(self, line: usize) -> ParseError {
        ParseError {
            line: Some(line),
            fault: self,
        }
    }
}

impl From<Fault> for ParseError {
    fn from(fault: Fault) -> Self {
        Self { line: None, fault }
    }
}

/// The start of a user's text, quoted and escaped so that it is safe in a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Excerpt(String);

impl From<&str> for Excerpt {
    fn from(text: &str) -> Self {
        let mut chars = text.chars();
        let start: String = chars.by_ref().take(60).collect();
        Self(if chars.next().is_some() {
            start + "..."
        } else {
            start
        })
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.0)
    }
}
