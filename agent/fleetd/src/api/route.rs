//! What a request's method, path and query ask for.

use super::maintain::Task;
use super::reply::{Failure, JSON, Result};
use hyper::{HeaderMap, Method, StatusCode, header};
use percent_encoding::percent_decode_str;

const PREFIXES: [&str; 2] = ["/fleet/v1", "/v1-alpha"];

/// A name in a route is decoded, and not yet known to be valid.
#[derive(Debug, PartialEq, Eq)]
pub enum Route {
    Discovery,
    Metrics,
    Units,
    Unit(String),
    PutUnit(String),
    DeleteUnit(String),
    States,
    State(String),
    Machines,
    PatchMachines,
    Lookup,
    Batch,
    Wait,
    Reasons,
    Logs,
    Output,
    Explain(String),
    Health,
    Events,
    Apply,
    Scale,
    Rollback,
    History(String),
    Rollout(String),
    Maintain(Task),
    AcceptStore,
    ForgetMachines,
    /// Not a read: an export may hold secrets that no read shows.
    Export,
    Import,
}

impl Route {
    pub fn of(method: &Method, path: &str) -> Result<Self> {
        let only = |methods: &str| {
            Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("only {methods} supported against this resource"),
            )
        };
        let by = |wanted: &str, route| (method == wanted).then_some(route).ok_or(only(wanted));
        let unknown = || {
            Failure::not_found(format!(
                "no resource at {path}; the API is under /fleet/v1, as in /fleet/v1/units"
            ))
        };
        if path == "/metrics" {
            return by("GET", Self::Metrics);
        }
        if path == "/" || PREFIXES.contains(&path) {
            return Err(Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "no method is supported against this resource; try GET /fleet/v1/discovery",
            ));
        }
        let below = |prefix| path.strip_prefix(prefix)?.strip_prefix('/');
        let rest = PREFIXES.into_iter().find_map(below).ok_or_else(unknown)?;
        match *rest.splitn(3, '/').collect::<Vec<_>>() {
            [.., ""] => Err(unknown()),
            ["units"] => by("GET", Self::Units),
            ["units", name] => match *method {
                Method::GET => Ok(Self::Unit(decode(name))),
                Method::PUT => Ok(Self::PutUnit(decode(name))),
                Method::DELETE => Ok(Self::DeleteUnit(decode(name))),
                _ => Err(only("GET, PUT and DELETE")),
            },
            ["state"] => by("GET", Self::States),
            ["state", name] => by("GET", Self::State(decode(name))),
            ["machines"] => match *method {
                Method::GET => Ok(Self::Machines),
                Method::PATCH => Ok(Self::PatchMachines),
                _ => Err(only("GET and PATCH")),
            },
            ["discovery"] => by("GET", Self::Discovery)
                .map_err(|_| Failure::bad("only HTTP GET supported against this resource")),
            ["lookup"] => by("POST", Self::Lookup),
            ["batch"] => by("POST", Self::Batch),
            ["wait"] => by("POST", Self::Wait),
            ["reasons"] => by("GET", Self::Reasons),
            ["explain", name] => by("GET", Self::Explain(decode(name))),
            ["health"] => by("GET", Self::Health),
            ["events"] => by("GET", Self::Events),
            ["output"] => by("POST", Self::Output),
            ["logs"] => by("POST", Self::Logs),
            ["apply"] => by("POST", Self::Apply),
            ["scale"] => by("POST", Self::Scale),
            ["rollback"] => by("POST", Self::Rollback),
            ["history", name] => by("GET", Self::History(decode(name))),
            ["rollouts", name] => by("GET", Self::Rollout(decode(name))),
            ["drain" | "rebalance"] if !matches!(*method, Method::GET | Method::POST) => {
                Err(only("GET and POST"))
            }
            ["drain"] if method == Method::GET => Ok(Self::Maintain(Task::ListDrained)),
            ["drain"] => Ok(Self::Maintain(Task::Drain)),
            ["rebalance"] if method == Method::GET => Ok(Self::Maintain(Task::PreviewRebalance)),
            ["rebalance"] => Ok(Self::Maintain(Task::Rebalance)),
            ["undrain"] => by("POST", Self::Maintain(Task::Undrain)),
            ["moves"] => by("POST", Self::Maintain(Task::Follow)),
            ["set-metadata"] => by("POST", Self::Maintain(Task::SetMetadata)),
            ["preview-metadata"] => by("POST", Self::Maintain(Task::PreviewMetadata)),
            ["accept-store"] => by("POST", Self::AcceptStore),
            ["export"] => by("GET", Self::Export),
            ["import"] => by("POST", Self::Import),
            ["forget-machines"] => by("POST", Self::ForgetMachines),
            _ => Err(unknown()),
        }
    }

    /// Lists the reads, so that a new route counts as a write until it is put here.
    pub fn writes(&self) -> bool {
        use Route::*;
        if let Maintain(task) = self {
            return !task.only_reads();
        }
        let lists = matches!(
            self,
            Discovery | Metrics | Units | States | Machines | Reasons
        );
        let why = matches!(self, Explain(_) | Health | Events);
        !(lists
            || why
            || matches!(
                self,
                Unit(_) | State(_) | History(_) | Rollout(_) | Lookup | Wait
            ))
    }
}

pub fn require_json(headers: &HeaderMap) -> Result<()> {
    let refuse = |message| Err(Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    let types: Vec<_> = headers.get_all(header::CONTENT_TYPE).iter().collect();
    let [given] = types[..] else {
        return refuse(format!("expected 1 Content-Type, got {}", types.len()));
    };
    let mut parts = given.to_str().unwrap_or_default().split(';');
    match parts.next().map(str::trim) {
        Some(JSON) => Ok(()),
        _ => refuse(format!("only acceptable Content-Type is {JSON}")),
    }
}

#[derive(Debug, Default)]
pub struct Query {
    pub tokens: Vec<String>,
    pub all: bool,
    /// A revision that the client has already seen.
    pub after: Option<u64>,
    pub machine: Option<String>,
    pub unit: Option<String>,
}

impl Query {
    pub fn of(text: &str) -> Self {
        let values = |wanted: &'static str| {
            let pairs = text
                .split('&')
                .map(|p| p.split_once('=').unwrap_or((p, "")));
            pairs
                .filter(move |(key, _)| *key == wanted)
                .map(|(_, value)| decode(value))
        };
        let first = |key| values(key).next().filter(|value| !value.is_empty());
        Self {
            tokens: values("nextPageToken").take(2).collect(),
            all: first("all").is_some_and(|value| value == "true"),
            after: first("after").and_then(|value| value.parse().ok()),
            machine: first("machineID"),
            unit: first("unitName"),
        }
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}
