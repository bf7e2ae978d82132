//! fleet 1.0's registry: its keys in etcd v2, read as units and machines.

use super::dump::Keys;
use super::found::Source;
use anyhow::{Result, bail};
use fleet_model::backup::{Machine, Unit};
use fleet_model::{Hash, MachineId, Rules, State, UnitFile, UnitName, UnitText};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};

pub const PREFIX: &str = "/_coreos.com/fleet";
/// An engine that finds a higher version here stops scheduling, and the agents carry on.
pub const ENGINE_KEY: &str = "engine/version";
pub const ENGINE_VERSION: u32 = 1;

/// The keys under the prefix, without it.
type Registry<'a> = BTreeMap<&'a str, &'a str>;

pub fn read(keys: &Keys, prefix: Option<&str>) -> Result<Source> {
    let prefix = format!("{}/", find_prefix(keys, prefix)?);
    let registry: Registry = (keys.iter())
        .filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value.as_str())))
        .collect();
    let mut source = Source::default();
    let (mut jobs, mut machines) = (BTreeSet::new(), BTreeMap::new());
    for (key, value) in &registry {
        match key.splitn(4, '/').collect::<Vec<_>>()[..] {
            ["job", name, _] => drop(jobs.insert(name)),
            ["machines", id, ref rest @ ..] => match (machine(&mut machines, id), rest) {
                (Ok(machine), ["object"]) => machine.lost = false,
                (Ok(machine), ["metadata", name]) => {
                    let value = (!value.is_empty()).then(|| value.to_string());
                    machine.metadata.insert(name.to_string(), value);
                }
                (Ok(_), _) => {}
                (Err(why), _) => source.skip(key, why, true),
            },
            _ => {}
        }
    }
    let mut names = BTreeSet::new();
    for job in jobs {
        let field = |name| registry.get(&*format!("job/{job}/{name}")).copied();
        let Some(object) = field("object") else {
            source.skip(job, "it is only a remnant of a destroyed unit", false);
            continue;
        };
        let unit = match unit(&registry, object, field("target-state")) {
            Ok(unit) if names.insert(unit.name.clone()) => unit,
            Ok(unit) => {
                source.skip(job, format!("another job is named {}", unit.name), true);
                continue;
            }
            Err(why) => {
                source.skip(job, why, true);
                continue;
            }
        };
        let global = Rules::of(&unit.name, &unit.text.file()).global;
        if let Some(id) = field("target").filter(|id| !id.is_empty() && !global) {
            match machine(&mut machines, id) {
                Ok(machine) => drop(machine.units.insert(unit.name.clone())),
                Err(why) => source.skip(format!("the placement of {job}"), why, false),
            }
        }
        source.units.push(unit);
    }
    let version = registry.get(ENGINE_KEY).and_then(|it| it.parse().ok());
    source.engine_runs = version <= Some(ENGINE_VERSION) && machines.values().any(|it| !it.lost);
    source.machines = machines.into_values().collect();
    Ok(source)
}

/// The machine with this id, which counts as lost until its presence is found.
fn machine<'a>(
    machines: &'a mut BTreeMap<MachineId, Machine>,
    id: &str,
) -> Result<&'a mut Machine, String> {
    let id: MachineId = id.parse()?;
    Ok(machines.entry(id.clone()).or_insert(Machine {
        lost: true,
        ..Machine::new(id)
    }))
}

fn find_prefix<'a>(keys: &'a Keys, wanted: Option<&str>) -> Result<&'a str> {
    let prefix = |key: &'a String| {
        let parts: Vec<&str> = key.rsplitn(4, '/').collect();
        match parts[..] {
            ["object", _, "job" | "machines", prefix] => Some(prefix),
            _ => key.strip_suffix(ENGINE_KEY)?.strip_suffix('/'),
        }
    };
    let found: BTreeSet<&str> = keys.keys().filter_map(prefix).collect();
    let is_wanted =
        |it: &&&str| wanted.is_none_or(|wanted| wanted.trim_matches('/') == it.trim_matches('/'));
    match found.iter().filter(is_wanted).collect::<Vec<_>>()[..] {
        [prefix] => Ok(prefix),
        _ if found.is_empty() => bail!(
            "it has no keys of fleet 1.0. etcd hides them from a listing of /, so ask for \
             /v2/keys{PREFIX}?recursive=true, or for the etcd_key_prefix in fleet.conf"
        ),
        _ => bail!("it has fleet 1.0's keys under {found:?}; choose one with --source-prefix"),
    }
}

fn unit(registry: &Registry, object: &str, state: Option<&str>) -> Result<Unit, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Job {
        name: String,
        unit_hash: [u8; 20],
    }

    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Stored {
        raw: String,
    }

    let job: Job =
        serde_json::from_str(object).map_err(|e| format!("its record is damaged: {e}"))?;
    let name = job.name.parse::<UnitName>().map_err(|e| e.to_string())?;
    let hash = job.unit_hash.map(|byte| format!("{byte:02x}")).concat();
    let Some(stored) = registry.get(&*format!("unit/{hash}")) else {
        return Err(format!("its text, unit/{hash}, is missing"));
    };
    let Stored { raw } =
        serde_json::from_str(stored).map_err(|e| format!("unit/{hash} is damaged: {e}"))?;
    // A machine holds the text as fleet 1.0 read it and wrote it out again, and is adopted only if
    // that is the text here. Where a machine has reported the hash, there is no need to guess.
    let raw = UnitText::stored(raw);
    let text = match reported(registry, &name).any(|hash| hash == raw.hash()) {
        true => raw,
        false => UnitFile::parse(raw.as_str().as_bytes())
            .map_err(|error| format!("its text cannot be read: {error}"))?
            .text(),
    };
    // Creating a unit took three writes, and this was the last.
    let state = state.filter(|state| !state.is_empty() && !name.is_template());
    let state = state.map_or(Ok(State::Inactive), str::parse)?;
    Ok(Unit::plain(name, state, text))
}

fn reported(registry: &Registry, name: &UnitName) -> impl Iterator<Item = Hash> {
    #[derive(Deserialize)]
    struct Report {
        #[serde(rename = "unitHash")]
        hash: Hash,
    }

    let folder = format!("states/{name}/");
    let reports = registry.range::<&str, _>(folder.as_str()..);
    let hashes: Vec<Hash> = reports
        .take_while(|(key, _)| key.starts_with(&folder))
        .filter_map(|(_, report)| Some(serde_json::from_str::<Report>(report).ok()?.hash))
        .collect();
    hashes.into_iter()
}
