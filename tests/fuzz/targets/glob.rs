//! Globs agree with a plain matcher that tries every split. The input is `PATTERN\nNAME`.

#![no_main]

use fleet_model::Glob;

/// Splits off the first term: a character, an escape or a class.
fn term(pattern: &str) -> (&str, &str) {
    let in_class = pattern.starts_with('[');
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        if c == '\\' {
            chars.next();
        }
        if !in_class || c == ']' {
            break;
        }
    }
    pattern.split_at(pattern.len() - chars.as_str().len())
}

/// Keeps every rest of the name that the terms so far can leave. Only a single class is left to
/// the code under test.
fn plainly(mut pattern: &str, name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    let mut reached = vec![0];
    while !pattern.is_empty() {
        let first;
        (first, pattern) = term(pattern);
        let accepts = |c: &char| match first {
            "?" => true,
            _ if first.starts_with('[') => Glob::new(first).matches(&c.to_string()),
            _ => first.strip_prefix('\\').unwrap_or(first) == c.to_string(),
        };
        // Before a letter or a digit, a backslash may also match itself.
        if matches!(first.as_bytes(), [b'\\', c] if c.is_ascii_alphanumeric()) {
            let past = reached.iter().filter(|&&at| name.get(at) == Some(&'\\'));
            reached.extend(Vec::from_iter(past.map(|at| at + 1)));
            reached.sort_unstable();
            reached.dedup();
        }
        reached = if first == "*" {
            let earliest = reached.first().copied().unwrap_or(usize::MAX);
            (earliest..=name.len()).collect()
        } else {
            reached.retain(|&at| name.get(at).is_some_and(accepts));
            reached.iter().map(|at| at + 1).collect()
        };
    }
    reached.contains(&name.len())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(100)]);
    let (pattern, name) = text.split_once('\n').unwrap_or((&text, ""));
    let glob = Glob::new(pattern);
    // No unit's name has a slash, so the plain matcher has no rule for it.
    if !name.contains('/') {
        assert_eq!(glob.matches(name), plainly(pattern, name));
    }
    if glob.is_literal() {
        assert_eq!(glob.matches(name), pattern == name);
    }
    let escaped: String = name.chars().flat_map(|c| ['\\', c]).collect();
    assert!(Glob::new(&escaped).matches(name));
});
