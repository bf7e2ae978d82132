//! Replaces `{{KEY}}` in names and texts, and finds where a value would be more than text.

use super::{Variables, is_key};
use fleet_model::bom;

/// Words of Go's templates, as in `podman --format`. They stay unless they are set.
const GO_WORDS: [&str; 4] = ["end", "else", "break", "continue"];
/// The keys of `[X-Fleet]` that name a path of the directory.
const SHIPPING: [&str; 3] = ["File", "Config", "Artifact"];

/// A variable that is not set stands for its own name, so that the rest can still be looked at.
#[derive(Debug, Default)]
pub struct Replaced<T> {
    pub text: T,
    pub faults: Vec<Fault>,
}

#[derive(Debug)]
pub struct Fault {
    pub line: Option<usize>,
    pub message: String,
}

/// One line, or one name, with its variables replaced.
#[derive(Default)]
struct Line<'a> {
    bytes: Vec<u8>,
    /// Each variable that is set: where it stood in the original, its key and its value.
    used: Vec<(usize, &'a str, &'a str)>,
    faults: Vec<String>,
}

/// The setting that a line of a unit belongs to.
#[derive(Default)]
struct Setting {
    is_in_x_fleet: bool,
    /// Of one that names a path of the directory.
    shipping_key: Option<&'static str>,
    is_continued: bool,
}

impl Variables {
    /// For one part of a path.
    pub fn in_name(&self, name: &str) -> Replaced<String> {
        let mut line = self.replace(name.as_bytes());
        line.keep_within("a file's name");
        let faults = line.faults.into_iter();
        Replaced {
            text: String::from_utf8_lossy(&line.bytes).into_owned(),
            faults: Vec::from_iter(faults.map(|message| Fault {
                line: None,
                message,
            })),
        }
    }

    /// For a unit file or a drop-in. Comments stay as they are.
    pub fn in_unit(&self, bytes: &[u8]) -> Replaced<Vec<u8>> {
        let mut setting = Setting::default();
        self.by_line(bytes, |raw| match is_comment(raw) {
            true => Line {
                bytes: raw.to_vec(),
                ..Line::default()
            },
            false => setting.take_in(raw, self.replace(raw)),
        })
    }

    /// For a file of any syntax.
    pub fn in_config(&self, bytes: &[u8]) -> Replaced<Vec<u8>> {
        self.by_line(bytes, |raw| {
            let mut line = self.replace(raw);
            if raw.windows(3).any(|it| it == b"{\0{") {
                (line.faults)
                    .push("variables cannot be replaced in UTF-16; save the file as UTF-8".into());
            }
            line
        })
    }

    fn by_line<'a>(&self, bytes: &[u8], mut f: impl FnMut(&[u8]) -> Line<'a>) -> Replaced<Vec<u8>> {
        let mut all = Replaced::<Vec<u8>>::default();
        if self.0.is_none() {
            all.text = bytes.to_vec();
            return all;
        }
        for (number, raw, ending) in lines(bytes) {
            let mut line = f(raw);
            // Some readers drop the blanks after a backslash, and others do not.
            let ends = |it: &[u8]| (continues(it), continues(it.trim_ascii_end()));
            if ends(raw) != ends(&line.bytes)
                && let Some((_, key, _)) = line.used.last()
            {
                line.faults.push(format!(
                    "the value of {key} would change whether a backslash continues this line; \
                     remove the backslash, or put text between it and the line's end"
                ));
            }
            all.text.extend([&line.bytes, ending].concat());
            line.faults.dedup();
            let faults = line.faults.into_iter();
            let line = Some(number);
            (all.faults).extend(faults.map(|message| Fault { line, message }));
        }
        all
    }

    fn replace(&self, raw: &[u8]) -> Line<'_> {
        let (mut line, mut rest) = (Line::default(), raw);
        let Some(values) = &self.0 else {
            line.bytes = raw.to_vec();
            return line;
        };
        while let Some((&first, tail)) = rest.split_first() {
            if let Some((inside, after)) = braced(rest, "{{{{", "}}}}") {
                line.bytes.extend(["{{", inside, "}}"].concat().bytes());
                rest = after;
                continue;
            }
            let found = braced(rest, "{{", "}}").map(|(inside, after)| (inside.trim(), after));
            let is_ours = |key| values.contains_key(key) || !GO_WORDS.contains(&key);
            let Some((key, after)) = found.filter(|(key, _)| is_ours(*key)) else {
                line.bytes.push(first);
                rest = tail;
                continue;
            };
            match values.get_key_value(key) {
                Some((key, value)) => line.used.push((raw.len() - rest.len(), key, value)),
                None => line.faults.push(format!(
                    "the variable {key} is not set; add --var {key}=VALUE, or write \
                     {{{{{{{{{key}}}}}}}}} to keep it as text"
                )),
            }
            (line.bytes).extend(values.get(key).map_or(key, String::as_str).bytes());
            rest = after;
        }
        line
    }
}

