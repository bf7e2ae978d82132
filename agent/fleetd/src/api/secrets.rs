//! The routes for secrets. None answers with a value, or logs one.

use super::context::{Api, Call};
use super::set_aside::SetAside;
use super::view::{ReadView, View, under};
use super::{asked, change, decode, rights, secret_rights};
use crate::http::access::Caller;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{Key, MACHINES};
use crate::secrets::keys;
use crate::secrets::values::{self, Set};
use crate::store::Store;
use fleet_model::deploy::Deployed;
use fleet_model::secret::SecretName;
use fleet_model::secret::api::{Recover, Recovery, RemoveSecret, SecretSet, SetSecret};
use fleet_model::{Machine, Warning, feature, limits};
use fleet_planner::deploy::Request;
use fleet_protocol::command::{self, Planned};
use hyper::StatusCode;
use serde::de::DeserializeOwned;

/// The rule under which a unit goes on waiting.
const MISSING_SECRET: &str = "missing-secret";

pub fn list(api: &Api, _: Call) -> Result<Response> {
    let (secrets, unreadable) = values::list(&*api.shared.store)?;
    Ok(SetAside::from_iter(unreadable).warn(reply::json(&secrets)))
}

/// The parser's own complaint may quote the body.
fn confidential<T: DeserializeOwned>(body: &[u8], shape: &str) -> Result<T> {
    decode::naming(body).map_err(|_| Failure::bad(format!("the body must be {shape}")))
}

pub fn set(api: &Api, Call { caller, body, .. }: Call) -> Result<Response> {
    let (store, limit) = (&*api.shared.store, limits::SECRET >> 10);
    let shape = format!(
        "an object with a name, and a value of 1 byte to {limit} KiB in base64; {}",
        SecretName::RULE
    );
    let SetSecret { name, value } = confidential(&body, &shape)?;
    let value = value
        .bytes()
        .filter(|it| (1..=limits::SECRET).contains(&it.len()));
    let value = value.ok_or_else(|| Failure::bad(format!("the body must be {shape}")))?;
    secret_rights::change(store, &caller, &name)?;
    check_machines(store)?;
    let (by, what) = (caller.name(), format!("set the secret {name}"));
    let set = values::set(
        &api.shared,
        &name,
        &value,
        &by,
        &asked::note(&by, &what, []),
    )?;
    if set != Set::Same {
        caller.asked(what).send();
    }
    // Also for the same value, which finishes what an interrupted request began.
    let deployed = roll_out_all(store, &caller, &name, set == Set::Back);
    let deployed = deployed.map_err(|mut failure| {
        failure.message = format!(
            "the secret is stored, but not all of its units have it, until it is set again: {}",
            failure.message
        );
        failure
    })?;
    let changed = set != Set::Same;
    Ok(reply::json(&SecretSet { changed, deployed }))
}

/// One rollout that is refused keeps no other from beginning.
pub fn roll_out_all(
    store: &dyn Store,
    caller: &Caller,
    name: &SecretName,
    is_back: bool,
) -> Result<Vec<Deployed>> {
    let requests = change::prepare(store, |it| command::renew_secret(it, name, is_back))?;
    let all = Vec::from_iter(requests.iter().map(|it| roll_out(store, caller, it)));
    all.into_iter().collect()
}

fn roll_out(store: &dyn Store, caller: &Caller, request: &Request) -> Result<Deployed> {
    let (by, ranges) = (caller.name(), || command::deploy_ranges(request));
    let note = |it: &Planned| {
        asked::note(
            &by,
            &request.what,
            it.report.changes.iter().map(|it| &it.name),
        )
    };
    let planned = change::commit_noted(store, &ranges, &note, |context, view| {
        let (txn, planned) = command::deploy_by(context, view, request, Some(&by))?;
        rights::deployment(caller, view, request, &planned)?;
        Ok((txn, planned))
    })?;
    Ok(without_waiting_units(planned))
}

/// Secrets are set one at a time, so a unit that lacks another is no failure, and not to be waited for.
fn without_waiting_units(
    Planned {
        mut report, units, ..
    }: Planned,
) -> Deployed {
    for (name, unit) in units
        .iter()
        .filter_map(|(name, it)| Some((name, it.as_ref()?)))
    {
        let Some(other) = unit.missing_secret(name) else {
            continue;
        };
        let message = format!("it still waits for `fleetctl secret set {other}`");
        let subject = name.template().unwrap_or_else(|| name.clone());
        Warning::gather(
            &mut report.warnings,
            [Warning::new(subject, MISSING_SECRET, &message)],
        );
        report.receipts.retain(|it| it.goal.name != *name);
        if unit.book.rolling.as_ref().is_some_and(|it| it.paced) {
            (report.rollout, report.receipts) = (None, Vec::new());
        }
    }
    report
}

/// An older release would forget a machine and keep the key, or export the units without their secrets.
fn check_machines(store: &dyn Store) -> Result<()> {
    let view = View::read(store, [under(MACHINES)])?;
    for key in view.keys(MACHINES) {
        if let (Key::Machine(id), Ok(Some(machine))) = (&key, view.get::<Machine>(&key))
            && !machine.features.contains(feature::ASSETS)
        {
            return Err(Failure::conflict(format!(
                "secrets need the feature {:?}, which machine {id} ({}) lacks; upgrade fleet-node there",
                feature::ASSETS,
                machine.hostname
            )));
        }
    }
    Ok(())
}

fn done(api: &Api, caller: &Caller, what: &str) -> Result<Response> {
    asked::tell(&*api.shared.store, caller, what);
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

pub fn remove(api: &Api, Call { caller, body, .. }: Call) -> Result<Response> {
    let RemoveSecret { name } = decode::naming(&body)?;
    secret_rights::change(&*api.shared.store, &caller, &name)?;
    values::remove(&*api.shared.store, &name)?;
    done(api, &caller, &format!("remove the secret {name}"))
}

pub fn add_recovery(api: &Api, Call { caller, body, .. }: Call) -> Result<Response> {
    let Recovery { recipient } = confidential(&body, "an object with a recipient")?;
    check_machines(&*api.shared.store)?;
    let recipient = keys::add_recovery(&api.shared, &recipient)?;
    done(
        api,
        &caller,
        &format!("add the recovery recipient {recipient}"),
    )
}

pub fn remove_recovery(api: &Api, Call { caller, body, .. }: Call) -> Result<Response> {
    let Recovery { recipient } = confidential(&body, "an object with a recipient")?;
    let recipient = keys::remove_recovery(&api.shared, &recipient)?;
    done(
        api,
        &caller,
        &format!("remove the recovery recipient {recipient}"),
    )
}

pub fn recover(api: &Api, Call { caller, body, .. }: Call) -> Result<Response> {
    let Recover { identity } = confidential(&body, "an object with an identity in base64")?;
    keys::recover(&api.shared, &identity.bytes().unwrap_or_default())?;
    done(api, &caller, "recover the secrets")
}
