//! `history`: a unit's versions, and what changed in each.

use super::show;
use crate::client::Client;
use crate::format::{self, Format};
use crate::{named, out, table};
use anyhow::{Result, ensure};
use fleet_model::deploy::{Difference, Part, Version};
use std::time::Duration;

pub fn history(client: &Client, typed: &str, diff: bool, format: Format) -> Result<()> {
    let name = named::existing(client, typed)?;
    let history = client.history(&name, diff)?;
    // The oldest version differs from none at all.
    ensure!(
        !diff || history.versions.iter().any(|it| !it.texts.is_empty()),
        "the agent gave no texts; if it is of an older release, --diff needs an upgraded machine"
    );
    if format.is_json() {
        return format::json(&history);
    }
    if history.unit != name {
        out::note(format_args!(
            "{name} takes its versions from {}",
            history.unit
        ));
    }
    if diff {
        diffs(&history.versions);
        return Ok(());
    }
    // An author's name may have blanks, so it stays last.
    let header = ["VERSION", "HASH", "STORED", "NOTE", "WITH", "CHANGED", "BY"];
    let rows = [header.map(String::from).to_vec()].into_iter();
    let rows = Vec::from_iter(rows.chain(history.versions.iter().map(row)));
    out::document(&table::render(&rows));
    Ok(())
}

fn diffs(versions: &[Version]) {
    for (at, version) in versions.iter().enumerate() {
        let [number, _, stored, _, _, changed, by] = &row(version)[..] else {
            continue;
        };
        out::line(format_args!(
            "Version {number}, {stored}, by {by}: {changed}"
        ));
        let before = versions.get(at + 1).map_or(0, |it| it.version);
        let sides = [before, version.version].map(|it| format!("version-{it}"));
        for text in &version.texts {
            out::document(&show::diff(text, [&sides[0], &sides[1]]));
        }
    }
}

fn row(version: &Version) -> Vec<String> {
    let note = match version {
        Version { current: true, .. } => "current",
        Version { failed: true, .. } => "failed",
        _ => "-",
    };
    let date = |seconds| format::timestamp(Duration::from_secs(seconds), false);
    let or_dash = |cell: String| if cell.is_empty() { "-".into() } else { cell };
    let changed = version.changed.iter().map(|it| words(version, it));
    let changed = changed.chain(version.same_as.map(|it| format!("same-as:{it}")));
    vec![
        version.version.to_string(),
        version.hash.short(),
        version.stored_at.map_or("-".into(), date),
        note.into(),
        or_dash([&version.drop_ins[..], &version.files].concat().join(",")),
        or_dash(Vec::from_iter(changed).join(",")),
        version.stored_by.clone().unwrap_or("-".into()),
    ]
}

fn words(version: &Version, Difference { part, name }: &Difference) -> String {
    let word = match part {
        Part::Text => "text",
        Part::DropIn => "drop-in",
        Part::File => "file",
        Part::Config => "config",
        Part::Artifact => "artifact",
        Part::Secret => "secret",
        Part::Quadlet => "quadlet",
        Part::Trigger => "trigger",
        Part::Rules => "rules",
        Part::Other(word) => word,
    };
    let Some(name) = name else {
        return word.to_owned();
    };
    match version
        .artifacts
        .get(name)
        .filter(|_| *part == Part::Artifact)
    {
        Some(sha256) => format!("{word}:{name}@{}", sha256.short()),
        None => format!("{word}:{name}"),
    }
}
