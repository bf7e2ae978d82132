//! `--var` and `--vars`: the values that stand for `{{KEY}}` in a directory.

mod file;
mod paths;
#[cfg(test)]
mod tests;
mod text;

pub use text::{Fault, Replaced};

use anyhow::{Context, Result, anyhow, ensure};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// What `lint` calls a finding about a variable.
pub const CHECK: &str = "variable";
const LARGEST_FILE: u64 = 1 << 20;

#[derive(Debug, clap::Args)]
pub struct Options {
    /// Replace {{KEY}} in file names, units, drop-ins and Config= files; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    var: Vec<String>,
    /// Read lines of KEY=VALUE from this file; may be repeated, and --var wins
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    vars: Vec<PathBuf>,
}

/// No value has a line break. The default replaces nothing, and takes `{{` for plain text.
#[derive(Clone, Debug, Default)]
pub struct Variables(Option<BTreeMap<String, String>>);

impl Options {
    pub fn read(&self) -> Result<Variables> {
        let mut values = BTreeMap::new();
        for path in &self.vars {
            let bytes = read(path).with_context(|| format!("--vars {}", path.display()))?;
            let place = |(line, why)| anyhow!("{}:{line}: {why}", path.display());
            values.extend(file::parse(&bytes).map_err(place)?);
        }
        for pair in &self.var {
            let (key, value) = (pair.split_once('='))
                .with_context(|| format!("--var {pair:?} has no value; write --var KEY=VALUE"))?;
            check(key, value).map_err(|why| anyhow!("--var: {why}"))?;
            values.insert(key.to_owned(), value.to_owned());
        }
        let is_given = !self.var.is_empty() || !self.vars.is_empty();
        Ok(Variables(is_given.then_some(values)))
    }
}

impl Variables {
    pub fn are_given(&self) -> bool {
        self.0.is_some()
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (File::open(path)?.take(LARGEST_FILE + 1)).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE,
        "the file is larger than 1 MiB; give one with lines of KEY=VALUE"
    );
    Ok(bytes)
}

fn is_key(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn check(key: &str, value: &str) -> Result<(), String> {
    if !is_key(key) {
        return Err(format!(
            "{key:?} cannot be a variable's name; use letters, digits and '_', with no digit first"
        ));
    }
    match value.chars().find(|c| c.is_control() && *c != '\t') {
        Some(c) => Err(format!(
            "the value of {key} holds {c:?}, but a value is one line of text; remove that"
        )),
        None => Ok(()),
    }
}
