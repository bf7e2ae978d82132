//! What an export holds of a unit, and what an import makes of units and machines.
//!
//! An import only adds. A hold keeps each machine's units from starting anywhere else: it is
//! `Held` before they are stored, and `Accepted` after. An interrupted import leaves it `Held`,
//! for the next one to finish.

use super::{Changed, Changes, Records, Refusal, new_record};
use fleet_model::backup::{self, Drain, Outcome, Placement};
use fleet_model::deploy::DeployMetadata;
use fleet_model::once::{self, Attempt, Runs};
use fleet_model::{Hold, HoldCause, HoldStage, Overrides, Serial, Unit, UnitName, Warning, run};
use std::collections::{BTreeMap, BTreeSet};

/// Leaves out the unit's history, its part in a rollout, and the generations of its secrets.
pub fn exported(name: UnitName, unit: &Unit) -> backup::Unit {
    backup::Unit {
        runs: Vec::new(),
        name,
        desired_state: unit.desired,
        text: unit.text.clone(),
        extras: unit.content().unpinned().extras,
        owner: unit.book.owner.clone(),
        count: unit.book.count,
        derived: unit.book.derived,
        triggered: unit.book.triggered,
    }
}

/// No machine will tell the importing store how a run in flight ended.
pub fn exported_runs(runs: Runs) -> Vec<backup::Run> {
    let exported = |attempt: Attempt| backup::Run {
        version: attempt.version,
        machine: attempt.machine,
        outcome: match attempt.outcome {
            once::Outcome::Claimed => once::Outcome::Unknown,
            outcome => outcome,
        },
    };
    runs.attempts.into_iter().map(exported).collect()
}

/// They answer the new record's request to start, so not even a failed one is repeated unasked.
pub fn imported_runs(runs: &[backup::Run], record: &Unit) -> Runs {
    let imported = |run: &backup::Run| Attempt {
        version: run.version,
        start: record.start,
        token: Attempt::UNCLAIMED,
        machine: run.machine.clone(),
        outcome: run.outcome.clone(),
    };
    Runs {
        attempts: runs.iter().map(imported).collect(),
        ..Runs::default()
    }
}

fn imported(unit: &backup::Unit, serial: Serial) -> Unit {
    let book = DeployMetadata {
        owner: unit.owner.clone(),
        count: unit.count,
        derived: unit.derived,
        triggered: unit.triggered,
        ..DeployMetadata::default()
    };
    Unit {
        book: book.into(),
        ..new_record(unit.content(), unit.desired_state, serial)
    }
}

/// Passes each unit through the validator, and returns its warnings.
pub fn check(units: &[backup::Unit]) -> Result<Vec<Warning>, Refusal> {
    let (mut names, mut warnings) = (BTreeSet::new(), Vec::new());
    for unit in units {
        let refusal = |why| Refusal::Invalid(format!("{}: {why}", unit.name));
        let valid = unit.validate().map_err(refusal)?;
        Warning::gather(&mut warnings, valid.warnings().iter().cloned());
        if !names.insert(&unit.name) {
            return Err(refusal("it is in the import twice".into()));
        }
    }
    Ok(warnings)
}

/// What becomes of each unit, and the records of those that the store lacks.
pub fn units(records: &Records, units: &[backup::Unit]) -> (BTreeMap<UnitName, Outcome>, Changes) {
    let (mut outcomes, mut new) = (BTreeMap::new(), Changes::new());
    for unit in units {
        let name = &unit.name;
        let stored = records.units.get(name);
        let stored = stored.map(|stored| backup::Unit {
            runs: unit.runs.clone(),
            ..exported(name.clone(), stored)
        });
        let outcome = match stored {
            Some(stored) if stored == *unit => Outcome::Same,
            Some(stored) if stored.content() != unit.content() => Outcome::OtherText,
            Some(_) => Outcome::OtherState,
            None => {
                let plan = records.plans.get(name).cloned().unwrap_or_default();
                let record = imported(unit, records.revision.max(plan.serial) + 1);
                let changed = Changed::unchanged(name, None, plan).to(name, Some(record));
                new.insert(name.clone(), changed);
                Outcome::Created
            }
        };
        outcomes.insert(name.clone(), outcome);
    }
    (outcomes, new)
}

/// What the store shows of a machine.
pub struct MachineState {
    pub present: bool,
    /// It has followed this store before.
    pub known: bool,
    pub hold: Option<Hold>,
}

/// What becomes of the machine's `new` units, and the hold that this takes.
pub fn reserve(
    machine: &backup::Machine,
    new: &BTreeSet<UnitName>,
    now: MachineState,
) -> (Placement, Option<Hold>) {
    let mut hold = match now.hold.filter(|hold| hold.stage != HoldStage::Released) {
        Some(hold) if hold.cause != HoldCause::Imported => return (Placement::Reported, None),
        Some(hold) => hold,
        // A hold on a member that is away would also keep its other units from failing over.
        None if !now.present && (machine.lost || now.known) => return (Placement::Dropped, None),
        None => Hold {
            cause: HoldCause::Imported,
            stage: HoldStage::Held,
            units: BTreeSet::new(),
            receipt: 0,
            unknown: Default::default(),
        },
    };
    (hold.stage, hold.receipt) = (HoldStage::Held, 0);
    hold.units.extend(new.iter().cloned());
    let placement = match now.present {
        true => Placement::Kept,
        false => Placement::Awaited,
    };
    (placement, (!new.is_empty()).then_some(hold))
}

/// Whether an import may end a hold without an operator's judgement. `unwanted` are the machine's
/// units that this would stop.
pub fn may_accept(hold: &Hold, unwanted: &[UnitName]) -> bool {
    match hold.cause {
        HoldCause::Imported => true,
        // No export has a one-off command, so one must not keep an import from ending the hold.
        HoldCause::OtherCluster => unwanted.iter().all(run::is_run),
        // Its units are in the store already, in versions that an import does not vouch for.
        HoldCause::OlderStore | HoldCause::Other(_) => false,
    }
}

/// A machine's overrides after an import.
pub struct Merged {
    pub overrides: Overrides,
    /// The keys that already had another value, which stays.
    pub kept: Vec<String>,
    pub drain: Option<Drain>,
}

pub fn overrides(machine: &backup::Machine, before: &Overrides, now: &MachineState) -> Merged {
    let mut overrides = before.clone();
    let mut kept = Vec::new();
    for (key, value) in &machine.metadata {
        let stored = overrides.metadata.entry(key.clone());
        if stored.or_insert_with(|| value.clone()) != value {
            kept.push(key.clone());
        }
    }
    let distrusts = |it: &Hold| it.stage == HoldStage::Held && it.cause != HoldCause::Imported;
    let follows = now.known && !now.hold.as_ref().is_some_and(distrusts);
    let drain = (machine.drained && !before.drained).then_some(match follows {
        true => Drain::Skipped,
        false => Drain::Applied,
    });
    overrides.drained |= drain == Some(Drain::Applied);
    Merged {
        overrides,
        kept,
        drain,
    }
}
