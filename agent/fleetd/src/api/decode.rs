//! Turns request bodies into values that are known to be valid.

use crate::http::json::{self, AnyCase, Few, ITEMS};
use crate::http::reply::{Failure, Result};
use fleet_model::api::{Goal, Verb};
use fleet_model::moves::SetMetadata;
use fleet_model::{MachineId, Rules, UnitFile, UnitName, UnitOption, limits};
use fleet_planner::change::{Ask, Edit, Text};
use hyper::StatusCode;
use serde::Deserialize;
use serde::de::{self, Deserializer};
use std::collections::BTreeSet;

/// Array items and object fields in a request that has no options. A goal has five fields.
const MEMBERS: usize = 8 * ITEMS;
/// Literal `MachineOf=` items in one batch, each of which becomes a key.
const LINKS: usize = 2 * ITEMS;
/// Bytes in a request that only names things. Each name becomes several keys to read.
const NAMING_BODY: usize = 4 * 1024 * 1024;
/// Different machines in one wait.
const MACHINES: usize = 10_000;

/// `PUT /units/NAME`.
pub fn put(url_name: &str, body: &[u8]) -> Result<Edit> {
    #[derive(Deserialize)]
    struct Body {
        name: Option<String>,
        #[serde(rename = "desiredstate")]
        desired_state: Option<String>,
        options: Option<Options>,
    }

    let AnyCase::<Body>(body) = json::decode(body, usize::MAX)?;
    if let Some(name) = body.name.filter(|n| !n.is_empty() && n != url_name) {
        return Err(Failure::bad(format!(
            "name in URL {url_name:?} differs from unit name in request body {name:?}"
        )));
    }
    let name = url_name.parse().map_err(Failure::bad)?;
    let state = body.desired_state.filter(|state| !state.is_empty());
    Ok(Edit {
        ask: Ask::Put(state.map(|s| s.parse()).transpose().map_err(Failure::bad)?),
        text: text(&name, body.options, &mut 0).map_err(Failure::bad)?,
        name,
    })
}

/// `POST /batch`.
pub fn batch(body: &[u8]) -> Result<Vec<Edit>> {
    #[derive(Deserialize)]
    struct Body {
        #[serde(deserialize_with = "edits")]
        changes: Vec<Edit>,
    }

    #[derive(Deserialize)]
    struct Change {
        name: UnitName,
        verb: Verb,
        options: Option<Options>,
    }

    /// Made as each change is read, because options take several times the room of their text.
    struct Checked(Result<Edit, String>, usize);

    impl<'de> Deserialize<'de> for Checked {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let AnyCase(Change {
                name,
                verb,
                options,
            }) = AnyCase::deserialize(deserializer)?;
            let mut effort = 0;
            let text = text(&name, options, &mut effort).map_err(|why| format!("{name}: {why}"));
            let ask = Ask::Verb(verb);
            Ok(Self(text.map(|text| Edit { name, ask, text }), effort))
        }
    }

    fn edits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Edit>, D::Error> {
        let (mut changes, mut links, mut effort) = (0, 0, 0);
        let checked = json::list(deserializer, |Checked(edit, more)| {
            let text = edit.as_ref()?.text.as_ref();
            effort += more;
            if effort > limits::REQUEST_EFFORT {
                return Err(
                    "the batch's [X-Fleet] rules are past the limit of what can be checked \
                     quickly; send it in parts"
                        .into(),
                );
            }
            changes += 1;
            links += text.map_or(0, |text| text.ties().peers.len());
            if changes > ITEMS || links > LINKS {
                return Err(format!(
                    "the batch exceeds the limit of {ITEMS} changes, or of {LINKS} MachineOf= \
                     items; send it in parts"
                ));
            }
            Ok(())
        })?;
        Ok(checked
            .into_iter()
            .flat_map(|Checked(edit, _)| edit)
            .collect())
    }

    json::decode(body, usize::MAX).map(|AnyCase::<Body>(body)| body.changes)
}

/// A request that is checked after it is decoded.
pub fn plain<T: de::DeserializeOwned>(body: &[u8]) -> Result<T> {
    json::decode(body, MEMBERS)
}

/// `POST /lookup`, without repeats.
pub fn lookup(body: &[u8]) -> Result<Vec<UnitName>> {
    #[derive(Deserialize)]
    struct Body {
        names: Few<UnitName>,
    }

    let AnyCase(Body {
        names: Few(mut names),
    }) = naming(body)?;
    let mut seen = BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    Ok(names)
}

/// `POST /wait`.
pub fn wait(body: &[u8]) -> Result<Vec<Goal>> {
    #[derive(Deserialize)]
    struct Body {
        goals: Few<AnyCase<Goal>>,
    }

    let AnyCase(Body { goals: Few(goals) }) = naming(body)?;
    let mut machines = BTreeSet::new();
    for id in goals.iter().flat_map(|AnyCase(goal)| &goal.from) {
        if machines.insert(id) && machines.len() > MACHINES {
            return Err(Failure::bad(format!(
                "the goals name more than the limit of {MACHINES} machines; send them in parts"
            )));
        }
    }
    Ok(goals.into_iter().map(|AnyCase(goal)| goal).collect())
}

