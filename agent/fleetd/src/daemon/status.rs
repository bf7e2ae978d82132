//! The line that `systemctl status fleet` shows.

use crate::shared::{Local, Standing};
use fleet_model::{Progress, Reason};

pub fn line(store: &str, local: &Local) -> String {
    let count = |test: fn(&Progress) -> bool| {
        local
            .units
            .values()
            .filter(|unit| test(&unit.progress))
            .count()
    };
    let active = local.units.values().filter(|unit| unit.is_up()).count();
    let mut units = match local.units.len() {
        1 => format!("1 unit, {active} active"),
        all => format!("{all} units, {active} active"),
    };
    for (count, what) in [
        (
            count(|progress| matches!(progress, Progress::Working(_))),
            "changing",
        ),
        (
            count(|progress| matches!(progress, Progress::Blocked(_))),
            "failed or blocked",
        ),
    ] {
        if count > 0 {
            units += &format!(", {count} {what}");
        }
    }
    let unfit = match &local.machine.unfit {
        Some(Reason::DiskTrouble { error } | Reason::SystemdTrouble { error }) => error,
        _ => "",
    };
    let line = match (&local.standing, &local.systemd_trouble, local.hold) {
        (Standing::Refused(why), ..) => format!("Refusing to join: {why}"),
        (_, Some(why), _) => format!("Cannot reach systemd: {why}; using {store}"),
        _ if !unfit.is_empty() => format!("Unfit: {unfit}; {units}; using {store}"),
        (Standing::Apart(why), ..) => format!("Cannot use the store: {why}; {units}"),
        (_, _, Some(cause)) => {
            format!("On hold: {cause}; see fleetctl accept-store; {units}; using {store}")
        }
        (Standing::Starting, ..) => format!("Joining {store}"),
        (Standing::Joined, ..) if local.leading => {
            format!("{units}; running the engine; using {store}")
        }
        (Standing::Joined, ..) => format!("{units}; using {store}"),
    };
    // A line break would start another assignment in the notification.
    line.replace(char::is_control, " ")
}
