//! The kinds of value. An error says what was expected.

use crate::store::EtcdSettings;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

type Result<T> = std::result::Result<T, String>;

pub fn text(value: &str) -> Result<String> {
    Ok(value.to_owned())
}

pub fn path(value: &str) -> Result<PathBuf> {
    Ok(value.into())
}

pub fn boolean(value: &str) -> Result<bool> {
    match value {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Ok(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Ok(false),
        _ => Err(format!("{value:?} is neither true nor false")),
    }
}

pub fn number<T>(value: &str, least: T, most: T) -> Result<T>
where
    T: std::str::FromStr + std::fmt::Display + PartialOrd,
{
    match value.parse() {
        Ok(number) if least <= number && number <= most => Ok(number),
        _ => Err(format!("{value:?} is not a number from {least} to {most}")),
    }
}

pub fn seconds(value: &str) -> Result<Duration> {
    number(value, 0.001, 3600.0)
        .map(Duration::from_secs_f64)
        .map_err(|problem| format!("{problem}; give seconds without a unit, such as 1.5"))
}

pub fn duration(value: &str, least: Duration) -> Result<Duration> {
    match go_duration(value) {
        Some(duration) if duration >= least => Ok(duration),
        Some(_) => Err(format!("{value:?} is too short; the least is {least:?}")),
        None => Err(format!(
            "{value:?} is not a duration; give a number and its unit, such as 30s, 500ms or 1m30s"
        )),
    }
}

/// What Go's `time.ParseDuration` accepts, negative durations aside.
fn go_duration(text: &str) -> Option<Duration> {
    let in_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Some(Duration::ZERO);
    }
    let mut nanos = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !in_number(c))?);
        let (unit, tail) = tail.split_at(tail.find(in_number).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1.0,
            "us" | "\u{b5}s" | "\u{3bc}s" => 1e3,
            "ms" => 1e6,
            "s" => 1e9,
            "m" => 60e9,
            "h" => 3600e9,
            _ => return None,
        };
        nanos += number.parse::<f64>().ok()? * scale;
        rest = tail;
        if rest.is_empty() {
            return (nanos < i64::MAX as f64).then(|| Duration::from_nanos(nanos.round() as u64));
        }
    }
}

/// `a,b` or `["a", "b"]`.
pub fn endpoints(value: &str) -> Result<Vec<String>> {
    if value.contains('@') {
        // Judged whole, because a comma in the password would make an item of its first half.
        EtcdSettings::check_endpoint(value)?;
    }
    // Brackets only in pairs: the one that ends `http://[::1]` belongs to the address.
    let list = match value.trim().strip_prefix('[') {
        Some(list) => list.strip_suffix(']').unwrap_or(list),
        None => value,
    };
    let mut endpoints = Vec::new();
    for item in list.split(',') {
        let url = item.trim_matches(|c: char| c.is_whitespace() || c == '"');
        if !url.is_empty() && !endpoints.iter().any(|known| known == url) {
            EtcdSettings::check_endpoint(url)?;
            endpoints.push(url.to_owned());
        }
    }
    Ok(endpoints)
}

/// The pairs of `key=value,key=value`, and the items that are not pairs.
pub fn metadata(value: &str) -> (BTreeMap<String, String>, Vec<&str>) {
    let mut pairs = BTreeMap::new();
    let mut dropped = Vec::new();
    for item in value.split(',').map(str::trim).filter(|i| !i.is_empty()) {
        match item.split_once('=') {
            Some((key, value)) if !key.is_empty() => {
                pairs.insert(key.trim().to_owned(), value.trim().to_owned());
            }
            _ => dropped.push(item),
        }
    }
    (pairs, dropped)
}
