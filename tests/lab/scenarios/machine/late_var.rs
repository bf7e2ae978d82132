//! A `/var` that is mounted after the generators have run, which the install could not know of.

use super::{Machine, SLEEPER, SNAPSHOT};
use fleet_lab::{Host, Lab, scenarios};

scenarios![
    #[main]
    the_agent_moves_a_snapshot_that_the_boot_could_not_read,
    a_new_line_in_fstab_moves_the_snapshot_before_any_boot,
    health_names_a_snapshot_that_cannot_be_moved,
    creating_the_folder_in_etc_takes_effect_at_once,
];

const EARLY_SNAPSHOT: &str = "/etc/fleet/snapshot/units";

fn host_with_web(lab: &Lab) -> Host {
    let host = lab.host("a");
    host.put("web.service", format!("{SLEEPER}[X-Fleet]\nReadySec=0\n"))
        .run("fleetctl start web");
    host
}

/// Switches the host off, and moves its state to a mount that fstab does not have.
fn move_state(host: &Host) {
    let mount = "[Mount]\nWhat=/srv/fleet\nWhere=/var/lib/fleet\nOptions=bind\n";
    host.power_cut()
        .put("/etc/systemd/system/var-lib-fleet.mount", mount)
        .on_disk(
            "mv /var/lib/fleet /srv/fleet
             systemctl add-requires local-fs.target var-lib-fleet.mount",
        );
}

#[track_caller]
fn assert_boots_from_etc(host: &Host) {
    assert!(host.exists(EARLY_SNAPSHOT) && !host.exists(SNAPSHOT));
    let modes = host.on_disk(format!("stat -c %a /etc/fleet/snapshot {EARLY_SNAPSHOT}"));
    assert_eq!(modes.text(), "700\n600");
    host.boot_without_agent("");
    host.wait_active("web.service");
}

fn the_agent_moves_a_snapshot_that_the_boot_could_not_read(lab: &Lab) {
    let host = host_with_web(lab);
    host.run("systemctl daemon-reload; systemctl restart fleet");
    assert!(!host.exists("/etc/fleet/snapshot"));

    move_state(&host);
    host.boot_without_agent("");
    assert!(!host.is_loaded("web.service"));
    // This reloads, and the generator then sees all mounts.
    host.unmask_agent();

    host.wait_active("web.service");
    host.run("fleetctl health");
    host.put("later.service", SLEEPER)
        .run("fleetctl start later");
    assert_boots_from_etc(&host);
    host.wait_active("later.service");
}

fn a_new_line_in_fstab_moves_the_snapshot_before_any_boot(lab: &Lab) {
    let host = host_with_web(lab);
    host.put("/etc/fstab", "/srv/fleet /var/lib/fleet none bind 0 0\n");

    host.run("systemctl restart fleet");

    host.power_cut().on_disk("mv /var/lib/fleet /srv/fleet");
    assert_boots_from_etc(&host);
}

fn health_names_a_snapshot_that_cannot_be_moved(lab: &Lab) {
    let host = host_with_web(lab);
    move_state(&host);
    host.put("/etc/fstab", "/etc/fleet /etc/fleet none bind,ro 0 0\n");

    host.boot().wait_active("web.service");

    host.fails("fleetctl health")
        .says("would boot without its units")
        .says("Read-only file system");
    host.put("later.service", SLEEPER)
        .run("fleetctl start later; fleetctl destroy later");

    host.run("umount /etc/fleet; rm /etc/fstab; systemctl restart fleet; fleetctl health");
    assert_boots_from_etc(&host);
}

fn creating_the_folder_in_etc_takes_effect_at_once(lab: &Lab) {
    let host = host_with_web(lab);

    host.run("mkdir -m 700 /etc/fleet/snapshot; systemctl restart fleet");

    move_state(&host);
    assert_boots_from_etc(&host);
}
