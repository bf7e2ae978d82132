//! A trigger is launched and its unit only loaded, and the two share their machines.

use super::{Units, Want, Wants, instance_of};
use fleet_generator::is_boot_target;
use fleet_model::readiness::Role;
use fleet_model::{
    Content, KEYS, Key, Link, Peer, Rules, State, TRIGGER_DROP_IN, Unit, UnitFile, UnitName,
    UnitText, Wiring,
};
use std::collections::{BTreeMap, BTreeSet};

/// Each trigger, with the unit that it starts.
fn pairs(wants: &Wants) -> Vec<(UnitName, UnitName)> {
    let is_trigger = |it: &UnitName| matches!(it.kind(), "timer" | "socket" | "path" | "automount");
    let pair = |(name, want): (&UnitName, &Option<Want>)| {
        let file = want.as_ref().filter(|_| is_trigger(name))?.content.file();
        Some((name.clone(), Wiring::of(name, &file).triggers?))
    };
    wants.iter().filter_map(pair).collect()
}

/// Makes the instances that the directory's triggers start, as systemd would from the template.
pub(super) fn add_triggered_instances(sources: &BTreeMap<UnitName, Content>, wants: &mut Wants) {
    let owner_of = |wants: &Wants, name: &UnitName| wants.get(name)?.as_ref()?.owner.clone();
    for (trigger, unit) in pairs(wants) {
        if let Some(owner) = owner_of(wants, &trigger)
            && owner_of(wants, &unit).is_none()
            && let Some(template) = unit.template().and_then(|it| sources.get(&it))
        {
            let want = Want {
                content: instance_of(template, &unit, None),
                state: Some(State::Loaded),
                owner: Some(owner),
                count: None,
                derived: true,
                triggered: false,
            };
            wants.insert(unit, Some(want));
        }
    }
}

/// Returns the mounts that are left launched instead, as release 2.0.0 stored them. Lowering one
/// would unmount it on all its machines at once, and a new tie could move its automount.
pub(super) fn tie_triggers(stored: &Units, wants: &mut Wants) -> Result<Vec<UnitName>, String> {
    let mut launched = Vec::new();
    for (trigger, unit) in pairs(wants) {
        let side = |name| Some(Side::of(name, &wants.get(name)?.as_ref()?.content, stored));
        let (Some(of_trigger), Some(of_unit)) = (side(&trigger), side(&unit)) else {
            continue;
        };
        if let (Some(automount), Some(mount)) = (of_trigger.stored, of_unit.stored)
            && trigger.kind() == "automount"
            && mount.desired == State::Launched
        {
            launched.push(unit.clone());
            if tie_of(automount).is_none() && tie_of(mount).is_none() {
                continue;
            }
        }
        for (name, lines) in [&trigger, &unit]
            .into_iter()
            .zip(ties(&of_trigger, &of_unit)?)
        {
            if let Some(Some(want)) = wants.get_mut(name).filter(|_| !lines.is_empty()) {
                let text = UnitText::stored(format!("[X-Fleet]\n{lines}"));
                let drop_ins = &mut want.content.extras.drop_ins;
                drop_ins.insert(TRIGGER_DROP_IN.to_owned(), text);
            }
        }
        if let Some(Some(want)) = wants.get_mut(&unit)
            && !launched.contains(&unit)
        {
            want.state = want.state.map(|_| State::Loaded);
            want.triggered |= matches!(trigger.kind(), "timer" | "path");
        }
    }
    Ok(launched)
}

/// A trigger or its unit, without its tie.
struct Side<'a> {
    name: &'a UnitName,
    file: UnitFile,
    rules: Rules,
    stored: Option<&'a Unit>,
}

impl<'a> Side<'a> {
    fn of(name: &'a UnitName, content: &Content, stored: &'a Units) -> Self {
        let mut content = content.clone();
        content.extras.drop_ins.remove(TRIGGER_DROP_IN);
        let file = content.file();
        Self {
            rules: Rules::of(name, &file),
            stored: stored.get(name),
            name,
            file,
        }
    }

    fn follows(&self, other: &Self) -> bool {
        self.rules.peers.contains(&Peer::Unit(other.name.clone()))
    }

