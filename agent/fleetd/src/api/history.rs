//! The versions that a unit has had.

use super::change;
use super::context::{Api, Call};
use super::set_aside::SetAside;
use crate::http::reply::{self, Failure, Response, Result};
use fleet_model::access::Role;
use fleet_protocol::command;

pub fn list(api: &Api, call: &Call) -> Result<Response> {
    let name = call.name.parse().map_err(Failure::bad)?;
    let (versions, unreadable) = change::prepare(&*api.shared.store, |context| {
        command::versions(context, &name)
    })?;
    let history = match call.query.is_true("diff") {
        true => {
            // No read shows drop-ins or earlier texts, but the dry run of a rollback does.
            (call.caller).require(Role::Operate, &"showing earlier texts and drop-ins")?;
            call.caller.require_unit(&versions.name)?;
            versions.into_history_with_texts()
        }
        false => versions.into_history(),
    };
    let set_aside: SetAside = unreadable.iter().map(ToString::to_string).collect();
    Ok(set_aside.warn(reply::json(&history)))
}
