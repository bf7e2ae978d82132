//! Warns of the machines where a target's parts run on after its stop.

use super::running;
use super::view::{ReadView, View, at, under};
use crate::schema::{Key, UNITS};
use crate::store::{self, Store};
use fleet_model::api::Verb;
use fleet_model::why::NamedMachine;
use fleet_model::{Machine, MachineId, Unit, Warning, Wiring};
use fleet_planner::change::{Ask, Edit};
use fleet_planner::parts::{self, Names, Parts};

/// For edits that have yet to be stored. No index has a target's parts, so this reads every unit,
/// but only if a target is stopped.
pub fn unreached(store: &dyn Store, edits: &[Edit]) -> store::Result<Vec<Warning>> {
    use Verb::{Destroy, Restart, Stop, Unload};
    let stops = |it: &&Edit| matches!(it.ask, Ask::Verb(Stop | Restart | Unload | Destroy));
    let stopped: Names = edits.iter().filter(stops).map(|it| &it.name).collect();
    let mut targets = stopped.clone();
    targets.retain(|it| it.kind() == "target");
    if targets.is_empty() {
        return Ok(Vec::new());
    }
    let (units, mut parts) = (View::read(store, [under(UNITS)])?, Parts::default());
    targets.retain(|&it| units.has(&Key::Unit(it.clone())));
    for key in units.keys(UNITS) {
        if let (Ok(Some(unit)), Key::Unit(name)) = (units.get::<Unit>(&key), key) {
            parts.add(&name, Wiring::of(&name, &unit.file()).stops_with);
        }
    }
    let running = running::by_machine(store, parts.closure(stopped.iter().copied()))?;
    let presence = |id: &MachineId| Key::Machine(id.clone());
    let present = View::read(store, running.keys().map(presence).map(at))?;
    let mut warnings = Vec::new();
    for target in targets {
        let left = parts.left_running(target, &stopped, &running);
        let warning = |(id, left): (&MachineId, Vec<_>)| {
            let machine = present.get::<Machine>(&presence(id)).ok().flatten();
            let (id, hostname) = (id.clone(), machine.unwrap_or_default().hostname);
            parts::warning(target, &NamedMachine { id, hostname }, &left)
        };
        Warning::gather(&mut warnings, left.into_iter().map(warning));
    }
    Ok(warnings)
}
