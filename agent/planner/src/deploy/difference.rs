//! How two versions of a unit differ. It gives no contents of files, and no digests of them.

use super::TRIGGER_DROP_IN;
use fleet_model::deploy::{Difference, Part, TextChange};
use fleet_model::{Content, UnitName};
use std::collections::{BTreeMap, BTreeSet};

/// The texts and drop-ins that differ, by their paths in the directory.
pub(super) fn texts(
    name: &UnitName,
    before: Option<&Content>,
    after: Option<&Content>,
) -> Vec<TextChange> {
    let by_path = |content: Option<&Content>| {
        let mut texts = BTreeMap::new();
        if let Some(Content { text, extras }) = content {
            texts.insert(name.to_string(), text.as_str().to_owned());
            let quadlets = extras.quadlets.iter();
            texts.extend(quadlets.map(|(file, text)| (file.clone(), text.as_str().to_owned())));
            let instances = extras.instance_drop_ins.iter();
            let instances = instances.filter_map(|(instance, drop_ins)| {
                Some((name.with_instance(instance).ok()?, drop_ins))
            });
            for (name, drop_ins) in instances.chain([(name.clone(), &extras.drop_ins)]) {
                let own = drop_ins.iter().filter(|(file, _)| *file != TRIGGER_DROP_IN);
                texts.extend(
                    own.map(|(file, text)| (format!("{name}.d/{file}"), text.as_str().to_owned())),
                );
            }
        }
        texts
    };
    let (mut before, mut after) = (by_path(before), by_path(after));
    let paths: BTreeSet<String> = before.keys().chain(after.keys()).cloned().collect();
    let changes = paths.into_iter().map(|path| TextChange {
        before: before.remove(&path).unwrap_or_default(),
        after: after.remove(&path).unwrap_or_default(),
        path,
    });
    changes
        .filter(|change| change.before != change.after)
        .collect()
}

/// Never empty, unless the two are the same.
pub(super) fn parts(name: &UnitName, before: &Content, after: &Content) -> Vec<Difference> {
    let extras = [&before.extras, &after.extras];
    let whole = |part| Difference { part, name: None };
    let named = |part| {
        move |name| Difference {
            part,
            name: Some(name),
        }
    };
    let mut parts = Vec::from_iter((before.text != after.text).then(|| whole(Part::Text)));
    let own = format!("{name}.d/");
    let paths = texts(name, Some(before), Some(after)).into_iter();
    let paths = paths.map(|it| it.path).filter(|it| it != name.as_str());
    let (drop_ins, quadlets): (Vec<_>, Vec<_>) = paths.partition(|it| it.contains('/'));
    parts.extend(quadlets.into_iter().map(named(Part::Quadlet)));
    let drop_ins = drop_ins
        .into_iter()
        .map(|path| path.strip_prefix(&own).unwrap_or(&path).to_owned());
    parts.extend(drop_ins.map(named(Part::DropIn)));
    parts.extend(differing(extras.map(|it| &it.files)).map(named(Part::File)));
    parts.extend(differing(extras.map(|it| &it.configs)).map(named(Part::Config)));
    parts.extend(differing(extras.map(|it| &it.artifacts)).map(named(Part::Artifact)));
    parts.extend(differing(extras.map(|it| &it.secrets)).map(named(Part::Secret)));
    let [old, new] = extras.map(|it| it.drop_ins.get(TRIGGER_DROP_IN));
    parts.extend((old != new).then(|| whole(Part::Trigger)));
    if parts.is_empty() && before != after {
        parts.push(whole(Part::Rules));
    }
    parts
}

pub(super) fn differing<K: Ord + ToString, T: PartialEq>(
    [old, new]: [&BTreeMap<K, T>; 2],
) -> impl Iterator<Item = String> {
    let names = (old.keys().chain(new.keys())).filter(|name| old.get(*name) != new.get(*name));
    BTreeSet::from_iter(names.map(ToString::to_string)).into_iter()
}
