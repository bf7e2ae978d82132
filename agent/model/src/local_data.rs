//! Whether a unit keeps data on its machine, which no move takes along.

use crate::{UnitFile, UnitName};

/// Whether `file`, with its drop-ins, gives the unit a `StateDirectory=`.
pub fn keeps_local_data(name: &UnitName, file: &UnitFile) -> bool {
    let section = match name.kind() {
        "service" => "Service",
        "socket" => "Socket",
        "mount" => "Mount",
        "swap" => "Swap",
        _ => return false,
    };
    // An empty assignment resets the list.
    let last = file.values(section, "StateDirectory").last();
    last.is_some_and(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_state_directory_that_systemd_makes_counts() {
        for (text, keeps) in [
            ("[Service]\nStateDirectory=db\n", true),
            ("[Service]\nStateDirectory=\nStateDirectory=db\n", true),
            ("[Service]\nStateDirectory=db\nStateDirectory=\n", false),
            ("[Service]\nCacheDirectory=db\n", false),
            ("[Unit]\nStateDirectory=db\n", false),
        ] {
            let file = UnitFile::parse(text.as_bytes()).unwrap();
            let name = "db.service".parse().unwrap();
            assert_eq!(keeps_local_data(&name, &file), keeps, "{text}");
        }
    }
}
