//! Globs: the syntax of Go's `path.Match`, and agreement with a naive matcher.

use fleet_model::Glob;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

#[test]
fn the_syntax_is_that_of_go() {
    for (pattern, name, matches) in [
        ("web*", "web@1.service", true),
        ("web", "web.service", false),
        ("*", "", true),
        ("*", "a/b", false),
        ("a?c", "aéc", true),
        ("[a-cx]", "x", true),
        ("[^a-c]", "b", false),
        ("[!a]", "b", false),
        ("[!a]", "!", true),
        ("[c-a]", "b", false),
        (r"[\]\-]", "-", true),
        ("[*]", "a", false),
        (r"a\*", "a*", true),
        (r"a\\x2d", r"a\x2d", true),
        (r"a\x2d", "ax2d", true),
        (r"a\.b", r"a\.b", false),
    ] {
        assert_eq!(
            Glob::new(pattern).matches(name),
            matches,
            "{pattern} on {name}"
        );
    }
}

#[test]
fn an_escape_of_systemd_matches_itself() {
    for (pattern, name, matches) in [
        (r"a\x2db", r"a\x2db", true),
        (r"*\x2d*", r"a\x2fb\x2dc", true),
        (r"a\x2?b", r"a\x2fb", true),
        (r"a\x2db", "a-b", false),
        (r"a\x2db", r"a\\x2db", false),
        (r"a\\x2d", "ax2d", false),
    ] {
        assert_eq!(
            Glob::new(pattern).matches(name),
            matches,
            "{pattern} on {name}"
        );
    }
}

#[test]
fn a_malformed_pattern_matches_nothing() {
    for pattern in [
        "[", "[a", "[]", "[]a]", "[^]", "[a-]", "[-a]", "\\", "a\\", "*[",
    ] {
        for name in ["", "a", "-", "]", pattern] {
            assert!(!Glob::new(pattern).matches(name), "{pattern} on {name}");
        }
    }
}

#[test]
fn many_stars_do_not_take_for_ever() {
    assert!(!Glob::new(&("*a".repeat(100) + "b")).matches(&"a".repeat(255)));
}

/// Tries every way to share the name among the stars.
fn naive(pieces: &[&str], name: &str) -> bool {
    let Some((&piece, rest)) = pieces.split_first() else {
        return name.is_empty();
    };
    let accepted = match piece {
        r"\a" => {
            return [r"\a", "a"]
                .iter()
                .any(|it| name.strip_prefix(it).is_some_and(|name| naive(rest, name)));
        }
        "*" => return (0..=name.len()).any(|taken| naive(rest, &name[taken..])),
        "?" => r"abc*\",
        "[a-b]" => "ab",
        "[^a]" => r"bc*\",
        "\\*" => "*",
        literal => literal,
    };
    name.starts_with(|c| accepted.contains(c)) && naive(rest, &name[1..])
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 10_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn it_agrees_with_the_naive_matcher(
        pieces in vec(select(&["*", "*", "?", "a", "b", "[a-b]", "[^a]", "\\*", r"\a"][..]), 0..6),
        name in r"[abc*\\]{0,7}",
    ) {
        prop_assert_eq!(Glob::new(&pieces.concat()).matches(&name), naive(&pieces, &name));
    }

    #[test]
    fn a_literal_matches_only_itself(pattern in r"[aé*?\[\]\\^-]{0,4}", name in r"[aé\]^-]{0,3}") {
        let glob = Glob::new(&pattern);
        let found = (glob.matches(&pattern), glob.matches(&name));
        prop_assert!(!glob.is_literal() || found == (true, name == pattern));
    }
}
