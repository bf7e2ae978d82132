//! The scenarios: one module for each theme, which lists its own with `scenarios!`.

mod cluster;
mod lab;
mod machine;
mod package;

fn main() -> std::process::ExitCode {
    fleet_lab::runner::main()
}
