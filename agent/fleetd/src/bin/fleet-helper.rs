//! `fleet-helper` is a program of this package, so that `cargo install fleetd` brings it along.

fn main() -> std::process::ExitCode {
    fleet_helper::main()
}
