//! Packs decisions into transactions that the store will take.

use super::mirror::Mirror;
use crate::schema::Key;
use crate::store::{Guard, Limits, Op, Txn};
use fleet_model::MachineId;
use fleet_planner::place::Decision;
use std::collections::{BTreeMap, BTreeSet};

/// Room for a key in a guard or an operation.
const KEY_BYTES: usize = 600;

pub struct Packet {
    pub txn: Txn,
    /// The first decision that is not whole without this packet.
    pub first: usize,
    bytes: usize,
}

pub struct Packer {
    limits: Limits,
    leading: Guard,
    pub packets: Vec<Packet>,
}

impl Packer {
    pub fn new(limits: Limits, leading: Guard) -> Self {
        Self {
            limits,
            leading,
            packets: Vec::new(),
        }
    }

    /// Adds operations that go into one transaction, with the guards that they need.
    pub fn add(&mut self, decision: usize, guards: &[Guard], ops: Vec<Op>) {
        let size = |op: &Op| match op {
            Op::Put(_, value) | Op::PutLeased(_, value, _) => KEY_BYTES + value.len(),
            Op::Delete(_) => KEY_BYTES,
        };
        let bytes = ops.iter().map(size).sum::<usize>() + guards.len() * KEY_BYTES;
        let fits = |packet: &Packet| {
            packet.txn.ops.len() + ops.len() <= self.limits.ops
                && packet.txn.guards.len() + guards.len() <= self.limits.ops
                && packet.bytes + bytes <= self.limits.bytes
        };
        let mut packet = self
            .packets
            .pop_if(|packet| fits(packet))
            .unwrap_or_else(|| Packet {
                txn: Txn {
                    guards: vec![self.leading.clone()],
                    ops: Vec::new(),
                },
                first: decision,
                bytes: KEY_BYTES,
            });
        for guard in guards {
            // A guard that repeats comes from the same decision, or the same lost machine.
            if !packet
                .txn
                .guards
                .iter()
                .rev()
                .take(128)
                .any(|other| other == guard)
            {
                packet.txn.guards.push(guard.clone());
            }
        }
        packet.txn.ops.extend(ops);
        packet.bytes += bytes;
        self.packets.push(packet);
    }

    /// Returns the machines whose assignments are spread over several packets.
    pub fn add_decisions(
        &mut self,
        decisions: &[Decision],
        mirror: &Mirror,
    ) -> BTreeSet<MachineId> {
        let (mut first_packet, mut spread) = (BTreeMap::new(), BTreeSet::new());
        for (
            index,
            Decision {
                name,
                plan,
                assignments,
            },
        ) in decisions.iter().enumerate()
        {
            // A unit that was destroyed meanwhile must not be placed after `destroy` returned.
            let written_at = mirror.units.get(name).copied().unwrap_or(0);
            let unchanged = Guard::WrittenAt(Key::Unit(name.clone()).to_string(), written_at);
            let key = Key::Plan(name.clone());
            let mut plan = (plan.before != plan.after).then(|| match &plan.after {
                Some(plan) => key.put(plan),
                None => key.delete(),
            });
            for (id, edit) in assignments {
                let key = Key::Assignment(id.clone(), name.clone());
                let (mut guards, mut ops) = (vec![unchanged.clone()], Vec::from_iter(plan.take()));
                match &edit.after {
                    Some(assignment) => ops.push(key.put(assignment)),
                    None => {
                        ops.extend([key.delete(), Key::Status(name.clone(), id.clone()).delete()])
                    }
                }
                // A machine that has come back keeps its units.
                if edit.after.is_none() && !mirror.present.contains(id) {
                    guards.push(Guard::WrittenAt(Key::Machine(id.clone()).to_string(), 0));
                }
                self.add(index, &guards, ops);
                if *first_packet.entry(id).or_insert(self.packets.len()) != self.packets.len() {
                    spread.insert(id.clone());
                }
            }
            if let Some(plan) = plan {
                self.add(index, &[unchanged], vec![plan]);
            }
        }
        spread
    }
}
