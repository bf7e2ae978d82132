//! Carries the units of a machine that runs alone into a cluster, or the other way, as an import.

use super::session::{answer, ask_fleetctl};
use crate::cluster::authority::digest;
use crate::cluster::files;
use crate::cluster::wire::OwnUnit;
use crate::schema::Key;
use crate::secrets::transfer;
use crate::setup::say;
use crate::store::{Embedded, STORE_FILE, Store};
use anyhow::{Context, Result, anyhow, ensure};
use fleet_model::Unit;
use fleet_model::backup::Backup;
use fleet_model::secret::Pins;
use fleet_planner::change::import::exported;
use fleet_planner::cluster::admission::fingerprint;
use fleet_protocol::view::{View, at};
use std::path::Path;

const EXPORT: &str = "/var/lib/fleet/cluster/units.json";

/// The units in the embedded store, which the agent has open.
pub fn list() -> Result<Vec<OwnUnit>> {
    Ok(list_with_secrets()?.0)
}

pub fn list_with_secrets() -> Result<(Vec<OwnUnit>, Pins)> {
    if !Path::new(STORE_FILE).exists() {
        return Ok(Default::default());
    }
    let export = answer::<Backup>(&ask_fleetctl(&["export"])?);
    let export = export.context("cannot list this machine's units")?;
    let secrets = transfer::generations(export.secrets.as_ref());
    let own = export.units.into_iter().map(|unit| OwnUnit {
        name: unit.name.clone(),
        digest: digest(&fingerprint(unit)),
    });
    Ok((own.collect(), secrets))
}

/// Once the agent has turned to `cluster`. Says whether there was anything to bring.
pub fn bring_along(cluster: &dyn Store) -> Result<bool> {
    if !Path::new(STORE_FILE).exists() {
        return Ok(false);
    }
    let export = set_aside(&Embedded::open(Path::new(STORE_FILE))?)?;
    // The cluster may have taken a name since it admitted the machine.
    let key = |unit: &fleet_model::backup::Unit| Key::Unit(unit.name.clone());
    let view = View::from(cluster.read(&Vec::from_iter(export.units.iter().map(key).map(at)))?);
    for unit in export.units {
        let (name, stored) = (unit.name.clone(), view.get::<Unit>(&key(&unit))?);
        ensure!(
            stored.is_none_or(|it| fingerprint(exported(name.clone(), &it)) == fingerprint(unit)),
            "the cluster now has another {name}, so this machine stays on hold with its own; \
             destroy the cluster's, and run this command again"
        );
    }
    import()?;
    files::remove(STORE_FILE).map(|()| true)
}

/// Keeps the units of `store` for [`import`].
pub fn set_aside(store: &dyn Store) -> Result<Backup> {
    let export = crate::api::export(store).map_err(|why| anyhow!(why))?;
    files::write_json(EXPORT, &export).map(|()| export)
}

/// Puts the units that were set aside, if any were, in the store that the agent now uses.
pub fn import() -> Result<()> {
    let Ok(export) = std::fs::read(EXPORT) else {
        return Ok(());
    };
    let count = serde_json::from_slice::<Backup>(&export)?.units.len();
    let imported = ask_fleetctl(&["import", EXPORT])?;
    let said = [&imported.stdout[..], &imported.stderr].concat();
    ensure!(
        imported.status.success(),
        "this machine's units were not all carried over, and are left as they are; mend the cause, \
         and run this command again:\n{}",
        String::from_utf8_lossy(&said).trim()
    );
    match count {
        0 => {}
        1 => say("Kept 1 unit"),
        _ => say(format_args!("Kept {count} units")),
    }
    files::remove(EXPORT)
}
