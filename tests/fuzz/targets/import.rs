//! What an import accepts is consistent, and survives an export and another import.

#![no_main]

use fleet_model::backup::{Backup, FORMAT, KIND};
use fleetctl::ImportSource;
use std::collections::BTreeSet;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(source) = ImportSource::saved(bytes, None) else {
        return;
    };
    let names: BTreeSet<_> = source.units.iter().map(|unit| &unit.name).collect();
    assert_eq!(names.len(), source.units.len(), "a unit twice");
    let mut placed = source.machines.iter().flat_map(|machine| &machine.units);
    assert!(placed.all(|name| names.contains(name)));

    let backup = Backup {
        kind: KIND.into(),
        format: FORMAT,
        units: source.units,
        machines: source.machines,
        secrets: source.secrets,
    };
    let again = ImportSource::saved(&serde_json::to_vec(&backup).unwrap(), None).unwrap();
    assert_eq!(again.skipped, []);
    assert_eq!(again.units, backup.units);
    assert_eq!(again.machines, backup.machines);
});