    fn may_be_global(&self) -> bool {
        self.rules.machine_id.is_none() && self.rules.peers.is_empty()
    }
}

/// The lines of `[X-Fleet]` that the trigger gets, and those that its unit gets.
fn ties(trigger: &Side, unit: &Side) -> Result<[String; 2], String> {
    let none = String::new;
    Ok(match (trigger.rules.global, unit.rules.global) {
        _ if trigger.follows(unit) || unit.follows(trigger) => [none(), none()],
        (true, true) => [none(), none()],
        (true, false) if unit.may_be_global() => [none(), "Global=true\n".into()],
        (true, false) => {
            return Err(format!(
                "{} is global, so {} must be able to go to every machine; remove its MachineID= \
                 or MachineOf=",
                trigger.name, unit.name
            ));
        }
        (false, true) if trigger.may_be_global() => [
            format!("Global=true\n{}", lines(&unit.file, "MachineMetadata")),
            none(),
        ],
        (false, _) => [format!("MachineOf={}\n", unit.name), lead(trigger, unit)],
    })
}

/// A trigger follows its unit, so the unit must lead the way to the machine that the trigger's own
/// rules name. It gets them once they change, since each change of its tie restarts it.
fn lead(trigger: &Side, unit: &Side) -> String {
    let rules = |file: &UnitFile| lines(file, "MachineID") + &lines(file, "MachineMetadata");
    let own = rules(&trigger.file);
    let have_changed = trigger.stored.is_some_and(|old| rules(&old.file()) != own);
    let has_led = unit.stored.and_then(tie_of).is_some();
    let is_free = unit.may_be_global() && !unit.rules.global && rules(&unit.file).is_empty();
    match is_free && (have_changed || has_led) {
        true => own,
        false => String::new(),
    }
}

/// The file's lines with this key, in any spelling.
fn lines(file: &UnitFile, key: &str) -> String {
    let spellings = KEYS.get(key).into_iter().flat_map(Key::spellings);
    let values = spellings.flat_map(|it| file.values("X-Fleet", it));
    values.map(|value| format!("{key}={value}\n")).collect()
}

fn tie_of(unit: &Unit) -> Option<&UnitText> {
    unit.extras.drop_ins.get(TRIGGER_DROP_IN)
}

/// Only loads each oneshot that nothing pulls in but targets that timers or path units start.
///
/// Returns those that are left launched instead.
pub(super) fn load_jobs_of_targets(stored: &Units, wants: &mut Wants) -> Vec<UnitName> {
    let triggered = pairs(wants).into_iter().map(|(_, unit)| unit);
    let targets = BTreeSet::from_iter(triggered.filter(|it| it.kind() == "target"));
    if targets.is_empty() {
        return Vec::new();
    }
    // For each unit that is pulled in, whether only those targets do it.
    let mut pulled: BTreeMap<UnitName, bool> = BTreeMap::new();
    let mut jobs = Vec::new();
    for (name, want) in &*wants {
        let Some(file) = want.as_ref().map(|want| want.content.file()) else {
            continue;
        };
        let wiring = Wiring::of(name, &file);
        for other in wiring.requires.into_iter().chain(wiring.wants) {
            *pulled.entry(other).or_insert(true) &= targets.contains(name);
        }
        for link in wiring
            .links
            .iter()
            .filter(|it| !matches!(it, Link::Alias(_)))
        {
            *pulled.entry(name.clone()).or_insert(true) &= targets.contains(link.other());
        }
        let lists = ["WantedBy", "RequiredBy"].map(|key| file.values("Install", key));
        let mut named = lists
            .into_iter()
            .flatten()
            .flat_map(str::split_ascii_whitespace);
        let boots = named.any(|it| it.parse().is_ok_and(|it| is_boot_target(&it)));
        jobs.extend((Role::of(name, &file) == Role::Job && !boots).then(|| name.clone()));
    }
    jobs.retain(|name| {
        let want = wants.get_mut(name).and_then(Option::as_mut);
        let want = want.filter(|_| pulled.get(name) == Some(&true));
        want.is_some_and(|want| !want.load_job(stored.get(name)))
    });
    jobs
}
