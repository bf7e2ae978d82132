//! `fleetctl export` and `import`.

use super::{assert_undisturbed, processes, service, set_metadata, unit_files, wait_adopted};
use fleet_lab::{Cluster, Host, Lab, scenarios, wait_eq};

scenarios![
    #[main]
    a_machine_moves_from_the_embedded_store_to_etcd,
    a_backup_refills_an_emptied_etcd,
    a_repeated_import_only_adds_what_is_missing,
    an_import_stops_no_unit_that_came_after_the_export,
    a_backup_is_restored_on_other_machines,
    an_export_may_be_larger_than_a_request,
];

/// Units of every sort, one of them placed by metadata that only the store has.
fn populate(host: &Host) {
    set_metadata(host, "disk", "ssd");
    for (name, rules) in [
        ("app@", ""),
        ("app-db", "MachineMetadata=disk=ssd"),
        ("app-side", "MachineOf=app-db.service"),
        ("app-all", "Global=true"),
        ("app-fenced", "Failover=fenced"),
        ("app-idle", ""),
    ] {
        host.put(&format!("{name}.service"), service(rules));
    }
    let once = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo %n >>/var/starts'\n";
    host.put("once.service", once).run(
        "fleetctl submit app@.service
         fleetctl load app-idle
         fleetctl start app@1 app@2 app@3 app-db app-side app-all app-fenced once",
    );
}

fn a_machine_moves_from_the_embedded_store_to_etcd(lab: &Lab) {
    let hosts = [lab.host("a")];
    let [a] = &hosts;
    populate(a);
    let before = processes(&hosts);

    a.run("fleetctl export backup.json");
    a.configure(&lab.etcd(), "").run("systemctl restart fleet");
    a.run("fleetctl import backup.json")
        .says("Imported 10 units");

    wait_adopted(&hosts);
    assert_undisturbed(&hosts, &before);
    assert_eq!(a.out("stat -c %a backup.json"), "600");
    assert_eq!(a.run("fleetctl export").stdout, a.read("backup.json"));
    assert!(
        a.is_active("fleet-lease.service"),
        "app-fenced is not fenced"
    );
    a.run("fleetctl stop app@1");
    assert!(!a.is_active("app@1.service"));
}

fn wipe(cluster: &Cluster) {
    cluster.etcd.wipe();
    wait_eq("the machines on hold", cluster.hosts.len(), || {
        let holds = cluster.hosts[0].out("fleetctl accept-store");
        holds.matches("is on hold").count()
    });
}

fn a_backup_refills_an_emptied_etcd(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    populate(b);
    // Ending with the lease that etcd forgets is what a fenced unit is for.
    b.run("fleetctl destroy app-fenced");
    let (before, files) = (processes(&cluster.hosts), unit_files(a, "fleetctl"));
    a.run("fleetctl export >backup.json");
    a.put("notes.txt", "mine");
    a.fails("fleetctl export notes.txt")
        .says("is not an export");
    a.fails("fleetctl export no/such.json")
        .says("\"no/such.json\": No such file or directory (os error 2)\n");
    a.run("fleetctl export backup.json");
    let empty = lab.host("empty");
    empty.put("backup.json", a.read("/root/backup.json"));
    empty
        .fails("fleetctl export backup.json")
        .says("the cluster has none");
    empty.run("fleetctl export new.json; fleetctl export new.json");
    wipe(&cluster);
    a.fails("fleetctl export backup.json").says("is kept");
    a.fails("fleetctl export").says("machines are on hold");

    a.run("fleetctl import --dry-run backup.json")
        .says("Would import 9 units");
    assert_eq!(unit_files(a, "fleetctl"), "");
    a.run("fleetctl import - <backup.json");

    wait_adopted(&cluster.hosts);
    assert_undisturbed(&cluster.hosts, &before);
    assert_eq!(unit_files(a, "fleetctl"), files);
}

