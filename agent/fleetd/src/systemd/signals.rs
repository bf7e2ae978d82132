//! Turns the bus's messages into [`Signal`]s, and those into what they mean to the node.

use super::bus::{self, Bus, MANAGER, PROPERTIES, SERVICE, UNIT};
use super::{Result, Signal, Sink, template};
use fleet_generator::helper;
use fleet_model::UnitName;
use fleet_model::readiness::ActiveState;
use fleet_planner::converge::{Event, LEASE_UNIT, Notice};
use futures_util::StreamExt;
use std::collections::HashMap;
use std::time::Duration;
use tokio::sync::{mpsc, oneshot};
use zbus::{Message, MessageStream, ObjectPath, Variant};

type Properties<'a> = HashMap<&'a str, Variant<'a>>;

/// Asks the pump to say when it has passed on everything that has arrived.
pub type Flusher = mpsc::UnboundedSender<oneshot::Sender<()>>;

/// Starts passing signals to `sink`. That ends when the `Flusher` is dropped.
pub async fn listen(bus: &Bus, sink: Sink) -> Result<Flusher> {
    let (flusher, flushes) = mpsc::unbounded_channel();
    // A stream that is not drained stalls every call, so this is a task of its own.
    tokio::spawn(pump(MessageStream::from(&bus.0), flushes, sink));
    let from_systemd = format!("type='signal',sender='{SERVICE}'");
    for rule in [
        format!("{from_systemd},interface='{MANAGER}',member='JobRemoved'"),
        format!("{from_systemd},interface='{MANAGER}',member='JobNew',arg2='shutdown.target'"),
        format!("{from_systemd},interface='{MANAGER}',member='Reloading'"),
        format!("{from_systemd},interface='{PROPERTIES}',arg0='{UNIT}'"),
        format!(
            "type='signal',sender='org.freedesktop.DBus',member='NameOwnerChanged',arg0='{SERVICE}'"
        ),
    ] {
        bus.add_match(&rule).await?;
    }
    Ok(flusher)
}

async fn pump(
    mut messages: MessageStream,
    mut flushes: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    sink: Sink,
) {
    loop {
        tokio::select! {
            biased;
            message = messages.next() => match message {
                Some(Ok(message)) => decode(&message).into_iter().flatten().for_each(|signal| sink(signal)),
                _ if flushes.is_closed() => return,
                _ => return sink(Signal::Lost),
            },
            flush = flushes.recv() => match flush {
                Some(done) => drop(done.send(())),
                None => return,
            },
        }
    }
}

pub fn notices(signal: Signal) -> Vec<Notice> {
    let mut notices = Vec::new();
    if let Signal::Changed { unit, .. } | Signal::JobEnded { unit, .. } = &signal
        && let Some(template) = template::affected_by(unit)
    {
        notices.push(Notice::Unit(template, Event::InstanceChanged));
    }
    // systemd announces a new status text with the same signal as a new state.
    if let Signal::Changed { unit, .. } = &signal
        && let Some(owner) = helper::owner_of(unit.as_str())
    {
        notices.push(Notice::Unit(owner, Event::CheckChanged));
    }
    match signal {
        Signal::Changed { unit, active, .. } if unit.as_str() == LEASE_UNIT => {
            notices.extend(has_tripped(ActiveState::of(&active)).then_some(Notice::FenceTripped));
        }
        Signal::Changed {
            unit,
            active,
            sub,
            job,
        } => notices.extend([
            Notice::Unit(unit.clone(), Event::Entered(ActiveState::of(&active))),
            Notice::Unit(unit, Event::Changed { active, sub, job }),
        ]),
        Signal::AwaitsRestart { unit, ran_for } => {
            notices.push(Notice::Unit(unit, Event::AwaitsRestart { ran_for }));
        }
        Signal::JobEnded { unit, id, result } => {
            notices.push(Notice::Unit(unit, Event::JobEnded { id, result }));
        }
        Signal::Reloaded => notices.push(Notice::Reloaded),
        Signal::MayBeStopping => notices.push(Notice::MayBeStopping),
        Signal::Lost => notices.push(Notice::Lost),
    }
    notices
}

/// Whether the lease unit, in this state, takes the fenced units down.
pub fn has_tripped(state: ActiveState) -> bool {
    matches!(state, ActiveState::Deactivating | ActiveState::Failed)
}

fn decode(message: &Message) -> Option<Vec<Signal>> {
    let (header, body) = (message.header(), message.body());
    // The bus checks the sender of a broadcast against our rules. Any user can address us.
    if header.destination().is_some() {
        return None;
    }
    let signal = match header.member()?.as_str() {
        "JobRemoved" => {
            let (id, _, unit, result): (u32, ObjectPath, &str, String) = body.deserialize().ok()?;
            let unit = unit.parse().ok()?;
            Signal::JobEnded { unit, id, result }
        }
        "PropertiesChanged" => {
            let unit = bus::unit_name(header.path()?.as_str())?.parse().ok()?;
            let (_, changed, _): (&str, Properties, Vec<&str>) = body.deserialize().ok()?;
            return Some(changes(unit, &changed));
        }
        "Reloading" if !body.deserialize::<bool>().ok()? => Signal::Reloaded,
        "JobNew" => Signal::MayBeStopping,
        "NameOwnerChanged" => Signal::Lost,
        _ => return None,
    };
    Some(vec![signal])
}

fn changes(unit: UnitName, changed: &Properties) -> Vec<Signal> {
    let text = |name| match changed.get(name) {
        Some(Variant::Str(text)) => text.to_string(),
        _ => String::new(),
    };
    let time = |name| match changed.get(name) {
        Some(Variant::U64(micros @ 1..)) => Some(Duration::from_micros(*micros)),
        _ => None,
    };
    let job = match changed.get("Job") {
        Some(Variant::Structure(job)) => job.fields().first(),
        _ => None,
    };
    let job = match job {
        Some(Variant::U32(id)) => *id,
        _ => 0,
    };
    let (active, sub) = (text("ActiveState"), text("SubState"));
    // With a short RestartSec=, the next run wipes these out before anyone could ask for them.
    let restart = (sub == "auto-restart").then(|| {
        let run = time("ActiveEnterTimestampMonotonic").zip(time("ActiveExitTimestampMonotonic"));
        Signal::AwaitsRestart {
            unit: unit.clone(),
            ran_for: run.and_then(|(from, to)| to.checked_sub(from)),
        }
    });
    let changed = Signal::Changed {
        unit,
        active,
        sub,
        job,
    };
    [changed].into_iter().chain(restart).collect()
}
