//! The scenarios: one module for each theme, which lists its own with `scenarios!`.

mod lab;

fn main() -> std::process::ExitCode {
    fleet_lab::runner::main()
}
