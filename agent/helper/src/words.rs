//! Errors, times and outside text, as people read them.

use std::io;
use std::time::Duration;

/// In bytes. An answer is stored for each copy, and shown in tables.
pub const LONGEST_LINE: usize = 200;

/// Makes text from outside short, and safe for a terminal and for `STATUS=`.
pub fn one_line(text: &str) -> String {
    let safe = text.chars().map(|c| if is_unsafe(c) { ' ' } else { c });
    let mut line = String::new();
    for c in safe.skip_while(|c| c.is_whitespace()) {
        if line.len() + c.len_utf8() > LONGEST_LINE {
            break;
        }
        line.push(c);
    }
    line.truncate(line.trim_end().len());
    line
}

fn is_unsafe(c: char) -> bool {
    let breaks_or_reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    // systemd drops a whole status that has one of Unicode's noncharacters.
    let noncharacter = matches!(c, '\u{fdd0}'..='\u{fdef}') || u32::from(c) & 0xfffe == 0xfffe;
    c.is_control() || breaks_or_reorders || noncharacter
}

/// `connection refused`, for `Connection refused (os error 111)`.
pub fn cause(error: impl Into<io::Error>) -> String {
    let mut text = error.into().to_string();
    text.truncate(text.find(" (os error").unwrap_or(text.len()));
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_lowercase();
    }
    text
}

pub fn span(time: Duration) -> String {
    match time.as_millis() {
        ms if ms >= 120_000 && ms.is_multiple_of(60_000) => format!("{} min", ms / 60_000),
        ms if ms.is_multiple_of(1000) => format!("{} s", ms / 1000),
        ms => format!("{ms} ms"),
    }
}

pub fn open_connections(count: usize) -> String {
    match count {
        1 => "1 connection is open".to_owned(),
        _ => format!("{count} connections are open"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_text_cannot_steer_a_terminal_or_systemd() {
        let text = "\n a\x1b[2J\nREADY=1\u{9b}\u{202e}\u{ffff}b\r\n";
        assert_eq!(one_line(text), "a [2J READY=1   b");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(one_line(&"€".repeat(100)), "€".repeat(66));
    }

    #[test]
    fn times_and_causes_read_plainly() {
        let spans = [1500, 2000, 300_000].map(|ms| span(Duration::from_millis(ms)));
        assert_eq!(spans, ["1500 ms", "2 s", "5 min"]);
        assert_eq!(cause(nix::Error::ECONNREFUSED), "connection refused");
    }
}
