//! `GET /endpoints/NAME`: the ready copies of a unit, or of a template's instances.

use super::context::{Api, Call};
use super::set_aside::SetAside;
use super::view::{ReadView, View, under};
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{ENDPOINTS, Key, UNITS, endpoints_prefix};
use fleet_model::serving::{Endpoint, Endpoints, Listed, Target};
use fleet_model::{Rules, Unit, UnitName};

pub fn list(api: &Api, call: Call) -> Result<Response> {
    let unit: UnitName = call.name.parse().map_err(Failure::bad)?;
    let target = Target {
        port: call.query.get("port"),
        unit,
    };
    let (store, mut set_aside) = (&*api.shared.store, SetAside::default());
    let view = View::read(store, [under(endpoints_prefix(&target.unit))])?;
    let listed = view.keys(ENDPOINTS).filter_map(|key| {
        let endpoint: Endpoint = set_aside.get(&view, &key)?;
        let address = endpoint.socket(target.port.as_deref())?;
        match key {
            Key::Endpoint(unit, machine) if target.covers(&unit) => Some(Listed {
                address,
                unit,
                machine,
            }),
            _ => None,
        }
    });
    let endpoints = Vec::from_iter(listed);
    if endpoints.is_empty() {
        refuse_a_mistake(api, &target)?;
    }
    Ok(set_aside.warn(reply::json(&Endpoints { endpoints })))
}

/// An empty list must mean that no copy is ready.
fn refuse_a_mistake(api: &Api, target: &Target) -> Result<()> {
    let name = &target.unit;
    let view = View::read(
        &*api.shared.store,
        [under(format!("{UNITS}{}", name.stem()))],
    )?;
    let mut exists = false;
    for key in view.keys(UNITS) {
        if let Key::Unit(unit) = &key
            && target.covers(unit)
            && let Some(record) = view.get::<Unit>(&key)?
        {
            exists = true;
            if (Rules::of(unit, &record.file()).serving).has_port(target.port.as_deref()) {
                return Ok(());
            }
        }
    }
    Err(Failure::not_found(match &target.port {
        _ if !exists => format!("unit {name} does not exist; see `fleetctl list-unit-files`"),
        Some(port) => format!("{name} has no port named {port:?}; see `fleetctl cat {name}`"),
        None => format!("{name} has no port; give it Port= in [X-Fleet]"),
    }))
}
