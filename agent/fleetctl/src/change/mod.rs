//! The commands that change units. Each makes one lookup, sends one batch, and waits on one
//! stream.

mod decide;
mod jobs;
mod local;
mod progress;
mod report;
mod wait;

pub use progress::Progress;
pub use report::place;

use crate::args::{Block, Create, Lower};
use crate::client::{Client, Units};
use crate::units::{self, Argument};
use crate::{out, outcome, ssh};
use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_model::api::{Change, Receipt, Verb};
use fleet_model::{State, UnitName};
use std::collections::BTreeSet;
use std::{path::Path, process::ExitCode, time::Duration};

/// One of `--block-attempts`.
const ATTEMPT: Duration = Duration::from_secs(2);

/// `submit`, `load`, `start` and `restart`.
pub fn raise(client: &Client, verb: Verb, create: &Create, block: Block) -> Result<ExitCode> {
    if create.units.is_empty() {
        out::note("No units given");
        return Ok(ExitCode::SUCCESS);
    }
    if create.sign {
        out::warn("--sign has no effect: units are not signed");
    }
    let decision = prepare(client, verb, create).context("Error creating units")?;
    decision.warnings.iter().for_each(out::note);
    decision.lines.iter().for_each(out::line);
    let failed = match verb {
        Verb::Submit => "Error creating units".into(),
        _ => format!("Error {}ing units", report::word(verb)),
    };
    let mut receipts = send(client, decision.changes).context(failed.clone())?;
    for receipt in receipts.iter().filter(|receipt| receipt.created) {
        out::line(format_args!("Unit {} inactive", receipt.goal.name));
    }
    decision.afterword.iter().for_each(out::note);
    for template in &decision.templates {
        out::note(format_args!(
            "{failed}: cannot activate template \"{template}\"; it is submitted and stays \
             inactive. Name an instance, as in `fleetctl {} {}@1.{}`",
            report::word(verb),
            template.prefix(),
            template.kind()
        ));
    }
    receipts.retain(|receipt| verb != Verb::Submit && !receipt.goal.name.is_template());
    follow(client, verb, &receipts, block).context("Error waiting for unit states, exit status")?;
    Ok(out::exit_code(decision.templates.is_empty()))
}

fn prepare(client: &Client, verb: Verb, create: &Create) -> Result<decide::Decision> {
    let parse = |typed: &String| {
        Argument::parse(typed).or_else(|error| refuse_directory(typed).and(Err(error)))
    };
    let arguments = create.units.iter().map(parse);
    let arguments = arguments.collect::<Result<Vec<_>>>()?;
    let cluster = lookup(
        client,
        arguments.iter().flat_map(Argument::sources).collect(),
    )?;
    let settle = |argument: Argument| argument.settle(&cluster, Path::is_file);
    let arguments: Vec<_> = arguments.into_iter().map(settle).collect();
    for (typed, argument) in create.units.iter().zip(&arguments) {
        let exists = |name| cluster.contains_key(&name) || argument.path_of(&name).is_file();
        if !argument.sources().any(exists) {
            refuse_directory(typed)?;
        }
    }
    let (arguments, cluster) = follow_aliases(client, arguments, cluster)?;
    let reader = local::Reader::default();
    let read = |path: &Path| reader.read(path);
    let mut decision = decide::decide(verb, create.replace, &arguments, &cluster, &read)?;
    decision.warnings.extend(reader.warnings());
    // A unit that keeps the cluster's text also keeps the drop-ins that it was applied with.
    let with_text = decision.changes.iter().filter(|it| it.options.is_some());
    let with_text: BTreeSet<_> = with_text.map(|change| &change.name).collect();
    let sent = arguments.iter().filter(|it| with_text.contains(&it.name));
    let ignored: BTreeSet<_> = sent.flat_map(local::drop_in_directories).collect();
    decision.warnings.extend(ignored.iter().map(|path| {
        format!(
            "WARNING: The drop-ins in {} are ignored; only `fleetctl apply DIRECTORY` reads them.",
            path.display()
        )
    }));
    Ok(decision)
}

/// Puts in each alias's place the unit that it stands for, and adds what the cluster has of that.
fn follow_aliases(
    client: &Client,
    mut arguments: Vec<Argument>,
    mut cluster: Units,
) -> Result<(Vec<Argument>, Units)> {
    let mut more = Vec::new();
    for argument in &mut arguments {
        if let Some(own) = local::aliased(argument, &cluster) {
            out::note(format_args!("{} is an alias of {own}", argument.name));
            argument.name = own;
            more.extend(argument.sources());
        }
    }
    if !more.is_empty() {
        cluster.extend(lookup(client, more)?);
    }
    Ok((arguments, cluster))
}

fn refuse_directory(typed: &str) -> Result<()> {
    ensure!(
        !Path::new(typed).is_dir(),
        "{typed} is a directory; run its units with `fleetctl apply {}`",
        ssh::shell_line([typed])
    );
    Ok(())
}

