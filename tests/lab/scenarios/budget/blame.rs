//! What goes wrong with a machine is not held against a version or a unit.

use super::{cluster, notes, service, wait_serving};
use fleet_lab::{Lab, Output, scenarios, wait_until};

scenarios![
    a_reboot_in_mid_rollout_condemns_no_version,
    an_unmet_condition_condemns_no_version,
    a_unit_that_a_full_machine_cannot_load_goes_elsewhere,
    a_drain_does_not_blame_a_unit_whose_new_machine_lost_power,
    a_bad_version_that_was_applied_while_its_machine_was_away_goes_back,
    a_clean_restart_in_mid_rollout_condemns_no_version,
    a_clean_restart_that_is_over_at_once_condemns_no_version,
    a_crash_that_is_over_at_once_condemns_its_version,
    no_command_waits_for_ever_behind_a_stop_that_is_refused,
];

fn a_reboot_in_mid_rollout_condemns_no_version(lab: &Lab) {
    const APART: &str = "Instances=2\nConflicts=web@*.service";
    let cluster = cluster(lab, 2);
    for host in &cluster.hosts {
        host.put("v1/web@.service", service(1, APART))
            .put("v2/web@.service", service(2, APART));
    }
    cluster.hosts[0].run("fleetctl apply --name site v1");
    let [first, second] = ["web@1.service", "web@2.service"].map(|it| cluster.host_of(it));
    first.run("touch slow-1-2; fleetctl apply --no-block --name site v2");
    first.wait_property("web@1.service", "ActiveState", "activating");

    second.shut_down();
    first.wait_for(
        "fleetctl list-units --fields=unit,reason | grep 'web@2.*no machine is eligible'",
    );
    second.boot();
    first.run("rm slow-1-2");

    wait_serving(&cluster, 2, 2);
    first.wait_for("fleetctl health");
    let history = first.out("fleetctl history web@");
    assert!(!history.contains("failed"), "{history}");
}

fn an_unmet_condition_condemns_no_version(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, b] = cluster.hosts();
    let apply = |version| {
        let text = service(version, "Global=true") + "[Unit]\nConditionPathExists=/etc/gpu\n";
        a.put("site/gpu.service", text).run("fleetctl apply site")
    };
    a.put("/etc/gpu", "");
    apply(1);

    apply(2).says("Rolled out: 2 of 2");

    assert_eq!(notes(&cluster), ["up gpu 1", "down gpu 1", "up gpu 2"]);
    assert_eq!(b.property("gpu.service", "ConditionResult"), "no");
}

fn a_unit_that_a_full_machine_cannot_load_goes_elsewhere(lab: &Lab) {
    const STATE: &str = "/var/lib/fleet";
    let cluster = cluster(lab, 3);
    let [good, leaving, full] = cluster.hosts();
    let pinned = format!("Instances=2\nMachineID={}", good.machine_id());
    good.put("busy/busy@.service", service(1, &pinned))
        .put("web.service", service(1, ""))
        .put("later.service", service(1, ""));
    good.run("fleetctl apply busy; fleetctl drain c; fleetctl start web; fleetctl undrain c");
    assert_eq!(cluster.running("web.service"), [leaving]);
    full.run("systemctl stop fleet.socket fleet.service");
    full.small_disk(STATE, 4);
    full.run("systemctl start fleet.socket fleet.service");
    full.wait_machines(3);
    full.fill_disk(STATE);

    // The emptiest machine may not know yet that its disk is full.
    leaving.shut_down();

    good.wait_active("web.service");
    good.run("fleetctl start later");
    assert_eq!(cluster.running("later.service"), [good]);
}

