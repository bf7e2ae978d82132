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

/// What [`tie_triggers`] has left as release 2.0.0 stored it.
#[derive(Default)]
pub(super) struct Kept {
    /// Launched mounts. Lowering one would unmount it on all its machines at once, and a new tie
    /// could move its automount.
    pub launched: Vec<UnitName>,
    /// Triggers of global units that are on one machine. Their jobs would begin to run on all.
    pub single: Vec<UnitName>,
}

pub(super) fn tie_triggers(stored: &Units, wants: &mut Wants) -> Result<Kept, String> {
    let (pairs, mut kept) = (pairs(wants), Kept::default());
    let mut counts: BTreeMap<UnitName, usize> = BTreeMap::new();
    for (_, unit) in &pairs {
        *counts.entry(unit.clone()).or_default() += 1;
    }
    for (trigger, unit) in pairs {
        let side = |name| Some(Side::of(name, &wants.get(name)?.as_ref()?.content, stored));
        let (Some(of_trigger), Some(of_unit)) = (side(&trigger), side(&unit)) else {
            continue;
        };
        if let (Some(automount), Some(mount)) = (of_trigger.stored, of_unit.stored)
            && trigger.kind() == "automount"
            && mount.desired == State::Launched
        {
            kept.launched.push(unit.clone());
            if tie_of(automount).is_none() && tie_of(mount).is_none() {
                continue;
            }
        }
        kept.single
            .extend(was_single(&of_trigger, &of_unit).then(|| trigger.clone()));
        // `scale` makes instances without a look at the directory's other triggers.
        let is_plain = !unit.is_template() && unit.instance().is_none();
        let ties = ties(
            &of_trigger,
            &of_unit,
            is_plain && counts.get(&unit) == Some(&1),
        )?;
        for (name, lines) in [&trigger, &unit].into_iter().zip(ties) {
            if let Some(Some(want)) = wants.get_mut(name).filter(|_| !lines.is_empty()) {
                let text = UnitText::stored(format!("[X-Fleet]\n{lines}"));
                let drop_ins = &mut want.content.extras.drop_ins;
                drop_ins.insert(TRIGGER_DROP_IN.to_owned(), text);
            }
        }
        if let Some(Some(want)) = wants.get_mut(&unit)
            && !kept.launched.contains(&unit)
        {
            want.state = want.state.map(|_| State::Loaded);
            want.triggered |= matches!(trigger.kind(), "timer" | "path");
        }
    }
    Ok(kept)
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
        let file = content.untied_file();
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

/// The lines of `[X-Fleet]` that the trigger gets, and those that its unit gets. With `takes_rules`,
/// the unit may get the trigger's placement rules.
fn ties(trigger: &Side, unit: &Side, takes_rules: bool) -> Result<[String; 2], String> {
    let (none, follows) = (String::new, format!("MachineOf={}\n", unit.name));
    Ok(match (trigger.rules.global, unit.rules.global) {
        _ if trigger.follows(unit) || unit.follows(trigger) => [none(), none()],
        (true, true) => [none(), none()],
        (true, false) if unit.may_be_global() => {
            // Metadata that is new in its tie would restart it.
            let had_metadata = |old| tie_of(old).is_some_and(|it| it.as_str().contains("Metadata"));
            let with_metadata = takes_rules && unit.stored.is_none_or(had_metadata);
            [none(), spread(unit, trigger, with_metadata)]
        }
        (true, false) => {
            return Err(format!(
                "{} is global, so {} must be able to go to every machine; remove its MachineID= \
                 or MachineOf=",
                trigger.name, unit.name
            ));
        }
        (false, true) if trigger.may_be_global() && !was_single(trigger, unit) => {
            [spread(trigger, unit, true), none()]
        }
        (false, false) if takes_rules => [follows, lead(trigger, unit)],
        (false, _) => [follows, none()],
    })
}

fn was_single(trigger: &Side, unit: &Side) -> bool {
    let was_global = |side: &Side| {
        side.stored
            .map(|it| Rules::of(side.name, &it.file()).global)
    };
    let may_spread = unit.rules.global && !trigger.rules.global && trigger.may_be_global();
    let was_tied =
        || trigger.stored.and_then(tie_of).is_some() && was_global(trigger) == Some(false);
    may_spread && was_tied() && was_global(unit) == Some(true)
}

/// A trigger follows its unit, so the unit must lead the way to the machine that the trigger's own
/// rules name. One that was stored without them goes on without: a change of its tie restarts it,
/// and going back from that could leave it where the trigger cannot follow.
fn lead(trigger: &Side, unit: &Side) -> String {
    let rules = |file: &UnitFile| lines(file, "MachineID") + &lines(file, "MachineMetadata");
    let had_none = trigger
        .stored
        .is_some_and(|old| rules(&old.file()).is_empty());
    let has_led = unit.stored.is_none_or(|old| tie_of(old).is_some());
    match (had_none || has_led) && unit.may_be_global() && rules(&unit.file).is_empty() {
        true => rules(&trigger.file),
        false => String::new(),
    }
}

/// The tie of one side to the other, which is global: it goes to the same machines.
fn spread(side: &Side, global: &Side, with_metadata: bool) -> String {
    // Two choices for one key would widen each other.
    let is_new = |line: &&str| {
        let theirs = UnitText::stored(format!("[X-Fleet]\n{line}")).file();
        let theirs = Rules::of(global.name, &theirs).metadata;
        !theirs.shares_a_key_with(&side.rules.metadata)
    };
    let metadata = lines(&global.file, "MachineMetadata");
    let metadata = metadata.split_inclusive('\n');
    let metadata = metadata.filter(|line| with_metadata && is_new(line));
    ["Global=true\n"].into_iter().chain(metadata).collect()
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
        let boots = Wiring::installed_in(name, &file).any(|it| is_boot_target(&it));
        jobs.extend((Role::of(name, &file) == Role::Job && !boots).then(|| name.clone()));
    }
    jobs.retain(|name| {
        let want = wants.get_mut(name).and_then(Option::as_mut);
        let want = want.filter(|_| pulled.get(name) == Some(&true));
        want.is_some_and(|want| !want.load_job(stored.get(name)))
    });
    jobs
}
