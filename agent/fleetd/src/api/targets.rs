//! `GET /targets/agents` and `GET /targets/units`, in the format of Prometheus's HTTP discovery.
//!
//! They read only machines and endpoints. A failure is an error and never an empty list, since
//! Prometheus then keeps the targets that it has.

use super::context::{Api, Call};
use super::scrape::hang_up;
use super::set_aside::SetAside;
use super::view::{ReadView, View, under};
use crate::cluster::records;
use crate::http::reply::{self, Failure, Response, Result};
use crate::schema::{ENDPOINTS, Key, MACHINES, OVERRIDES};
use fleet_model::cluster::API_PORT;
use fleet_model::overview::Filter;
use fleet_model::serving::Endpoint;
use fleet_model::{Machine, MachineId, Overrides};
use serde::Serialize;
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroU16;

type Labels = BTreeMap<String, String>;

/// One target of Prometheus.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TargetGroup {
    targets: [SocketAddr; 1],
    labels: Labels,
}

/// The present machines. A cluster of its own also knows where its absent ones are, and lists
/// those that are not drained, so that their targets are down and not gone.
pub fn agents(api: &Api, call: Call) -> Result<Response> {
    let port = call.query.get("port").map(|it| it.parse()).transpose();
    let port = port.map_err(|_| Failure::bad("port must be a number from 1 to 65535"))?;
    let port = port.map(NonZeroU16::get);
    let (store, mut set_aside) = (&*api.shared.store, SetAside::default());
    let view = View::read(store, [MACHINES, OVERRIDES].map(|it| under(it.to_owned())))?;
    let mut machines = machines(&view, &mut set_aside);
    let mut usual_port = api.shared.tcp_socket.get().map(SocketAddr::port);
    if api.shared.config().cluster.is_some() {
        usual_port = Some(API_PORT);
        for (id, enrolment) in records::roster(store)?.machines {
            if machines.contains_key(&id) || !overrides(&view, &mut set_aside, &id).drained {
                let machine = machines.entry(id).or_insert_with(|| Machine {
                    hostname: enrolment.hostname,
                    ..Machine::default()
                });
                machine.ip = enrolment.address.to_string();
            }
        }
    }
    let mut groups = Vec::new();
    for (id, machine) in &machines {
        let published = machine.serves_artifacts;
        let Some(port) = port.or(published.map(|it| it.port())).or(usual_port) else {
            return Err(Failure::bad(
                "this agent has no TCP socket to tell the others' port by; add ?port=NUMBER",
            ));
        };
        let ip = published.map(|it| it.ip()).or(machine.ip.parse().ok());
        groups.extend(ip.map(|ip| TargetGroup {
            targets: [SocketAddr::new(ip, port)],
            labels: of_machine(id, machine, &overrides(&view, &mut set_aside, id)),
        }));
    }
    Ok(hang_up(api, set_aside.warn(reply::json(&groups))))
}

/// Each port of each ready copy.
pub fn units(api: &Api, call: Call) -> Result<Response> {
    let (filter, wanted) = (filter(&call)?, call.query.get("port"));
    let ranges = [ENDPOINTS, MACHINES, OVERRIDES].map(|it| under(it.to_owned()));
    let (view, mut set_aside) = (View::read(&*api.shared.store, ranges)?, SetAside::default());
    let of_machines = machines(&view, &mut set_aside)
        .into_iter()
        .map(|(id, machine)| {
            let labels = of_machine(&id, &machine, &overrides(&view, &mut set_aside, &id));
            (id, labels)
        });
    let (of_machines, mut groups) = (BTreeMap::from_iter(of_machines), Vec::new());
    for key in view.keys(ENDPOINTS) {
        let Key::Endpoint(name, id) = &key else {
            continue;
        };
        let endpoint = filter.takes_name(name).then(|| set_aside.get(&view, &key));
        let Some(Endpoint { address, ports }) = endpoint.flatten() else {
            continue;
        };
        for port in ports {
            let is_it = |typed: &String| *typed == port.name || typed.parse() == Ok(port.number);
            if !wanted.as_ref().is_none_or(is_it) {
                continue;
            }
            let mut labels = of_machines.get(id).cloned().unwrap_or_default();
            labels.insert("unit".into(), name.to_string());
            labels.insert("__meta_fleet_port".into(), port.name);
            labels.extend((name.template()).map(|it| ("template".into(), it.to_string())));
            let targets = [SocketAddr::new(address, port.number)];
            groups.push(TargetGroup { targets, labels });
        }
    }
    Ok(hang_up(api, set_aside.warn(reply::json(&groups))))
}

fn filter(call: &Call) -> Result<Filter> {
    Ok(Filter {
        patterns: super::overview::patterns(&call.query)?,
        ..Filter::default()
    })
}

fn machines(view: &View, set_aside: &mut SetAside) -> BTreeMap<MachineId, Machine> {
    let machine = |key| match (set_aside.get(view, &key), key) {
        (Some(machine), Key::Machine(id)) => Some((id, machine)),
        _ => None,
    };
    view.keys(MACHINES).filter_map(machine).collect()
}

fn overrides(view: &View, set_aside: &mut SetAside, id: &MachineId) -> Overrides {
    (set_aside.get(view, &Key::Overrides(id.clone()))).unwrap_or_default()
}

fn of_machine(id: &MachineId, machine: &Machine, overrides: &Overrides) -> Labels {
    let mut labels = Labels::new();
    labels.insert("hostname".into(), machine.hostname.clone());
    labels.insert("__meta_fleet_machine_id".into(), id.to_string());
    for (key, value) in overrides.metadata_over(&machine.metadata) {
        let key = key.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        labels.insert(format!("__meta_fleet_metadata_{key}"), value);
    }
    labels
}
