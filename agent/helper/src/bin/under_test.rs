//! The program for this crate's tests. The one that is installed belongs to the `fleetd` package.

fn main() -> std::process::ExitCode {
    fleet_helper::main()
}
