//! Who keeps an archive, and when it goes.

use fleet_model::artifact::{Artifact, ArtifactRecord, Sha256};
use fleet_model::{Machine, MachineId};
use fleet_planner::artifacts::{Chore, Holdings, Stock, mentioned_in};
use std::collections::BTreeSet;

const CODE: Sha256 = Sha256([0xab; 32]);

fn ids(letters: &str) -> BTreeSet<MachineId> {
    letters
        .chars()
        .map(|it| it.to_string().parse().unwrap())
        .collect()
}

/// As the machine `b` sees it. Capitals are machines with no TLS.
fn holdings(present: &str, holders: Option<&str>) -> Holdings {
    let machine = |id: MachineId| {
        let has_tls = id.as_str() == id.as_str().to_lowercase();
        let serves_artifacts = has_tls.then(|| "10.0.0.1:7420".parse().unwrap());
        (
            id,
            Machine {
                serves_artifacts,
                ..Machine::default()
            },
        )
    };
    let record = |holders| ArtifactRecord {
        holders: ids(holders),
        size: 1,
        ..ArtifactRecord::new(false)
    };
    Holdings {
        own: "b".parse().unwrap(),
        records: holders.map(|it| (CODE, record(it))).into_iter().collect(),
        aside: BTreeSet::new(),
        machines: ids(present).into_iter().map(machine).collect(),
        is_alone: false,
    }
}

fn stock() -> Stock {
    Stock {
        archives: [CODE].into(),
        trees: [(CODE.to_string(), CODE)].into(),
        needed: BTreeSet::new(),
    }
}

#[test]
fn an_archive_has_two_holders_and_no_more() {
    for (present, holders, lost, expected) in [
        ("b", "b", "", None),
        ("bc", "b", "", Some(Chore::Copy(CODE))),
        ("abc", "ab", "", None),
        ("bc", "ab", "", None),
        ("bc", "ab", "a", Some(Chore::Copy(CODE))),
        ("bc", "abc", "a", Some(Chore::Release(CODE, ids("a")))),
        ("ab", "abc", "c", None),
        ("bc", "ac", "", Some(Chore::Hold(CODE))),
        ("abc", "ac", "", Some(Chore::RemoveArchive(CODE))),
        ("bcD", "bc", "", Some(Chore::Copy(CODE))),
    ] {
        let chores = holdings(present, Some(holders)).chores(&stock(), &ids(lost), |_| true);
        assert_eq!(
            chores,
            Vec::from_iter(expected),
            "{present} {holders} {lost}"
        );
    }
    let emptied = holdings("ab", Some("ab")).chores(&Stock::default(), &ids(""), |_| true);
    assert_eq!(emptied, [Chore::Release(CODE, ids("b"))]);
}

#[test]
fn only_what_is_sure_to_be_garbage_is_removed() {
    let (mut holdings, none) = (holdings("ab", None), ids(""));
    let all = [
        Chore::RemoveArchive(CODE),
        Chore::RemoveTree(CODE.to_string()),
    ];
    assert_eq!(holdings.chores(&stock(), &none, |_| true), all);
    assert_eq!(holdings.chores(&stock(), &none, |_| false), []);
    let needed = Stock {
        needed: [Artifact::shipped(CODE)].into(),
        ..stock()
    };
    assert_eq!(holdings.chores(&needed, &none, |_| true), []);
    holdings.aside.insert(CODE);
    assert_eq!(holdings.chores(&stock(), &none, |_| true), []);
}

#[test]
fn a_digest_is_found_in_any_record() {
    let (hex, upper) = (CODE.to_string(), CODE.to_string().to_uppercase());
    let record = format!(r#"{{"a":"{hex}","b":"u sha256:{upper}\n","c":"{hex}0" cut"#);
    assert_eq!(
        Vec::from_iter(mentioned_in(record.as_bytes())),
        [CODE, CODE]
    );
}
