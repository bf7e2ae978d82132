//! Several machines, with etcd elsewhere.

use super::{IDLE, drained, reboots};
use crate::cluster::evidence::{active, wait_running};
use crate::cluster::{engine, other_than};
use fleet_lab::{Image, Lab, Suite, holds_for, previous_package, scenarios, secs, wait_eq};

scenarios![
    #[main]
    a_reboot_of_all_machines_outlives_its_client_and_its_leader,
    #[long]
    a_reboot_stops_at_a_machine_that_stays_away_and_a_restore_repeats_none,
    #[long]
    a_soft_reboot_counts_as_the_reboot,
    #[long]
    a_reboot_is_refused_beside_the_previous_release,
];

fn a_reboot_of_all_machines_outlives_its_client_and_its_leader(lab: &Lab) {
    let cluster = lab.cluster(3);
    let [a, b, c] = cluster.hosts();
    a.put("web@.service", IDLE)
        .put("log.service", format!("{IDLE}Global=true\n"))
        .run("fleetctl start web@1 web@2 web@3; fleetctl start log");
    let placed = active(&cluster, "web@*");
    a.run("fleetctl drain --dry-run b").says("would move from");
    assert_eq!(
        (active(&cluster, "web@*"), drained(a)),
        (placed, String::new())
    );
    a.run("fleetctl drain c");

    let command = "exec fleetctl reboot --all --before 'echo ran >>/root/diary'";
    let client = a.spawn(command);
    b.wait_off();
    client
        .kill()
        .says("will reboot, with these units down: log.service");

    a.wait_for("! grep -sqx fleetctl /proc/*/comm");

    // The machine that was asked goes last. Whichever leads has its turn too.
    for host in [b, c, a] {
        host.wait_off();
        // All that the machine could give up runs elsewhere, and no other has gone with it.
        assert_eq!(active(&cluster, "web@*").len(), 3);
        assert_eq!(cluster.running("log.service").len(), 2);
        let again = (host == a).then(|| b.spawn(command));
        if let Some(again) = &again {
            fleet_lab::wait_until("it follows", || again.stdout().contains("is rebooting"));
        }
        host.power_on();
        if let Some(again) = again {
            again
                .wait()
                .succeeded()
                .says("already under way")
                .says("Rebooted 3 machines");
        }
    }

    wait_running(&cluster, "web@*", 3);
    for host in [a, b, c] {
        assert_eq!(
            (reboots(host), host.read("/root/diary")),
            (1, "ran\n".into())
        );
    }
    assert_eq!(drained(a), "c");
    a.run("fleetctl run --machine c -- touch /root/looked; fleetctl health");
    assert!(c.exists("/root/looked"));
    cluster.etcd.wait_quiet(secs(2));
}

fn a_reboot_stops_at_a_machine_that_stays_away_and_a_restore_repeats_none(lab: &Lab) {
    let cluster = lab.cluster(2);
    let a = engine(&cluster);
    let b = other_than(&cluster, a);
    let before = "echo ran >>/root/diary; until test -e /root/go; do sleep 0.1; done";
    a.run(format!(
        "fleetctl reboot --no-block --timeout 20 --all --before '{before}'"
    ));
    b.wait_for("test -e /root/diary");
    let backup = cluster.etcd.save();
    b.put("go", "");

    b.wait_off();

    a.fails("fleetctl reboot --follow")
        .says("waited 20 s in vain for it to come back");
    a.fails("fleetctl health")
        .says("has stopped the rolling reboot");
    b.boot().wait_machines(2);
    cluster.etcd.restore(&backup);
    a.wait_for("fleetctl health | grep 'has stopped the rolling reboot'");
    holds_for(secs(3), "both stay up", || a.is_on() && b.is_on());
    assert_eq!(
        (reboots(a), reboots(b), b.read("/root/diary")),
        (0, 1, "ran\n".into())
    );
}

fn a_soft_reboot_counts_as_the_reboot(lab: &Lab) {
    let a = lab.boot("a", &Image::debian(Suite::Trixie).with_fleet());
    // As `systemctl reboot` does by itself when a new root is ready.
    let soft =
        "#!/bin/sh\n[ \"$1\" != reboot ] || set soft-reboot\nexec /usr/bin/systemctl \"$@\"\n";
    a.put_executable("/usr/local/bin/systemctl", soft)
        .put("web.service", IDLE)
        .run("fleetctl start web");
    a.try_run("fleetctl reboot a");

    let count = || a.out("systemctl show --value -p SoftRebootsCount");
    wait_eq("the soft reboots", "1", count);

    a.wait_for("fleetctl reboot --follow")
        .says("Rebooted 1 machine");
    assert!(a.is_active("web.service") && count() == "1");
}

fn a_reboot_is_refused_beside_the_previous_release(lab: &Lab) {
    let previous = lab.image().with_package(&previous_package());
    let cluster = lab.cluster_of(&previous, &lab.etcd(), 2, |_| String::new());
    let [a, _] = cluster.hosts();
    a.install_fleet();

    a.wait_for("fleetctl reboot a 2>&1 | grep 'which machine b (.*) lacks'");

    assert_eq!(drained(a), "");
}
