//! From files to units: templates to their instances, and triggers to their services.

use super::Ask;
use fleet_model::{Content, Peer, Rules, State, Unit, UnitName, UnitText, Wiring};
use std::collections::{BTreeMap, BTreeSet};

/// Holds the `[X-Fleet]` lines that keep a timer, socket or path unit with its service.
pub const TRIGGER_DROP_IN: &str = "zz-fleet-trigger.conf";

type Units = BTreeMap<UnitName, Unit>;
/// `None` destroys the unit.
type Wants = BTreeMap<UnitName, Option<Want>>;

pub(super) struct Want {
    pub content: Content,
    /// `None` keeps the unit's state.
    pub state: Option<State>,
    /// `None` keeps the unit's owner.
    pub owner: Option<String>,
    pub count: Option<u32>,
    pub derived: bool,
    pub triggered: bool,
}

impl Want {
    fn as_stored(unit: &Unit) -> Self {
        Self {
            content: unit.content(),
            state: None,
            owner: None,
            count: unit.book.count,
            derived: unit.book.derived,
            triggered: unit.book.triggered,
        }
    }
}

pub(super) fn wants(stored: &Units, ask: &Ask) -> Result<Wants, String> {
    match ask {
        Ask::Apply {
            owner,
            sources,
            prune,
        } => apply(stored, owner, sources, *prune),
        Ask::Scale { template, count } => scale(stored, template, *count),
        Ask::Rollback { unit, content } => Ok(rollback(stored, unit, content)),
    }
}

fn apply(
    stored: &Units,
    owner: &str,
    sources: &BTreeMap<UnitName, Content>,
    prune: bool,
) -> Result<Wants, String> {
    let counts = counts(sources);
    let mut wants = Wants::new();
    for (template, content) in sources.iter().filter(|(name, _)| name.is_template()) {
        follow_template(&mut wants, stored, template, content);
        if let Some(count) = counts.get(template) {
            number(&mut wants, stored, template, content, *count, Some(owner))?;
        }
    }
    for (name, content) in sources {
        let state = if name.is_template() {
            State::Inactive
        } else {
            State::Launched
        };
        let (content, count) = (content.clone(), counts.get(name).copied());
        let want = Want {
            content,
            state: Some(state),
            owner: Some(owner.to_owned()),
            count,
            derived: false,
            triggered: false,
        };
        wants.insert(name.clone(), Some(want));
    }
    for (name, unit) in stored {
        let claimed = wants
            .get(name)
            .is_some_and(|want| want.as_ref().is_none_or(|want| want.owner.is_some()));
        match unit.book.owner.as_deref() {
            Some(other) if other != owner && claimed => {
                return Err(format!(
                    "{name} belongs to the directory {other:?}; apply it under that name, or \
                     destroy the unit first"
                ));
            }
            Some(own) if own == owner && prune && !claimed => {
                drop(wants.insert(name.clone(), None))
            }
            _ => {}
        }
    }
    for (name, unit) in stored {
        if let Some(Some(want)) = wants.get_mut(name)
            && unit.book.triggered
            && unit.desired == State::Loaded
        {
            (want.state, want.triggered) = (None, true);
        }
    }
    tie_triggers(&mut wants)?;
    Ok(wants)
}

fn scale(stored: &Units, template: &UnitName, count: u32) -> Result<Wants, String> {
    let mut wants = Wants::new();
    for member in family(stored, template) {
        let Some(unit) = stored.get(&member) else {
            continue;
        };
        number(
            &mut wants,
            stored,
            &member,
            &unit.content(),
            count,
            unit.book.owner.as_deref(),
        )?;
        wants.insert(
            member,
            Some(Want {
                count: Some(count),
                ..Want::as_stored(unit)
            }),
        );
    }
    tie_triggers(&mut wants)?;
    // An instance that stays is left as it is.
    for (name, want) in wants
        .iter_mut()
        .filter(|(name, want)| want.is_some() && !name.is_template())
    {
        if let Some(unit) = stored.get(name) {
            *want = Some(Want::as_stored(unit));
        }
    }
    Ok(wants)
}

fn rollback(stored: &Units, name: &UnitName, content: &Content) -> Wants {
    let mut wants = Wants::new();
    if name.is_template() {
        follow_template(&mut wants, stored, name, content);
    }
    let want = stored.get(name).map(|unit| Want {
        content: content.clone(),
        ..Want::as_stored(unit)
    });
    wants.insert(name.clone(), want);
    wants
}

fn instances<'a>(
    stored: &'a Units,
    template: &'a UnitName,
) -> impl Iterator<Item = (&'a UnitName, &'a Unit)> {
    stored
        .iter()
        .filter(move |(name, _)| name.template().as_ref() == Some(template))
}

/// Gives the template's content to its instances, also those that were started by hand. One that
/// a directory has a file for keeps that.
fn follow_template(wants: &mut Wants, stored: &Units, template: &UnitName, content: &Content) {
    for (name, unit) in instances(stored, template)
        .filter(|(_, unit)| unit.book.derived || unit.book.owner.is_none())
    {
        let content = instance_of(content, name, Some(unit));
        wants.insert(
            name.clone(),
            Some(Want {
                content,
                derived: true,
                ..Want::as_stored(unit)
            }),
        );
    }
}

/// Keeps instances 1 to `count`, and destroys those that an earlier count had besides.
fn number(
    wants: &mut Wants,
    stored: &Units,
    template: &UnitName,
    content: &Content,
    count: u32,
    owner: Option<&str>,
) -> Result<(), String> {
    let before = stored
        .get(template)
        .and_then(|unit| unit.book.count)
        .unwrap_or(0);
    for number in 1..=count.max(before) {
        let name = template
            .with_instance(&number.to_string())
            .map_err(|error| format!("{template}: {error}"))?;
        if number <= count {
            let (content, owner) = (instance_of(content, &name, None), owner.map(str::to_owned));
            wants.insert(
                name,
                Some(Want {
                    content,
                    state: Some(State::Launched),
                    owner,
                    count: None,
                    derived: true,
                    triggered: false,
                }),
            );
        } else if stored.contains_key(&name) {
            wants.insert(name, None);
        }
    }
    Ok(())
}

