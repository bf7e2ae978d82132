//! What the snapshot records about one unit.

use crate::CONFIRMED_DIR;
use crate::name::{NAME_MAX, UnitName};
use serde::{Deserialize, Deserializer, Serialize, de};
use std::{collections::BTreeMap, sync::Arc};

/// The drop-in in which a machine keeps a unit's gates. It is never part of the unit's content.
pub const AGENT_DROP_IN: &str = "zz-fleet.conf";

/// A link that an `[Install]` section asks for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    WantedBy(UnitName),
    RequiredBy(UnitName),
    UpheldBy(UnitName),
    Alias(UnitName),
}

impl Link {
    /// The name at the far end of the link.
    pub fn other(&self) -> &UnitName {
        let (Self::WantedBy(other)
        | Self::RequiredBy(other)
        | Self::UpheldBy(other)
        | Self::Alias(other)) = self;
        other
    }
}

/// One unit that the machine holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub name: UnitName,
    /// The unit file, byte for byte.
    #[serde(default)]
    pub text: Arc<str>,
    /// Contents by file name, such as `50-fleet.conf`.
    #[serde(default, deserialize_with = "drop_ins")]
    pub drop_ins: BTreeMap<String, String>,
    /// The unit's credentials by name, in base64. The agent writes them out, not the generator.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, Arc<str>>,
    /// The files of `Config=` by name, in base64. The agent writes them out too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub configs: BTreeMap<String, Arc<str>>,
    /// The SHA-256 of each path that `Artifact=` names. The generator does not read it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub artifacts: BTreeMap<String, String>,
    /// The generation of each secret that it loads. The generator does not read it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, u64>,
    /// The unpacked artifact that the agent links to the unit's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tree: Option<String>,
    #[serde(default)]
    pub links: Vec<Link>,
    /// The unit starts at boot.
    #[serde(default)]
    pub boot: bool,
    /// The unit is on its way out: it keeps its text, but nothing pulls it in.
    #[serde(default)]
    pub stopping: bool,
    /// Only a boot starts it for now, since its start waits for another unit. The generator does not
    /// read it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub start_held: bool,
    /// The agent's start counter. The generator does not read it.
    #[serde(default)]
    pub start: u64,
    /// The agent's stop counter. The generator does not read it.
    #[serde(default)]
    pub stop: u64,
    /// The version that takes its place once it has stopped. The generator does not read it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<Box<Entry>>,
    /// The texts of the units that exist for this one alone, and come and go with its own files.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub helpers: BTreeMap<UnitName, String>,
    /// What the machine has chosen for each `Port=auto`, by name. The generator does not read it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub auto_ports: BTreeMap<String, u16>,
    /// The other Quadlet files that a container names. The generator does not read it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub quadlets: BTreeMap<String, Arc<str>>,
    /// Of a container or a pod: what systemd gets in place of `text` and its author's drop-ins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub converted: Option<Arc<Converted>>,
}

/// What Podman's generator has made of a Quadlet file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Converted {
    pub text: String,
    /// The units that make its volumes and networks. Other entries may have them too.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub shared: BTreeMap<UnitName, String>,
}

impl Entry {
    /// Whether the agent writes anything for it outside the unit directory.
    pub fn ships_files(&self) -> bool {
        !self.files.is_empty() || !self.configs.is_empty() || self.tree.is_some()
    }

    pub fn ships_the_same_as(&self, other: &Self) -> bool {
        (&self.files, &self.configs, &self.artifacts, &self.tree)
            == (&other.files, &other.configs, &other.artifacts, &other.tree)
            && self.secrets == other.secrets
    }

    /// The units that it has in common with other entries, with their texts.
    pub fn shared_units(&self) -> impl Iterator<Item = (&UnitName, &String)> {
        self.converted.iter().flat_map(|it| &it.shared)
    }

    /// Nothing starts it, not even a boot, until a store has confirmed that it belongs here.
    pub fn needs_confirming(&self) -> bool {
        let gate = format!("\nAssertPathExists={CONFIRMED_DIR}/");
        self.drop_ins.values().any(|text| text.contains(&gate))
    }

    /// Whether the generator writes it otherwise until it has been confirmed.
    pub fn changes_when_confirmed(&self) -> bool {
        let is_required = |link: &Link| matches!(link, Link::RequiredBy(_));
        let mut texts = self
            .drop_ins
            .values()
            .map(String::as_str)
            .chain([&*self.text]);
        self.needs_confirming()
            && (self.links.iter().any(is_required) || texts.any(|it| it.contains("OnFailure")))
    }
}

/// Refuses a name that would leave the drop-in directory, or that systemd would not read.
pub fn check_drop_in_name(name: &str) -> Result<(), String> {
    let valid = name.len() <= NAME_MAX
        && name.ends_with(".conf")
        && !name.starts_with('.')
        && !name.contains(|c: char| c == '/' || c.is_control());
    if valid {
        Ok(())
    } else {
        Err(format!(
            "{name:?} is not a drop-in name of the form NAME.conf"
        ))
    }
}

fn drop_ins<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let files = BTreeMap::<String, String>::deserialize(from)?;
    for name in files.keys() {
        check_drop_in_name(name).map_err(de::Error::custom)?;
    }
    Ok(files)
}
