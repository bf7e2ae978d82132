//! Which services are early: they start before the agent, as a firewall or a VPN does.
//!
//! A service that can move is ordered after the agent, so that the agent outlasts it at shutdown.
//! On an early service that order would close a cycle, and systemd would drop some job to break it.

use super::files::Files;
use fleet_model::UnitName;
use std::collections::BTreeSet;

/// systemd orders these before `basic.target`, and so before any ordinary service.
const EARLY_TYPES: [&str; 5] = ["socket", "path", "mount", "automount", "swap"];

/// `before_agent` is what systemd orders before the agent now. It leaves out the effect of units
/// that are not loaded, so that is added from their text.
pub(super) fn early<'a>(
    before_agent: &'a BTreeSet<UnitName>,
    units: &[&'a Files],
) -> BTreeSet<&'a UnitName> {
    let mut early = BTreeSet::from_iter(before_agent);
    let mut open = units.to_vec();
    loop {
        let is_early = |files: &&Files| {
            let (name, wiring) = (&files.entry.name, &files.wiring);
            // A target is ordered after what it wants, and an alias may be the name that is ordered.
            let linked = wiring.links.iter().filter_map(|link| {
                let orders = matches!(link, fleet_model::Link::Alias(_));
                (orders || link.other().kind() == "target").then(|| link.other())
            });
            let mut later = wiring.before.iter().chain(linked).chain([name]);
            EARLY_TYPES.contains(&name.kind()) || later.any(|it| early.contains(it))
        };
        let found: Vec<&Files>;
        (found, open) = open.into_iter().partition(is_early);
        if found.is_empty() {
            return early;
        }
        for Files { entry, wiring, .. } in found {
            early.insert(&entry.name);
            early.extend(&wiring.after);
            if entry.name.kind() == "target" {
                early.extend(wiring.wants.iter().chain(&wiring.requires));
            }
        }
    }
}
