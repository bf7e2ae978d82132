//! Readiness has one owner, so no other code may interpret systemd's words for a unit's state.

use std::fs;
use std::path::Path;

const ADAPTERS: [&str; 2] = ["agent/fleetd/src/systemd", "agent/model/src/readiness"];
const WORDS: &str = "active inactive activating deactivating reloading refreshing failed \
                     auto-restart running dead exited not-found masked";
/// How a field or a variable that holds such a word is named.
const HOLDERS: &str =
    ".active .sub .load active_state sub_state load_state ActiveState\" SubState\"";
const COMPARISONS: [&str; 7] = [
    "==",
    "!=",
    "=>",
    "matches!",
    "contains(",
    "starts_with(",
    "\" |",
];

/// Words such as "failed" have other uses, so one counts only if it is compared close to a holder.
fn offences(source: &str) -> Vec<usize> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines: Vec<&str> = code.lines().collect();
    let offends = |&at: &usize| {
        let line = lines[at].split("//").next().unwrap();
        // The right of a match arm is a result.
        let tested = line.split_inclusive("=>").next().unwrap_or_default();
        let has = |word: &str| tested.contains(&format!("\"{word}\""));
        let near = lines[at.saturating_sub(15)..=at].concat();
        let plain = ["active", "activating", "deactivating", "auto-restart"]
            .into_iter()
            .any(has);
        let held = WORDS.split(' ').any(has) && HOLDERS.split(' ').any(|it| near.contains(it));
        (plain || held) && COMPARISONS.iter().any(|it| line.contains(it))
    };
    (0..lines.len()).filter(offends).map(|at| at + 1).collect()
}

fn search(root: &Path, path: &Path, found: &mut Vec<String>) -> usize {
    let shown = path.strip_prefix(root).unwrap();
    if ADAPTERS.iter().any(|it| shown == Path::new(it)) || path.file_stem().unwrap() == "tests" {
        0
    } else if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        entries
            .map(|it| search(root, &it.unwrap().path(), found))
            .sum()
    } else if path.extension().is_some_and(|it| it == "rs") {
        let lines = offences(&fs::read_to_string(path).unwrap());
        found.extend(
            lines
                .iter()
                .map(|line| format!("{}:{line}", shown.display())),
        );
        1
    } else {
        0
    }
}

#[test]
fn only_the_adapters_read_systemds_state_words() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let mut found = Vec::new();
    let files: usize = ["agent", "generator"]
        .map(|top| search(&root, &root.join(top), &mut found))
        .iter()
        .sum();
    assert!(files > 100, "the sources were not found");
    assert!(
        found.is_empty(),
        "use `Status::readiness` or `ActiveState` at {found:#?}"
    );
}

#[test]
fn the_search_tells_a_judgement_from_a_mention() {
    for judgement in [
        r#"if status.active == "failed" {"#,
        r#"matches!(&*it.active, "inactive" | "failed")"#,
        "match copy.active_state.as_str() {\n\"failed\" => Bad,",
        r#"let up = word != "active";"#,
    ] {
        assert_eq!(offences(judgement).len(), 1, "{judgement}");
    }
    for mention in [r#"Self::Inactive => "inactive","#, r#"("active", |row| {"#] {
        assert!(offences(mention).is_empty(), "{mention}");
    }
}
