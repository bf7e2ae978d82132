//! Podman's Quadlet files.
//!
//! A `.container` or `.pod` is stored as its author wrote it, under the name of the service that
//! Quadlet makes of it. Only its machine converts it, with Podman's own generator. The volumes and
//! networks that it names are no units of the cluster: they go with it, as part of its content.

mod additions;
mod conversion;
mod fit;
mod references;

pub use additions::credential_lines;
pub use conversion::{Conversion, Pull};
pub(crate) use fit::{check_fit, pins_a_config_file};
pub use fleet_generator::Converted;
pub use references::{local_volume, references, shared_with_others};

use crate::{RulesVersion, UnitFile, UnitName};

/// Where systemd looks for Podman's generator, in order.
pub const GENERATORS: [&str; 3] = [
    "/etc/systemd/system-generators/podman-system-generator",
    "/usr/local/lib/systemd/system-generators/podman-system-generator",
    "/usr/lib/systemd/system-generators/podman-system-generator",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Container,
    Pod,
    Volume,
    Network,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Container, Self::Pod, Self::Volume, Self::Network];

    pub fn suffix(self) -> &'static str {
        match self {
            Self::Container => "container",
            Self::Pod => "pod",
            Self::Volume => "volume",
            Self::Network => "network",
        }
    }

    pub fn section(self) -> &'static str {
        match self {
            Self::Container => "Container",
            Self::Pod => "Pod",
            Self::Volume => "Volume",
            Self::Network => "Network",
        }
    }

    /// Whether the cluster knows it as a unit.
    pub fn is_unit(self) -> bool {
        matches!(self, Self::Container | Self::Pod)
    }

    /// The stem and the kind of a name such as `web.container`.
    pub fn split(file: &str) -> Option<(&str, Self)> {
        let (stem, suffix) = file.rsplit_once('.')?;
        Some((
            stem,
            Self::ALL.into_iter().find(|it| it.suffix() == suffix)?,
        ))
    }

    /// Of a name such as `web.container.d` or `container.d`.
    pub fn of_drop_ins(folder: &str) -> Option<Self> {
        let suffix = folder.strip_suffix(".d")?.rsplit('.').next()?;
        Self::ALL.into_iter().find(|it| it.suffix() == suffix)
    }

    /// Of a Quadlet file, or of a drop-in of one.
    pub fn of_path(path: &str) -> Option<Self> {
        let mut parts = path.rsplit('/');
        match parts.next()? {
            name if name.ends_with(".conf") => Self::of_drop_ins(parts.next()?),
            name => Some(Self::split(name)?.1),
        }
    }

    /// Of a unit. A service with a program of its own is an ordinary one, whatever else it has.
    pub fn of(name: &UnitName, file: &UnitFile) -> Option<Self> {
        (file.rules_version() >= RulesVersion::ASSETS).then(|| Self::as_written(name, file))?
    }

    /// The same under the latest rules.
    pub fn as_written(name: &UnitName, file: &UnitFile) -> Option<Self> {
        let has = |kind: &Self| file.section(kind.section()).next().is_some();
        let kind = [Self::Container, Self::Pod].into_iter().find(has)?;
        let is_named = name.kind() == "service" && name.stem().ends_with(kind.ending());
        (is_named && file.values("Service", "ExecStart").next().is_none()).then_some(kind)
    }

    /// The service that Quadlet makes of the file with this stem.
    pub fn service(self, stem: &str) -> String {
        format!("{stem}{}.service", self.ending())
    }

    fn ending(self) -> &'static str {
        match self {
            Self::Container => "",
            Self::Pod => "-pod",
            Self::Volume => "-volume",
            Self::Network => "-network",
        }
    }
}

/// Whether Quadlet would read a file of this name, in its own folder.
pub fn is_file_name(file: &str) -> bool {
    Kind::split(file).is_some_and(|(stem, kind)| {
        !stem.is_empty() && kind.service(stem).parse::<UnitName>().is_ok()
    })
}

/// A unit's own section, read as Quadlet reads it.
#[derive(Clone, Copy)]
struct Settings<'a> {
    kind: Kind,
    file: &'a UnitFile,
}

impl<'a> Settings<'a> {
    /// An empty value resets the list.
    fn lines(self, key: &str) -> Vec<&'a str> {
        let mut lines = Vec::from_iter(self.file.values(self.kind.section(), key));
        let reset = lines.iter().rposition(|it| it.is_empty());
        lines.drain(..reset.map_or(0, |at| at + 1));
        lines.into_iter().map(|it| it.trim_matches('"')).collect()
    }

    fn last(self, key: &str) -> Option<&'a str> {
        self.lines(key).pop()
    }

    fn words(self, key: &str) -> Vec<String> {
        let mut words = Vec::new();
        for line in self.file.values(self.kind.section(), key) {
            match line {
                "" => words.clear(),
                line => words.extend(crate::mounts::words(line)),
            }
        }
        words
    }

    /// Whether the key gives Podman one of these options.
    fn passes(self, key: &str, options: &[&str]) -> bool {
        let is_one = |word: &String| options.contains(&word.split('=').next().unwrap_or_default());
        self.words(key).iter().any(is_one)
    }
}
