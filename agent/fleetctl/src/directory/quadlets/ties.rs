//! Keeps together the containers and pods that share namespaces.

use super::Reader;
use fleet_model::quadlet::Kind;
use fleet_model::{Rules, UnitFile, UnitName, UnitText};

/// Says what Quadlet's own dependencies mean for placement.
pub const TIES_DROP_IN: &str = "zz-quadlet.conf";

impl Reader<'_> {
    /// Keeps a container on the machine of the pod, or the container, whose namespaces it joins.
    pub fn tie(&mut self, name: &UnitName, file: &UnitFile, other: &str) -> Option<()> {
        let (stem, kind) = Kind::split(other).filter(|(_, kind)| kind.is_unit())?;
        let other: UnitName = kind.service(stem).parse().ok()?;
        let theirs = Rules::of(&other, &self.content(&other)?.file());
        let (own, key) = (
            Rules::of(name, file),
            if kind == Kind::Pod {
                "BindsTo"
            } else {
                "Requires"
            },
        );
        self.add_tie(name, &format!("[Unit]\n{key}={other}\nAfter={other}\n"));
        // A unit that says where it runs can follow no other, so the other follows it.
        match &own.machine_id {
            _ if theirs.global && (own.global || own.machine_id.is_some()) => {}
            _ if own.global => self.add_tie(&other, "[X-Fleet]\nGlobal=true\n"),
            Some(id) if theirs.machine_id.is_none() => {
                self.add_tie(&other, &format!("[X-Fleet]\nMachineID={id}\n"));
            }
            Some(_) => {}
            None => self.add_tie(name, &format!("[X-Fleet]\nMachineOf={other}\n")),
        }
        Some(())
    }

    fn add_tie(&mut self, name: &UnitName, lines: &str) {
        let drop_ins = &mut self.found.extras.entry(name.clone()).or_default().drop_ins;
        let before = drop_ins.get(TIES_DROP_IN).map_or("", UnitText::as_str);
        let text = UnitText::stored(format!("{before}\n\n{lines}"));
        drop_ins.insert(TIES_DROP_IN.to_owned(), text);
    }
}