/// An instance's content. It keeps the tie to its trigger that `old` has.
pub(super) fn instance_of(template: &Content, name: &UnitName, old: Option<&Unit>) -> Content {
    let mut extras = template
        .extras
        .for_instance(name.instance().unwrap_or_default());
    let tie = old.and_then(|old| old.extras.drop_ins.get_key_value(TRIGGER_DROP_IN));
    extras
        .drop_ins
        .extend(tie.map(|(file, text)| (file.clone(), text.clone())));
    Content {
        text: template.text.clone(),
        extras,
    }
}

/// `(leader, follower)`: each instance of the follower belongs to the leader's of that number,
/// as its sidekick or as the service that it triggers.
fn followings(templates: impl Iterator<Item = (UnitName, Content)>) -> Vec<(UnitName, UnitName)> {
    let mut pairs = Vec::new();
    for (template, content) in templates.filter(|(name, _)| name.is_template()) {
        // No fixed peer has this instance, so a peer that has it got it from `%i`.
        let Ok(sample) = template.with_instance("0:") else {
            continue;
        };
        let file = content.file();
        let partner = |other: &UnitName| {
            other
                .template()
                .filter(|_| other.instance() == sample.instance())
        };
        for peer in Rules::of(&sample, &file).peers {
            if let Peer::Unit(peer) = peer {
                pairs.extend(partner(&peer).map(|leader| (leader, template.clone())));
            }
        }
        let service = Wiring::of(&sample, &file).triggers;
        pairs.extend(
            service
                .as_ref()
                .and_then(partner)
                .map(|service| (template.clone(), service)),
        );
    }
    pairs
}

/// The template, and those whose instances come and go with its own.
pub fn family(stored: &Units, template: &UnitName) -> BTreeSet<UnitName> {
    let templates = stored.iter().filter(|(name, _)| name.is_template());
    let pairs = followings(templates.map(|(name, unit)| (name.clone(), unit.content())));
    let mut family = BTreeSet::from([template.clone()]);
    while let Some((_, follower)) = pairs
        .iter()
        .find(|(leader, follower)| family.contains(leader) && !family.contains(follower))
    {
        family.insert(follower.clone());
    }
    family
}

/// Each template's `Instances=`, or else that of the template that it follows.
fn counts(sources: &BTreeMap<UnitName, Content>) -> BTreeMap<UnitName, u32> {
    let templates = sources.iter().filter(|(name, _)| name.is_template());
    let stated = |(name, content): (&UnitName, &Content)| {
        Some((
            name.clone(),
            Rules::of(name, &content.file()).update.instances?,
        ))
    };
    let mut counts: BTreeMap<UnitName, u32> = templates.clone().filter_map(stated).collect();
    let pairs = followings(templates.map(|(name, content)| (name.clone(), content.clone())));
    let inherited = |counts: &BTreeMap<UnitName, u32>| {
        let mut open = pairs
            .iter()
            .filter(|(_, follower)| !counts.contains_key(follower));
        open.find_map(|(leader, follower)| Some((follower.clone(), *counts.get(leader)?)))
    };
    while let Some((follower, count)) = inherited(&counts) {
        counts.insert(follower, count);
    }
    counts
}

/// A trigger is started and its service only loaded, and the two share their machines.
fn tie_triggers(wants: &mut Wants) -> Result<(), String> {
    let triggers = wants
        .iter()
        .filter(|(name, _)| matches!(name.kind(), "timer" | "socket" | "path"));
    let pairs: Vec<(UnitName, UnitName)> = triggers
        .filter_map(|(name, want)| {
            Some((
                name.clone(),
                Wiring::of(name, &want.as_ref()?.content.file()).triggers?,
            ))
        })
        .collect();
    for (trigger, service) in pairs {
        let rules = |name: &UnitName| {
            let mut content = wants.get(name)?.as_ref()?.content.clone();
            content.extras.drop_ins.remove(TRIGGER_DROP_IN);
            Some(Rules::of(name, &content.file()))
        };
        let (Some(of_trigger), Some(of_service)) = (rules(&trigger), rules(&service)) else {
            continue;
        };
        let names =
            |rules: &Rules, other: &UnitName| rules.peers.contains(&Peer::Unit(other.clone()));
        let tie = match (of_trigger.global, of_service.global) {
            _ if names(&of_trigger, &service) || names(&of_service, &trigger) => None,
            (true, false) if of_service.machine_id.is_some() || !of_service.peers.is_empty() => {
                return Err(format!(
                    "{trigger} is global, so {service} must be able to go to every machine; remove \
                     its MachineID= or MachineOf="
                ));
            }
            (true, false) => Some((&service, "Global=true".to_owned())),
            (false, _) => Some((&trigger, format!("MachineOf={service}"))),
            (true, true) => None,
        };
        if let Some((name, line)) = tie
            && let Some(Some(want)) = wants.get_mut(name)
        {
            let text = UnitText::stored(format!("[X-Fleet]\n{line}\n"));
            want.content
                .extras
                .drop_ins
                .insert(TRIGGER_DROP_IN.to_owned(), text);
        }
        if let Some(Some(want)) = wants.get_mut(&service) {
            want.state = want.state.map(|_| State::Loaded);
            want.triggered |= trigger.kind() != "socket";
        }
    }
    Ok(())
}
