//! Units' code.

use crate::assets::Miss;
use crate::shared::Shared;
use fleet_helper::artifact::layout::TREES;
use fleet_model::artifact::Artifact;
use fleet_model::assets::{ARTIFACTS_DIR, Asset};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

pub fn is_unpacked(artifact: &Artifact) -> bool {
    (Path::new(ARTIFACTS_DIR).join(TREES).join(artifact.tree())).is_dir()
}

pub fn fetch(_: &Arc<Shared>, _: &Artifact) -> Result<(), Miss> {
    Err(Miss::Failed("this agent cannot fetch artifacts".into()))
}

pub fn set_needed(_: &Arc<Shared>, _: &BTreeSet<Asset>, _: bool) {}
