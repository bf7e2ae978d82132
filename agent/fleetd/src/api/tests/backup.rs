//! Exports and imports.

use super::rig::*;
use crate::schema::{Key, Receipt};
use crate::store::EtcdSettings;
use fleet_model::{Hold, HoldCause, HoldStage, Overrides};
use serde_json::{Value, json};

/// Written by release 2.0.0. Every later release must read all of it; never edit it.
const FORMAT_1: &str = include_str!("format-1.json");

fn backup() -> Value {
    serde_json::from_str(FORMAT_1).unwrap()
}

fn import(rig: &Rig, step: Value) -> Value {
    rig.ask("POST /import", step).ok()
}

fn whole(dry_run: bool) -> Value {
    let backup = backup();
    let (machines, units) = (&backup["machines"], &backup["units"]);
    json!({"dryRun": dry_run, "machines": machines, "units": units, "release": ["m1", "m2"]})
}

fn stage(rig: &Rig) -> Value {
    rig.get("/reasons")["holds"][0]["stage"].take()
}

#[test]
fn an_export_of_format_1_opens_whole() {
    let rig = Rig::new();
    import(&rig, whole(false));
    let export = rig.get("/export");
    assert_eq!(export["units"], backup()["units"]);
    assert_eq!(export["machines"], backup()["machines"]);
    assert_eq!(rig.keys("peers/"), ["peers/web@1.service/side.service"]);
}

#[test]
fn an_export_opens_with_the_ties_that_apply_has_made() {
    let (old, new) = (Rig::new(), Rig::new());
    let units = json!({
        "a.timer": {"text": "[Timer]\nOnCalendar=daily\n[X-Fleet]\nMachineID=abcdef01\n"},
        "a.service": {"text": "[Service]\nExecStart=/a\n[X-Fleet]\nConflicts=b.service\n"},
    });
    old.ask("POST /apply", json!({"name": "d", "units": units}))
        .ok();
    let units = old.get("/export")["units"].take();
    assert_eq!(
        units.to_string().matches("zz-fleet-trigger.conf").count(),
        2
    );
    import(&new, json!({"units": units}));
    assert_eq!(new.get("/export")["units"], units);
}

#[test]
fn a_dry_run_and_a_repeat_write_nothing() {
    let rig = Rig::new();
    let empty = rig.revision();
    assert_eq!(import(&rig, whole(true))["units"]["db.service"], "created");
    assert_eq!(rig.revision(), empty);

    import(&rig, whole(false));
    rig.change("stop", "side.service", &[]);
    let patch = json!([{"op": "add", "path": "/m1/metadata/disk", "value": "tape"}]);
    rig.ask("PATCH /machines", patch).is(204);
    let changed = rig.revision();
    let again = import(&rig, whole(false));
    assert_eq!(again["units"]["db.service"], "same");
    assert_eq!(again["units"]["side.service"], "other-state");
    assert_eq!(again["machines"]["m1"]["keptMetadata"], json!(["disk"]));
    assert_eq!(rig.revision(), changed);
}

#[test]
fn an_interrupted_import_keeps_its_hold_until_the_next_one_ends() {
    let (rig, backup) = (Rig::new(), backup());
    rig.join("m1");
    import(
        &rig,
        json!({"machines": backup["machines"], "units": [backup["units"][0]]}),
    );
    assert_eq!(stage(&rig), "held");

    import(&rig, whole(false));
    assert_eq!(stage(&rig), "accepted");
    let hold = &rig.get("/reasons")["holds"][0];
    assert_eq!(hold["units"], backup["machines"][0]["units"]);
}

const RUN: &str = "fleet-run-00000000000000ab.service";

#[test]
fn a_machines_own_hold_is_accepted_only_if_nothing_would_stop() {
    for (cause, unit, expected) in [
        (HoldCause::OtherCluster, "db.service", "accepted"),
        (HoldCause::OtherCluster, RUN, "accepted"),
        (HoldCause::OtherCluster, "fleet-run-1.service", "held"),
        (HoldCause::OtherCluster, "newer.service", "held"),
        (HoldCause::OlderStore, "db.service", "held"),
    ] {
        let rig = Rig::new();
        let hold = Hold {
            cause,
            stage: HoldStage::Held,
            units: [name(unit)].into(),
            receipt: 7,
            unknown: Default::default(),
        };
        rig.write([Key::Hold(id("m1")).put(&hold)]);
        assert_eq!(rig.get("/reasons")["holds"][0]["unwanted"], json!([unit]));
        let answer = import(&rig, whole(false));
        assert_eq!(stage(&rig), expected, "{cause:?} {unit}");
        assert_eq!(answer["held"] == json!(["m1"]), expected == "held");
    }
}

