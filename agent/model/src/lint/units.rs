//! What shows only in whole units, drop-ins included, and in how they refer to each other.

use super::file::Read;
use super::{Finding, faulty_line};
use crate::rules::{SECTION, is_false_by_mistake};
use crate::{
    Content, Extras, Glob, Peer, Rules, RulesVersion, UnitFile, UnitName, UnitOption, ValidContent,
    WayIn, Wiring,
};
use std::collections::{BTreeMap, BTreeSet};

/// The types of unit that systemd has.
pub const KINDS: [&str; 11] = [
    "service",
    "socket",
    "timer",
    "path",
    "target",
    "mount",
    "automount",
    "swap",
    "slice",
    "scope",
    "device",
];
const REQUIRING: [&str; 4] = ["Requires", "BindsTo", "BindTo", "Requisite"];
/// Stands for every instance of a template.
const INSTANCE: &str = "1";
/// Units that are looked at in search of a tie, since templates can name ever new ones.
const SEARCH: usize = 1000;

struct Directory<'a> {
    units: BTreeMap<&'a UnitName, &'a Read<'a>>,
    drop_ins: Vec<&'a Read<'a>>,
}

pub fn check(files: &[Read], findings: &mut Vec<Finding>) {
    let (mut drop_ins, units): (Vec<&Read>, Vec<&Read>) =
        files.iter().partition(|read| read.source.is_drop_in);
    // An instance's drop-in hides its template's of the same name.
    drop_ins.sort_by_key(|read| !read.source.unit.is_template());
    let units = units
        .into_iter()
        .map(|read| (&read.source.unit, read))
        .collect();
    let directory = Directory { units, drop_ins };
    for read in files {
        let written = &read.source.unit;
        let name = concrete(written);
        if !read.source.is_drop_in {
            findings.extend(directory.validate(read));
        }
        let mut found =
            |line, check, message| findings.push(read.source.finding(line, check, message));
        for (line, option) in &read.options {
            let alone = file_of([option]);
            let never = |message: String| message.replace(name.as_str(), written.as_str());
            for message in matching_nothing(&name, &Rules::of(&name, &alone)) {
                found(
                    Some(*line),
                    "pattern",
                    format!("{}={}", option.name, never(message)),
                );
            }
            if alone.values(SECTION, "Global").any(is_false_by_mistake) {
                let message = format!(
                    "Global={} is read as false; write true or false",
                    option.value
                );
                found(Some(*line), "value", message);
            }
            if option.section == "Unit" && REQUIRING.contains(&option.name.as_str()) {
                let wiring = Wiring::of(&name, &alone);
                for other in wiring
                    .requires
                    .iter()
                    .filter(|other| wiring.triggers.as_ref() != Some(other))
                {
                    if let Some(advice) = directory.apart(&name, other) {
                        let other = shown(other, written);
                        let message = format!(
                            "{}={other} names a fleet unit that may be on another machine; {}",
                            option.name,
                            advice.replace("{}", &other)
                        );
                        found(Some(*line), "requires", message);
                    }
                }
            }
        }
    }
}

fn concrete(name: &UnitName) -> UnitName {
    let instance = name
        .is_template()
        .then(|| name.with_instance(INSTANCE).ok());
    instance.flatten().unwrap_or_else(|| name.clone())
}

/// The name as a template would write it.
pub(super) fn shown(other: &UnitName, written: &UnitName) -> String {
    match written.is_template() && other.instance() == Some(INSTANCE) {
        true => format!("{}@%i.{}", other.prefix(), other.kind()),
        false => other.to_string(),
    }
}

fn file_of<'a>(options: impl IntoIterator<Item = &'a UnitOption>) -> UnitFile {
    let lines = options
        .into_iter()
        .map(|option| format!("[{}]\n{}={}\n\n", option.section, option.name, option.value));
    crate::UnitText::stored(lines.collect::<String>()).file()
}

fn matching_nothing(name: &UnitName, rules: &Rules) -> Vec<String> {
    let peers = rules.peers.iter().map(|peer| Glob::new(&peer.to_string()));
    let patterns = rules
        .conflicts
        .iter()
        .chain(&rules.replaces)
        .cloned()
        .chain(peers);
    let judge = |glob: Glob| {
        let text = glob.as_str();
        let tail = text.rsplit(['*', '?', ']']).next().unwrap_or_default();
        let ends_well = KINDS.iter().any(|kind| {
            let suffix = format!(".{kind}");
            tail.ends_with(&suffix) || (tail != text && suffix.ends_with(tail))
        });
        let advice = match text.parse::<UnitName>() {
            _ if text.is_empty() => return None,
            Ok(same) if same == *name => {
                "that is the unit itself; remove it, or name the others".into()
            }
            Ok(other) if other.is_template() => format!(
                "a template never runs; write {}@*.{}",
                other.prefix(),
                other.kind()
            ),
            Ok(_) => return None,
            Err(_) if !glob.is_well_formed() => {
                "a bracket is left open or empty; correct the pattern".into()
            }
            Err(_) if text.contains([',', ' ', '\t']) => {
                "no unit name has a comma or a blank; give each on a line of its own".into()
            }
            Err(_) if text.contains('%') => "only %n, %N, %p and %i are expanded here".into(),
            Err(_) if !ends_well => format!("unit names end in their type; write {text}.service"),
            Err(error) if glob.is_literal() => error.to_string(),
            Err(_) => return None,
        };
        Some(format!("{text} can match no other unit: {advice}"))
    };
    patterns.filter_map(judge).collect()
}

