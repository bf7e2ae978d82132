//! Commands that meet a machine that cannot act, or a rollout that goes back.

use super::{READY_AT_ONCE, SLEEPER};
use fleet_lab::{Lab, scenarios, wait_until};

scenarios![
    health_names_a_machine_that_cannot_act_and_no_command_waits_for_it,
    #[long]
    drain_does_not_blame_a_unit_whose_new_machine_is_lost,
    #[long]
    scale_says_that_units_are_back_only_once_they_are,
];

fn health_names_a_machine_that_cannot_act_and_no_command_waits_for_it(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.run("mkdir site");
    let on_b = format!("{READY_AT_ONCE}MachineID={}\n", b.machine_id());
    a.put("site/web.service", &on_b)
        .put("db.service", &on_b)
        .put("old.service", &on_b);
    a.run("fleetctl apply site; fleetctl start db old");

    b.run("systemctl mask --runtime --now dbus.socket dbus.service");

    a.wait_for("! fleetctl health >said && grep 'machine b (.*) cannot act' said");
    a.put("site/web.service", on_b.replace("infinity", "9999"));
    let commands = ["restart db", "destroy old", "apply site"];
    for waiting in commands.map(|command| a.spawn(format!("fleetctl {command}"))) {
        waiting.wait().failed().says("What to do: ");
    }

    b.run("systemctl unmask --runtime dbus.socket dbus.service; systemctl start dbus.service");
    b.wait_inactive("old.service");
    b.wait_for("systemctl cat web.service | grep 9999");
    a.wait_for("fleetctl health");
}

fn drain_does_not_blame_a_unit_whose_new_machine_is_lost(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("web@.service", format!("{SLEEPER}[X-Fleet]\nReadySec=10\n"));
    a.run("fleetctl drain b; fleetctl start web@1 web@2; fleetctl undrain b");
    let draining = a.spawn("fleetctl drain a");
    wait_until("one has moved", || !b.active_units("web@*").is_empty());

    b.power_cut();

    let said = draining.wait().failed().says("not complete").stderr;
    assert!(!said.contains("failed"), "{said}");
}

fn scale_says_that_units_are_back_only_once_they_are(lab: &Lab) {
    let host = lab.host("a");
    // The instance that `scale` adds is the slowest to stop, and so the last to go back.
    let template = |program: &str| {
        format!(
            "[Service]\nExecStart=/bin/sh -c '{program}'\n\
             ExecStop=/bin/sh -c 'test %i != 2 || sleep 6'\n[X-Fleet]\nInstances=1\nReadySec=2\n"
        )
    };
    host.run("mkdir site");
    host.put("site/web@.service", template("exec sleep 1111"))
        .run("fleetctl apply site");
    let fails_on_cue = "until test -e /run/cue%i; do sleep 0.1; done; exit 1";
    let bad = template(fails_on_cue).replace("ReadySec=2", "ReadySec=1h");
    host.put("site/web@.service", bad)
        .run("fleetctl apply --no-block site");
    let scaling = host.spawn("fleetctl scale web 2");
    host.wait_active("web@2.service");

    host.run("touch /run/cue1");

    scaling
        .wait()
        .failed()
        .says("are back on their earlier version");
    for unit in ["web@1.service", "web@2.service"] {
        assert!(host.is_active(unit) && host.property(unit, "ExecStart").contains("1111"));
    }
}
