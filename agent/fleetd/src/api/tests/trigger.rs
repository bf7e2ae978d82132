//! What `POST /trigger` refuses before it asks any machine.

use super::rig::*;
use crate::schema::Key;
use fleet_model::Progress;
use serde_json::json;

const JOB: &[&str] = &["Service Type=oneshot", "Service ExecStart=/bin/true"];

#[test]
fn a_trigger_that_cannot_run_says_why_and_writes_nothing() {
    let rig = Rig::new();
    rig.join("old");
    for (verb, unit, lines, machine) in [
        ("load", "job.service", JOB, Some("old")),
        ("load", "away.service", JOB, Some("gone")),
        ("load", "web.service", SLEEP, Some("old")),
        ("load", "plain.service", SLEEP, Some("old")),
        (
            "load",
            "plain.timer",
            &["Timer OnCalendar=daily"],
            Some("old"),
        ),
        (
            "load",
            "lone.timer",
            &["Timer OnCalendar=daily"],
            Some("old"),
        ),
        ("load", "new.service", JOB, None),
        ("submit", "idle.service", JOB, None),
        ("submit", "each@.service", JOB, None),
    ] {
        rig.change(verb, unit, lines);
        machine.inspect(|it| rig.run(unit, it, Progress::Settled));
    }
    let before = rig.revision();
    for (unit, status, words) in [
        ("job.service", 409, "which machine old"),
        ("plain.service", 409, "which machine old"),
        ("plain.timer", 409, "plain.service: trigger needs"),
        ("away.service", 409, "machine gone is absent"),
        ("web.service", 400, "is no job"),
        ("lone.timer", 404, "lone.service does not exist"),
        ("new.service", 409, "on no machine yet"),
        ("idle.service", 409, "fleetctl load idle.service"),
        ("each@.service", 400, "is a template"),
    ] {
        let body = json!({"unit": unit});
        rig.ask("POST /trigger", body).fails(status, words);
    }
    let elsewhere = json!({"unit": "job.service", "machine": "gone"});
    rig.ask("POST /trigger", elsewhere)
        .fails(409, "is not on machine gone");
    assert_eq!(rig.revision(), before);

    rig.write([Key::Assignment(id("old"), name("plain.timer")).delete()]);
    rig.ask("POST /trigger", json!({"unit": "plain.service"}))
        .fails(400, "is no job");
}
