//! The files that an assignment comes to: the unit, its gates and its links.

use super::change::Add;
use super::helpers::Owner;
use super::nature::{Nature, has_calendar};
use super::ports::{self, AutoPorts};
use fleet_generator::{Entry, ISOLATE_UNIT};
use fleet_model::assets::{self, ARTIFACTS_DIR, Asset};
use fleet_model::quadlet::{self, Conversion};
use fleet_model::serving::Serving;
use fleet_model::{
    Assignment, Extras, FileBytes, Hash, Link, Peer, Rules, RulesVersion, Sparse, State, Unit,
    UnitFile, UnitName, UnitText, Wiring,
};
use std::collections::BTreeMap;
use std::sync::Arc;

/// While a file with the unit's name is here, nothing can start the unit.
pub const STOPPING_DIR: &str = "/run/fleet/stopping";
/// A unit that may have moved starts only while a file with its name is here.
pub const CONFIRMED_DIR: &str = fleet_generator::CONFIRMED_DIR;
/// While a file with the unit's name is here, its start waits for another unit, and no neighbour
/// pulls it in.
pub const HELD_DIR: &str = "/run/fleet/held";
/// A job with `RunOnce=` runs only while a file with its name is here.
pub const ONCE_DIR: &str = "/run/fleet/once";
/// Holds the files of `File=`, for root alone.
pub const CREDENTIALS_DIR: &str = "/var/lib/fleet/credentials";
/// Sorts last, so that no other drop-in resets the gates.
pub const DROP_IN: &str = fleet_model::AGENT_DROP_IN;
/// Fenced units are bound to it.
pub const LEASE_UNIT: &str = "fleet-lease.service";

/// A snapshot entry, with what can be read from it.
#[derive(Clone, Debug)]
pub(super) struct Files {
    pub entry: Entry,
    pub text: Hash,
    pub version: Hash,
    /// A change of this needs a restart. One of the version alone needs the service's own reload.
    pub process_version: Hash,
    /// Covers all that systemd reads. A change within one version needs only a reload.
    pub extras: Hash,
    /// The same, without the links that depend on the unit's state.
    texts: Hash,
    pub wiring: Wiring,
    pub peers: Vec<UnitName>,
    pub global: bool,
    pub nature: Nature,
    pub serving: Sparse<Serving>,
    pub assets: Vec<Asset>,
}

impl Files {
    pub fn stored(entry: Entry) -> Self {
        let text = UnitText::stored(entry.text.clone());
        let own = entry.drop_ins.iter().filter(|(name, _)| *name != DROP_IN);
        let artifacts = entry.artifacts.iter();
        let shipped = Extras {
            drop_ins: own
                .map(|(name, text)| (name.clone(), UnitText::stored(text.as_str())))
                .collect(),
            quadlets: (entry.quadlets.iter())
                .map(|(name, text)| (name.clone(), UnitText::stored(text.clone())))
                .collect(),
            files: from_base64(&entry.files),
            configs: from_base64(&entry.configs),
            artifacts: artifacts
                .filter_map(|(path, it)| Some((path.clone(), it.parse().ok()?)))
                .collect(),
            secrets: (entry.secrets.iter())
                .filter_map(|(name, it)| Some((name.parse().ok()?, *it)))
                .collect(),
            rules: rules_version(&entry),
            ..Extras::default()
        };
        let file = shipped.file_over(&text);
        let rules = Rules::of(&entry.name, &file);
        let literal = |peer: Peer| match peer {
            Peer::Unit(name) => Some(name),
            Peer::Matching(_) => None,
        };
        let peers = rules.peers.iter().cloned().filter_map(literal);
        let texts = texts(text.hash(), &entry);
        let mut assets = rules.assets.assets(&shipped);
        let conversion = Conversion::of(&entry.name, &file, &rules, &shipped);
        assets.extend(conversion.map(|it| Asset::Container(it.into())));
        let files = Self {
            text: text.hash(),
            version: shipped.version_over(&text),
            process_version: shipped.process_version_over(&text),
            assets,
            extras: texts,
            texts,
            wiring: Wiring::of(&entry.name, &file),
            nature: Nature::of(&entry.name, &file, &rules),
            peers: peers.collect(),
            serving: rules.serving.clone(),
            global: rules.global,
            entry,
        };
        files.with_links_counted()
    }

