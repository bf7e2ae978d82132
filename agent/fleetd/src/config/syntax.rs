//! fleet 1.0's INI dialect. No message repeats a line, since any line may hold the password.

use super::ConfigError;
use std::collections::BTreeMap;
use std::path::Path;

const COMMENT: [char; 2] = ['#', ';'];

#[derive(Default)]
pub struct Parsed {
    /// The last assignment to each key, by the key in lower case.
    pub assignments: BTreeMap<String, Assignment>,
    pub warnings: Vec<String>,
}

pub struct Assignment {
    /// `FILE:LINE: KEY`, or a variable.
    pub place: String,
    pub value: String,
    /// Why the value may not be what its author meant.
    pub doubt: Option<&'static str>,
}

pub fn parse(path: &Path, bytes: &[u8]) -> Result<Parsed, ConfigError> {
    let path = path.display();
    if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") || bytes.contains(&0) {
        let problem = "the file is UTF-16 or binary; save it as UTF-8";
        return Err(ConfigError::new(path, problem));
    }
    // Lossy, so that a comment in an old encoding does no harm. Values are checked when used.
    let text = String::from_utf8_lossy(bytes)
        .replace("\r\n", "\n")
        .replace('\r', "\n");

    let mut parsed = Parsed::default();
    let mut in_section = false;
    let mut lines = (1_usize..).zip(text.lines().map(trim));
    while let Some((number, first)) = lines.next() {
        let mut line = first.to_owned();
        while line.ends_with('\\') {
            line.pop();
            let Some((number, next)) = lines.next() else {
                break;
            };
            if line.starts_with(COMMENT) && !next.is_empty() && !next.starts_with(COMMENT) {
                parsed.warnings.push(format!(
                    "{path}:{number}: ignored, because the comment above it ends in a backslash"
                ));
            }
            line.push_str(next);
        }

        if line.is_empty() || line.starts_with(COMMENT) {
            continue;
        }
        if line.starts_with('[') && uncommented(&line).ends_with(']') {
            in_section = true;
            continue;
        }
        let Some((key, value)) = line.split_once('=').filter(|(key, _)| !key.is_empty()) else {
            return Err(ConfigError::new(
                format!("{path}:{number}"),
                "expected `key=value`, or a comment that starts with #",
            ));
        };
        let key = key.trim().to_lowercase();
        let place = if is_printable_key(&key) {
            format!("{path}:{number}: {key}")
        } else {
            format!("{path}:{number}")
        };
        if in_section {
            parsed.warnings.push(format!(
                "{place}: ignored, because it follows a [section] line; move it above that line"
            ));
            continue;
        }
        let (value, doubt) = unquote(value.trim());
        let assignment = Assignment {
            place,
            value: value.to_owned(),
            doubt,
        };
        parsed.assignments.insert(key, assignment);
    }
    Ok(parsed)
}

/// A byte order mark is in mid-file when two files were joined.
fn trim(line: &str) -> &str {
    fleet_model::bom::strip(line).trim()
}

/// Anything else before a `=` is more likely a value that lost its separator.
fn is_printable_key(key: &str) -> bool {
    key.len() <= 64 && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
}

fn uncommented(text: &str) -> &str {
    text.split(COMMENT).next().unwrap_or(text).trim_end()
}

fn unquote(text: &str) -> (&str, Option<&'static str>) {
    if let Some(inner) = quoted(text) {
        return (inner, None);
    }
    let value = uncommented(text);
    let rest = text.strip_prefix(value).unwrap_or_default();
    let doubt = if quoted(value).is_some() {
        Some("the quotes are part of the value, because a comment follows; move the comment")
    } else if rest.starts_with(COMMENT) && rest.len() > 1 {
        Some("the value ends at its first # or ;. Put it in quotes to keep the rest")
    } else if value.starts_with(['“', '”', '‘', '’', '„']) {
        Some("typographic quotes are part of the value; use \" instead")
    } else {
        None
    };
    (value, doubt)
}

fn quoted(text: &str) -> Option<&str> {
    ['"', '\''].into_iter().find_map(|quote| {
        let inner = text.strip_prefix(quote)?.strip_suffix(quote)?;
        (!inner.contains(quote)).then_some(inner)
    })
}
