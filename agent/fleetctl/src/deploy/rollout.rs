//! Follows a rollout to its end. The cluster runs it, so leaving changes nothing.

use super::{End, own_job};
use crate::client::Client;
use crate::logs::last_words::{self, LastWords};
use crate::outcome::{self, Verdict};
use crate::own_unit::OwnUnit;
use crate::retry::Outage;
use crate::{jobs, machines, out};
use anyhow::{Result, bail};
use fleet_model::deploy::{Blocked, Copy, Failure, Rollout, Stage};
use fleet_model::{Reason, Serial, logs};
use std::time::Instant;

const LOG_LINES: usize = 20;
const SILENCES_WITHOUT_ENGINE: usize = 1;

pub fn follow(client: &Client, name: &str, asked: Option<Serial>) -> Result<End> {
    let (mut revision, mut outage, mut shown) = (None, Outage::default(), None::<Rollout>);
    let (mut silences, mut updated) = (0, Vec::new());
    loop {
        let state = match client.rollout(name, revision) {
            Ok(state) => state,
            Err(error) if error.is_store_full() => {
                outcome::judge(Verdict::NeedsHelp);
                bail!("the rollout of {name} is stored, but cannot go on: {error}")
            }
            Err(error) => match outage.pause(Instant::now()).filter(|_| error.may_pass()) {
                Some(pause) => {
                    std::thread::sleep(pause);
                    continue;
                }
                None => bail!(
                    "lost sight of the rollout: {error}. It goes on; run the command again to follow it"
                ),
            },
        };
        // A change of leader takes a moment, so only whole long polls without one count.
        silences = if state.engine {
            0
        } else {
            silences + usize::from(revision == Some(state.revision))
        };
        if silences > SILENCES_WITHOUT_ENGINE {
            outcome::judge(Verdict::NeedsHelp);
            bail!(
                "the rollout of {name} is stored, but {}; it goes on when one does",
                Reason::NoEngine
            );
        }
        revision = Some(state.revision);
        outage = Outage::default();
        let now = state.rollout;
        if Some(now.asked) != asked {
            outcome::judge(Verdict::Overtaken);
            bail!(
                "a later apply or rollback of {name} has taken the rollout over; see `fleetctl events`"
            );
        }
        if let Some(failure) = now
            .failure
            .as_ref()
            .filter(|_| shown.as_ref().is_none_or(|shown| shown.failure.is_none()))
        {
            explain(client, failure);
        }
        let known = |copy: &&Copy| {
            shown
                .as_ref()
                .is_some_and(|shown| shown.stage == now.stage && shown.current.contains(copy))
        };
        let verb = match &now.failure {
            Some(_) => "Restoring",
            None if now.restart => "Restarting",
            None => "Updating",
        };
        for copy in now
            .current
            .iter()
            .filter(|copy| now.stage != Stage::Failed && !known(copy))
        {
            // Going back also checks the copies that were never changed.
            let blamed = now
                .failure
                .as_ref()
                .map(|failure| failure.copy.unit == copy.unit && was_tried(&failure.reason));
            match blamed {
                None => updated.push(copy.clone()),
                Some(false) if !updated.contains(copy) => continue,
                Some(_) => {}
            }
            out::line(format_args!(
                "{verb} {} ({} of {} done)",
                label(copy),
                now.done,
                now.total
            ));
        }
        say_jobs(&now, shown.as_ref());
        for copy in &now.fetching {
            if shown.as_ref().is_none_or(|it| !it.fetching.contains(copy)) {
                out::line(format_args!("Fetching the new code for {}", label(copy)));
            }
        }
        if let Some(unit) = &now.awaiting_unit
            && shown
                .as_ref()
                .is_none_or(|it| it.awaiting_unit != now.awaiting_unit)
        {
            out::line(format_args!("Waiting for {unit}, by StartAfter="));
        }
        if let Some(machine) = now.stalled_by() {
            let id = machine.short();
            outcome::judge(Verdict::NeedsHelp);
            bail!(
                "the rollout waits for machine {id}, which is on hold; it goes on after `fleetctl accept-store {id}`"
            );
        }
        if let Some(Blocked { copy, reason, .. }) = &now.blocked {
            let task = match now.failure {
                Some(_) => "Going back",
                None if now.restart => "The restart",
                None => "The rollout",
            };
            out::note(format_args!("{task} waits for {}: {reason}", label(copy)));
            out::note("  It goes on by itself once the cause is gone.");
            out::note(format_args!("  What to do: {}", reason.advice(&copy.unit)));
            outcome::judge(Verdict::NeedsHelp);
            return Ok(End::Failed);
        }
        if !now.paused.is_empty() {
            say_paused(&now);
            outcome::judge(Verdict::Paused);
            return Ok(End::Paused);
        }
        if OwnUnit::get().is_some_and(|own| own_job::holds_up(own, &now)) {
            (now.current.iter()).for_each(|copy| jobs::say_left_for_later(&label(copy)));
            outcome::judge(Verdict::Deferred);
            return Ok(now.failure.map_or(End::Early, |_| End::Failed));
        }
        match now.stage {
            Stage::Done if now.restart => {
                out::line(format_args!("Restarted {} of {}", now.done, now.total))
            }
            Stage::Done => out::line(format_args!(
                "Rolled out: {} of {} updated",
                now.done, now.total
            )),
            Stage::RolledBack => {
                outcome::judge(Verdict::RolledBack);
                out::note("The rollout failed, and the units are back on their earlier version")
            }
            Stage::Other(stage) => bail!(
                "the rollout of {name} is in a stage that this fleetctl does not know, {stage}; \
                 upgrade fleetctl to follow it"
            ),
            _ => {
                shown = Some(now);
                continue;
            }
        }
        return Ok(End::of(now.stage == Stage::Done));
    }
}

