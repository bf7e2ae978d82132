//! The other files, the volumes and the paths that a container or a pod names.

use super::{Kind, Settings};
use crate::{Extras, UnitFile, UnitName};
use std::collections::BTreeSet;

impl Settings<'_> {
    /// What `Volume=` and `Mount=` mount: paths, names of volumes, and `.volume` files.
    pub(super) fn sources(self) -> Vec<String> {
        let volumes = self.lines("Volume").into_iter();
        let mut sources =
            Vec::from_iter(volumes.filter_map(|it| Some(it.split_once(':')?.0.into())));
        for mount in self.words("Mount") {
            let fields = || mount.split(',').filter_map(|it| it.split_once('='));
            let is_image = fields().any(|it| it == ("type", "image"));
            let own = fields().filter(|(key, _)| !is_image && matches!(*key, "source" | "src"));
            sources.extend(own.map(|(_, source)| source.to_owned()));
        }
        sources
    }

    fn volumes(self) -> impl Iterator<Item = String> {
        let is_name = |it: &String| it.starts_with(|c: char| c.is_ascii_alphanumeric());
        self.sources().into_iter().filter(is_name)
    }

    /// Without their options.
    pub(super) fn networks(self) -> impl Iterator<Item = String> {
        let lines = self.lines("Network").into_iter();
        let names = lines.map(|it| it.split(':').next().unwrap_or_default().to_owned());
        Vec::from_iter(names).into_iter()
    }
}

/// The Quadlet files that Podman needs in order to convert this one.
pub fn references(kind: Kind, file: &UnitFile) -> BTreeSet<String> {
    let settings = Settings { kind, file };
    let volumes = settings.volumes().filter(|it| it.ends_with(".volume"));
    let is_file = |it: &String| it.ends_with(".network") || it.ends_with(".container");
    let pod = settings.last("Pod").filter(|it| it.ends_with(".pod"));
    (volumes.chain(settings.networks().filter(is_file)))
        .chain(pod.map(str::to_owned))
        .collect()
}

/// The volumes and networks that another container could name too. Each machine has its own.
pub fn shared_with_others(name: &UnitName, file: &UnitFile) -> BTreeSet<String> {
    let Some(kind) = Kind::of(name, file) else {
        return BTreeSet::new();
    };
    let settings = Settings { kind, file };
    let networks = settings.networks().filter(|it| it.ends_with(".network"));
    (settings.volumes().filter(|it| !it.contains('%')))
        .chain(networks)
        .collect()
}

/// A volume of the unit whose data is on its machine, and which no move takes along.
pub fn local_volume(name: &UnitName, file: &UnitFile, extras: &Extras) -> Option<String> {
    let kind = Kind::of(name, file)?;
    let is_elsewhere = |volume: &String| {
        let file = extras.quadlets.get(volume).map(|it| it.file());
        file.as_ref().is_some_and(|file| {
            let kind = Kind::Volume;
            let last = |key| Settings { kind, file }.last(key);
            last("Driver").is_some_and(|it| it != "local")
                || matches!(
                    last("Type"),
                    Some("nfs" | "nfs4" | "cifs" | "ceph" | "tmpfs")
                )
        })
    };
    Settings { kind, file }
        .volumes()
        .find(|it| !is_elsewhere(it))
}