impl Directory<'_> {
    /// What `apply` would send, but for `File=`. `None` if the unit is not one of the directory's.
    fn content(&self, name: &UnitName) -> Option<Content> {
        let template = name.template();
        let own = (self.units.get(name)).or_else(|| self.units.get(template.as_ref()?))?;
        let text = |read: &Read| file_of(read.options.iter().map(|(_, option)| option)).text();
        let mut extras = Extras::default();
        for read in &self.drop_ins {
            let unit = &read.source.unit;
            let drop_ins = match unit.instance() {
                _ if unit == name || Some(unit) == template.as_ref() => &mut extras.drop_ins,
                Some(instance) if unit.template().as_ref() == Some(name) => {
                    extras.instance_drop_ins.entry(instance.into()).or_default()
                }
                _ => continue,
            };
            let file = read.source.file.rsplit('/').next().unwrap_or_default();
            drop_ins.insert(file.to_owned(), text(read));
        }
        let text = text(own);
        Some(Content { text, extras })
    }

    /// What `apply` would refuse the unit for, or warn of.
    fn validate(&self, read: &Read) -> Vec<Finding> {
        let (source, name) = (read.source, &read.source.unit);
        let Some(content) = self.content(name) else {
            return Vec::new();
        };
        let whole = content.file().under(RulesVersion::LATEST);
        match ValidContent::new(name, content, WayIn::Lint) {
            Ok(valid) => (valid.warnings().iter())
                .map(|warning| source.finding(None, "value", warning.message.clone()))
                .collect(),
            Err(why) => {
                let drop_ins = self.drop_ins.iter().map(|it| it.source);
                let own = drop_ins.filter(|it| it.unit == *name).chain([source]);
                let place = faulty_line(name, &whole, own.map(|it| (it, &*it.bytes)));
                let (source, line) = place.map_or((source, None), |(it, line)| (it, Some(line)));
                vec![source.finding(line, "rules", why)]
            }
        }
    }

    fn file(&self, name: &UnitName) -> Option<UnitFile> {
        self.content(name).map(|content| content.file())
    }

    /// What to do, with `{}` for the other unit, if nothing keeps the two on one machine.
    fn apart(&self, name: &UnitName, other: &UnitName) -> Option<&'static str> {
        let own = Rules::of(name, &self.file(name)?);
        let theirs = Rules::of(other, &self.file(other)?);
        let pinned = own.machine_id.is_some() && own.machine_id == theirs.machine_id;
        if theirs.global || pinned {
            None
        } else if own.global {
            Some("this unit is global, so make {} global too")
        } else if self.group(name, other).contains(other) {
            None
        } else if own.machine_id.is_some() {
            Some("give {} the same MachineID=")
        } else {
            Some("add MachineOf={} to [X-Fleet]")
        }
    }

    /// The units that `MachineOf=` and triggers tie to this one, in either direction.
    fn group(&self, name: &UnitName, other: &UnitName) -> BTreeSet<UnitName> {
        let instance = name.instance().or(other.instance()).unwrap_or(INSTANCE);
        let each = self
            .units
            .keys()
            .filter_map(|unit| match unit.is_template() {
                true => unit.with_instance(instance).ok(),
                false => Some((*unit).clone()),
            });
        let mut unvisited: Vec<UnitName> = each.chain([name.clone(), other.clone()]).collect();
        let (mut visited, mut ties) = (BTreeSet::new(), Vec::new());
        while let Some(unit) = unvisited
            .pop()
            .filter(|_| visited.len() < self.units.len() + SEARCH)
        {
            let Some(file) = visited
                .insert(unit.clone())
                .then(|| self.file(&unit))
                .flatten()
            else {
                continue;
            };
            let peers = Rules::of(&unit, &file)
                .peers
                .into_iter()
                .filter_map(|peer| match peer {
                    Peer::Unit(peer) => Some(peer),
                    Peer::Matching(_) => peer.matches(other).then(|| other.clone()),
                });
            for peer in peers.chain(Wiring::of(&unit, &file).triggers) {
                unvisited.push(peer.clone());
                ties.push([unit.clone(), peer]);
            }
        }
        let mut group = BTreeSet::from([name.clone()]);
        while let Some(at) = ties
            .iter()
            .position(|tie| tie.iter().any(|unit| group.contains(unit)))
        {
            group.extend(ties.swap_remove(at));
        }
        group
    }
}
