//! Tells the requests that a web page made from those of any other client.
//!
//! A browser sends a page's `text/plain` POST to any address unasked, along with a client
//! certificate that it holds, but always says in `Origin` whose page it is.

use super::reply::{Failure, Result};
use hyper::{HeaderMap, header};
use std::net::IpAddr;

pub fn refuse_foreign(headers: &HeaderMap) -> Result<()> {
    let host = headers.get(header::HOST).and_then(|it| it.to_str().ok());
    for origin in headers.get_all(header::ORIGIN) {
        let origin = String::from_utf8_lossy(origin.as_bytes());
        if !host.is_some_and(|host| is_own(&origin, host)) {
            return Err(Failure::forbidden(format!(
                "a web page of the origin {origin:?} may only read; use a client that sends no \
                 Origin header, such as fleetctl or curl"
            )));
        }
    }
    Ok(())
}

/// A name that matches `Host` proves nothing, as its owner can point it at this machine once the
/// page is loaded. So only an address counts, or `localhost`.
fn is_own(origin: &str, host: &str) -> bool {
    let name = match host.strip_prefix('[') {
        Some(rest) => rest.split(']').next(),
        None => host.split(':').next(),
    };
    let is_fixed = name.is_some_and(|it| it == "localhost" || it.parse::<IpAddr>().is_ok());
    is_fixed && matches!(origin.split_once("://"), Some(("http" | "https", it)) if it == host)
}
