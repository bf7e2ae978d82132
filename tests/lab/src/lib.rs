//! Test hosts with a real systemd, and the scenarios that run on them.
