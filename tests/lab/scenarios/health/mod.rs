//! "All is well" is true (P10), no command waits for ever, and each reports what happened.

mod commands;
mod store;
mod units;

const SLEEPER: &str = "[Service]\nExecStart=/bin/sleep infinity\n";
/// For units whose readiness is beside the point, so that `health` has nothing to wait for.
const READY_AT_ONCE: &str = "[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\nReadySec=0\n";