/// `stop`, `unload` and `destroy`.
pub fn lower(client: &Client, verb: Verb, lower: &Lower) -> Result<ExitCode> {
    if lower.units.is_empty() {
        out::note("No units given");
        return Ok(ExitCode::SUCCESS);
    }
    // No unit can have an invalid name, and these commands pass over unknown units.
    let parse = |typed: &String| {
        Argument::parse(typed)
            .map_err(|error| out::warn(format_args!("{error:#}")))
            .ok()
    };
    let arguments: Vec<_> = lower.units.iter().filter_map(parse).collect();
    let (doing, done) = match verb {
        Verb::Stop => ("stopping", Some("stopped")),
        Verb::Unload => ("unloading", Some("unloaded")),
        _ => ("destroying", None),
    };
    let failed = || format!("Error {doing} units");
    let cluster = lookup(
        client,
        arguments.iter().flat_map(Argument::readings).collect(),
    )
    .with_context(failed)?;
    let settle = |argument: Argument| argument.settle(&cluster, Path::is_symlink);
    let arguments = Vec::from_iter(arguments.into_iter().map(settle));
    let (arguments, cluster) = match verb {
        Verb::Destroy => (arguments, cluster),
        _ => follow_aliases(client, arguments, cluster).with_context(failed)?,
    };
    // Whoever destroys an alias may mean a second copy that has gone already.
    for argument in arguments.iter().filter(|_| verb == Verb::Destroy) {
        if let Some(own) = local::aliased(argument, &cluster) {
            let alias = &argument.name;
            out::warn(format_args!(
                "{alias} is an alias of {own}; to destroy that, name it"
            ));
        }
    }
    let mut seen = BTreeSet::new();
    let names = arguments.into_iter().map(|argument| argument.name);
    let changes = names.filter(|name| seen.insert(name.clone()));
    let changes = changes
        .map(|name| Change {
            name,
            verb,
            options: None,
        })
        .collect();
    let receipts = send(client, changes).with_context(failed)?;

    let refused = if verb == Verb::Stop {
        never_loaded(&cluster)
    } else {
        Vec::new()
    };
    for name in &refused {
        out::note(format_args!("Unable to stop unit {name} in state inactive"));
    }
    let changed = receipts
        .iter()
        .filter(|receipt| !receipt.global && report::is_news(verb, receipt));
    let changed = report::list(changed.map(|receipt| &receipt.goal.name));
    follow(client, verb, &receipts, lower.block).with_context(|| match done {
        Some(_) => format!("Failed to {} units {changed}. err", report::word(verb)),
        None => failed(),
    })?;
    if receipts.iter().all(|receipt| receipt.previous.is_none()) {
        out::note("Units not found in registry");
    } else if let Some(done) = done.filter(|_| refused.is_empty()) {
        out::note(format_args!("Successfully {done} units {changed}."));
    }
    Ok(out::exit_code(refused.is_empty()))
}

/// The units that `stop` fails on, as it did in fleet 1.0: neither wanted nor on any machine.
fn never_loaded(cluster: &Units) -> Vec<&UnitName> {
    let idle = cluster.values().filter(|unit| {
        unit.desired_state == State::Inactive
            && unit.current_state.unwrap_or_default() == State::Inactive
            && !units::is_global(unit)
    });
    idle.map(|unit| &unit.name).collect()
}

fn lookup(client: &Client, names: Vec<UnitName>) -> Result<Units> {
    let cluster = client.lookup(names)?;
    if let Some(why) = client.stale() {
        bail!("{why}; nothing was changed");
    }
    Ok(cluster)
}

fn send(client: &Client, changes: Vec<Change>) -> Result<Vec<Receipt>> {
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    client.batch(changes).map_err(|error| {
        if error.outcome_is_unknown() {
            anyhow!("{error}. The change is stored in full or not at all: `fleetctl list-unit-files` shows which")
        } else {
            error.into()
        }
    })
}

/// For changes that another command has made.
pub fn wait_for(client: &Client, verb: Verb, receipts: &[Receipt]) -> Result<()> {
    wait::wait(client, verb, receipts, None)
}

pub fn follow(client: &Client, verb: Verb, receipts: &[Receipt], block: Block) -> Result<()> {
    let lines = receipts
        .iter()
        .filter_map(|receipt| report::accepted(verb, receipt, block.no_block));
    lines.for_each(out::line);
    if block.no_block {
        outcome::judge(outcome::Verdict::Stored);
        return Ok(());
    }
    outcome::begin_wait("The change is stored and stays in force; follow it with `fleetctl wait`");
    let attempts = u32::try_from(block.block_attempts)
        .ok()
        .filter(|attempts| *attempts > 0);
    wait::wait(
        client,
        verb,
        receipts,
        attempts.map(|attempts| ATTEMPT * attempts),
    )
}
