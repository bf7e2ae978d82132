//! The scenarios: one module for each theme, which lists its own with `scenarios!`.

mod cluster;
mod compat;
mod deploy;
mod formats;
mod lab;
mod machine;
mod migration;
mod nemesis;
mod package;
mod why;

fn main() -> std::process::ExitCode {
    fleet_lab::runner::main()
}
