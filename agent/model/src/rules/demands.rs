//! The keys that refine the choice of a machine: `Spread=`, `ReserveMemory=`, `ReserveCPU=` and
//! `MoveAfterFailures=`.

use super::section::{MOVE_AFTER_FAILURES, RESERVE_CPU, RESERVE_MEMORY, SPREAD, Section};
use super::{Failover, Rules};
use crate::{Resource, Resources, UnitName};

const MOST_FAILURES: u32 = 1000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Demands {
    /// The metadata key over whose values a template's instances are balanced.
    pub spread: Option<String>,
    pub reserve: Resources,
    pub move_after_failures: Option<u32>,
}

impl Demands {
    /// With the first fault. A faulty value counts as unset.
    pub(super) fn read(section: &Section) -> (Self, Option<String>) {
        let mut reader = Reader {
            section,
            fault: None,
        };
        let mut reserve = |key, resource: Resource| {
            let amount = reader.last(key, |text| resource.parse(text));
            amount.unwrap_or(0)
        };
        let demands = Self {
            reserve: Resources {
                memory: reserve(RESERVE_MEMORY, Resource::Memory),
                cpu: reserve(RESERVE_CPU, Resource::Cpu),
            },
            spread: reader.last(SPREAD, metadata_key),
            move_after_failures: reader.last(MOVE_AFTER_FAILURES, failures),
        };
        (demands, reader.fault)
    }

    /// A key that the unit's other rules leave without effect.
    pub(super) fn contradiction(name: &UnitName, rules: &Rules) -> Option<String> {
        let tie = match rules {
            Rules { global: true, .. } => Some("Global="),
            _ => rules.machine_id.as_ref().map(|_| "MachineID="),
        };
        let tied = |key, tie| format!("{key}= cannot be used with {tie}; remove one of them");
        if rules.demands.spread.is_some() {
            if !name.is_template() && name.template().is_none() {
                return Some(format!(
                    "Spread= balances the instances of a template, and {name} is none; remove \
                     it, or name the file like web@.service"
                ));
            }
            if let Some(tie) = tie {
                return Some(tied("Spread", tie));
            }
        }
        let tie = tie.or((rules.failover == Failover::No).then_some("Failover=no"));
        let both = rules.demands.move_after_failures.and(tie);
        both.map(|tie| tied("MoveAfterFailures", tie))
    }
}

struct Reader<'a> {
    section: &'a Section<'a>,
    fault: Option<String>,
}

impl Reader<'_> {
    /// As in systemd, the last assignment wins and an empty one unsets the key.
    fn last<T>(
        &mut self,
        key: &'static [&'static str],
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<T> {
        let item = self
            .section
            .items(key)
            .pop()
            .filter(|item| !item.is_empty())?;
        // Each instance of a template is judged with its own specifiers.
        if self.section.name.is_none() && item.contains("%i") {
            return None;
        }
        let fault = |why| format!("invalid {} value: {why}", key.concat());
        parse(&item)
            .map_err(|why| self.fault.get_or_insert_with(|| fault(why)))
            .ok()
    }
}

fn metadata_key(text: &str) -> Result<String, String> {
    match text.contains(|c: char| c.is_whitespace() || "=,".contains(c)) {
        false => Ok(text.to_owned()),
        true => Err(format!(
            "{text:?} is not one metadata key; write the key alone, such as Spread=zone"
        )),
    }
}

fn failures(text: &str) -> Result<u32, String> {
    let count = text
        .parse()
        .ok()
        .filter(|count| (1..=MOST_FAILURES).contains(count));
    count.ok_or_else(|| {
        format!(
            "{text:?} is not a count; write a number from 1 to {MOST_FAILURES}, or remove the line"
        )
    })
}
