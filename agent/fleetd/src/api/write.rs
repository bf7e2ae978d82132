//! The routes that write units.

use super::context::Api;
use super::{asked, change, parts, read, rights, running};
use crate::http::access::Caller;
use crate::http::reply::{self, Response, Result};
use fleet_model::api::{Accepted, Verb};
use fleet_model::{State, Warning};
use fleet_planner::change::{Ask, Edit};
use fleet_protocol::command;
use hyper::StatusCode;

/// Changes that each get a journal entry. A larger batch gets one entry for this many, or
/// journald's rate limit would drop some.
const ENTRY_EACH: usize = 100;
/// Some clients refuse an answer with many headers.
const WARNING_HEADERS: usize = 8;

pub fn put(api: &Api, caller: &Caller, edit: Edit, old_client: bool) -> Result<Response> {
    let mut status = StatusCode::NO_CONTENT;
    let Accepted { receipts, warnings } = store(api, caller, &[edit])?;
    for receipt in receipts {
        if old_client {
            let goal = &receipt.goal;
            api.restarts
                .note_put(&goal.name, receipt.previous, goal.state);
        }
        if receipt.created {
            status = StatusCode::CREATED;
        }
    }
    Ok(without_body(status, &warnings))
}

/// fleet 1.0's answers have no body.
fn without_body(status: StatusCode, warnings: &[Warning]) -> Response {
    let mut response = reply::empty(status);
    for warning in warnings.iter().take(WARNING_HEADERS) {
        reply::warn(&mut response, &warning.to_string());
    }
    response
}

pub fn delete(api: &Api, caller: &Caller, name: &str) -> Result<Response> {
    let edit = Edit {
        name: name.parse().map_err(|_| read::no_such_unit())?,
        ask: Ask::Verb(Verb::Destroy),
        text: None,
    };
    let Accepted { receipts, warnings } = store(api, caller, &[edit])?;
    match receipts.last().and_then(|it| it.previous) {
        Some(_) => Ok(without_body(StatusCode::NO_CONTENT, &warnings)),
        None => Err(read::no_such_unit()),
    }
}

pub fn batch(api: &Api, caller: &Caller, edits: &[Edit]) -> Result<Response> {
    let unreached = parts::unreached(&*api.shared.store, edits)?;
    let running = running::before_stop(&*api.shared.store, edits)?;
    let mut accepted = store(api, caller, edits)?;
    for receipt in accepted.receipts.iter_mut().filter(|it| it.goal.stop) {
        receipt.was_running = running.contains(&receipt.goal.name);
    }
    Warning::gather(&mut accepted.warnings, unreached);
    Ok(reply::json(&accepted))
}

fn store(api: &Api, caller: &Caller, edits: &[Edit]) -> Result<Accepted> {
    let hidden = running::hidden(&*api.shared.store, running::leaving(edits))?;
    let (by, ranges, mut writes) = (caller.name(), || command::change_ranges(edits), false);
    let what = || asked::list(edits.iter().map(describe));
    let note = |_: &_| asked::note(&by, &what(), edits.iter().map(|it| &it.name));
    let stored = change::commit_noted(&*api.shared.store, &ranges, &note, |context, view| {
        rights::edits(caller, view, edits)?;
        let (txn, mut accepted) = command::change_by(context, view, edits, Some(&by))?;
        super::secret_rights::write(&*api.shared.store, caller, view, &txn)?;
        Warning::gather(&mut accepted.warnings, hidden.iter().cloned());
        writes = !txn.ops.is_empty();
        Ok((txn, accepted))
    });
    match &stored {
        Ok(_) if writes => record(caller, edits, ""),
        Err(failure) if failure.is_outcome_unknown() => record(caller, edits, " (outcome unknown)"),
        _ => {}
    }
    stored
}

/// Logs names and hashes, and never a unit's text.
pub fn record(caller: &Caller, edits: &[Edit], note: &str) {
    if edits.len() <= ENTRY_EACH {
        for edit in edits {
            let entry = caller.asked(describe(edit) + note);
            entry.unit(&edit.name).send();
        }
    } else {
        for some in edits.chunks(ENTRY_EACH) {
            let each: Vec<String> = some.iter().map(describe).collect();
            caller.asked(each.join(", ") + note).send();
        }
    }
}

fn describe(Edit { name, ask, text }: &Edit) -> String {
    let verb = match ask {
        Ask::Verb(Verb::Submit) | Ask::Put(None) => "submit",
        Ask::Verb(Verb::Load) | Ask::Put(Some(State::Loaded)) => "load",
        Ask::Verb(Verb::Start) | Ask::Put(Some(State::Launched)) => "start",
        Ask::Verb(Verb::Unload) | Ask::Put(Some(State::Inactive)) => "unload",
        Ask::Verb(Verb::Restart) => "restart",
        Ask::Verb(Verb::Stop) => "stop",
        Ask::Verb(Verb::Destroy) => "destroy",
    };
    match text {
        Some(text) => format!("{verb} {name} with text {}", text.text().hash().short()),
        None => format!("{verb} {name}"),
    }
}
