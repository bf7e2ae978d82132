//! Seeing why: `explain`, `health`, `events`, `journal`, `lint`, JSON, and one-off commands and jobs.
//! No host here runs an ssh server.

mod cluster;
mod machine;
mod run;
mod trigger;

use fleet_lab::Host;
use serde_json::Value;

const SLEEPER: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

#[track_caller]
fn json(host: &Host, command: &str) -> Value {
    let printed = host.try_run(format!("fleetctl {command} -o json"));
    serde_json::from_str(&printed.stdout)
        .unwrap_or_else(|error| panic!("{error}: {}", printed.text()))
}

/// The events of one kind, each as `message: cause`.
#[track_caller]
fn events(host: &Host, kind: &str) -> Vec<String> {
    let lines = host.out("fleetctl events -o json");
    let all = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).expect("an event"));
    let text = |value: &Value| value.as_str().expect("a string").to_owned();
    let words = |event: Value| text(&event["message"]) + ": " + &text(&event["cause"]);
    all.filter(|event| event["kind"] == kind)
        .map(words)
        .collect()
}
