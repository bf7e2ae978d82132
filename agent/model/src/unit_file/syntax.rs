//! systemd's syntax: lines, comments, continuations, section headers and assignments.
//!
//! A continued value is kept as it was written, with its backslashes, indentation and comments,
//! because that is what fleet 1.0 hashed. [`unfold`] gives the value that systemd sees.

use super::UnitOption;
use super::error::{Fault, ParseError};
use crate::bom;
use std::iter;

/// All that systemd takes for white space within a line.
pub(super) const BLANKS: [char; 2] = [' ', '\t'];
/// Bytes in a section name. Each option holds a copy, so a long one would multiply.
pub(super) const SECTION_MAX: usize = 255;

/// The options of a file in order, with an error in place of each line that is wrong.
pub(super) fn options(bytes: &[u8]) -> impl Iterator<Item = Result<UnitOption, ParseError>> {
    located(bytes).map(|(_, option)| option)
}

/// The same, each with the line on which it begins.
pub(super) fn located(
    bytes: &[u8],
) -> impl Iterator<Item = (usize, Result<UnitOption, ParseError>)> {
    let mut section: Option<String> = None;
    statements(bytes).filter_map(
        move |Statement {
                  line,
                  text,
                  not_utf8,
              }| {
            let text = text.trim_start_matches(BLANKS);
            let parsed = if text.starts_with('[') {
                let name = header(text.trim_end());
                // Options under a broken header must not pass for those of the section before it.
                section = Some(name.clone().unwrap_or_default().to_owned());
                name.map(|_| None)
            } else {
                // systemd and fleet 1.0 both pass over whatever precedes the first section.
                assignment(section.as_deref()?, text).map(Some)
            };
            let option = match not_utf8 {
                Some(line) => Some(Err(Fault::NotUtf8.at(line))),
                None => parsed.map_err(|fault| fault.at(line)).transpose(),
            };
            Some((line, option?))
        },
    )
}

/// What comes before any section, by line.
pub(super) fn preamble(bytes: &[u8]) -> impl Iterator<Item = (usize, String)> {
    statements(bytes)
        .take_while(|it| !it.text.trim_start_matches(BLANKS).starts_with('['))
        .map(|it| (it.line, it.text))
}

/// The line of the first assignment that comes before any section.
pub(super) fn stray(bytes: &[u8]) -> Option<usize> {
    preamble(bytes).find_map(|(line, text)| assignment("Unit", &text).is_ok().then_some(line))
}

fn header(text: &str) -> Result<&str, Fault> {
    let name = text
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let name = name.ok_or_else(|| Fault::Header(text.into()))?;
    check_section(name).map(|()| name)
}

fn assignment(section: &str, text: &str) -> Result<UnitOption, Fault> {
    let (name, value) = text
        .split_once('=')
        .ok_or_else(|| match text.starts_with(".include") {
            true => Fault::Include,
            false => Fault::NoAssignment(text.into()),
        })?;
    let name = name.trim_matches(BLANKS);
    check_name(name)?;
    if section.is_empty() {
        return Err(Fault::Section(section.into()));
    }
    Ok(UnitOption {
        section: section.into(),
        name: name.into(),
        value: trim(value).into(),
    })
}

pub(super) fn check_section(name: &str) -> Result<(), Fault> {
    let forbidden = |c: char| c.is_control() || "[]\"'\\".contains(c);
    if !(1..=SECTION_MAX).contains(&name.len()) || name.contains(forbidden) {
        return Err(Fault::Section(name.into()));
    }
    Ok(())
}

pub(super) fn check_name(name: &str) -> Result<(), Fault> {
    if is_noise(name)
        || name.starts_with('[')
        || bom::strip(name) != name
        || name.contains(['=', '\n', '\r', '\0'])
    {
        return Err(Fault::Name(name.into()));
    }
    Ok(())
}

/// Drops the blanks around a value, but keeps one after a last backslash, which without it would
/// continue the line.
pub(super) fn trim(value: &str) -> &str {
    let value = value.trim_start_matches(BLANKS);
    let trimmed = value.trim_end_matches(BLANKS);
    if ends_in_escape(trimmed) {
        value.get(..=trimmed.len()).unwrap_or(value)
    } else {
        trimmed
    }
}

/// Whether a value, once written out, would continue onto the line after it. `None` if it has a
/// newline that is no continuation.
pub(super) fn is_open(value: &str) -> Option<bool> {
    let mut lines = value.split('\n');
    let first = lines.next().is_some_and(ends_in_escape);
    lines.try_fold(first, |open, line| {
        open.then(|| is_comment(line) || ends_in_escape(line))
    })
}

/// A continued value as systemd reads it: comments dropped, and a blank for each backslash.
pub(super) fn unfold(value: &str) -> String {
    let mut joined = String::new();
    for (index, line) in value.split('\n').enumerate() {
        if index > 0 && is_comment(line) {
            continue;
        }
        joined.push_str(line);
        if ends_in_escape(line) {
            joined.pop();
            joined.push(' ');
        }
    }
    joined.trim_matches(BLANKS).to_owned()
}

/// A header or an assignment, with its continuation lines joined by LF.
struct Statement {
    line: usize,
    text: String,
    /// The first of its lines that is neither UTF-8 nor a comment.
    not_utf8: Option<usize>,
}

fn statements(bytes: &[u8]) -> impl Iterator<Item = Statement> {
    let mut lines = lines(bytes).zip(1..).map(|(bytes, number)| {
        (
            String::from_utf8_lossy(bytes),
            number,
            str::from_utf8(bytes).is_err(),
        )
    });
    iter::from_fn(move || {
        let (first, line, broken) = lines.find(|(text, ..)| !is_noise(bom::strip(text)))?;
        let mut text = bom::strip(&first).to_owned();
        let mut not_utf8 = broken.then_some(line);
        let mut open = ends_in_escape(&text);
        while open {
            text.push('\n');
            let Some((next, number, broken)) = lines.next() else {
                break;
            };
            text.push_str(&next);
            if !is_comment(&next) {
                open = ends_in_escape(&next);
                not_utf8 = not_utf8.or(broken.then_some(number));
            }
        }
        Some(Statement {
            line,
            text,
            not_utf8,
        })
    })
}

/// As in systemd, a line ends at LF, CR, or one of each in either order.
pub(super) fn lines(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        if rest.is_empty() {
            return None;
        }
        let end = rest.iter().position(|byte| b"\r\n".contains(byte));
        let (line, after) = rest.split_at(end.unwrap_or(rest.len()));
        rest = match after {
            [b'\r', b'\n', after @ ..] | [b'\n', b'\r', after @ ..] | [_, after @ ..] => after,
            [] => after,
        };
        Some(line)
    })
}

/// By its byte order mark, or by the NUL that comes with each ASCII character.
pub(super) fn is_utf16(bytes: &[u8]) -> bool {
    match *bytes {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => true,
        [a, 0, b, 0, ..] | [0, a, 0, b, ..] => a != 0 && b != 0,
        _ => false,
    }
}

/// An empty line or a comment, even one that is indented with an exotic space.
fn is_noise(line: &str) -> bool {
    line.trim_start()
        .chars()
        .next()
        .is_none_or(|c| c == '#' || c == ';')
}

fn is_comment(line: &str) -> bool {
    line.trim_start_matches(BLANKS).starts_with(['#', ';'])
}

/// Whether the last character is a backslash that is not itself escaped.
fn ends_in_escape(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}