fn a_repeated_import_only_adds_what_is_missing(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    populate(b);
    b.run("fleetctl export backup.json");
    b.put("app@1.service", service("Conflicts=nothing.service"))
        .run("fleetctl start --replace app@1; fleetctl stop app@2; fleetctl start app@4");
    let (before, files) = (processes(&cluster.hosts), unit_files(a, "fleetctl"));
    b.run("fleetctl destroy app-idle");

    b.run("fleetctl import backup.json")
        .says("Skipped app@1.service: the cluster has it with another text")
        .says("Skipped app@2.service: the cluster has it with another desired state")
        .says("Imported 1 unit; 7 already there, 2 skipped");

    wait_adopted(&cluster.hosts);
    assert_undisturbed(&cluster.hosts, &before);
    assert_eq!(unit_files(a, "fleetctl"), files);
    // Each copy is reported once more, when `ReadySec=` is over.
    cluster.etcd.wait_quiet(fleet_lab::secs(7));
    let revision = cluster.etcd.revision();
    b.run("fleetctl import backup.json")
        .says("Imported 0 units");
    assert_eq!(cluster.etcd.revision(), revision);
}

fn an_import_stops_no_unit_that_came_after_the_export(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("app@.service", service(""))
        .put("app-new.service", service("Global=true"));
    a.run("fleetctl start app@1 app@2; fleetctl export backup.json; fleetctl start app-new");
    let before = processes(&cluster.hosts);

    // One machine meets the empty store before the import, and the other after it.
    b.run("systemctl stop fleet.socket fleet.service");
    cluster.etcd.wipe();
    a.wait_for("fleetctl accept-store | grep 'is on hold'");
    a.fails("fleetctl import backup.json").says("stays on hold");
    b.run("systemctl start fleet.service");

    wait_eq("the holds that name app-new", 2, || {
        let holds = a.out("fleetctl accept-store");
        holds.matches("stops: app-new.service").count()
    });
    assert_undisturbed(&cluster.hosts, &before);
    a.run("fleetctl start --no-block app-new; fleetctl accept-store --all");
    wait_adopted(&cluster.hosts);
    assert_undisturbed(&cluster.hosts, &before);
}

fn a_backup_is_restored_on_other_machines(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [heir] = cluster.hosts();
    let (gone, alone) = (lab.host("gone"), lab.host("alone"));
    gone.put("app.service", service(""));
    gone.run("fleetctl start app");
    let backup = gone.run("fleetctl export").stdout;

    alone.put("backup.json", &backup);
    alone
        .fails("fleetctl import backup.json")
        .says("--no-placement");
    alone.run("fleetctl import --no-placement backup.json");
    alone.wait_active("app.service");

    heir.put("backup.json", &backup);
    heir.run("fleetctl import backup.json")
        .says("once it joins");
    heir.wait_for("fleetctl list-unit-files --fields=reason | grep 'on hold'");
    assert!(!heir.is_active("app.service"));
    heir.run(format!("fleetctl forget-machine {}", gone.machine_id()));
    heir.wait_active("app.service");
}

fn an_export_may_be_larger_than_a_request(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let line = format!("X-Filler={}\\n", "x".repeat(1990));
    let unit = |n| {
        let text = format!("[Unit]\\nDescription={n}\\n{}", line.repeat(100));
        format!(r#"{{"name":"big-{n}.service","desiredState":"inactive","text":"{text}"}}"#)
    };
    let units = (10..100).map(unit).collect::<Vec<_>>().join(",");
    assert!(units.len() > 17 << 20);
    let head = r#""kind":"fleet-node-export","format":1,"machines":[]"#;
    a.put("big.json", format!(r#"{{{head},"units":[{units}]}}"#));

    a.run("fleetctl import big.json").says("Imported 90 units");

    a.run("fleetctl export again.json");
    assert_eq!(a.out("grep -o X-Filler again.json | wc -l"), "9000");
    a.run("fleetctl import again.json").says("90 already there");
}
