//! One validator for every way in, whose directory a unit belongs to, and units at the limits.

mod lint;
mod ownership;
mod size;
mod ways_in;

/// A service that does nothing but run, with these lines in `[X-Fleet]`.
fn sleeper(rules: &str) -> String {
    format!("[Service]\nExecStart=/bin/sleep infinity\n\n[X-Fleet]\n{rules}\n")
}
