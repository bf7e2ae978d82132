//! Holds what a request would change to its caller's role and units. The route's own least role
//! has been checked by then.

use super::view::View;
use crate::http::access::Caller;
use crate::http::reply::Result;
use crate::schema::Key;
use fleet_model::access::Role;
use fleet_model::{Unit, UnitName};
use fleet_planner::change::Edit;
use fleet_planner::change::rights::{self, Needed};
use fleet_planner::deploy::{Ask, Request};
use fleet_protocol::command::Planned;

pub fn unit(caller: &Caller, name: &UnitName) -> Result<()> {
    require(caller, name, rights::to_change(name))
}

/// `view` is the one that the write is conditional on.
pub fn edits(caller: &Caller, view: &View, edits: &[Edit]) -> Result<()> {
    for edit in edits.iter().filter(|_| !caller.may_do_all()) {
        let stored = record(view, &edit.name)?;
        let template = edit.name.template().filter(|_| edit.text.is_some());
        let template = template.map(|it| record(view, &it)).transpose()?.flatten();
        let needed = rights::to_edit(edit, stored.as_ref(), template.as_ref());
        require(caller, &edit.name, needed)?;
    }
    Ok(())
}

/// A dry run is refused where the request itself would be.
pub fn deployment(caller: &Caller, view: &View, request: &Request, plan: &Planned) -> Result<()> {
    if caller.may_do_all() {
        return Ok(());
    }
    match &request.ask {
        Ask::Apply { .. } | Ask::Secret { .. } => {}
        Ask::Scale { template: name, .. }
        | Ask::Rollback { unit: name, .. }
        | Ask::Promote { unit: name }
        | Ask::Restart { unit: name } => unit(caller, name)?,
    }
    for (name, after) in &plan.units {
        if record(view, name)? != *after {
            unit(caller, name)?;
        }
    }
    if request.release.back.is_some() {
        let spared = plan.report.spared.iter().map(|name| (name, &None));
        for (name, after) in plan.units.iter().chain(spared) {
            // `scale` makes and destroys instances with less.
            if let (Some(it), None) | (None, Some(it)) = (&record(view, name)?, after)
                && !it.book.derived
            {
                require(caller, name, (Role::Deploy, "bringing back or destroying"))?;
            }
        }
    }
    (plan.forgotten.iter()).try_for_each(|name| unit(caller, name))?;
    // The same request destroys these once the rollout is done.
    (plan.report.spared.iter()).try_for_each(|name| unit(caller, name))
}

fn record(view: &View, name: &UnitName) -> Result<Option<Unit>> {
    Ok(view.get(&Key::Unit(name.clone()))?)
}

fn require(caller: &Caller, name: &UnitName, (role, what): Needed) -> Result<()> {
    caller.require(role, &format_args!("{what} {name}"))?;
    caller.require_unit(name)
}
