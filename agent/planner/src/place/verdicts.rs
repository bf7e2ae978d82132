//! What each machine has to say about one unit, for `explain`.

use super::choose::refusal;
use super::cluster::Cluster;
use fleet_model::{MachineId, Rule, UnitName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub machine: MachineId,
    /// How many units the machine has.
    pub load: usize,
    pub has_it: bool,
    /// The first rule that keeps the unit from coming here.
    pub excluded_by: Option<Rule>,
}

impl Cluster {
    /// One for each present machine, by id.
    pub fn verdicts(&self, name: &UnitName) -> Vec<Verdict> {
        let Some(spec) = self.units.get(name) else {
            return Vec::new();
        };
        let present = self
            .hosts
            .iter()
            .filter(|(_, host)| host.presence.is_some());
        let verdicts = present.map(|(id, host)| {
            let has_it = host.units.get(name).is_some_and(|unit| unit.is_live());
            Verdict {
                machine: id.clone(),
                load: host.load,
                has_it,
                excluded_by: refusal(id, host, name, &spec.rules, &[]).filter(|_| !has_it),
            }
        });
        verdicts.collect()
    }
}