fn a_drain_does_not_blame_a_unit_whose_new_machine_lost_power(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, b] = cluster.hosts();
    a.put("site/web@.service", service(1, "Instances=2"));
    a.run("fleetctl drain b; fleetctl apply site; fleetctl undrain b");
    b.run("touch slow-1-1");
    let drain = a.spawn("fleetctl drain a");
    b.wait_property("web@1.service", "ActiveState", "activating");

    b.power_cut();

    let said = drain
        .wait()
        .failed()
        .says("web@1.service went before it")
        .stderr
        .clone();
    assert!(!said.contains("failed"), "{said}");
    assert!(a.is_active("web@2.service"));

    b.on_disk("rm /root/slow-1-1");
    b.boot();
    wait_until("the drain is over", || b.active_units("web@*").len() == 2);
}

fn a_bad_version_that_was_applied_while_its_machine_was_away_goes_back(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, b] = cluster.hosts();
    let good = service(1, &format!("Instances=1\nMachineID={}", b.machine_id()));
    a.put("site/web@.service", &good).run("fleetctl apply site");
    b.shut_down();
    a.wait_machines(1);

    a.put(
        "site/web@.service",
        good.replace("/usr/local/bin/serve", "/bin/false"),
    )
    .fails("fleetctl apply site")
    .says("The rollout waits for web@1.service");
    b.boot();

    a.wait_for("fleetctl history web@ | grep failed");
    b.wait_for("systemctl cat web@1 | grep bin/serve && systemctl is-active web@1");
}

/// Applies a version that ends with `exit` after each whole run, as a worker does that has a limit
/// on its requests. The rollout cannot be done before `web@1` has run for the third time.
fn apply_a_worker(lab: &Lab, exit: u8, restart_sec: &str) -> Output {
    let cluster = cluster(lab, 1);
    let [a] = cluster.hosts();
    let run = format!(
        "/bin/sh -c 'echo >>/root/runs-%i; sleep 2; exit {exit}'\nRestart=always\nRestartSec={restart_sec}"
    );
    let worker = service(2, "Instances=2").replace("/usr/local/bin/serve %N 2", &run);
    a.put("site/web@.service", service(1, "Instances=2"))
        .run("fleetctl apply site; touch slow-2-2 runs-1");
    let mut applying = a
        .put("site/web@.service", worker)
        .spawn("fleetctl apply site");

    wait_until("the third run, or a verdict", || {
        a.read("runs-1").len() >= 3 || !applying.is_running()
    });
    a.run("rm slow-2-2");
    applying.wait()
}

fn a_clean_restart_in_mid_rollout_condemns_no_version(lab: &Lab) {
    apply_a_worker(lab, 0, "500ms").succeeded();
}

/// No agent is quick enough to find the unit waiting for its restart.
fn a_clean_restart_that_is_over_at_once_condemns_no_version(lab: &Lab) {
    apply_a_worker(lab, 0, "0").succeeded();
}

fn a_crash_that_is_over_at_once_condemns_its_version(lab: &Lab) {
    let said = apply_a_worker(lab, 1, "0").failed();
    said.says("The new version failed: web@1.service");
}

fn no_command_waits_for_ever_behind_a_stop_that_is_refused(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, _] = cluster.hosts();
    let stubborn = |version| service(version, "Instances=2");
    a.put("site/web@.service", stubborn(1))
        .run("fleetctl drain b; fleetctl apply site; fleetctl undrain b");
    // Their stops would cancel this start, which never ends and which nothing may cancel.
    let guard = "[Unit]\nPartOf=web@1.service web@2.service\n\
                 [Service]\nType=oneshot\nExecStart=/bin/sleep infinity\n";
    a.put("/run/systemd/system/guard.service", guard)
        .run("systemctl start --no-block --job-mode=replace-irreversibly guard");

    a.fails("fleetctl drain a").says("not complete");
    a.put("site/web@.service", stubborn(2))
        .fails("fleetctl apply site")
        .says("The rollout waits for web@1.service");
    a.fails("fleetctl start web@2")
        .says("waits for its turn in the rollout of site");

    assert_eq!(notes(&cluster).len(), 2);
}
