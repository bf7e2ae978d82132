//! What `start`, `apply`, `import` and `lint` say of the same files.

use super::sleeper;
use fleet_lab::{Lab, scenarios, wait_until};

scenarios![
    start_and_import_warn_once_of_what_apply_refuses,
    an_import_skips_a_drop_in_with_fleets_own_name,
    an_export_that_lacks_a_record_replaces_no_backup,
    a_unit_is_read_under_the_rules_that_it_was_stored_with,
];

fn start_and_import_warn_once_of_what_apply_refuses(lab: &Lab) {
    let a = lab.host("a");
    a.put("app/one.service", sleeper("Instances=3\nGolbal=true"));
    a.fails("fleetctl lint app").says("needs a template");
    a.fails("fleetctl apply app").says("needs a template");

    let warnings = |command: &str| a.out(format!("{command} 2>&1 >/dev/null | grep WARNING || :"));
    let said = warnings("fleetctl start app/one.service");
    assert!(a.is_active("one.service"));
    for words in ["Instances= needs a template", "Golbal= in [X-Fleet]"] {
        assert_eq!(said.matches(words).count(), 1, "{said}");
    }
    a.run("fleetctl export all.json && fleetctl destroy one");
    let again = warnings("fleetctl import all.json");
    assert!(again.lines().eq(said.lines().rev()), "{again}");
    a.wait_active("one.service");

    // An instance of a template that was applied is no cause for one.
    a.put("web/web@.service", sleeper("Instances=1"));
    assert_eq!(warnings("(fleetctl apply web && fleetctl start web@7)"), "");
    assert_eq!(a.active_units("web@*").len(), 2);
}

fn an_import_skips_a_drop_in_with_fleets_own_name(lab: &Lab) {
    let a = lab.host("a");
    a.put("app/job.timer", "[Timer]\nOnCalendar=2150-01-01\n");
    a.put("app/job.service", sleeper(""));
    a.put("app/two.service", sleeper(""));
    a.put("app/two.service.d/zz-fleet.conf", "[Service]\nNice=5\n");
    a.fails("fleetctl apply app").says("fleet's own");
    a.fails("fleetctl lint app").says("fleet's own");
    a.run("mv app/two.service.d app/service.d");
    a.fails("fleetctl apply app").says("fleet's own");
    a.fails("fleetctl lint app").says("fleet's own");
    a.run("cd app; mv service.d two.service.d; cd two.service.d; mv zz-fleet.conf mine.conf");
    a.run("fleetctl lint app");
    a.run("fleetctl apply app && fleetctl export all.json && fleetctl destroy two job.timer job");

    a.fails("sed s/mine.conf/zz-fleet.conf/ all.json | fleetctl import -")
        .says("Skipped two.service: drop-ins named zz-fleet* are fleet's own");
    // The timer has a drop-in that fleet itself named so.
    a.wait_active("job.timer");
    assert!(!a.is_loaded("two.service"));

    a.run("sed s/mine.conf/zz-fleet-mine.conf/ all.json | fleetctl import -")
        .says("WARNING: Unit two.service: drop-ins named zz-fleet*");
    a.wait_active("two.service");
    assert_eq!(a.property("two.service", "Nice"), "5");
}

fn an_export_that_lacks_a_record_replaces_no_backup(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    a.put("one.service", sleeper(""));
    a.put("two.service", sleeper(""));
    a.run("fleetctl submit one two && fleetctl export backup.json");
    let backup = a.read("backup.json");
    let key = "/_coreos.com/fleet/units/two.service";
    cluster.etcd.ctl(&["put", key, "{"]);

    a.fails("fleetctl export backup.json")
        .says("units/two.service");
    assert_eq!(a.read("backup.json"), backup);
    a.fails("fleetctl export rest.json")
        .says("Do not keep this as a backup");
    assert!(a.read("rest.json").contains("one.service"));
}

/// Under version 0 no key has a meaning, as a later release's keys have none under version 1.
fn a_unit_is_read_under_the_rules_that_it_was_stored_with(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let text = sleeper("MachineID=nowhere\nReadySec=1h");
    let unit = serde_json::json!({
        "name": "old.service", "desiredState": "launched", "text": text, "extras": {"rules": 0}
    });
    let export = serde_json::json!({
        "kind": "fleet-node-export", "format": 1, "units": [unit], "machines": []
    });
    a.put("all.json", export.to_string());
    a.run("fleetctl import all.json");
    a.wait_active("old.service");
    let first = a.invocation_id("old.service");

    // The agent now has only its snapshot to go by.
    a.run("systemctl restart fleet");
    let status = ["get", "--prefix", "/_coreos.com/fleet/status/old.service/"];
    wait_until("it is ready without waiting for an hour", || {
        cluster.etcd.ctl(&status).text().contains(r#""ready""#)
    });
    assert_eq!(a.invocation_id("old.service"), first);

    a.put("app/old.service", text);
    a.fails("fleetctl apply app").says("nowhere");
    // It has gone back, to its old rules too.
    assert_eq!(a.invocation_id("old.service"), first);
    a.run("fleetctl export").says(r#""rules": 0"#);
}
