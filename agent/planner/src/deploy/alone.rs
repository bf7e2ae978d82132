//! Judges a directory with no cluster, for `lint`.

use super::{Request, Stored};
use crate::change::groups::{self, Links};
use crate::change::{Changed, Refusal, Ties, order};
use fleet_model::deploy::Apply;
use fleet_model::{Plan, UnitName};
use std::collections::{BTreeMap, BTreeSet};

/// Decides the request as the agent of an empty cluster would. What that refuses, any would.
pub fn check_alone(apply: Apply) -> Result<(), Refusal> {
    let request = Request::apply(apply)?;
    let (deployment, _) = request.decide(&Stored {
        secrets: Default::default(),
        units: BTreeMap::new(),
        placed: BTreeSet::new(),
        rollout_name: request.rollout.clone(),
        rollout: None,
        serial: 1,
    })?;
    let new = deployment.units.into_iter().map(|(name, unit)| {
        let changed = Changed::unchanged(&name, None, Plan::default()).to(&name, unit);
        (name, changed)
    });
    let new = new.collect();
    groups::check(&EmptyStore, &new)?;
    order::check(&EmptyStore, &new)
}

struct EmptyStore;

impl Links for EmptyStore {
    type Error = Refusal;

    fn ties(&self, _: &[&UnitName]) -> Result<BTreeMap<UnitName, Ties>, Refusal> {
        Ok(BTreeMap::new())
    }

    fn followers(&self, _: &[UnitName]) -> Result<Vec<UnitName>, Refusal> {
        Ok(Vec::new())
    }
}
