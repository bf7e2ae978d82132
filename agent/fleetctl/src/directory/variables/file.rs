//! Reads the file of `--vars`, which is written as for a shell or a `.env`, but expands nothing.

use fleet_model::bom;

const NO_PAIR: &str = "this line is not KEY=VALUE; correct it, or begin it with #";
const NOT_UTF8: &str = "this line is not in UTF-8; save the file in that encoding";
const OPEN_QUOTE: &str = "the quote is not closed on this line; a value is one line of text";
const AFTER_QUOTE: &str = "text follows the closing quote; put quotes around the whole value";

/// The pairs in order. An error has its line.
pub fn parse(bytes: &[u8]) -> Result<Vec<(String, String)>, (usize, String)> {
    let mut pairs = Vec::new();
    for (number, line, _) in super::text::lines(bytes) {
        let line = bom::strip_bytes(line).trim_ascii();
        if !line.starts_with(b"#") && !line.starts_with(b";") {
            pairs.extend(pair(line).map_err(|why| (number, why))?);
        }
    }
    Ok(pairs)
}

fn pair(line: &[u8]) -> Result<Option<(String, String)>, String> {
    // UTF-16 has a NUL with each ASCII character.
    let line = str::from_utf8(line).ok().filter(|it| !it.contains('\0'));
    let line = line.ok_or(NOT_UTF8)?.trim();
    if line.is_empty() {
        return Ok(None);
    }
    let (key, rest) = line.split_once('=').ok_or(NO_PAIR)?;
    let key = match key.trim().split_once(char::is_whitespace) {
        Some(("export", key)) => key.trim(),
        _ => key.trim(),
    };
    let value = value(rest)?;
    super::check(key, &value)?;
    Ok(Some((key.to_owned(), value)))
}

fn value(text: &str) -> Result<String, &'static str> {
    let mut chars = text.trim_start().chars();
    let Some(quote @ ('"' | '\'')) = chars.next() else {
        let mut marks = text.match_indices('#').filter_map(|(at, _)| text.get(..at));
        let before_comment = marks.find(|it| it.ends_with(char::is_whitespace));
        return Ok(before_comment.unwrap_or(text).trim().to_owned());
    };
    let mut value = String::new();
    loop {
        match chars.next().ok_or(OPEN_QUOTE)? {
            c if c == quote => break,
            '\\' if quote == '"' && chars.as_str().starts_with(['"', '\\', '$', '`']) => {
                value.extend(chars.next());
            }
            c => value.push(c),
        }
    }
    match chars.as_str().trim_start().chars().next() {
        None | Some('#') => Ok(value),
        Some(_) => Err(AFTER_QUOTE),
    }
}
