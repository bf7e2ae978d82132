//! Questions about how units depend on each other, whoever they belong to.

use super::bus::{Bus, UNIT, answered, pipeline, unit_path};
use super::inspect::{failed_an_assert, list, timestamp};
use super::{Fault, Result};
use fleet_generator::helper;
use fleet_model::UnitName;
use fleet_model::readiness::ActiveState;
use fleet_planner::converge::{Dependents, JobKind, Seen, deferrer_of};
use std::collections::{BTreeMap, BTreeSet};

/// The dependencies along which systemd passes a stop on.
const STOPS: [&str; 5] = [
    "RequiredBy",
    "RequisiteOf",
    "BoundBy",
    "ConsistsOf",
    "PropagatesStopTo",
];
const AGENT: &str = "fleet.service";

pub async fn dependents(bus: &Bus, names: &[UnitName]) -> Result<Vec<Dependents>> {
    let units = Vec::from_iter(names.iter().filter(|it| !it.is_template()).cloned());
    let graph = Graph::ask(bus, units, &STOPS).await?;
    let all = Vec::from_iter(graph.0.keys().cloned());
    let triggers = all.iter().zip(related(bus, &all, &["TriggeredBy"]).await?);
    let triggered = BTreeSet::from_iter(triggers.filter(|it| !it.1.is_empty()).map(|it| it.0));
    // To ask about a unit that is at rest makes systemd load it, so only dependents are listed.
    let dependents = BTreeSet::from_iter(graph.0.values().flatten().cloned());
    let runs = |it: &Seen| it.is_busy() && !it.is_going_down();
    let running = BTreeSet::from_iter(select(bus, &Vec::from_iter(dependents), runs).await?);
    let answer = |name: &UnitName| {
        let mut all = graph.reach(name);
        // A template exists only to be started by something else.
        let triggered = name.is_template() || all.iter().any(|it| triggered.contains(it));
        all.retain(|other| other != name);
        Dependents {
            running: all
                .iter()
                .filter(|it| running.contains(*it))
                .cloned()
                .collect(),
            triggered,
            all,
        }
    };
    Ok(names.iter().map(answer).collect())
}

/// The unit and its dependents, as far as they have not begun to stop, with the farthest first.
pub async fn still_running(bus: &Bus, name: &UnitName) -> Result<Vec<String>> {
    let all = reach(bus, name, &STOPS).await?;
    let runs = |it: &Seen| it.state.is_running() && it.state != ActiveState::Deactivating;
    let running = select(bus, &all, runs).await?;
    Ok(running.iter().rev().map(UnitName::to_string).collect())
}

/// For the stop of a trigger that systemd would not start again beside this unit.
pub async fn refuse_while_running(bus: &Bus, unit: &UnitName) -> Result<()> {
    let running = select(bus, std::slice::from_ref(unit), |it| it.state.is_running());
    if running.await?.is_empty() {
        return Ok(());
    }
    Err(Fault::Refused {
        name: String::new(),
        message: format!("it would not start again while the machine's own {unit} runs"),
    })
}

/// The units whose starts wait for the update of this one.
pub async fn deferred(bus: &Bus, name: &UnitName) -> Result<Vec<UnitName>> {
    let deferrer = Vec::from_iter(deferrer_of(name).parse());
    let ordered = related(bus, &deferrer, &["Before"]).await?.concat();
    let waits = |it: &Seen| it.job.is_some_and(|job| job.kind == JobKind::Start);
    select(bus, &ordered, waits).await
}

pub async fn turned_away(bus: &Bus, names: &[UnitName]) -> Result<Vec<Vec<UnitName>>> {
    let mut answers = Vec::new();
    // A unit that another requires is in memory. Most are not, and cost no more than that question.
    let kept = has_in_memory(bus, &Vec::from_iter(names)).await?;
    for (name, is_kept) in names.iter().zip(kept) {
        let refused = is_kept && failed_an_assert(bus, &unit_path(name.as_str())).await?;
        answers.push(match refused {
            true => missed_the_boot(bus, name).await?,
            false => Vec::new(),
        });
    }
    Ok(answers)
}

