//! What `packaging/quickstart` runs where PID 1 is not systemd.

use fleet_lab::{Lab, Suite, quickstart};

fn main() {
    quickstart(&Lab::new(Suite::from_env()), |text| println!("{text}"));
}
