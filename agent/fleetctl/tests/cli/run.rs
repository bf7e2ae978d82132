use crate::mock::{Reply::*, *};
use serde_json::{Value, json};

const NAME: &str = "fleet-run-0000000000000001.service";

fn agent(first_verdict: Value, output: Reply) -> Agent {
    let receipt = json!({"name": NAME, "serial": 7, "created": true, "global": false});
    Agent::new([
        ("/batch", Json(json!({"receipts": [receipt]}))),
        ("/wait", Stream(vec![first_verdict])),
        ("/wait", Stream(vec![reached()])),
        ("/output", output),
    ])
}

fn reached() -> Value {
    json!({"name": NAME, "verdict": "reached", "machines": [{"id": A}], "unconfirmed": []})
}

#[test]
fn a_failed_status_does_not_overtake_the_reason() {
    let mut why = why(json!({"kind": "failed", "detail": "signal", "restarting": false}));
    why["machine"] = A.into();
    let failed = json!({"name": NAME, "verdict": "blocked", "why": why});
    for (end, words) in [
        ("flooded", "over the limit of 64 MiB"),
        ("lost", "Cannot run the command: the cause"),
    ] {
        let output = Json(json!({"stdout": "", "stderr": "", "end": end}));
        let agent = agent(failed.clone(), output);
        agent.run("run true").says(255, &[words]);
    }
}

#[test]
fn a_signal_that_comes_twice_still_takes_the_command_with_it() {
    use nix::sys::signal::{Signal, kill};
    use std::time::{Duration, Instant};

    let receipt = json!({"name": NAME, "serial": 7, "created": true, "global": false});
    let accepted = ("/batch", Json(json!({"receipts": [receipt]})));
    // The refusal keeps fleetctl waiting, with the unit not yet destroyed.
    let agent = Agent::new([
        accepted.clone(),
        ("/batch", Error(503, "busy")),
        ("/batch", Error(503, "busy")),
        accepted,
        ("/wait", Stream(vec![reached()])),
        ("/output", Silence),
    ]);
    let mut child = agent.command("run true").spawn().unwrap();
    let pid = nix::unistd::Pid::from_raw(child.id().try_into().unwrap());
    let deadline = Instant::now() + Duration::from_secs(60);
    for (route, count) in [("/output", 1), ("/batch", 2)] {
        while agent.bodies(route).len() < count {
            assert!(Instant::now() < deadline, "{route}");
            std::thread::sleep(Duration::from_millis(5));
        }
        kill(pid, Signal::SIGTERM).unwrap();
    }
    assert_eq!(child.wait().unwrap().code(), Some(143));
    assert_eq!(agent.bodies("/batch").len(), 4);
}
