//! The releases of a directory, and what `fleetctl wait` waits for.

use super::context::Api;
use super::{change, rights};
use crate::http::access::Caller;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::encode;
use fleet_model::release::{Conclude, Subject};
use fleet_protocol::command;
use hyper::StatusCode;

/// Bytes in a failure that a client reports. Ten of them share one record.
const FAILURE: usize = 32 * 1024;

pub fn list(api: &Api, name: &str) -> Result<Response> {
    let store = &*api.shared.store;
    let listing = change::prepare(store, |context| command::releases(context, name))?;
    Ok(reply::json(&listing))
}

pub fn goals(api: &Api, subject: Subject) -> Result<Response> {
    let goals = change::prepare(&*api.shared.store, |context| match &subject.release {
        Some(name) => command::release_goals(context, name, subject.number),
        None => command::unit_goals(context, &subject.units.into_iter().collect()),
    })?;
    Ok(reply::json(&goals))
}

pub fn conclude(api: &Api, caller: &Caller, asked: &Conclude) -> Result<Response> {
    if let Some(failure) = &asked.failure {
        rights::unit(caller, &failure.copy.unit)?;
        if encode(failure).len() > FAILURE {
            let why = format!("the failure exceeds {FAILURE} bytes; leave it out");
            return Err(Failure::bad(why));
        }
    }
    let ranges = command::release_ranges(&asked.name);
    change::commit(&*api.shared.store, ranges, |context, view| {
        Ok((command::conclude(context, view, asked)?, ()))
    })?;
    Ok(reply::empty(StatusCode::NO_CONTENT))
}
