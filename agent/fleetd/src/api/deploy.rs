//! The routes that may begin a rollout, and `/promote`.

use super::artifacts::Claims;
use super::context::Api;
use super::{asked, change, rights, running};
use crate::http::access::Caller;
use crate::http::query::Query;
use crate::http::reply::{self, Failure, Response, Result};
use crate::store::{self, Op};
use fleet_model::deploy::{Apply, Named, Rollback, Scale};
use fleet_model::{Warning, release};
use fleet_planner::deploy::{self, Ask, Request};
use fleet_protocol::command::{self, Context, Planned};

pub fn apply(api: &Api, caller: &Caller, apply: Apply, query: &Query) -> Result<Response> {
    run(api, caller, query, |context| command::apply(context, apply))
}

pub fn scale(api: &Api, caller: &Caller, scale: Scale, query: &Query) -> Result<Response> {
    run(api, caller, query, |context| command::scale(context, scale))
}

pub fn rollback(api: &Api, caller: &Caller, rollback: Rollback) -> Result<Response> {
    run(api, caller, &Query::default(), |context| {
        command::rollback(context, rollback)
    })
}

pub fn rollback_release(
    api: &Api,
    caller: &Caller,
    rollback: release::Rollback,
    query: &Query,
) -> Result<Response> {
    run(api, caller, query, |context| {
        command::rollback_release(context, rollback)
    })
}

pub fn promote(api: &Api, caller: &Caller, named: Named) -> Result<Response> {
    run(api, caller, &Query::default(), |context| {
        command::promote(context, named)
    })
}

pub fn restart(api: &Api, caller: &Caller, named: Named) -> Result<Response> {
    run(api, caller, &Query::default(), |context| {
        command::restart(context, named)
    })
}

fn run(
    api: &Api,
    caller: &Caller,
    query: &Query,
    request: impl FnOnce(Context) -> command::Result<Request>,
) -> Result<Response> {
    let mut request = change::prepare(&*api.shared.store, request)?;
    request.keep_one_up = query.is_true("keepOneUp");
    match carry_out(api, caller, &request, None) {
        // A prune is a way to make room, and a full store still takes deletions.
        Err(full) if matches!(full.cause, Some(store::Error::Full(_))) => {
            request.release.unrecorded = true;
            carry_out(api, caller, &request, Some(&full))
        }
        answer => answer,
    }
}

/// With `full`, that is the answer to any request that does more than delete.
fn carry_out(
    api: &Api,
    caller: &Caller,
    request: &Request,
    full: Option<&Failure>,
) -> Result<Response> {
    let (by, ranges) = (caller.name(), || command::deploy_ranges(request));
    let note = |planned: &Planned| {
        let changed = planned.report.changes.iter().map(|it| &it.name);
        let named = (request.names.first()).filter(|_| matches!(request.ask, Ask::Promote { .. }));
        asked::note(&by, &request.what, changed.chain(named))
    };
    let mut claims = Claims::default();
    let Planned {
        mut report, units, ..
    } = change::commit_noted(&*api.shared.store, &ranges, &note, |context, view| {
        let (txn, mut planned) = command::deploy_by(context, view, request, Some(&by))?;
        if let Some(full) = full.filter(|_| txn.ops.iter().any(|it| matches!(it, Op::Put(..)))) {
            return Err(full.clone());
        }
        rights::deployment(caller, view, request, &planned)?;
        super::secret_rights::units(&*api.shared.store, caller, view, &planned.units)?;
        if !request.dry_run {
            claims = Claims::of_deployment(&api.shared, request, &planned)?;
        }
        let destroyed = planned.units.iter().filter(|(_, unit)| unit.is_none());
        let hidden = running::hidden(&*api.shared.store, destroyed.map(|it| it.0).collect())?;
        Warning::gather(&mut planned.report.warnings, hidden);
        Ok((txn, planned))
    })?;
    claims.end(&api.shared);
    if request.dry_run {
        deploy::foresee(crate::preview::cluster(&api.shared)?, units, &mut report);
    } else if !report.changes.is_empty() {
        let (what, count) = (&request.what, report.changes.len());
        let entry = caller.asked(format!("{what}, which changes {count} units"));
        entry.send();
    } else if matches!(request.ask, Ask::Promote { .. }) {
        caller.asked(request.what.clone()).send();
    }
    Ok(reply::json(&report))
}
