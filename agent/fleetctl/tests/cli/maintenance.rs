use crate::mock::{Reply::*, *};
use serde_json::{Value, json};

#[test]
fn only_dry_runs_print_json() {
    let transfer = json!({"name": "a.service", "from": A, "to": B});
    let plan = json!({"transfers": [transfer], "running": false, "partial": false});
    let forecast = json!({"shifts": [{"name": "a.service", "from": [A], "to": [B]}]});
    let agent = Agent::new([
        machines(),
        ("/rebalance", Json(plan.clone())),
        ("/preview-metadata", Json(forecast.clone())),
    ]);
    for (words, expected) in [("rebalance", plan), ("set-metadata one a=b", forecast)] {
        agent
            .run(&format!("{words} -o json"))
            .says(2, &["--dry-run"]);
        let ran = agent.run(&format!("{words} --dry-run -o json"));
        let printed: Value = serde_json::from_str(&ran.says(0, &[]).out).unwrap();
        assert_eq!(printed, expected);
    }
}