#[test]
fn units_wait_only_for_a_machine_that_may_still_come() {
    let rig = Rig::new();
    rig.configure(|config| config.etcd = Some(EtcdSettings::default()));
    rig.join("retired");
    rig.write([Key::Receipt(id("away")).put(&Receipt::default())]);
    for (machine, lost, placement) in [
        ("coming", false, "awaited"),
        ("retired", true, "kept"),
        ("dead", true, "dropped"),
        ("away", false, "dropped"),
    ] {
        let machines = json!([{"id": machine, "lost": lost, "units": ["a.service"]}]);
        let answer = import(&rig, json!({"machines": machines}));
        assert_eq!(answer["machines"][machine]["placement"], placement);
        let hold = rig.keys(&format!("node/{machine}/hold"));
        assert_eq!(hold.is_empty(), placement == "dropped");
    }
}

#[test]
fn a_bad_unit_stores_nothing() {
    let (rig, mut step) = (Rig::new(), whole(false));
    step["units"][3]["extras"]["dropIns"] = json!({"../a.conf": "[Unit]\nA=b\n"});
    rig.ask("POST /import", step).fails(400, "web@1.service");
    assert_eq!([rig.keys("units/"), rig.keys("node/")], [[""; 0]; 2]);
}

#[test]
fn an_export_takes_write_access() {
    let rig = Rig::new();
    let answer = exchange(rig.connect("readonly"), &request("GET /export", "", ""));
    answer.unwrap().is(403);
}

#[test]
fn an_export_leaves_out_one_off_commands() {
    let (rig, run) = (Rig::new(), RUN);
    let unit =
        json!({"name": run, "desiredState": "launched", "text": "[Service]\nExecStart=/a\n"});
    let machines = json!([{"id": "m1", "units": [run]}]);
    import(&rig, json!({"machines": machines, "units": [unit]}));
    assert_eq!(rig.keys("units/").len(), 1);
    let export = rig.get("/export").to_string();
    assert!(!export.contains(run), "{export}");
}

#[test]
fn a_drain_is_imported_only_for_a_machine_that_does_not_follow_the_store() {
    let rig = Rig::new();
    let hold = Hold {
        cause: HoldCause::OlderStore,
        stage: HoldStage::Held,
        units: [name("db.service")].into(),
        receipt: 7,
        unknown: Default::default(),
    };
    rig.write([
        Key::Overrides(id("new")).put(&Overrides::default()),
        Key::Receipt(id("held")).put(&Receipt::default()),
        Key::Hold(id("held")).put(&hold),
        Key::Receipt(id("member")).put(&Receipt::default()),
    ]);
    for (machine, drain) in [
        ("new", "applied"),
        ("held", "applied"),
        ("member", "skipped"),
    ] {
        let answer = import(
            &rig,
            json!({"machines": [{"id": machine, "drained": true}]}),
        );
        assert_eq!(answer["machines"][machine]["drain"], drain);
        let export = rig.get("/export");
        let mut machines = export["machines"].as_array().unwrap().iter();
        let drained = machines.any(|it| it["id"] == machine && it["drained"] == true);
        assert_eq!(drained, drain == "applied", "{machine}");
    }
}

#[test]
fn an_export_does_not_silently_drop_what_a_newer_release_wrote() {
    let rig = Rig::new();
    import(&rig, whole(false));
    let mut unit = rig.unit("db.service");
    unit.unknown.insert("port".into(), json!(80));
    rig.write([Key::Unit(name("db.service")).put(&unit)]);

    rig.ask("GET /export", "").fails(409, "units/db.service");
    let partial = rig.ask("GET /export?partial=true", "");
    assert!(partial.head.contains("a newer release"), "{}", partial.head);
}
