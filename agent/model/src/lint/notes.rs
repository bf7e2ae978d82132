//! Notes on whole units that are valid, but will not behave in a cluster as on one machine.

use super::layout::{Layout, Member};
use super::units::shown;
use super::{Finding, Source};
use crate::{Content, Rules, UnitFile, UnitName, keeps_local_data, quadlet};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// For each unit, those that systemd stops along with it.
type Stops = BTreeMap<UnitName, Vec<UnitName>>;

/// `units` is what `apply` would send, and `files` are their own files, which the notes point to.
pub fn unit_notes(units: &BTreeMap<UnitName, Content>, files: &[Source]) -> Vec<Finding> {
    let layout = Layout::of(units);
    let files = BTreeMap::from_iter(files.iter().map(|source| (&source.unit, source)));
    let (mut notes, mut said) = (Vec::new(), BTreeSet::new());
    // The instances of a template would each repeat a note.
    let mut note = |unit: &Member, keys: &[&str], check, message| {
        if let Some(source) = files.get(&unit.written)
            && said.insert((unit.written.clone(), check))
        {
            notes.push(source.finding(line_of(source, keys), check, message));
        }
    };
    let stops = stops(&layout);
    for (name, unit) in &layout.units {
        if keeps_local_data(name, &unit.file) && layout.is_movable(unit) {
            note(
                unit,
                &["StateDirectory"],
                "local-data",
                local_data(unit, "StateDirectory="),
            );
        }
        let extras = units.get(&unit.written).map(|it| &it.extras);
        let volume = extras.and_then(|it| quadlet::local_volume(name, &unit.file, it));
        if let Some(volume) = volume.filter(|_| layout.is_movable(unit)) {
            let message = local_data(unit, &format!("the volume {volume}"));
            note(unit, &["Volume", "Mount"], "local-data", message);
        }
        if let Some(message) = shared_apart(&layout, name, unit) {
            note(unit, &["Volume", "Mount", "Network"], "shared", message);
        }
        let wholes = unit.named_by(name, "PartOf");
        if let Some(whole) = wholes.iter().find(|it| layout.may_be_apart(unit, it)) {
            note(unit, &["PartOf"], "part-of", part_of(unit, whole));
        }
        let mounts = &unit.wiring.mounts;
        if let Some(mount) = mounts.iter().find(|it| layout.may_be_apart(unit, it)) {
            note(
                unit,
                &["RequiresMountsFor"],
                "mount",
                mount_apart(unit, mount),
            );
        }
        let is_never_made = |it: &&UnitName| !units.contains_key(*it) && is_only_named(units, it);
        if let Some(instance) = unit.wiring.wants.iter().find(is_never_made) {
            note(unit, &["Wants"], "no-instance", no_instance(instance));
        }
        let update = &unit.rules.update;
        let is_paced = (update.instances).is_none_or(|count| count as usize > update.batch);
        if is_paced && let Some(chain) = chain_to_sibling(&stops, name) {
            let keys = ["RequiredBy", "PartOf", "BindsTo", "Requires"];
            note(unit, &keys, "stops-together", stop_together(&chain));
        }
    }
    notes
}

fn line_of(source: &Source, keys: &[&str]) -> Option<usize> {
    keys.iter().find_map(|key| {
        let mut options = UnitFile::located(&source.bytes);
        options.find_map(|(line, option)| (option.ok()?.name == *key).then_some(line))
    })
}

fn local_data(unit: &Member, keeper: &str) -> String {
    let instead = match unit.rules.demands.move_after_failures {
        Some(_) => " in place of MoveAfterFailures=",
        None => "",
    };
    format!(
        "{keeper} keeps data on one machine, and after a failover, a drain or a rebalance \
         the unit starts on another with an empty folder; to keep it with its data, add \
         Failover=no to [X-Fleet]{instead}"
    )
}

