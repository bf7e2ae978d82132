//! The versions that a unit has had.

use super::change;
use super::context::Api;
use super::set_aside::SetAside;
use crate::http::reply::{self, Failure, Response, Result};
use fleet_protocol::command;

pub fn list(api: &Api, name: &str) -> Result<Response> {
    let name = name.parse().map_err(Failure::bad)?;
    let (versions, unreadable) = change::prepare(&*api.shared.store, |context| {
        command::versions(context, &name)
    })?;
    let set_aside: SetAside = unreadable.iter().map(ToString::to_string).collect();
    Ok(set_aside.warn(reply::json(&versions.into_history())))
}
