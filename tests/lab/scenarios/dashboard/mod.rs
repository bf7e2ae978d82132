//! `fleetctl dashboard`, mostly in Debian's Chromium.

mod actions;
mod browser;
mod guards;
mod looking;

/// A service that logs which version it is.
fn web(version: &str, rules: &str) -> String {
    format!(
        "[Service]\nEnvironment=VERSION={version}\n\
         ExecStart=/bin/sh -c 'echo \"%n is $$VERSION\"; exec sleep infinity'\n\
         [X-Fleet]\nReadySec=0\n{rules}\n"
    )
}
