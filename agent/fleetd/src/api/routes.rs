//! Every route of the API: its method and path, who may use it, and its handler.

use super::router::Handler::{self, Async, Blocking};
use super::router::Needs::{self, Read, Write};
use super::router::Route;
use super::{
    about, ask, backup, decode, deploy, endpoints, events, explain, follow, health, history,
    machines, maintain, read, reasons, reboot, rollouts, roster, trigger, wait, write,
};

const fn route(method: &'static str, path: &'static str, needs: Needs, handler: Handler) -> Route {
    Route {
        method,
        path,
        needs,
        handler,
    }
}

/// The routes of one path stand together.
#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    route("GET", "/metrics", Read, Async(|api, _| Box::pin(about::metrics(api)))),
    route("GET", "discovery", Read, Async(|_, _| Box::pin(about::discovery()))),

    // Units.
    route("GET", "units", Read, Blocking(read::units)),
    route("GET", "units/{name}", Read, Blocking(read::unit)),
    route("PUT", "units/{name}", Write, Blocking(|api, call| {
        write::put(api, &call.caller, decode::put(&call.name, &call.body)?, call.from_fleet1)
    })),
    route("DELETE", "units/{name}", Write, Blocking(|api, call| {
        write::delete(api, &call.caller, &call.name)
    })),
    route("GET", "state", Read, Blocking(read::states)),
    route("GET", "state/{name}", Read, Blocking(read::state)),
    route("GET", "endpoints/{name}", Read, Blocking(endpoints::list)),
    route("POST", "lookup", Read, Blocking(read::lookup)),
    route("POST", "batch", Write, Blocking(|api, mut call| {
        let edits = decode::batch(&call.body)?;
        call.body.clear();
        write::batch(api, &call.caller, &edits)
    })),
    route("POST", "wait", Read, Async(|api, call| Box::pin(wait::begin(api, call)))),
    route("POST", "trigger", Write, Async(|api, call| Box::pin(trigger::begin(api, call)))),
    route("POST", "trigger-news", Write, Async(|api, call| Box::pin(ask::trigger_news(api, call)))),

    // Deployments.
    route("POST", "apply", Write, Blocking(|api, mut call| {
        let apply = decode::plain(&call.body)?;
        call.body.clear();
        deploy::apply(api, &call.caller, apply, &call.query)
    })),
    route("POST", "scale", Write, Blocking(|api, call| {
        deploy::scale(api, &call.caller, decode::plain(&call.body)?, &call.query)
    })),
    route("POST", "rollback", Write, Blocking(|api, call| {
        deploy::rollback(api, &call.caller, decode::plain(&call.body)?)
    })),
    route("POST", "promote", Write, Blocking(|api, call| {
        deploy::promote(api, &call.caller, decode::plain(&call.body)?)
    })),
    route("POST", "rolling-restart", Write, Blocking(|api, call| {
        deploy::restart(api, &call.caller, decode::plain(&call.body)?)
    })),
    route("GET", "history/{name}", Read, Blocking(|api, call| history::list(api, &call.name))),
    route("GET", "rollouts/{name}", Read, Async(|api, call| Box::pin(rollouts::get(api, call)))),

    // Finding out why. A log may hold secrets that no read shows.
    route("GET", "reasons", Read, Blocking(reasons::list)),
    route("GET", "explain/{name}", Read, Async(|api, call| Box::pin(explain::unit(api, call)))),
    route("GET", "health", Read, Async(|api, call| Box::pin(health::report(api, call)))),
    route("GET", "events", Read, Async(|api, call| Box::pin(events::list(api, call)))),
    route("POST", "logs", Write, Async(|api, call| Box::pin(ask::logs(api, call)))),
    route("POST", "output", Write, Async(|api, call| Box::pin(ask::output(api, call)))),

    // Machines.
    route("GET", "machines", Read, Blocking(machines::list)),
    route("PATCH", "machines", Write, Blocking(machines::patch)),
    route("GET", "cluster", Read, Blocking(roster::list)),
    route("POST", "accept-store", Write, Blocking(machines::accept)),
    route("POST", "forget-machines", Write, Blocking(machines::forget)),
    route("GET", "drain", Read, Blocking(maintain::drained)),
    route("POST", "drain", Write, Blocking(maintain::drain)),
    route("POST", "preview-drain", Read, Blocking(maintain::preview_drain)),
    route("POST", "undrain", Write, Blocking(maintain::undrain)),
    route("GET", "rebalance", Read, Blocking(maintain::preview_rebalance)),
    route("POST", "rebalance", Write, Blocking(maintain::rebalance)),
    route("POST", "preview-metadata", Read, Blocking(maintain::preview_metadata)),
    route("POST", "set-metadata", Write, Blocking(maintain::set_metadata)),
    route("POST", "moves", Read, Async(|api, call| Box::pin(follow::begin(api, call)))),

    // Rolling reboots. The record has the output of a command, which may hold secrets.
    route("GET", "reboot", Write, Blocking(reboot::latest)),
    route("POST", "reboot", Write, Blocking(reboot::begin)),
    route("POST", "preview-reboot", Write, Blocking(reboot::preview)),
    route("POST", "cancel-reboot", Write, Blocking(reboot::cancel)),

    // Backups. An export may hold secrets that no read shows.
    route("GET", "export", Write, Blocking(|api, call| {
        backup::export(api, &call.caller, call.query.is_true("partial"))
    })),
    route("POST", "import", Write, Blocking(|api, call| {
        backup::import(api, &call.caller, &call.body)
    })),
];