impl Line<'_> {
    /// Refuses each value that would make `place` another path than the file shows.
    fn keep_within(&mut self, place: &str) {
        for (_, key, value) in &self.used {
            if value.contains(['/', '"']) || value.contains("..") || *value == "." {
                self.faults.push(format!(
                    "the value of {key} goes into {place}, and so must be a plain name, with no \
                     /, .. or quote; write the folders here, and only the name in the variable"
                ));
            }
        }
    }
}

impl Setting {
    /// Follows the unit to its next line, and adds that line's faults.
    fn take_in<'a>(&mut self, raw: &[u8], mut line: Line<'a>) -> Line<'a> {
        let text = String::from_utf8_lossy(bom::strip_bytes(raw).trim_ascii());
        let mut value_at = 0;
        if !self.is_continued && text.starts_with('[') {
            (self.is_in_x_fleet, value_at) = (text == "[X-Fleet]", raw.len());
            self.shipping_key = None;
        } else if !self.is_continued {
            value_at = raw.iter().position(|it| *it == b'=').unwrap_or(raw.len());
            let (name, value) = text.split_once('=').unwrap_or_default();
            let is_url = value.contains("://") || value.contains("sha256:");
            let key = SHIPPING.into_iter().find(|it| *it == name.trim());
            self.shipping_key =
                key.filter(|it| self.is_in_x_fleet && !(is_url && *it == "Artifact"));
        }
        self.is_continued = continues(raw);
        match line.used.first() {
            Some((at, key, _)) if *at < value_at => line.faults.push(format!(
                "{key} would make a setting or a section; use a variable only after the = of a setting"
            )),
            Some((_, key, _)) if is_comment(&line.bytes) => line.faults.push(format!(
                "the value of {key} would make this line a comment; put it in quotes here"
            )),
            _ => {}
        }
        if let Some(key) = self.shipping_key {
            line.keep_within(&format!("the path of {key}="));
        }
        line
    }
}

/// What stands between the braces at the start, if that is a key, and all that follows them.
fn braced<'a>(bytes: &'a [u8], open: &str, close: &str) -> Option<(&'a str, &'a [u8])> {
    let rest = bytes.strip_prefix(open.as_bytes())?;
    let is_inside = |it: &&u8| it.is_ascii_alphanumeric() || b"_ ".contains(it);
    let (inside, after) = rest.split_at(rest.iter().take_while(is_inside).count());
    let inside = str::from_utf8(inside).ok().filter(|it| is_key(it.trim()))?;
    Some((inside, after.strip_prefix(close.as_bytes())?))
}

/// Each line with its number and its ending. As in systemd, that is LF, CR, or one of each.
pub(super) fn lines(mut rest: &[u8]) -> impl Iterator<Item = (usize, &[u8], &[u8])> {
    (1..).map_while(move |number| {
        rest.first()?;
        let end = rest.iter().position(|it| b"\r\n".contains(it));
        let (line, after) = rest.split_at(end.unwrap_or(rest.len()));
        let (ending, after) = after.split_at(match after {
            [b'\r', b'\n', ..] | [b'\n', b'\r', ..] => 2,
            _ => after.len().min(1),
        });
        rest = after;
        Some((number, line, ending))
    })
}

fn is_comment(line: &[u8]) -> bool {
    let first = bom::strip_bytes(line).trim_ascii_start().first();
    matches!(first, Some(b'#' | b';'))
}

fn continues(line: &[u8]) -> bool {
    line.iter().rev().take_while(|it| **it == b'\\').count() % 2 == 1
}
