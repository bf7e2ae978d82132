//! The routes that write units.

use super::change::{self, Ask, Edit};
use super::context::Api;
use super::view::View;
use super::{groups, read};
use crate::http::access::Caller;
use crate::http::reply::{self, Failure, Response, Result};
use fleet_model::State;
use fleet_model::api::{Accepted, Receipt, Verb};
use hyper::StatusCode;

/// Changes that each get a journal entry. A larger batch gets one entry for this many, or
/// journald's rate limit would drop some.
const ENTRY_EACH: usize = 100;

pub fn put(api: &Api, caller: &Caller, edit: Edit, old_client: bool) -> Result<Response> {
    let mut status = StatusCode::NO_CONTENT;
    for receipt in store(api, caller, &[edit])? {
        if old_client {
            let goal = &receipt.goal;
            api.restarts
                .note_put(&goal.name, receipt.previous, goal.state);
        }
        if receipt.created {
            status = StatusCode::CREATED;
        }
    }
    Ok(reply::empty(status))
}

pub fn delete(api: &Api, caller: &Caller, name: &str) -> Result<Response> {
    let edit = Edit {
        name: name.parse().map_err(|_| read::no_such_unit())?,
        ask: Ask::Verb(Verb::Destroy),
        text: None,
    };
    match store(api, caller, &[edit])?.pop().and_then(|r| r.previous) {
        Some(_) => Ok(reply::empty(StatusCode::NO_CONTENT)),
        None => Err(read::no_such_unit()),
    }
}

pub fn batch(api: &Api, caller: &Caller, edits: &[Edit]) -> Result<Response> {
    let receipts = store(api, caller, edits)?;
    Ok(reply::json(&Accepted { receipts }))
}

fn store(api: &Api, caller: &Caller, edits: &[Edit]) -> Result<Vec<Receipt>> {
    let store = &*api.shared.store;
    let mut writes = false;
    let stored = crate::batch::write(store, change::ranges(edits), |listing| {
        let view = View::from(listing);
        let decision = change::decide(&view, edits)?;
        groups::check(store, &decision.units)?;
        let txn = change::transaction(&view, decision.units);
        writes = !txn.ops.is_empty();
        Ok::<_, Failure>((txn, decision.receipts))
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
        Some(text) => format!("{verb} {name} with text {}", text.text.hash().short()),
        None => format!("{verb} {name}"),
    }
}
