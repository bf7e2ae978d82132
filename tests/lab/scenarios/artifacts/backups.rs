//! Exports and backups that bring the code to new machines.

use super::{build, unit, wait_runs};
use fleet_lab::{Lab, scenarios};

scenarios![
    an_export_with_artifacts_runs_on_a_new_machine,
    #[long]
    a_backup_has_what_only_other_machines_held,
];

fn an_export_with_artifacts_runs_on_a_new_machine(lab: &Lab) {
    let (old, new) = (lab.host("a"), lab.host("b"));
    build(&old, "app/code", "v1", 1 << 20);
    old.put("app/web.service", unit("code", ""))
        .run("fleetctl apply app");
    old.run("fleetctl export plain")
        .says("only --with-artifacts");
    old.run("fleetctl export --with-artifacts all; fleetctl export --with-artifacts all");
    for file in ["plain", "all"] {
        new.put(file, old.read_bytes(file));
    }

    new.run("fleetctl import --no-placement plain")
        .says("the export lacks its artifact");
    new.wait_for("fleetctl explain web | grep 'apply its directory again'");
    new.run("fleetctl destroy web");
    new.fails("head -c 500000 all | fleetctl import -")
        .says("nothing was imported");
    new.run("fleetctl import --no-placement - <all");
    wait_runs(&new, "web.service", "v1");
}

fn a_backup_has_what_only_other_machines_held(lab: &Lab) {
    let hosts = lab.own_cluster(3);
    let a = &hosts[0];
    a.put("app/web.service", unit("code", "MachineMetadata=role=web"));
    for version in 1..=6 {
        build(a, "app/code", &format!("v{version}"), 1000);
        a.run("fleetctl apply --no-block app");
    }
    let poorest = hosts
        .iter()
        .min_by_key(|it| super::count(it, "archives"))
        .unwrap();
    assert!(super::count(poorest, "archives") < 6);
    poorest.run("fleetd backup saved; fleetd backup saved");
    let saved = poorest.read_bytes("saved");
    for host in &hosts {
        host.power_cut();
    }

    let new = &lab.machines(1)[0];
    new.put("saved", saved).run("fleetd restore saved");
    new.run(format!("fleetctl set-metadata {} role=web", new.name()));
    wait_runs(new, "web.service", "v6");
    new.run("fleetctl rollback web --to 1");
    wait_runs(new, "web.service", "v1");
}