/// A template's instances are meant to spread, so only another file counts.
fn shared_apart(layout: &Layout, name: &UnitName, unit: &Member) -> Option<String> {
    let own = Some(quadlet::shared_with_others(name, &unit.file)).filter(|it| !it.is_empty())?;
    let mut earlier = layout
        .units
        .iter()
        .filter(|(_, it)| it.written < unit.written);
    earlier.find_map(|(other_name, other)| {
        let theirs = quadlet::shared_with_others(other_name, &other.file);
        let shared = own.intersection(&theirs).next()?;
        let mut kin = layout
            .units
            .iter()
            .filter(|(_, it)| it.written == other.written);
        let is_apart = !unit.rules.global && kin.all(|(it, _)| layout.may_be_apart(unit, it));
        let other = shown(other_name, &unit.written);
        is_apart.then(|| {
            format!(
                "each machine has its own {shared}, and this unit may be on another than {other}, \
                 which names it too; for them to share it, {}",
                bring_together(unit, &other)
            )
        })
    })
}

fn part_of(unit: &Member, whole: &UnitName) -> String {
    let whole = shown(whole, &unit.written);
    let advice = bring_together(unit, &whole);
    format!(
        "PartOf={whole} works only within one machine, and this unit may be on another than \
         {whole}, where no stop or restart of that reaches it; {advice}"
    )
}

fn mount_apart(unit: &Member, mount: &UnitName) -> String {
    let advice = bring_together(unit, mount.as_str());
    format!(
        "this unit keeps files on {mount}, but may be on another machine, where it would find the \
         bare directory; {advice}"
    )
}

fn bring_together(unit: &Member, other: &str) -> String {
    match unit.rules.global || unit.rules.machine_id.is_some() {
        true => format!("give {other} Global=true"),
        false => format!("give {other} Global=true, or add MachineOf={other} here"),
    }
}

/// Whether it is an instance of a template of the directory, and nothing there makes instances.
fn is_only_named(units: &BTreeMap<UnitName, Content>, instance: &UnitName) -> bool {
    let template = instance.template().and_then(|it| units.get(&it));
    template.is_some_and(|content| {
        let rules = Rules::of(instance, &content.file());
        rules.update.instances.is_none() && rules.peers.is_empty()
    })
}

fn no_instance(instance: &UnitName) -> String {
    let template = format!("{}@.{}", instance.prefix(), instance.kind());
    format!(
        "Wants={instance} makes no instance in the cluster; add Instances= to {template}, or a \
         link by the instance's name to that file"
    )
}

fn stop_together(chain: &[&UnitName]) -> String {
    let chain = Vec::from_iter(chain.iter().map(|name| name.as_str())).join(", then ");
    format!(
        "instances on one machine stop together, and so cannot roll one at a time: a stop takes \
         down {chain}; use WantedBy= or Wants= in place of RequiredBy=, Requires= or BindsTo= \
         between them"
    )
}

fn stops(layout: &Layout) -> Stops {
    let mut stops = Stops::new();
    for (name, unit) in &layout.units {
        let own = stops.entry(name.clone()).or_default();
        own.extend(unit.stops(name));
        for cause in &unit.wiring.stops_with {
            stops.entry(cause.clone()).or_default().push(name.clone());
        }
    }
    stops
}

/// The shortest way by which the instance's stop reaches another instance of its template.
fn chain_to_sibling<'a>(stops: &'a Stops, first: &'a UnitName) -> Option<Vec<&'a UnitName>> {
    let template = Some(first.template()?);
    let (mut causes, mut open) = (BTreeMap::new(), VecDeque::from([first]));
    while let Some(at) = open.pop_front() {
        if at != first && at.template() == template {
            let back = std::iter::successors(Some(at), |it| causes.get(it).copied());
            return Some(Vec::from_iter(back).into_iter().rev().collect());
        }
        for next in stops.get(at).into_iter().flatten() {
            if next != first && !causes.contains_key(next) {
                causes.insert(next, at);
                open.push_back(next);
            }
        }
    }
    None
}