/// Of the units that require this one, those that have not run though an active unit wants them.
async fn missed_the_boot(bus: &Bus, name: &UnitName) -> Result<Vec<UnitName>> {
    let requiring = reach(bus, name, &["RequiredBy", "BoundBy"]).await?;
    let wanting = related(bus, &requiring, &["WantedBy"]).await?;
    let mut missed = Vec::new();
    for (other, wanting) in requiring.into_iter().zip(wanting).skip(1) {
        let ran_at = timestamp(bus, &unit_path(other.as_str()), "InactiveExit").await?;
        // While the boot goes on, its target has only a job.
        let is_wanted = !select(bus, &wanting, Seen::is_busy).await?.is_empty();
        missed.extend((ran_at.is_none() && is_wanted).then_some(other));
    }
    Ok(missed)
}

pub async fn ordered_before_agent(bus: &Bus) -> Result<BTreeSet<UnitName>> {
    match AGENT.parse() {
        Ok(agent) => reach(bus, &agent, &["After"])
            .await
            .map(BTreeSet::from_iter),
        Err(_) => Ok(BTreeSet::new()),
    }
}

async fn select(bus: &Bus, names: &[UnitName], test: fn(&Seen) -> bool) -> Result<Vec<UnitName>> {
    let states = list(bus, &Vec::from_iter(names.iter().map(UnitName::as_str))).await?;
    let chosen = (names.iter().zip(states)).filter(|(_, seen)| seen.as_ref().is_some_and(test));
    Ok(chosen.map(|(name, _)| name.clone()).collect())
}

async fn reach(bus: &Bus, from: &UnitName, properties: &[&str]) -> Result<Vec<UnitName>> {
    let graph = Graph::ask(bus, vec![from.clone()], properties).await?;
    Ok(graph.reach(from))
}

/// For each unit, those that some of its properties name. Each unit is asked once.
struct Graph(BTreeMap<UnitName, Vec<UnitName>>);

impl Graph {
    async fn ask(bus: &Bus, mut new: Vec<UnitName>, properties: &[&str]) -> Result<Self> {
        let mut edges = BTreeMap::new();
        while !new.is_empty() {
            let answers = related(bus, &new, properties).await?;
            let mut named = BTreeSet::from_iter(answers.iter().flatten().cloned());
            edges.extend(new.into_iter().zip(answers));
            named.retain(|name| !edges.contains_key(name));
            new = Vec::from_iter(named);
        }
        Ok(Self(edges))
    }

    /// The unit, and all that it leads to, with the nearest first.
    fn reach(&self, from: &UnitName) -> Vec<UnitName> {
        let (mut all, mut known) = (vec![from], BTreeSet::from([from]));
        let mut visited = 0;
        while let Some(name) = all.get(visited) {
            let next = self.0.get(*name).into_iter().flatten();
            all.extend(next.filter(|it| known.insert(*it)));
            visited += 1;
        }
        all.into_iter().cloned().collect()
    }
}

/// For each unit, those that these properties name.
async fn related(bus: &Bus, names: &[UnitName], properties: &[&str]) -> Result<Vec<Vec<UnitName>>> {
    let ask = async |name: &UnitName| {
        let (path, mut related) = (unit_path(name.as_str()), Vec::<UnitName>::new());
        for property in properties {
            let units: Option<Vec<String>> = answered(bus.get(&path, UNIT, property).await)?;
            related.extend(units.iter().flatten().filter_map(|it| it.parse().ok()));
        }
        // A machine may have thousands of devices, and they depend on nothing.
        // A helper comes and goes with its owner, by itself.
        related.retain(|name| name.kind() != "device" && !helper::is_helper(name.as_str()));
        Ok(related)
    };
    pipeline(names.iter().map(ask)).await.into_iter().collect()
}

/// Whether systemd has each unit in its memory. Any other question would load it.
pub async fn has_in_memory(bus: &Bus, names: &[&UnitName]) -> Result<Vec<bool>> {
    let ask = |name: &&UnitName| {
        let name = name.to_string();
        async move {
            match bus.manager("GetUnit", &name).await {
                Err(refusal) if refusal.is("NoSuchUnit") => Ok(false),
                other => answered(other).map(|_| true),
            }
        }
    };
    pipeline(names.iter().map(ask)).await.into_iter().collect()
}
