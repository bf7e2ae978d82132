//! Refuses what Quadlet would take, but what cannot work in a cluster.

use super::additions::{TRANSIENT, secret_variables};
use super::{Kind, Settings};
use crate::{Rules, RulesError, UnitFile, UpdateRules};

type Fit = Result<(), RulesError>;

fn refuse(key: &'static str, item: &str, why: &str) -> Fit {
    Err(RulesError::Key {
        key,
        item: Some(item.to_owned()),
        message: format!("{key}={item} {why}"),
    })
}

pub(crate) fn check_fit(file: &UnitFile, rules: &Rules) -> Fit {
    let Some(kind) = rules.assets.quadlet else {
        return Ok(());
    };
    let settings = Settings { kind, file };
    if let Some(name) = settings.last("ServiceName") {
        let why =
            "is not supported, since the cluster names a unit after its file; rename the file";
        return refuse("ServiceName", name, why);
    }
    let is_file = |it: &&str| it.ends_with(".image") || it.ends_with(".build");
    if let Some(image) = settings.last("Image").filter(is_file) {
        let why = "names a kind of Quadlet file that is not supported; name the image itself";
        return refuse("Image", image, why);
    }
    relative_paths(settings, rules)?;
    if let (Kind::Pod, Some(variable)) = (kind, secret_variables(rules).first()) {
        return refuse(
            "SecretEnvironment",
            variable,
            "reaches no container from a pod; move it to one",
        );
    }
    let is_joined =
        settings.last("Pod").is_some() || settings.networks().any(|it| it.ends_with(".container"));
    if let Some(variable) = secret_variables(rules).first()
        && is_joined
        && !settings.passes("GlobalArgs", &[TRANSIENT])
    {
        let why = format!(
            "keeps this container in Podman's transient store, where it finds no pod or other \
             container; use Secret=, or give them all GlobalArgs={TRANSIENT}"
        );
        return refuse("SecretEnvironment", variable, &why);
    }
    Ok(())
}

/// Whether a container has a file of `Config=` by itself. A mount keeps the file that was there at
/// the start, and variables are read only then, so no reload brings it a new one.
pub(crate) fn pins_a_config_file(file: &UnitFile) -> bool {
    let kind = Kind::Container;
    let settings = Settings { kind, file };
    let is_file = |it: &String| it.strip_prefix("./").is_some_and(|name| !name.is_empty());
    settings
        .sources()
        .iter()
        .map(String::from)
        .any(|it| is_file(&it))
        || !settings.words("EnvironmentFile").is_empty()
}

/// On the machine they lead into the folder of `Config=`, which has nothing else of the directory.
fn relative_paths(settings: Settings, rules: &Rules) -> Fit {
    let mounted = settings
        .sources()
        .into_iter()
        .filter(|it| it.starts_with('.'));
    let read = settings.words("EnvironmentFile").into_iter();
    let read = read.filter(|it| !it.starts_with(['/', '%']));
    let configs = &rules.assets.configs;
    let paths = (mounted.map(|it| ("Volume", it))).chain(read.map(|it| ("EnvironmentFile", it)));
    for (key, path) in paths {
        let name = path.strip_prefix("./").unwrap_or(&path);
        let is_it = |it: &String| matches!(name, "" | ".") || UpdateRules::credential(it) == name;
        if !configs.iter().any(is_it) {
            let why = "is not on the unit's machine; ship a file with Config= in [X-Fleet] and \
                       write ./NAME here, or a folder with Artifact= and write \
                       /var/lib/fleet-artifacts/%n";
            return refuse(key, &path, why);
        }
    }
    Ok(())
}
