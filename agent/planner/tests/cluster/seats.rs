use super::{address, id, roster};
use fleet_model::cluster::{Seat, Seats};
use fleet_planner::cluster::needs_defragmenting;
use fleet_planner::cluster::seats::{
    Step, are_full, check_leaving, check_removal, coordinator, identify, next_step,
};
use proptest::prelude::*;
use std::collections::BTreeSet;

/// A letter for each voter, and a capital for a learner.
fn seats(letters: &str) -> Vec<Seat> {
    let seat = |letter: char| Seat {
        machine: Some(id(letter.to_ascii_lowercase())),
        address: address(letter.to_ascii_lowercase()),
        member: letter.to_ascii_lowercase() as u64,
        voter: letter.is_lowercase(),
    };
    letters.chars().map(seat).collect()
}

/// The seats after each step, until none is left.
fn course(from: &str, machines: &str, passed_over: &str) -> Vec<String> {
    let (roster, passed_over) = (roster(machines), passed_over.chars().map(id).collect());
    let letter = |seat: &Seat| seat.member as u8 as char;
    let (mut now, mut course) = (from.to_owned(), Vec::new());
    while let Some(step) = next_step(&seats(&now), &roster, &passed_over) {
        assert!(
            !are_full(&seats(&now), &roster) && course.len() < 20,
            "{course:?}"
        );
        now = match step {
            Step::AddLearner(id, _) => now + &id.as_str().to_uppercase(),
            Step::Promote(_) => now.to_lowercase(),
            Step::Remove(seat) => {
                now.replace([letter(&seat), letter(&seat).to_ascii_uppercase()], "")
            }
        };
        course.push(now.clone());
    }
    course
}

#[test]
fn the_store_goes_from_one_member_to_three_and_never_shrinks_unasked() {
    for (from, machines, expected) in [
        ("a", "a b", ""),
        ("a", "a b c~", ""),
        ("a", "a b c-", ""),
        ("a", "a b c d", "aB ab abC abc"),
        ("abc", "a- b c d", ""),
        ("bc", "b c", ""),
        ("bc", "b c d", "bcD bcd"),
        ("aB", "a b- c d", "a aC ac acD acd"),
        ("aB", "a b c-", "a"),
        ("abc", "a! b c d", "abcD abcd bcd"),
        ("abc", "a! b c", "bc"),
        ("a", "a! b", "aB ab b"),
        ("a", "a! b~", ""),
        ("abc", "a! b! c!", ""),
    ] {
        assert_eq!(
            course(from, machines, "").join(" "),
            expected,
            "{from} with {machines}"
        );
    }
    assert_eq!(course("aB", "a b c d", "b").join(" "), "a aC ac acD acd");
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]
    #[test]
    fn any_cluster_comes_to_rest_with_a_vote_at_every_step(
        from in "ab?c?D?",
        machines in "a[-!]? b[-!~]? c[-!~]? d[-!~]? e[-!~]?",
    ) {
        let course = course(&from, &machines, "");
        for seats in &course {
            prop_assert!(seats.contains(char::is_lowercase), "{course:?}");
            prop_assert!(seats.matches(char::is_uppercase).count() <= 1, "{course:?}");
        }
        prop_assert!(!course.last().unwrap_or(&from).contains(char::is_uppercase));
    }
}

#[test]
fn no_seat_goes_that_the_quorum_needs() {
    let serving = |letters: &str| BTreeSet::from_iter(letters.chars().map(address));
    for (all, up, words) in [
        ("abc", "abc", ""),
        ("abc", "bc", ""),
        ("ab", "ab", ""),
        ("Abc", "b", ""),
        ("abc", "ab", "need 2 of 2 members, and the one at 10.0.0.99"),
        ("abcd", "ab", "lose its quorum"),
        ("aB", "a", "only member"),
    ] {
        let seats = seats(all);
        let refusal = check_removal(&seats, &seats[0], &serving(up))
            .err()
            .unwrap_or_default();
        assert!(
            refusal.contains(words) && refusal.is_empty() == words.is_empty(),
            "{all}: {refusal}"
        );
    }
    for (all, machines, up, may) in [
        ("a", "a b", "a", true),
        ("a", "a b- c~", "a", false),
        ("bc", "a b c", "b", true),
        ("abc", "a b c d", "ab", false),
        ("ab", "a b!", "ab", false),
    ] {
        let verdict = check_leaving(&seats(all), &roster(machines), &id('a'), &serving(up));
        assert_eq!(verdict.is_ok(), may, "{all} with {machines}: {verdict:?}");
    }
}

#[test]
fn a_member_keeps_its_machine_and_the_first_present_voter_coordinates() {
    let known = Seats {
        seats: seats("abD"),
        ..Seats::default()
    };
    let listed = seats("cba").into_iter().map(|it| Seat {
        machine: None,
        ..it
    });
    assert_eq!(
        identify(listed.collect(), &known, &roster("b c")),
        seats("abc")
    );
    assert_eq!(coordinator(&known, &roster("a- b c d")), Some(&id('b')));
    assert_eq!(coordinator(&known, &roster("a- b- c d")), None);
}

#[test]
fn only_a_large_file_that_is_half_empty_is_defragmented() {
    let verdicts = [(30, 1), (100, 60), (100, 50), (1, 2)];
    let verdicts = verdicts.map(|(size, used)| needs_defragmenting(size << 20, used << 20));
    assert_eq!(verdicts, [false, false, true, false]);
}
