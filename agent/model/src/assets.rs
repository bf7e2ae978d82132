//! What a version of a unit needs on its machine besides its text. The machine fetches these
//! before it stops the old version, or loads a new unit.

use crate::artifact::{Artifact, Origin};
use crate::quadlet::{self, Conversion};
use crate::secret::{Generation, SecretUse};
use crate::sparse::Empty;
use crate::{Extras, UnitName};
use std::fmt;
use std::sync::{Arc, LazyLock};

/// The keys that name assets, and `Config=`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AssetRules {
    /// What it is, if Podman must convert it.
    pub quadlet: Option<quadlet::Kind>,
    pub artifact: Option<Origin>,
    /// Paths within the directory, as written.
    pub configs: Vec<String>,
    pub secrets: Vec<SecretUse>,
}

impl Empty for AssetRules {
    fn empty() -> &'static Self {
        static EMPTY: LazyLock<AssetRules> = LazyLock::new(AssetRules::default);
        &EMPTY
    }
}

/// Two units with an equal asset share one copy of it on a machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Asset {
    /// The unit that Quadlet makes of a container or a pod, and its image.
    Container(Arc<Conversion>),
    Artifact(Artifact),
    /// It has no generation while it is not set.
    Secret {
        secret: SecretUse,
        generation: Option<Generation>,
    },
}

impl Asset {
    pub fn artifact(&self) -> Option<&Artifact> {
        match self {
            Self::Artifact(artifact) => Some(artifact),
            _ => None,
        }
    }
}

impl AssetRules {
    /// The artifact of a unit with these rules and extras. `None` also if `apply` has not shipped it.
    pub fn artifact(&self, extras: &Extras) -> Option<Artifact> {
        match self.artifact.as_ref()? {
            Origin::Path(path) => extras.artifacts.get(path).copied().map(Artifact::shipped),
            Origin::Url(artifact) => Some(artifact.clone()),
        }
    }

    pub fn assets(&self, extras: &Extras) -> Vec<Asset> {
        let secrets = self.secrets.iter().map(|secret| Asset::Secret {
            secret: secret.clone(),
            generation: extras.secrets.get(&secret.name).copied(),
        });
        Vec::from_iter(secrets.chain(self.artifact(extras).map(Asset::Artifact)))
    }
}

impl fmt::Display for Asset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Container(conversion) => conversion.fmt(f),
            Self::Artifact(artifact) => write!(f, "the artifact {}", artifact.sha256.short()),
            Self::Secret { secret, .. } => write!(f, "the secret {}", secret.name),
        }
    }
}

/// Has each unit's artifact under the unit's name. Names that begin with a dot are fleet's own.
pub const ARTIFACTS_DIR: &str = "/var/lib/fleet-artifacts";
/// Has a folder for each unit with `Config=`. A unit's own user cannot read below `/var/lib/fleet`.
pub const CONFIGS_DIR: &str = "/var/lib/fleet-artifacts/.config";

/// The variables that tell a service where its artifact and its settings are. `name` is in the
/// syntax of `Environment=`, and may be a specifier.
pub fn environment(rules: &AssetRules, name: &str) -> String {
    let mut lines = String::new();
    if rules.artifact.is_some() {
        lines += &format!("Environment=FLEET_ARTIFACT={ARTIFACTS_DIR}/{name}\n");
    }
    if !rules.configs.is_empty() {
        lines += &format!("Environment=FLEET_CONFIG={CONFIGS_DIR}/{name}\n");
    }
    lines
}

/// What stands for the unit's own name in its drop-ins. The instances that systemd makes of a
/// template share what the template has.
pub fn own_name(name: &UnitName) -> String {
    match name.is_template() {
        true => format!("%p@.{}", name.kind()),
        false => "%n".to_owned(),
    }
}