    fn with_links_counted(mut self) -> Self {
        let stated = |link: &&Link| self.wiring.links.contains(link);
        let more = self.entry.links.iter().filter(|link| !stated(link));
        let more = Vec::from_iter(more.map(|link| link.other().as_str()));
        self.extras = match more.is_empty() {
            true => self.texts,
            false => Hash::of(format!("{} {}", self.texts, more.join(" ")).as_bytes()),
        };
        self
    }

    /// Most changes leave the texts alone, and reading those is the costly part.
    pub fn after(entry: Entry, last: Option<&Self>) -> Self {
        let is_same = |it: &Entry| {
            (&it.text, &it.drop_ins, &it.helpers) == (&entry.text, &entry.drop_ins, &entry.helpers)
                && it.ships_the_same_as(&entry)
                && (&it.quadlets, &it.converted) == (&entry.quadlets, &entry.converted)
        };
        match last.filter(|last| is_same(&last.entry)) {
            Some(last) => Self {
                entry,
                wiring: last.wiring.clone(),
                peers: last.peers.clone(),
                nature: last.nature,
                serving: last.serving.clone(),
                assets: last.assets.clone(),
                ..*last
            }
            .with_links_counted(),
            None => Self::stored(entry),
        }
    }

    /// The options, without the agent's drop-in.
    pub fn own_file(&self) -> UnitFile {
        let own = self.entry.drop_ins.iter().filter(|(it, _)| *it != DROP_IN);
        let texts = [&*self.entry.text]
            .into_iter()
            .chain(own.map(|(_, it)| &**it));
        let file = UnitText::stored(Vec::from_iter(texts).join("\n\n")).file();
        file.under(rules_version(&self.entry))
    }

    /// Nothing starts it, not even a boot, until a store has confirmed that it belongs here.
    pub fn needs_confirming(&self) -> bool {
        self.entry.needs_confirming()
    }

    /// Of a socket or an automount: the unit beside which systemd refuses to start it.
    pub fn unit_in_its_way(&self) -> Option<&UnitName> {
        let unit = self.wiring.triggers.as_ref().filter(|it| !it.is_template());
        unit.filter(|_| self.nature.row().add == Add::StartBeforeItsUnit)
    }

    pub fn is_fenced(&self) -> bool {
        (self.entry.drop_ins.get(DROP_IN)).is_some_and(|text| text.contains(LEASE_UNIT))
    }

    /// Whether it was rendered as an [early](super::order) service.
    pub fn is_early(&self) -> bool {
        let has_order = |text: &String| text.contains("\nAfter=fleet");
        self.needs_confirming()
            && self.entry.name.kind() == "service"
            && !self.entry.drop_ins.get(DROP_IN).is_some_and(has_order)
    }

    pub fn assigned(
        name: &UnitName,
        assignment: &Assignment,
        early: bool,
        last: Option<&Self>,
    ) -> Self {
        let unit = &assignment.unit;
        let drop_ins = unit.extras.drop_ins.iter();
        let drop_ins = drop_ins.map(|(name, text)| (name.clone(), text.as_str().to_owned()));
        let mut entry = Entry {
            name: name.clone(),
            text: unit.text.shared(),
            drop_ins: drop_ins
                .chain([(DROP_IN.to_owned(), drop_in(name, assignment, early))])
                .collect(),
            files: to_base64(&unit.extras.files),
            configs: to_base64(&unit.extras.configs),
            artifacts: (unit.extras.artifacts.iter())
                .map(|(path, it)| (path.clone(), it.to_string()))
                .collect(),
            secrets: (unit.extras.secrets.iter())
                .map(|(name, it)| (name.to_string(), *it))
                .collect(),
            tree: None,
            links: Vec::new(),
            boot: unit.desired == State::Launched && !needs_confirming(assignment),
            stopping: false,
            start_held: false,
            start: unit.start,
            stop: unit.stop,
            next: None,
            helpers: Default::default(),
            auto_ports: AutoPorts::new(),
            quadlets: (unit.extras.quadlets.iter())
                .map(|(name, text)| (name.clone(), text.shared()))
                .collect(),
            converted: None,
        };
        if unit.extras.rules >= RulesVersion::SERVING && !name.is_template() {
            add_serving(&mut entry, assignment, last.map(|it| &it.entry));
        }
        if unit.extras.rules >= RulesVersion::ASSETS {
            add_assets(&mut entry, unit);
        }
        let mut files = Self::after(entry, last);
        if let Some(converted) = files.converted_like(last) {
            files = files.with_converted(converted);
        }
        files.entry.links = files.wiring.links.clone();
        // A sidekick stops when its peer crashes. Through this link the peer's restart starts it.
        if unit.desired == State::Launched && !files.nature.ends_with_its_job {
            let peers = files
                .wiring
                .bound_to
                .iter()
                .filter(|it| it.kind() == "service");
            let links = peers.cloned().map(Link::WantedBy);
            let links = links.filter(|it| !files.wiring.links.contains(it));
            files.entry.links.extend(links);
        }
        files.with_links_counted()
    }
}

