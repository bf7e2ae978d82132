//! Makes an event of a request.

use fleet_model::asked::Asked;
use fleet_model::why::{Event, EventKind};

/// Whether an earlier leader has told of the request, or its event would be forgotten by now.
pub fn is_told(asked: &Asked, history: &[Event]) -> bool {
    let is_same = |it: &Event| it.asked_at_ms == Some(asked.at_ms) && it.by == asked.by;
    let oldest = history.first().filter(|first| first.id > 1);
    history.iter().any(is_same) || oldest.is_some_and(|it| asked.at_ms < it.time_ms)
}

pub fn event(asked: Asked, time_ms: u64) -> Event {
    let (unit, units) = match <[_; 1]>::try_from(asked.units) {
        Ok([only]) => (Some(only), Vec::new()),
        Err(units) => (None, units),
    };
    Event {
        time_ms,
        kind: EventKind::Asked,
        message: format!("{} asked", asked.by),
        cause: asked.what,
        by: asked.by,
        asked_at_ms: Some(asked.at_ms),
        unit,
        units,
        ..Event::default()
    }
}
