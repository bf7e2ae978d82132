//! Notes on single lines: those that are dropped, and values that are not what they look like.

use super::Finding;
use crate::rules::SECTION;
use crate::unit_file::INCLUDE_ADVICE;
use crate::{KEYS, RulesError, UnitFile, UnitName};

/// The lines of a file that are not stored, though they are no comments.
pub fn dropped_lines(file: &str, bytes: &[u8]) -> Vec<Finding> {
    let finding = |(line, text): (usize, String)| {
        let message = match text.trim_start().starts_with(".include") {
            true => format!("this line is dropped: {INCLUDE_ADVICE}"),
            false => "this line is dropped, since it is in no section; put a header such as \
                      [Service] above it, or begin it with #"
                .to_owned(),
        };
        Finding::new(file, Some(line), "dropped", message)
    };
    UnitFile::preamble(bytes).map(finding).collect()
}

/// Which of the `sources` that make up a unit has the key that it is refused for, and on which line.
pub fn faulty_line<'a, T>(
    name: &UnitName,
    whole: &UnitFile,
    sources: impl Iterator<Item = (T, &'a [u8])>,
) -> Option<(T, usize)> {
    let valid = KEYS.validate(name, whole);
    let Err(RulesError::Key { key, item, .. }) = valid.and_then(|()| KEYS.check_fit(name, whole))
    else {
        return None;
    };
    let candidates = sources.filter_map(|(source, bytes)| {
        let options = UnitFile::located(bytes).filter_map(|(line, it)| Some((line, it.ok()?)));
        let own = options.filter(|(_, it)| {
            [SECTION, "Container", "Pod"].contains(&&*it.section) && it.name == key
        });
        let ranked = own.map(|(line, it)| (Some(it.value.trim()) == item.as_deref(), line));
        Some((source, ranked.max()?))
    });
    let (source, (_, line)) = candidates.max_by_key(|(_, (has_item, _))| *has_item)?;
    Some((source, line))
}

/// The notes on the lines of a unit file or a drop-in.
pub fn line_notes(file: &str, bytes: &[u8]) -> Vec<Finding> {
    // What is refused anyway, such as a binary file, would only draw a flood of them.
    if bytes.contains(&0) {
        return Vec::new();
    }
    let mut notes = match UnitFile::stray_setting(bytes) {
        Some(_) => Vec::new(),
        None => dropped_lines(file, bytes),
    };
    for (first, option) in UnitFile::located(bytes) {
        let Ok(option) = option else { continue };
        let name = &option.name;
        if option.section != SECTION {
            // systemd has a `Conflicts=` of its own.
            // And Quadlet has a `Secret=`.
            let is_quadlets = option.section == "Container" && name == "Secret";
            let is_fleets =
                name != "Conflicts" && !is_quadlets && KEYS.0.iter().any(|key| key.name == *name);
            if is_fleets && !option.section.to_ascii_uppercase().starts_with("X-") {
                let message = format!("{name}= has no effect here; move it to [{SECTION}]");
                notes.push(Finding::new(file, Some(first), "misplaced", message));
            }
            continue;
        }
        for (text, line) in option.value.split('\n').zip(first..) {
            if line > first && text.trim_start().starts_with(['#', ';']) {
                continue;
            }
            if let Some(c) = text.chars().find(|c| is_invisible(*c)) {
                let message = format!(
                    "the value of {name}= holds the invisible character U+{:04X}, which counts as \
                     part of it; type the line again",
                    u32::from(c)
                );
                notes.push(Finding::new(file, Some(line), "invisible", message));
            }
            if let Some(mark) = comment_mark(text) {
                let message = format!(
                    "all from the \"{mark}\" on is part of the value of {name}=; put a comment on \
                     a line of its own"
                );
                notes.push(Finding::new(file, Some(line), "comment", message));
            }
        }
    }
    notes
}

fn is_invisible(c: char) -> bool {
    // The standard library escapes controls, format characters and every space but the plain one.
    // A combining mark it escapes only at the start of a text.
    let is_escaped = || format!("a{c}").escape_debug().nth(1) == Some('\\');
    match c {
        '\t' | ' '..='~' => false,
        // Joiners, fillers and variation selectors, which count as marks or letters.
        '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' => true,
        _ => is_escaped(),
    }
}

/// A `#` or `;` that begins a word outside quotes.
fn comment_mark(text: &str) -> Option<char> {
    let (mut quoted, mut at_word) = (false, true);
    text.chars().find(|&c| {
        let found = at_word && !quoted && matches!(c, '#' | ';');
        quoted ^= c == '"';
        at_word = c.is_whitespace() || c == '"';
        found
    })
}
