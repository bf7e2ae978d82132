//! A change waits for a job, so a command in that job does not wait for the change.

use super::{NEVER, apply_on, notes, wait_notes};
use fleet_lab::{Lab, scenarios, wait_until};

scenarios![
    #[main]
    a_job_applies_the_directory_that_holds_it,
    a_launched_job_applies_the_directory_that_holds_it,
    a_job_updates_a_unit_that_it_requires,
    a_job_changes_the_socket_of_a_unit_that_it_requires,
    a_job_drains_its_own_machine,
];

/// It notes its version, and how `fleetctl` exited.
fn job(version: u32, command: &str) -> String {
    format!(
        "[Service]\nType=oneshot\nEnvironment=V={version}\n\
         ExecStart=/bin/sh -c 'fleetctl {command}; echo $$V exit $$? >>/root/notes'\n"
    )
}

fn updater(version: u32) -> String {
    job(version, "apply /root/d")
}

fn app(version: u32) -> String {
    format!(
        "[Service]\nEnvironment=V={version}\nExecStart=/bin/sleep infinity\n[X-Fleet]\nReadySec=1\n"
    )
}

fn a_job_applies_the_directory_that_holds_it(lab: &Lab) {
    let a = &lab.host("a");
    a.put("d/sync.service", updater(1))
        .put("d/sync.timer", NEVER)
        .put("d/app.service", app(1))
        .run("fleetctl apply d");

    a.put("d/sync.service", updater(2))
        .put("d/app.service", app(2))
        .run("systemctl start --no-block sync");
    wait_notes(a, ["1 exit 0"]);
    assert_eq!(a.property("app.service", "Environment"), "V=2");
    a.wait_for("fleetctl health");
    assert!(a.is_active("sync.timer"));

    // Its timer alone changes.
    a.put("d/sync.timer", format!("{NEVER}OnBootSec=1y\n"))
        .run("systemctl start --no-block sync");
    wait_notes(a, ["1 exit 0", "2 exit 0"]);
    a.wait_for("fleetctl health");

    // It still hears that another unit has failed.
    a.put("d/sync.service", updater(3))
        .put("d/app.service", "[Service]\nExecStart=/bin/false\n")
        .run("systemctl start --no-block sync");
    wait_notes(a, ["1 exit 0", "2 exit 0", "2 exit 1"]);
    a.wait_for("fleetctl events | grep 'was rolled back'");
    assert!(a.is_active("sync.timer") && a.is_active("app.service"));
}

/// Such a job is starting for as long as it runs, and each new version runs at once.
fn a_launched_job_applies_the_directory_that_holds_it(lab: &Lab) {
    let a = &lab.host("a");
    a.put("d/sync.service", updater(1)).run("fleetctl apply d");
    assert_eq!(notes(a), ["1 exit 0"]);

    a.put("d/sync.service", updater(2))
        .run("systemctl start --no-block sync");
    wait_notes(a, ["1 exit 0", "1 exit 0", "2 exit 0"]);
    a.wait_for("fleetctl health");
}

fn a_job_updates_a_unit_that_it_requires(lab: &Lab) {
    let a = &lab.host("a");
    a.put(
        "d/sync.service",
        updater(1) + "[Unit]\nRequires=app.service\n",
    )
    .put("d/sync.timer", NEVER)
    .put("d/app.service", app(1))
    .run("fleetctl apply d");

    a.put("d/app.service", app(2))
        .run("systemctl start --no-block sync");
    wait_notes(a, ["1 exit 0"]);
    a.wait_property("app.service", "Environment", "V=2");
    a.wait_for("fleetctl health");
}

fn a_job_changes_the_socket_of_a_unit_that_it_requires(lab: &Lab) {
    let a = &lab.host("a");
    let socket = |port| format!("[Socket]\nListenStream=127.0.0.1:{port}\n");
    let needs = "[Unit]\nRequires=app.service\nAfter=app.service\n";
    a.put("d/sync.service", updater(1) + needs)
        .put("d/sync.timer", NEVER)
        .put("d/app.service", app(1))
        .put("d/app.socket", socket(7000))
        .run("fleetctl apply d");

    a.put("d/app.socket", socket(7001))
        .run("systemctl start --no-block sync");
    wait_notes(a, ["1 exit 0"]);
    a.wait_for("ss -Hltn | grep 127.0.0.1:7001");
}

fn a_job_drains_its_own_machine(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("d/patch.service", job(1, "drain a"))
        .put("d/patch.timer", NEVER)
        .put("d/app.service", app(1));
    apply_on(a, "b");

    a.run("systemctl start --no-block patch");
    wait_notes(a, ["1 exit 0"]);
    assert_eq!(cluster.running("app.service"), [b]);
    wait_until("the job says what is left", || {
        (a.journal("patch.service")).contains("when this job has ended")
    });
    b.wait_active("patch.timer");
}
