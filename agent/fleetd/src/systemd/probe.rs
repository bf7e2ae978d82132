//! Whether a service has got past starting up, by what its threads are doing.

use super::bus::{Bus, SERVICE_UNIT, answered, unit_path};
use super::{Result, cgroup};
use fleet_model::UnitName;
use std::fs;
use std::path::Path;

pub async fn probe(bus: &Bus, name: &UnitName) -> Result<bool> {
    let path = unit_path(name.as_str());
    let pid: u32 = answered(bus.get(&path, SERVICE_UNIT, "MainPID").await)?.unwrap_or(0);
    if pid == 0 || !has_settled(&read(format!("/proc/{pid}/task/{pid}/stat"))) {
        return Ok(pid == 0);
    }
    let group: Option<String> = answered(bus.get(&path, SERVICE_UNIT, "ControlGroup").await)?;
    let group = group.as_deref().and_then(|it| it.strip_prefix('/'));
    Ok(group.is_none_or(|it| all_wait(&cgroup::directory(it))))
}

/// A shell waits while its child works, and so does the first thread of many a runtime.
fn all_wait(group: &Path) -> bool {
    let look = || -> Option<Vec<String>> {
        let processes = cgroup::processes(group).into_iter();
        let lists = processes.flat_map(|pid| fs::read_dir(format!("/proc/{pid}/task")));
        let stats = lists
            .flatten()
            .flatten()
            .map(|it| read(it.path().join("stat")));
        stats.map(|stat| waits(&stat).then_some(stat)).collect()
    };
    // One look can miss a new child. The next finds it, or its page faults in its parent's `stat`.
    look().is_some_and(|first| look() == Some(first))
}

/// Empty once the thread has ended.
fn read(path: impl AsRef<Path>) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

/// Whether a process has left systemd's hands and is waiting for something, from its `stat`.
fn has_settled(stat: &str) -> bool {
    // Until it runs the program, systemd's child is named after it, in brackets.
    let unborn = stat
        .split_once(" (")
        .is_some_and(|(_, name)| name.starts_with('(') || name.starts_with("systemd-exec"));
    !unborn && waits(stat)
}

fn waits(stat: &str) -> bool {
    stat.rsplit_once(") ")
        .is_some_and(|(_, state)| state.starts_with('S'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_program_that_waits_has_settled() {
        assert!(has_settled("7 (a) b) S 1 7"));
        for stat in [
            "7 ((sleep)) S 1 7",
            "7 (sleep) R 1 7",
            "7 (sleep) Z 1 7",
            "",
        ] {
            assert!(!has_settled(stat), "{stat}");
        }
        assert!(waits("8 ((sd-pam)) S 7 7"));
    }
}
