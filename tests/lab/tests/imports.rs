//! Modules do not import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// These name every module, and hold no logic that another needs.
const LEFT_OUT: [&str; 4] = ["lib", "main", "compat", "tests"];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let paths = paths.filter(|path| !LEFT_OUT.iter().any(|it| path.file_stem().unwrap() == *it));
    let files = paths.flat_map(|path| match path.is_dir() {
        true => sources(&path),
        false => vec![path],
    });
    Vec::from_iter(files.filter(|path| path.extension().unwrap() == "rs"))
}

/// The word after each `crate::`, or every word of the braces after it.
fn imports(source: &str) -> Vec<String> {
    let product = source.split("\nmod tests {").next().unwrap();
    let code = product.lines().filter(|it| !it.trim().starts_with("//"));
    let code = String::from_iter(code);
    let words = code.split("crate::").skip(1).flat_map(|rest| {
        let path = rest.split(';').next().unwrap();
        let words = path.split(|it: char| !it.is_alphanumeric() && it != '_');
        words.take(if path.starts_with('{') { usize::MAX } else { 1 })
    });
    Vec::from_iter(words.map(String::from))
}

/// The crate's top modules that import themselves by way of others.
fn in_circles(folder: &str) -> BTreeSet<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../../agent/{folder}/src"));
    let mut graph = BTreeMap::<String, BTreeSet<String>>::new();
    for path in sources(&root) {
        let top = path.strip_prefix(&root).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        let imports = imports(&fs::read_to_string(&path).unwrap());
        let others = imports.into_iter().filter(|it| it != module);
        graph.entry(module.into()).or_default().extend(others);
    }
    assert!(graph.len() > 10, "{graph:?}");
    let reaches_itself = |module: &&String| {
        let (mut reached, mut open) = (BTreeSet::new(), vec![*module]);
        while let Some(next) = open.pop() {
            let imported = graph.get(next).into_iter().flatten();
            open.extend(imported.filter(|it| reached.insert(*it)));
        }
        reached.contains(*module)
    };
    BTreeSet::from_iter(graph.keys().filter(reaches_itself).cloned())
}

#[test]
fn fleetctl_and_the_protocol_have_no_circle() {
    for folder in ["fleetctl", "protocol"] {
        assert_eq!(in_circles(folder), BTreeSet::new(), "in {folder}");
    }
}

#[test]
fn the_parts_of_the_agent_are_in_no_circle() {
    let parts = [
        "setup", "daemon", "agent", "api", "engine", "member", "node",
    ];
    let mut found = in_circles("fleetd");
    found.retain(|it| parts.contains(&it.as_str()));
    assert_eq!(found, BTreeSet::new());
}
