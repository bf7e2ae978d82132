//! Tells whoever starts a job that it will run again, and that `trigger` would run it once.

use crate::client::Units;
use crate::{ssh, units};
use fleet_model::api::{Change, Verb};
use fleet_model::readiness::{Role, remains_after_exit};
use fleet_model::{Rules, RulesVersion, UnitFile, UnitName};

/// One note for all the jobs that these changes launch.
pub fn note(changes: &[Change], cluster: &Units) -> Option<String> {
    let is_job = |change: &&Change| {
        let sent = change.options.clone().map(UnitFile::from_options);
        let stored = || Some(units::text(cluster.get(&change.name)?).file());
        let file = sent.map_or_else(stored, Result::ok);
        file.is_some_and(|file| runs_to_an_end(&change.name, &file))
    };
    let started = changes.iter().filter(|it| it.verb == Verb::Start);
    let mut jobs = started.filter(is_job).map(|it| &it.name);
    let job = jobs.next()?;
    let others = match jobs.count() {
        0 => String::new(),
        more => format!(" The same holds for {more} more of these units."),
    };
    let typed = ssh::shell_line([job.as_str()]);
    Some(format!(
        "Note: {job} is a job, and while it is launched it runs again at every boot and move. \
         `fleetctl trigger {typed}` runs it just once, and `fleetctl stop {typed}` undoes the \
         launch.{others}"
    ))
}

/// A oneshot with `RemainAfterExit=` sets something up, and is meant to run in each boot.
fn runs_to_an_end(name: &UnitName, file: &UnitFile) -> bool {
    let runs_once = Rules::of(name, &file.clone().under(RulesVersion::LATEST))
        .start
        .once;
    Role::of(name, file) == Role::Job && !remains_after_exit(file) && !runs_once
}