fn to_base64(files: &BTreeMap<String, FileBytes>) -> BTreeMap<String, Arc<str>> {
    let files = files.iter();
    files
        .map(|(name, it)| (name.clone(), it.base64()))
        .collect()
}

fn from_base64(files: &BTreeMap<String, Arc<str>>) -> BTreeMap<String, FileBytes> {
    let file =
        |(name, it): (&String, &Arc<str>)| (name.clone(), FileBytes::from_base64(it.clone()));
    files.iter().map(file).collect()
}

/// Adds what the keys for code and settings come to.
fn add_assets(entry: &mut Entry, unit: &Unit) {
    let rules = Rules::of(&entry.name, &unit.file()).assets;
    entry.tree = rules.artifact(&unit.extras).map(|it| it.tree());
    let mut lines = assets::environment(&rules, &assets::own_name(&entry.name));
    // Units share a tree, and no mode keeps root out of it.
    if rules.artifact.is_some() && rules.quadlet.is_none() {
        lines += &format!("ReadOnlyPaths={ARTIFACTS_DIR}\n");
    }
    let (file, pins) = (unit.file(), &unit.extras.secrets);
    // First, since these may cancel the `ExecStartPre=` lines before them.
    lines += &super::secrets::lines(&entry.name, Some(&file), &rules.secrets, pins);
    lines += &match rules.quadlet {
        Some(_) => quadlet::credential_lines(&Rules::of(&entry.name, &file)),
        None => super::secrets::for_later_commands(&file, &rules),
    };
    if !lines.is_empty() {
        *entry.drop_ins.entry(DROP_IN.to_owned()).or_default() += &format!("[Service]\n{lines}");
    }
}

/// Adds what the keys for ports, checks, forwarding and order come to.
fn add_serving(entry: &mut Entry, assignment: &Assignment, last: Option<&Entry>) {
    let (name, file) = (&entry.name, assignment.unit.file());
    let rules = Rules::of(name, &file);
    let before = last.map_or(&entry.auto_ports, |it| &it.auto_ports);
    entry.auto_ports = ports::carried_over(&rules.serving, before);
    let ports = ports::bound(&rules.serving, &entry.auto_ports);
    // Conditions, because a neighbour that wants the unit should start all the same.
    let mut lines = String::new();
    if rules.has_prerequisites() {
        lines += &format!("[Unit]\nConditionPathExists=!{HELD_DIR}/%n\n");
    }
    if rules.start.once {
        // The job shuts its own gate, since the agent may be away when it ends.
        lines += &format!(
            "[Unit]\nConditionPathExists={ONCE_DIR}/%n\n\
             [Service]\nExecStopPost=-+/bin/rm -f {ONCE_DIR}/%n\n"
        );
    }
    if name.kind() == "service" && !ports.is_empty() {
        lines += &format!("[Service]\n{}", ports::environment(&rules.serving, &ports));
    }
    let owner = Owner {
        name,
        assignment,
        file: &file,
        rules: &rules,
        ports: &ports,
    };
    if let Some(helper) = owner.helper() {
        lines += &helper.tie;
        entry.helpers.insert(helper.name, helper.text);
    }
    *entry.drop_ins.entry(DROP_IN.to_owned()).or_default() += &lines;
    // No boot waits for another unit (P6), but none makes a first start either.
    // What comes after a tombstone or a removal is a new copy, which has yet to start.
    let staying = last.and_then(|it| match it.stopping {
        true => it.next.as_deref(),
        false => Some(it),
    });
    let has_started = !assignment.start_held || staying.is_some_and(|it| it.boot);
    entry.boot &= has_started && !rules.start.once && assignment.withdrawn.is_none();
    entry.start_held = entry.boot && assignment.start_held;
}