/// `POST /accept-store` and `POST /forget-machines`.
pub fn machines(body: &[u8]) -> Result<BTreeSet<MachineId>> {
    #[derive(Deserialize)]
    struct Body {
        machines: Few<MachineId>,
    }

    let AnyCase::<Body>(body) = naming(body)?;
    Ok(body.machines.0.into_iter().collect())
}

pub fn naming<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    if body.len() > NAMING_BODY {
        let limit = NAMING_BODY >> 20;
        return Err(Failure::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body exceeds this route's limit of {limit} MiB; send it in parts"),
        ));
    }
    json::decode(body, MEMBERS)
}

#[derive(Debug, PartialEq, Eq)]
pub struct Patch {
    pub machine: MachineId,
    pub key: String,
    /// `None` removes the key.
    pub value: Option<String>,
}

/// `PATCH /machines`.
pub fn patch(body: &[u8]) -> Result<Vec<Patch>> {
    #[derive(Deserialize)]
    struct Operation {
        op: Option<String>,
        path: Option<String>,
        value: Option<PatchValue>,
    }

    let check = |AnyCase(Operation { op, path, value })| {
        let removes = match op.as_deref() {
            Some("add" | "replace") => false,
            Some("remove") => true,
            _ => return Err(Failure::bad("invalid op: expect add, remove, or replace")),
        };
        let (machine, key) = metadata_path(path.as_deref().unwrap_or_default())
            .ok_or_else(|| Failure::bad("machine metadata path invalid"))?;
        let value = match value {
            _ if removes => None,
            Some(PatchValue(value)) if !value.is_empty() => Some(value),
            _ => {
                return Err(Failure::bad(
                    "invalid value: add and replace require a value",
                ));
            }
        };
        Ok(Patch {
            machine,
            key,
            value,
        })
    };
    let Few(operations) = json::decode(body, MEMBERS)?;
    operations.into_iter().map(check).collect()
}

/// `POST /set-metadata` and `POST /preview-metadata`.
pub fn metadata(body: &[u8]) -> Result<SetMetadata> {
    let request: SetMetadata = naming(body)?;
    for (key, value) in &request.metadata {
        if !is_metadata_key(key) {
            return Err(Failure::bad(format!(
                "invalid metadata key {key:?}; use letters, digits, and _ . -"
            )));
        }
        if value.as_ref().is_some_and(String::is_empty) {
            return Err(Failure::bad(format!(
                "the value of {key} is empty; give null to remove the key"
            )));
        }
    }
    Ok(request)
}

fn is_metadata_key(key: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    !key.is_empty() && key.chars().all(plain)
}

fn metadata_path(path: &str) -> Option<(MachineId, String)> {
    let (machine, key) = path.strip_prefix('/')?.split_once("/metadata/")?;
    is_metadata_key(key).then_some((machine.parse().ok()?, key.to_owned()))
}

/// `"V"` as in JSON Patch, or `{"value":"V"}` as fleet 1.0 wanted it.
struct PatchValue(String);

impl<'de> Deserialize<'de> for PatchValue {
    // Not `untagged`, which would first copy a value of any size.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        #[derive(Deserialize)]
        struct Nested {
            value: Option<String>,
        }

        impl<'de> de::Visitor<'de> for Either {
            type Value = String;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, value: &str) -> Result<String, E> {
                Ok(value.to_owned())
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<String, A::Error> {
                json::from_any_case(map).map(|nested: Nested| nested.value.unwrap_or_default())
            }
        }

        deserializer.deserialize_any(Either).map(Self)
    }
}

/// The options of one unit. Reading stops as soon as they are too many to be one.
struct Options(Vec<UnitOption>);

impl<'de> Deserialize<'de> for Options {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Fields {
            name: Option<String>,
            section: Option<String>,
            value: Option<String>,
        }

        struct One(UnitOption);

        impl<'de> Deserialize<'de> for One {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let AnyCase::<Fields>(fields) = AnyCase::deserialize(deserializer)?;
                Ok(Self(UnitOption {
                    name: fields.name.unwrap_or_default(),
                    section: fields.section.unwrap_or_default(),
                    value: fields.value.unwrap_or_default(),
                }))
            }
        }

        // The least that the options so far can take as text. Each section's name counts once.
        let (mut at_least, mut sections) = (0, std::collections::HashSet::new());
        let options = json::list(deserializer, |One(option)| {
            if option.name.is_empty() || option.section.is_empty() {
                return Err("every option needs a section and a name".into());
            }
            at_least += option.name.len() + "=\n".len() + option.value.len();
            if !sections.contains(&option.section) {
                at_least += "[]\n".len() + option.section.len();
                sections.insert(option.section.clone());
            }
            if at_least > limits::UNIT_TEXT {
                return Err(format!(
                    "a unit's text is over the limit of {} KiB; move scripts and data to files of \
                     their own",
                    limits::UNIT_TEXT >> 10
                ));
            }
            Ok(())
        })?;
        Ok(Self(options.into_iter().map(|One(one)| one).collect()))
    }
}

fn text(
    name: &UnitName,
    options: Option<Options>,
    effort: &mut usize,
) -> Result<Option<Text>, String> {
    let Some(Options(options)) = options.filter(|options| !options.0.is_empty()) else {
        return Ok(None);
    };
    let file = UnitFile::from_options(options).map_err(|error| error.to_string())?;
    *effort = Rules::effort(name, &file);
    Text::checked(name, &file).map(Some)
}
