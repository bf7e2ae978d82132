//! Has Podman convert a container's files and pull its image, and keeps the unit for the node.

use super::Miss;
use super::job::{self, Job};
use crate::shared::lock;
use fleet_model::assets::Asset;
use fleet_model::quadlet::{Conversion, Converted};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

/// Those whose images have been seen since the agent started. The snapshot is the lasting record.
static PREPARED: Mutex<BTreeMap<Arc<Conversion>, Arc<Converted>>> = Mutex::new(BTreeMap::new());

pub fn converted(conversion: &Conversion) -> Option<Arc<Converted>> {
    lock(&PREPARED).get(conversion).cloned()
}

pub fn prepare(conversion: &Arc<Conversion>, is_needed: &dyn Fn() -> bool) -> Result<(), Miss> {
    let garbled = |error: serde_json::Error| Miss::Failed(format!("fleet-helper: {error}"));
    let job = Job {
        kind: "container",
        description: "fleet conversion of a container, and pull of its image".into(),
        // Podman mounts and changes owners, so it gets no sandbox. The limit ends a pull that hangs.
        properties: vec!["TimeoutStartSec=1h".into()],
        command: vec![job::helper(), "container".into()],
        input: serde_json::to_vec(&**conversion).map_err(garbled)?,
    };
    let converted: Converted =
        serde_json::from_slice(&job.run_while(is_needed)?).map_err(garbled)?;
    lock(&PREPARED).insert(conversion.clone(), converted.into());
    Ok(())
}

/// Images are left alone: they are Podman's, and others may use them.
pub fn set_needed(needed: &BTreeSet<Asset>) {
    lock(&PREPARED).retain(|it, _| needed.contains(&Asset::Container(it.clone())));
}
