//! Roles, credentials that can be revoked, tokens, and the record of who asked.

mod certificates;
mod credentials;

const SLEEPER: &str = "[Service]\nExecStart=/bin/sleep infinity\n";
