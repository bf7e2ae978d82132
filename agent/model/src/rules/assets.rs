//! Reads one item of each key about code and settings.

use super::RulesError;
use super::section::Draft;
use super::serving::invalid;
use super::values::{fault_of_shipped_file, is_outside};
use crate::artifact::{Artifact, Origin, is_unreadable_archive_name, last_segment};

const LONGEST_URL: usize = 4096;

type Read = Result<(), RulesError>;

pub fn artifact(draft: &mut Draft, item: &str) -> Read {
    let origin = match item.contains("://") {
        true => download(item).map(Origin::Url),
        false if is_outside(item) => Err("use a path within the directory, or a URL"),
        false if is_unreadable_archive_name(item) => Err(COMPRESSIONS),
        false => Ok(Origin::Path(item.to_owned())),
    };
    let origin = origin.map_err(|fix| invalid("Artifact", item, fix))?;
    if *draft.rules.assets.artifact.get_or_insert(origin.clone()) != origin {
        let fix = "a unit has one artifact; put both in a folder, or first cancel the other with \
                   an empty Artifact=";
        return Err(invalid("Artifact", item, fix));
    }
    Ok(())
}

const COMPRESSIONS: &str = "compress the archive with gzip or zstd, or not at all";

fn download(item: &str) -> Result<Artifact, &'static str> {
    let mut words = item.split_whitespace();
    let (Some(url), Some(digest), None) = (words.next(), words.next(), words.next()) else {
        return Err("write the URL and then sha256:HEX, as `sha256sum` prints it for the file");
    };
    let sha256 = digest
        .strip_prefix("sha256:")
        .and_then(|it| it.parse().ok());
    let sha256 = sha256.ok_or("after the URL write sha256: and 64 hex digits")?;
    if !(url.starts_with("https://") || url.starts_with("http://")) {
        return Err("use a URL that begins with https:// or http://");
    }
    if url.len() > LONGEST_URL || !url.chars().all(|c| c.is_ascii_graphic()) {
        return Err("percent-encode the URL, and keep it within 4096 bytes");
    }
    match last_segment(url) {
        "" | "." | ".." => Err("use a URL that ends in the name of a file"),
        name if name.len() > 255 => Err("use a URL whose file has a shorter name"),
        name if is_unreadable_archive_name(name) => Err(COMPRESSIONS),
        _ => Ok(Artifact {
            sha256,
            url: Some(url.to_owned()),
        }),
    }
}

pub fn config(draft: &mut Draft, path: &str) -> Read {
    let configs = &mut draft.rules.assets.configs;
    match fault_of_shipped_file(path, configs) {
        Some(fix) => return Err(invalid("Config", path, fix)),
        None => configs.push(path.to_owned()),
    }
    Ok(())
}
