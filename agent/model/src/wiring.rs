//! How a unit's text ties it to other units, by systemd's rules.

use crate::rules::SECTION;
use crate::{Link, RulesVersion, UnitFile, UnitName};
use fleet_generator::is_boot_target;
use std::collections::BTreeSet;

const REQUIRING: [&str; 4] = ["Requires", "BindsTo", "BindTo", "Requisite"];

/// The dependencies and links that a unit's own text declares. Each list is sorted, without
/// repeats, and leaves out the unit itself and any item that only systemd could resolve.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wiring {
    /// The units that it cannot start without, including the one that it triggers.
    pub requires: Vec<UnitName>,
    /// The unit that a timer, socket, path or automount unit starts: with `Accept=yes`, a template.
    pub triggers: Option<UnitName>,
    /// The units that it starts if they exist.
    pub wants: Vec<UnitName>,
    /// The units whose stop takes it down.
    pub stops_with: Vec<UnitName>,
    /// From `[Install]`, without links onto boot targets.
    pub links: Vec<Link>,
    /// It is a service whose start job ends before the program has proved anything.
    pub is_daemon: bool,
    /// The slice that it runs in, and the slices around that. It stops with each.
    pub slices: Vec<UnitName>,
    /// The units that `OnFailure=` and `OnSuccess=` start. Where only systemd could resolve the
    /// instance, it is the template.
    pub handlers: Vec<UnitName>,
    /// The mounts that would hold its paths. It stops with each that exists.
    pub mounts: Vec<UnitName>,
    /// The units that its own stop takes down, by `PropagatesStopTo=`.
    pub stops: Vec<UnitName>,
    /// The units of `BindsTo=`. It stops when one of them ends, for whatever reason.
    pub bound_to: Vec<UnitName>,
    /// The units of `Conflicts=`. The start of either stops the other.
    pub conflicts: Vec<UnitName>,
    pub before: Vec<UnitName>,
    pub after: Vec<UnitName>,
}

impl Wiring {
    pub fn of(name: &UnitName, file: &UnitFile) -> Self {
        let unit = Reader { name, file };
        // A template is never loaded as such; its instances have the dependencies.
        if name.is_template() {
            return Self {
                is_daemon: unit.is_daemon(),
                slices: unit.slices(),
                ..Self::default()
            };
        }
        let stopping = unit.dependencies(&["PartOf", "StopPropagatedFrom"]);
        Self {
            requires: sorted(unit.dependencies(&REQUIRING).chain(unit.triggered())),
            triggers: unit.triggered(),
            wants: sorted(unit.dependencies(&["Wants", "Upholds"])),
            stops_with: sorted(unit.dependencies(&REQUIRING).chain(stopping)),
            links: sorted(unit.links()),
            is_daemon: unit.is_daemon(),
            slices: unit.slices(),
            handlers: sorted(unit.handlers()),
            mounts: crate::mounts::required_mounts(name, file),
            stops: sorted(unit.dependencies(&["PropagatesStopTo"])),
            bound_to: sorted(unit.dependencies(&["BindsTo", "BindTo"])),
            conflicts: sorted(unit.dependencies(&["Conflicts"])),
            before: sorted(unit.dependencies(&["Before"])),
            after: sorted(unit.dependencies(&["After"])),
        }
    }

    /// The same, but for a template that of any one of its instances.
    pub fn of_instances(name: &UnitName, file: &UnitFile) -> Self {
        let sample = name.is_template().then(|| name.with_instance("0:").ok());
        Self::of(sample.flatten().as_ref().unwrap_or(name), file)
    }

    /// The units that its `[Install]` section has pull it in, boot targets too.
    pub fn installed_in(name: &UnitName, file: &UnitFile) -> impl Iterator<Item = UnitName> {
        let unit = Reader { name, file };
        let lists = ["WantedBy", "RequiredBy", "UpheldBy"].map(|key| unit.named_in_install(key));
        sorted(lists.into_iter().flatten()).into_iter()
    }

    /// Whether the socket has `ForwardTo=`, and so a forwarder in place of a service.
    pub fn forwards(file: &UnitFile) -> bool {
        let last = file.values(SECTION, "ForwardTo").last();
        file.rules_version() >= RulesVersion::SERVING && last.is_some_and(|it| !it.is_empty())
    }

    /// Whether a change to this unit is made by a reload, with no stop.
    pub fn changes_in_place(name: &UnitName) -> bool {
        matches!(name.kind(), "slice" | "target")
    }
}

struct Reader<'a> {
    name: &'a UnitName,
    file: &'a UnitFile,
}

