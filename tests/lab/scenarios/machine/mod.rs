//! One machine on the embedded store, and the units and actions that its themes share.

mod agent;
mod boot;
mod causes;
mod commands;
mod crashes;
mod dependencies;
mod dependents;
mod disk;
mod files;
mod identity;
mod input;
mod kinds;
mod late_var;
mod namesakes;
mod pending;
mod real_boot;
mod reloads;
mod requests;
mod soft_reboot;
mod stops;
mod triggers;

use fleet_lab::{Host, Lab, quote, wait_eq, wait_until};

const SNAPSHOT: &str = "/var/lib/fleet/snapshot/units";
const UNIT_DIRECTORY: &str = "/run/systemd/generator.late";

const SLEEPER: &str = "[Service]\nExecStart=/bin/sleep infinity\n";
/// Leaves nothing for systemd to remember it by, only a word in its diary.
const ONCE: &str = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/root/%N.diary'\n";
/// A shell command that lasts from [`Machine::hold`] to [`Machine::release`].
const WHILE_HELD: &str = "while [ -e /run/%N.hold ]; do sleep 0.05; done";

/// A service that notes its start and each of its stop commands in its diary, with the `version`
/// of its text. The first stop command can be held.
fn careful(version: &str) -> String {
    let note = |word: &str| format!("echo {word}-{version} >>/root/%N.diary");
    format!(
        "[Service]\n\
         ExecStartPre=/bin/sh -c '{}'\n\
         ExecStart=/bin/sleep infinity\n\
         ExecStop=/bin/sh -c '{WHILE_HELD}; {}'\n\
         ExecStop=/bin/sh -c '{}'\n\
         ExecStopPost=/bin/sh -c '{}'\n",
        note("start"),
        note("first"),
        note("second"),
        note("last"),
    )
}

/// The diary of a [`careful`] service after one start and one whole stop.
fn whole_life(version: &str) -> String {
    format!("start-{version} first-{version} second-{version} last-{version}")
}

/// A booted host with these lines in fleet.conf.
#[track_caller]
fn host_with(lab: &Lab, settings: &str) -> Host {
    let host = lab.add_host("a", &lab.image().with_fleet());
    host.put("/etc/fleet/fleet.conf", settings).boot().clone()
}

/// A booted host whose agent never exits by itself, so that it can be watched and killed.
#[track_caller]
fn awake_host(lab: &Lab) -> Host {
    host_with(lab, "idle_timeout=0\n")
}

trait Machine {
    /// The words that the unit with this stem has noted so far.
    fn diary(&self, stem: &str) -> String;
    fn hold(&self, stem: &str);
    fn release(&self, stem: &str);
    /// The process id of the agent, once it answers.
    fn agent_pid(&self) -> String;
    /// Kills the agent, and waits until systemd has started another.
    fn kill_agent(&self);
    /// Pulls the plug, runs `meanwhile` on the disk, and boots with the agent masked.
    fn boot_without_agent(&self, meanwhile: &str);
    fn unmask_agent(&self);
    /// Sends a request, and returns the status and the body of the answer.
    fn api(&self, method: &str, path: &str, body: &str) -> (u16, String);
    /// One field of the unit's row in `fleetctl list-units`, or "" if it has no row.
    fn listed(&self, unit: &str, field: &str) -> String;
    fn wait_listed(&self, unit: &str, field: &str, value: &str);
    /// Where the unit still shows: in systemd, the unit directory, the gates or the snapshot.
    fn remains_of(&self, unit: &str) -> String;
}

impl Machine for Host {
    #[track_caller]
    fn diary(&self, stem: &str) -> String {
        let diary = self.read(&format!("{stem}.diary"));
        diary.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn hold(&self, stem: &str) {
        self.put(&format!("/run/{stem}.hold"), "");
    }

    #[track_caller]
    fn release(&self, stem: &str) {
        self.run(format!("rm /run/{stem}.hold"));
    }

    #[track_caller]
    fn agent_pid(&self) -> String {
        self.wait_for("fleetctl list-machines");
        self.property("fleet.service", "MainPID")
    }

    #[track_caller]
    fn kill_agent(&self) {
        let old = self.agent_pid();
        self.run("systemctl kill --signal=KILL fleet.service");
        wait_until("another agent answers", || self.agent_pid() != old);
    }

    #[track_caller]
    fn boot_without_agent(&self, meanwhile: &str) {
        self.power_cut().on_disk(format!(
            "ln -sf /dev/null /etc/systemd/system/fleet.service; {meanwhile}"
        ));
        self.boot();
        assert_eq!(self.property("fleet.service", "LoadState"), "masked");
    }

    #[track_caller]
    fn unmask_agent(&self) {
        self.run("systemctl unmask fleet.service; systemctl start fleet.socket fleet.service");
    }

    #[track_caller]
    fn api(&self, method: &str, path: &str, body: &str) -> (u16, String) {
        let curl = format!(
            "curl -sS --globoff --path-as-is --unix-socket /run/fleet.sock -X {method} \
             -H 'Content-Type: application/json' --data-binary @- -w '%{{http_code}}' {}",
            quote(&format!("http://fleet/fleet/v1{path}"))
        );
        let mut answer = self.spawn_with_input(curl, body).wait().succeeded().stdout;
        let status = answer.split_off(answer.len() - 3);
        (status.parse().expect("curl prints a status"), answer)
    }

    #[track_caller]
    fn listed(&self, unit: &str, field: &str) -> String {
        let table = self.run(format!(
            "fleetctl list-units --no-legend --full --fields=unit,{field}"
        ));
        let mut rows = table.stdout.lines().filter_map(|row| row.split_once('\t'));
        let row = rows.find(|(name, _)| *name == unit);
        row.map_or("", |(_, cell)| cell.trim()).to_owned()
    }

    #[track_caller]
    fn wait_listed(&self, unit: &str, field: &str, value: &str) {
        let what = format!("{field} of {unit} in list-units");
        wait_eq(&what, value, || self.listed(unit, field));
    }

    #[track_caller]
    fn remains_of(&self, unit: &str) -> String {
        self.out(format!(
            "systemctl list-units --all --plain --no-legend --full | grep -F -- {0}
             find {UNIT_DIRECTORY} /run/fleet | grep -F -- {0}
             grep -oF -- {1} {SNAPSHOT}",
            quote(unit),
            quote(&format!("\"name\":{}", serde_json::json!(unit))),
        ))
    }
}

/// Attaches strace to all threads of the agent. The trace goes to `/root/trace`.
#[track_caller]
fn trace_agent(host: &Host, options: &str) -> fleet_lab::Job {
    let pid = host.agent_pid();
    let strace = host.spawn(format!("exec strace -f -o trace {options} -p {pid}"));
    wait_until("strace is attached", || {
        strace.stderr().contains("attached")
    });
    strace
}

/// Detaches strace, and returns the trace.
#[track_caller]
fn end_trace(host: &Host, mut strace: fleet_lab::Job) -> String {
    strace.signal(fleet_lab::Signal::SIGTERM);
    strace.wait();
    host.read("trace")
}
