//! Reads the source of an import, whichever kind it is.

use super::found::Source;
use super::{artifacts, dump, etcd2, fleet1};
use crate::args::{Etcd2, Limit};
use crate::client::Client;
use anyhow::{Context, Result, bail, ensure};
use fleet_model::backup::{self, Backup, Header};
use fleet_model::{State, Warning};
use serde_json::Value;
use std::collections::BTreeSet;
use std::io::Read;

impl Source {
    /// `place` is a URL, a file, or `-`.
    pub fn open(place: &str, etcd: &Etcd2, timeout: Limit) -> Result<Self> {
        Self::open_for(None, place, etcd, timeout)
    }

    /// The same, and `client` is sent the artifacts that come with it.
    pub(super) fn open_for(
        client: Option<&Client>,
        place: &str,
        etcd: &Etcd2,
        timeout: Limit,
    ) -> Result<Self> {
        if place.contains("://") {
            let registry = etcd2::Registry::new(place, etcd, timeout)?;
            let keys = dump::keys(&dump::values(&registry.read()?)?)?;
            return Ok(fleet1::read(&keys, Some(&registry.prefix))?.checked());
        }
        let open = |path| {
            let file = std::fs::File::open(path)?;
            // A directory opens, and fails only when it is read.
            (&file).read(&mut []).map(|_| file)
        };
        let file: Box<dyn Read> = match place {
            "-" => Box::new(std::io::stdin()),
            path => Box::new(open(path).with_context(|| {
                format!("cannot read {place}; give a file, or etcd's http(s):// URL")
            })?),
        };
        let bytes = artifacts::read(file, client).context(place.to_owned())?;
        Self::saved(&bytes, etcd.source_prefix.as_deref()).context(place.to_owned())
    }

    pub fn saved(bytes: &[u8], prefix: Option<&str>) -> Result<Self> {
        let mut values = dump::values(bytes)?;
        if values.iter().any(|it| it["kind"] == backup::CLUSTER_KIND) {
            bail!("it is a backup of a whole cluster, which `fleetd restore` takes");
        }
        let is_export = |value: &Value| value["kind"] == backup::KIND;
        let mut source = match values.pop_if(|value| is_export(value)) {
            Some(export) if values.is_empty() => Self::exported(export, bytes)?,
            None if !values.iter().any(is_export) => fleet1::read(&dump::keys(&values)?, prefix)?,
            _ => bail!("it has more than one export's JSON; save each export in a file of its own"),
        };
        source.engine_runs = false;
        Ok(source.checked())
    }

    fn exported(export: Value, bytes: &[u8]) -> Result<Self> {
        let damaged = "the export is damaged";
        let Header { format, .. } = serde::Deserialize::deserialize(&export)
            .map_err(|error| dump::flaw::<Header>(bytes).unwrap_or(error))
            .context(damaged)?;
        ensure!(
            format <= backup::NEWEST_FORMAT,
            "it is an export of the newer format {format}, and this release reads format {}; \
             upgrade fleet-node",
            backup::NEWEST_FORMAT
        );
        let backup: Backup = serde_json::from_value(export)
            .map_err(|error| dump::flaw::<Backup>(bytes).unwrap_or(error))
            .context(damaged)?;
        let mut names = BTreeSet::new();
        if let Some(twice) = backup.units.iter().find(|unit| !names.insert(&unit.name)) {
            bail!("it has {} twice; remove one", twice.name);
        }
        Ok(Self {
            units: backup.units,
            machines: backup.machines,
            secrets: backup.secrets,
            ..Self::default()
        })
    }

    /// Without the units that the agent would refuse, and without places that no unit needs.
    fn checked(mut self) -> Self {
        for unit in std::mem::take(&mut self.units) {
            match unit.validate() {
                Ok(valid) => {
                    Warning::gather(&mut self.warnings, valid.warnings().iter().cloned());
                    self.units.push(unit);
                }
                Err(why) => self.skip(&unit.name, why, true),
            }
        }
        let wanted = |unit: &&backup::Unit| unit.desired_state != State::Inactive;
        let wanted: BTreeSet<_> = self.units.iter().filter(wanted).map(|u| &u.name).collect();
        for machine in &mut self.machines {
            machine.units.retain(|name| wanted.contains(name));
        }
        self
    }
}
