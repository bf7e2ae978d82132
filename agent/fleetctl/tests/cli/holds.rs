use crate::mock::{Reply::*, *};
use serde_json::json;

#[test]
fn accepting_needs_force_if_it_stops_units() {
    let agent = Agent::new([hold(&["b.service"]), ("/accept-store", Json(json!({})))]);
    let shown = agent.run("accept-store").says(1, &["--all"]).out.clone();
    assert!(
        shown.contains("stays: a.service") && shown.contains("stops: b.service"),
        "{shown}"
    );
    agent
        .run("accept-store --all")
        .says(1, &["would stop b.service", "--force"]);
    agent
        .run("accept-store ffff --force")
        .says(1, &["No machine \"ffff\" is on hold"]);
    assert!(agent.bodies("/accept-store").is_empty());
    agent.run("accept-store a1b2c3d4... --force").says(0, &[]);
    assert_eq!(agent.bodies("/accept-store"), [json!({"machines": [A]})]);
}

#[test]
fn accepting_needs_no_force_if_nothing_stops() {
    let agent = Agent::new([hold(&[]), ("/accept-store", Json(json!({})))]);
    assert!(
        agent
            .run("accept-store --all")
            .out
            .ends_with("Accepted the store on a1b2c3d4...\n")
    );
    assert_eq!(agent.bodies("/accept-store").len(), 1);
}

#[test]
fn an_absent_machine_is_found_through_what_names_it() {
    let agent = Agent::new([
        pending("b.service"),
        (
            "/units",
            Json(json!({"units": [unit("a.service", "loaded")]})),
        ),
        ("/machines", Json(json!({}))),
        ("/forget-machines", Json(json!({}))),
    ]);
    let unnamed = "7".repeat(32);
    for (typed, id) in [("ffff", B), ("a1", A), (&unnamed, &unnamed)] {
        agent
            .run(&format!("forget-machine {typed}"))
            .is(0, &format!("Forgot machine {id}\n"), "");
        assert_eq!(
            agent.bodies("/forget-machines").pop().unwrap(),
            json!({"machines": [id]})
        );
    }
    agent.run("forget-machine 77").says(1, &["whole id"]);
}

#[test]
fn holds_are_listed_as_json_and_never_accepted_so() {
    let agent = Agent::new([hold(&["b.service"])]);
    let ran = agent.run("accept-store -o json");
    let holds: serde_json::Value = serde_json::from_str(&ran.says(1, &[]).out).unwrap();
    assert_eq!(holds[0]["unwanted"], json!(["b.service"]));
    agent.run("accept-store -o json --all").says(2, &["--all"]);
    let none = ("/reasons", Json(json!({"units": [], "holds": []})));
    assert_eq!(
        Agent::new([none])
            .run("accept-store -o json")
            .says(0, &[])
            .out,
        "[]\n"
    );
}