impl Reader<'_> {
    /// An empty assignment does not reset these lists.
    fn items(&self, keys: &[&str]) -> impl Iterator<Item = &str> {
        keys.iter()
            .flat_map(|key| self.file.values("Unit", key))
            .flat_map(str::split_ascii_whitespace)
    }

    fn dependencies(&self, keys: &[&str]) -> impl Iterator<Item = UnitName> {
        self.items(keys).filter_map(|item| self.dependency(item))
    }

    fn handlers(&self) -> impl Iterator<Item = UnitName> {
        let template = |item: &str| {
            let (prefix, kind) = (item.split_once('@')?.0, item.rsplit_once('.')?.1);
            self.resolve(&format!("{prefix}@.{kind}"))
        };
        let items = self.items(&["OnFailure", "OnSuccess"]);
        items.filter_map(move |item| match self.resolve(item) {
            Some(_) => self.dependency(item),
            None => template(item),
        })
    }

    fn dependency(&self, item: &str) -> Option<UnitName> {
        let mut other = self.resolve(item)?;
        if other.is_template() {
            other = other
                .with_instance(self.name.instance().unwrap_or(self.name.prefix()))
                .ok()?;
        }
        (other != *self.name).then_some(other)
    }

    fn triggered(&self) -> Option<UnitName> {
        let accepts = || {
            let stated = self.file.values("Socket", "Accept").filter_map(boolean);
            stated.last().unwrap_or(false)
        };
        let stated = match self.name.kind() {
            "timer" => self.file.values("Timer", "Unit").next(),
            "path" => self.file.values("Path", "Unit").next(),
            "socket" if Wiring::forwards(self.file) => return None,
            "socket" if accepts() => return self.resolve("%p@.service"),
            "socket" => self.file.values("Socket", "Service").last(),
            "automount" => Some("%N.mount"),
            _ => return None,
        };
        self.dependency(
            stated
                .filter(|item| !item.is_empty())
                .unwrap_or("%N.service"),
        )
    }

    /// Without `Slice=`, the instances of a template share a slice that is named after it.
    fn slices(&self) -> Vec<UnitName> {
        let section = match self.name.kind() {
            "service" => "Service",
            "socket" => "Socket",
            "mount" => "Mount",
            "swap" => "Swap",
            "slice" => return slices_around(self.name.stem()),
            _ => return Vec::new(),
        };
        let stated = self.list(section, "Slice").pop();
        let of_template = || {
            let prefix = self
                .name
                .prefix()
                .replace('\\', r"\x5c")
                .replace('-', r"\x2d");
            let is_instance = self.name.is_template() || self.name.instance().is_some();
            is_instance.then(|| format!("system-{prefix}.slice").parse().ok())?
        };
        let slice = stated.map_or_else(of_template, |item| self.resolve(item));
        let slice = slice.filter(|it| it.kind() == "slice");
        let around = slice.iter().flat_map(|it| slices_around(it.stem()));
        sorted(around.chain(slice.clone()))
    }

    fn links(&self) -> impl Iterator<Item = Link> {
        let aliases = self
            .install("Alias")
            .filter(|alias| self.may_be_called(alias));
        (self.install("WantedBy").map(Link::WantedBy))
            .chain(self.install("RequiredBy").map(Link::RequiredBy))
            .chain(self.install("UpheldBy").map(Link::UpheldBy))
            .chain(aliases.map(Link::Alias))
    }

    fn install(&self, key: &str) -> impl Iterator<Item = UnitName> {
        self.named_in_install(key)
            .filter(|other| other != self.name && !is_boot_target(other))
    }

    fn named_in_install(&self, key: &str) -> impl Iterator<Item = UnitName> {
        self.list("Install", key)
            .into_iter()
            .flat_map(str::split_ascii_whitespace)
            .filter_map(|item| self.resolve(item.trim_matches(['"', '\''])))
            .filter_map(|other| match self.name.instance() {
                Some(instance) if other.is_template() => other.with_instance(instance).ok(),
                _ => Some(other),
            })
    }

    fn may_be_called(&self, alias: &UnitName) -> bool {
        matches!(
            alias.kind(),
            "service" | "socket" | "target" | "device" | "timer" | "path"
        ) && alias.kind() == self.name.kind()
            && alias.instance() == self.name.instance()
            && !alias.is_template()
    }

    fn is_daemon(&self) -> bool {
        let has = |key| !self.list("Service", key).is_empty();
        let stated = self
            .file
            .values("Service", "Type")
            .filter_map(|kind| match kind {
                "simple" | "exec" | "idle" => Some(true),
                "forking" | "oneshot" | "dbus" | "notify" | "notify-reload" => Some(false),
                _ => None,
            });
        self.name.kind() == "service"
            && stated
                .last()
                .unwrap_or_else(|| has("ExecStart") && !has("BusName"))
    }

    /// The values of a list that an empty assignment resets.
    fn list(&self, section: &str, key: &str) -> Vec<&str> {
        let mut values = Vec::new();
        for value in self.file.values(section, key) {
            match value {
                "" => values.clear(),
                value => values.push(value),
            }
        }
        values
    }

    /// Expands the specifiers that follow from the unit's name alone.
    fn resolve(&self, item: &str) -> Option<UnitName> {
        let mut expanded = String::new();
        let mut chars = item.chars();
        while let Some(c) = chars.next() {
            if c != '%' {
                expanded.push(c);
                continue;
            }
            // `%%` is refused too, since no unit name has a percent sign.
            expanded.push_str(part_of_name(self.name, chars.next()?)?);
        }
        expanded.parse().ok()
    }
}

/// What the specifier stands for, if that is a piece of the unit's name.
pub fn part_of_name(name: &UnitName, specifier: char) -> Option<&str> {
    match specifier {
        'i' => Some(name.instance().unwrap_or_default()),
        'n' => Some(name.as_str()),
        'N' => Some(name.stem()),
        'p' => Some(name.prefix()),
        'j' => name.prefix().rsplit('-').next(),
        _ => None,
    }
}

/// `a-b-c.slice` lies in `a-b.slice`, and that in `a.slice`.
fn slices_around(stem: &str) -> Vec<UnitName> {
    let outer = stem.match_indices('-').filter_map(|(at, _)| stem.get(..at));
    sorted(outer.filter_map(|stem| format!("{stem}.slice").parse().ok()))
}

pub(crate) fn boolean(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "1" | "yes" | "y" | "true" | "t" | "on" => Some(true),
        "0" | "no" | "n" | "false" | "f" | "off" => Some(false),
        _ => None,
    }
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<BTreeSet<_>>().into_iter().collect()
}
