//! The mounts that systemd makes a unit require, because of the paths in its settings.

use crate::{UnitFile, UnitName};
use std::collections::BTreeSet;

/// The sections whose units run commands.
const EXECUTING: [&str; 4] = ["Service", "Socket", "Mount", "Swap"];
/// Settings with paths below a fixed directory.
const DIRECTORIES: [(&str, &str); 5] = [
    ("RuntimeDirectory", "/run"),
    ("StateDirectory", "/var/lib"),
    ("CacheDirectory", "/var/cache"),
    ("LogsDirectory", "/var/log"),
    ("ConfigurationDirectory", "/etc"),
];
const ROOTS: [&str; 3] = ["WorkingDirectory", "RootDirectory", "RootImage"];
const LISTENING: [&str; 6] = [
    "ListenStream",
    "ListenDatagram",
    "ListenSequentialPacket",
    "ListenFIFO",
    "ListenSpecial",
    "ListenUSBFunction",
];
const WATCHING: [&str; 5] = [
    "PathExists",
    "PathExistsGlob",
    "PathChanged",
    "PathModified",
    "DirectoryNotEmpty",
];

/// The names of all mounts that would hold one of the unit's paths. Most of them do not exist.
///
/// Where versions of systemd differ, it follows the one that requires more.
pub(crate) fn required_mounts(name: &UnitName, file: &UnitFile) -> Vec<UnitName> {
    let mounts = paths(name, file).into_iter();
    let mounts: BTreeSet<_> = mounts.flat_map(|path| mounts_over(&path)).collect();
    mounts.into_iter().filter(|it| it != name).collect()
}

fn paths(name: &UnitName, file: &UnitFile) -> Vec<String> {
    let mut paths = Vec::new();
    let mut add = |path: &str| paths.push(expand(name, path));
    for option in file.options() {
        let (section, key, value) = (&*option.section, &*option.name, &*option.value);
        let executes = EXECUTING.contains(&section);
        let is_on = || crate::wiring::boolean(value) == Some(true);
        let directory = DIRECTORIES.iter().find(|it| executes && it.0 == key);
        match (section, key, directory) {
            (_, _, Some((_, below))) => {
                for word in words(value) {
                    let own = word.split(':').next().unwrap_or_default();
                    add(&format!("{below}/{own}"));
                }
            }
            ("Unit", "RequiresMountsFor", _) => words(value).iter().for_each(|it| add(it)),
            ("Mount" | "Swap", "What", _) => add(value),
            ("Socket", ..) if LISTENING.contains(&key) => add(value),
            ("Path", ..) if WATCHING.contains(&key) => add(value),
            ("Timer", "Persistent", _) if is_on() => add("/var/lib/systemd/timers"),
            (_, "PrivateTmp" | "DynamicUser", _) if executes && is_on() => add("/var/tmp"),
            // A leading `-` makes the directory optional, and so no path.
            _ if executes && ROOTS.contains(&key) => add(value),
            _ => {}
        }
    }
    if matches!(name.kind(), "mount" | "automount") {
        let own = unescape(name.stem());
        paths.extend(own.rsplit_once('/').map(|(parent, _)| format!("/{parent}")));
    }
    paths
}

/// Splits at blanks outside quotes.
pub(crate) fn words(value: &str) -> Vec<String> {
    let (mut words, mut quote) = (vec![String::new()], None);
    for c in value.replace("\\\n", " ").chars() {
        match (c, quote, words.last_mut()) {
            ('"' | '\'', None, _) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            (_, None, _) if c.is_ascii_whitespace() => words.push(String::new()),
            (_, _, word) => word.into_iter().for_each(|word| word.push(c)),
        }
    }
    words.retain(|word| !word.is_empty());
    words
}

/// At a specifier that only systemd can resolve, the path ends with the last whole directory.
fn expand(name: &UnitName, path: &str) -> String {
    let (mut expanded, mut chars) = (String::new(), path.chars());
    let instance = name.instance().unwrap_or_default();
    while let Some(c) = chars.next() {
        if c != '%' {
            expanded.push(c);
            continue;
        }
        match chars.next() {
            Some('I') => expanded += &unescape(instance),
            Some('P') => expanded += &unescape(name.prefix()),
            Some('f') => {
                expanded.push('/');
                expanded += &unescape(name.instance().unwrap_or(name.prefix()));
            }
            Some('t') => expanded += "/run",
            Some('S') => expanded += "/var/lib",
            Some('C') => expanded += "/var/cache",
            Some('L') => expanded += "/var/log",
            Some('E') => expanded += "/etc",
            Some('T') => expanded += "/tmp",
            Some('V') => expanded += "/var/tmp",
            Some('h') => expanded += "/root",
            Some('%') => expanded.push('%'),
            other => match other.and_then(|it| crate::wiring::part_of_name(name, it)) {
                Some(part) => expanded += part,
                None => {
                    expanded.truncate(expanded.rfind('/').unwrap_or(0));
                    break;
                }
            },
        }
    }
    expanded
}

/// `/srv/shop` lies on `srv-shop.mount` or on `srv.mount`. The root is never unmounted.
fn mounts_over(path: &str) -> Vec<UnitName> {
    let parts = path.strip_prefix('/').unwrap_or_default().split('/');
    let mut stem = String::new();
    let next = |part: &str| {
        stem.extend((!stem.is_empty()).then_some('-'));
        for byte in part.bytes() {
            let is_plain = byte.is_ascii_alphanumeric() || b":_.".contains(&byte);
            match is_plain && !(byte == b'.' && stem.is_empty()) {
                true => stem.push(byte.into()),
                false => stem += &format!("\\x{byte:02x}"),
            }
        }
        format!("{stem}.mount").parse().ok()
    };
    let parts = parts.filter(|part| !matches!(*part, "" | "."));
    parts.map_while(next).collect()
}

/// The inverse of `systemd-escape`.
fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let Some((&first, tail)) = rest.split_first() {
        let digits = rest.strip_prefix(br"\x").and_then(|it| it.get(..2));
        let escaped = digits.and_then(|it| u8::from_str_radix(str::from_utf8(it).ok()?, 16).ok());
        bytes.push(escaped.unwrap_or(if first == b'-' { b'/' } else { first }));
        rest = escaped.and(rest.get(4..)).unwrap_or(tail);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