fn say_paused(rollout: &Rollout) {
    let (done, total) = (rollout.done, rollout.total);
    out::line(format_args!(
        "Paused at the canaries: {done} of {total} updated"
    ));
    for name in &rollout.paused {
        out::line(format_args!(
            "  Go on with `fleetctl promote {name}`, or back with `fleetctl rollback {name}`"
        ));
    }
}

fn say_jobs(now: &Rollout, shown: Option<&Rollout>) {
    for copy in &now.awaiting_job {
        if shown.is_none_or(|shown| !shown.awaiting_job.contains(copy)) {
            jobs::say_waiting(&label(copy));
        }
    }
    for copy in &now.cut {
        if shown.is_none_or(|shown| !shown.cut.contains(copy)) {
            jobs::say_cut(&label(copy));
        }
    }
}

/// A version that no machine takes has replaced nothing, and the journal is the old one's.
fn was_tried(reason: &Reason) -> bool {
    !matches!(
        reason,
        Reason::NoEligibleMachine { .. } | Reason::AssetFailed { .. }
    )
}

fn label(copy: &Copy) -> String {
    match &copy.machine {
        Some(machine) => format!("{} on {}", copy.unit, machines::id_label(machine, false)),
        None => copy.unit.to_string(),
    }
}

/// Says why a version failed, with the unit's last log lines.
pub fn explain(client: &Client, failure: &Failure) {
    let Failure {
        copy,
        reason,
        at_ms,
        ..
    } = failure;
    outcome::judge(Verdict::Failed);
    outcome::with(|it| it.failure = Some(failure.clone()));
    out::note(format_args!(
        "The new version failed: {}: {reason}",
        label(copy)
    ));
    let Some(machine) = copy.machine.clone().filter(|_| was_tried(reason)) else {
        return;
    };
    let request = logs::Request {
        until_ms: Some(*at_ms),
        ..last_words::request(&copy.unit, &machine, LOG_LINES)
    };
    match client.logs(&request) {
        Ok(logs) => {
            let words = LastWords::about(Some(reason), &logs.lines, LOG_LINES);
            words.indented().for_each(out::note);
            let last = last_words::tail(&logs.lines, LOG_LINES).iter();
            outcome::with(|it| it.log = last.map(ToString::to_string).collect());
        }
        Err(error) => out::warn(format_args!("cannot fetch its journal: {error}")),
    }
}
