//! Questions to a host's systemd, so that a scenario need not take the product's word.

use crate::{Host, quote, wait_eq};

impl Host {
    /// One property of a unit, as `systemctl show` prints it.
    #[track_caller]
    pub fn property(&self, unit: &str, name: &str) -> String {
        self.run(format!(
            "systemctl show --value -p {name} -- {}",
            quote(unit)
        ))
        .text()
    }

    #[track_caller]
    pub fn wait_property(&self, unit: &str, name: &str, value: &str) {
        let what = format!("{name} of {unit} on {}", self.name());
        wait_eq(&what, value, || self.property(unit, name));
    }

    #[track_caller]
    pub fn is_active(&self, unit: &str) -> bool {
        self.property(unit, "ActiveState") == "active"
    }

    #[track_caller]
    pub fn is_loaded(&self, unit: &str) -> bool {
        self.property(unit, "LoadState") == "loaded"
    }

    #[track_caller]
    pub fn wait_active(&self, unit: &str) {
        self.wait_property(unit, "ActiveState", "active");
    }

    #[track_caller]
    pub fn wait_inactive(&self, unit: &str) {
        self.wait_property(unit, "ActiveState", "inactive");
    }

    /// The id of the unit's current run, which any restart changes. The unit must have one, so
    /// that two missing ids never pass for "not restarted".
    #[track_caller]
    pub fn invocation_id(&self, unit: &str) -> String {
        let id = self.property(unit, "InvocationID");
        assert!(
            !id.is_empty(),
            "{unit} has not been started on {}",
            self.name()
        );
        id
    }

    /// The running or active units that match a glob, sorted.
    #[track_caller]
    pub fn active_units(&self, glob: &str) -> Vec<String> {
        let list = format!(
            "systemctl list-units --plain --no-legend --full --state=active -- {}",
            quote(glob)
        );
        let list = self.run(list).stdout;
        let names = list
            .lines()
            .filter_map(|line| line.split_whitespace().next());
        let mut names: Vec<_> = names.map(str::to_owned).collect();
        names.sort();
        names
    }

    /// The messages of and about a unit so far, from all boots.
    #[track_caller]
    pub fn journal(&self, unit: &str) -> String {
        self.run(format!(
            "journalctl --sync; journalctl -q -o cat -u {}",
            quote(unit)
        ))
        .stdout
    }

    /// What a person would look at first after a failure.
    pub(crate) fn report(&self) -> String {
        let journal = "journalctl -q --no-hostname -o short-precise";
        let live = format!(
            "echo '-- failed units and jobs'
             timeout 5 systemctl --failed --plain --no-legend
             timeout 5 systemctl list-jobs --no-legend
             timeout 5 journalctl --sync
             echo '-- fleet.service'; {journal} -n 60 -u fleet.service
             {journal} -n 15 -u fleet-etcd.service | cut -c -400
             echo '-- systemd'; {journal} -n 200 _PID=1 | grep -v 'target\\|systemd-' | tail -n 25"
        );
        let text = if self.is_on() {
            self.try_run(live).stdout
        } else {
            let last = format!("{journal} -D /var/log/journal -n 40 -u fleet.service || true");
            format!("-- off; fleet.service\n{}", self.on_disk(last).stdout)
        };
        format!(
            "==== {} ({}, {})\n{text}",
            self.name(),
            self.ip(),
            self.machine_id()
        )
    }

    /// Returns a count of the reloads from now on.
    pub fn count_reloads(&self) -> impl Fn() -> usize {
        let counter = "#!/bin/sh\necho >>/run/reloads\n";
        self.put_executable("/etc/systemd/system-generators/count", counter);
        || self.read("/run/reloads").len()
    }
}