/// Whether the unit may run only once the store has confirmed that it is still here.
pub(super) fn needs_confirming(assignment: &Assignment) -> bool {
    assignment.movable || assignment.fenced
}

fn texts(text: Hash, entry: &Entry) -> Hash {
    let drop_ins = entry.drop_ins.iter();
    let all: String = drop_ins
        .flat_map(|(file, text)| [file, "\0", text, "\0"])
        .chain(entry.helpers.values().map(String::as_str))
        .chain(entry.converted.iter().map(|it| it.text.as_str()))
        .collect();
    Hash::of(format!("{text}{all}").as_bytes())
}

// Asserts, because an unmet condition would count as a successful start.
fn drop_in(name: &UnitName, assignment: &Assignment, early: bool) -> String {
    // The instances of a template all pass through the template's gates.
    let own = assets::own_name(name);
    let mut text = format!("[Unit]\nAssertPathExists=!{STOPPING_DIR}/{own}\n");
    if needs_confirming(assignment) {
        text += &format!("AssertPathExists={CONFIRMED_DIR}/{own}\n");
    } else if can_do_without_the_boot_link(name, assignment) {
        // Once the boot is over no target wants the unit, so every `isolate` would stop it.
        text += &format!("IgnoreOnIsolate=yes\nPartOf={ISOLATE_UNIT}\n");
    }
    // The agent outlasts the unit at shutdown, and hands it over. On any other type, and on an
    // early service, this order would make a cycle.
    let is_ordered = name.kind() == "service" && !early;
    if assignment.movable && is_ordered {
        text += "After=fleet.service\n";
    }
    if assignment.fenced {
        text += &format!("BindsTo={LEASE_UNIT}\n");
        if is_ordered {
            text += &format!("After={LEASE_UNIT}\n");
        }
    }
    // Nobody knows the names of the instances beforehand.
    if name.is_template() {
        text += &format!("After={}\n", deferrer_of(name));
    }
    // With no calendar, a last run only makes systemd skip an `OnBootSec=` that has passed. The
    // timer would then never fire after an update or a move.
    if name.kind() == "timer" {
        let file = assignment.unit.file();
        if file.is_on("Timer", "Persistent") && !has_calendar(&file) {
            text += "[Timer]\nPersistent=no\n";
        }
    }
    text += &credential_lines(name, &assignment.unit);
    if let Some(version) = assignment.unit.extras.rules.stored() {
        text += &format!("{RULES_NOTE}{version}\n");
    }
    text
}

/// Not `SetCredential=`, whose value any user can ask systemd for.
pub(super) fn credential_lines(name: &UnitName, unit: &Unit) -> String {
    let line = |file| {
        let directory = credentials_of(name);
        format!("[Service]\nLoadCredential={file}:{CREDENTIALS_DIR}/{directory}/{file}\n")
    };
    unit.extras.files.keys().map(line).collect()
}

fn can_do_without_the_boot_link(name: &UnitName, assignment: &Assignment) -> bool {
    let unit = &assignment.unit;
    let needs_its_link = |text: &str| {
        ["IgnoreOnIsolate", "StopWhenUnneeded"]
            .iter()
            .any(|it| text.contains(it))
    };
    let mut texts = unit.extras.drop_ins.values().chain([&unit.text]);
    matches!(
        name.kind(),
        "service" | "socket" | "timer" | "path" | "target"
    ) && !texts.any(|text| needs_its_link(text.as_str()))
}

/// Begins the comment by which the snapshot keeps the version of a unit's rules.
const RULES_NOTE: &str = "# [X-Fleet] rules version ";

fn rules_version(entry: &Entry) -> RulesVersion {
    let mut lines = entry
        .drop_ins
        .get(DROP_IN)
        .into_iter()
        .flat_map(|it| it.lines());
    let number = lines.find_map(|line| line.strip_prefix(RULES_NOTE)?.parse().ok());
    RulesVersion::from_stored(number)
}

/// The unit's directory in [`CREDENTIALS_DIR`]. A hash needs no escaping in a drop-in.
pub fn credentials_of(name: &UnitName) -> String {
    Hash::of(name.as_str().as_bytes()).to_string()
}

/// The transient unit that defers the starts of this one.
pub fn deferrer_of(name: &UnitName) -> String {
    format!("fleet-defer-{}.service", Hash::of(name.as_str().as_bytes()))
}
