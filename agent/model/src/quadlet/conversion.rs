//! What a machine gives Podman for one version of a container or a pod.

use super::{Kind, Settings, additions, references};
use crate::rules::SECTION;
use crate::{Extras, Rules, UnitFile, UnitName, part_of_name};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// The options of `podman run` that `podman pull` needs too, and whether each takes a next word.
const OF_PULL: [(&str, bool); 9] = [
    ("--arch", true),
    ("--authfile", true),
    ("--cert-dir", true),
    ("--creds", true),
    ("--decryption-key", true),
    ("--os", true),
    ("--platform", true),
    ("--tls-verify", false),
    ("--variant", true),
];

/// It has nothing that can change within a version, and is the same for a template's instances.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Conversion {
    /// The unit's own file, among the `files`.
    pub own: String,
    /// With their drop-ins merged, which Podman 4 does not read.
    pub files: BTreeMap<String, String>,
    pub pull: Option<Pull>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pull {
    pub image: String,
    /// The value of `Pull=`, or empty.
    pub policy: String,
    /// Before and after the word `pull`.
    pub global_args: Vec<String>,
    pub args: Vec<String>,
    /// Of the service, which may name a proxy or a file of passwords. Each is `KEY=VALUE`.
    pub environment: Vec<String>,
}

impl Conversion {
    /// `None` for an ordinary unit.
    pub fn of(name: &UnitName, file: &UnitFile, rules: &Rules, extras: &Extras) -> Option<Self> {
        let kind = rules.assets.quadlet?;
        let settings = Settings { kind, file };
        let mut files = BTreeMap::new();
        for other in references(kind, file) {
            let (Some(text), Some((stem, kind))) =
                (extras.quadlets.get(&other), Kind::split(&other))
            else {
                continue;
            };
            let mut text = merged(kind, &text.file());
            if !kind.is_unit() {
                text.insert_str(0, additions::for_shared_unit());
            }
            if kind == Kind::Volume && additions::is_transient(settings, rules) {
                text += &additions::for_transient_volume(stem);
            }
            files.insert(other, text);
        }
        let template = name.template().unwrap_or_else(|| name.clone());
        let stem = template.stem().strip_suffix(kind.ending())?;
        let own = format!("{stem}.{}", kind.suffix());
        let text = merged(kind, file) + &additions::for_unit(settings, rules);
        files.insert(own.clone(), text);
        let pull = Pull::of(name, settings);
        Some(Self { own, files, pull })
    }
}

/// Without the sections that the agent reads itself.
fn merged(kind: Kind, file: &UnitFile) -> String {
    let mut sections = Vec::from_iter(file.options().iter().map(|it| it.section.as_str()));
    sections.dedup();
    let mut text = format!("[{}]\n", kind.section());
    for section in sections
        .into_iter()
        .filter(|it| ![SECTION, "Install"].contains(it))
    {
        text += &format!("[{section}]\n");
        text.extend(
            file.section(section)
                .map(|(key, value)| format!("{key}={value}\n")),
        );
    }
    text
}

impl Pull {
    /// `None` also if only systemd can tell the image, or how to log in. Podman then pulls it at the start.
    fn of(name: &UnitName, settings: Settings) -> Option<Self> {
        let all = |words: Vec<String>| -> Option<Vec<String>> {
            words.iter().map(|it| expand(it, name)).collect()
        };
        let modules = settings.lines("ContainersConfModule").into_iter();
        let mut global_args = Vec::from_iter(modules.map(|it| format!("--module={it}")));
        global_args.extend(settings.words("GlobalArgs"));
        let (mut args, mut words) = (Vec::new(), settings.words("PodmanArgs").into_iter());
        while let Some(word) = words.next() {
            let option = word.split('=').next().unwrap_or_default();
            if let Some((_, takes_word)) = OF_PULL.iter().find(|(it, _)| *it == option) {
                let value = (*takes_word && word == option).then(|| words.next());
                args.extend([Some(word), value.flatten()].into_iter().flatten());
            }
        }
        let environment = settings.file.values("Service", "Environment");
        let environment = Vec::from_iter(environment.flat_map(crate::mounts::words));
        let mut passwords = (environment.iter()).filter(|it| it.starts_with("REGISTRY_AUTH_FILE="));
        passwords.try_for_each(|it| expand(it, name).map(drop))?;
        Some(Self {
            image: expand(settings.last("Image")?, name)?,
            policy: settings.last("Pull").unwrap_or_default().to_lowercase(),
            global_args: all(global_args)?,
            args: all(args)?,
            environment: environment
                .iter()
                .filter_map(|it| expand(it, name))
                .collect(),
        })
    }
}

/// `None` if it has a variable, or a specifier that does not follow from the name.
fn expand(word: &str, name: &UnitName) -> Option<String> {
    let (mut expanded, mut chars) = (String::new(), word.chars());
    while let Some(c) = chars.next() {
        match c {
            '$' => return None,
            '%' => match chars.next()? {
                '%' => expanded.push('%'),
                specifier => expanded += part_of_name(name, specifier)?,
            },
            c => expanded.push(c),
        }
    }
    Some(expanded)
}

impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pull {
            Some(pull) => write!(f, "{} with the image {}", self.own, pull.image),
            None => f.write_str(&self.own),
        }
    }
}
