//! A machine judges its copies, and its own fitness.

mod copies;
mod fitness;

use fleet_lab::{Cluster, Host, wait_eq};
use serde_json::Value;

const SLEEPER: &str = "[Service]\nExecStart=/bin/sleep infinity\n";
const AGENT: &str = "fleet.service";

/// What a machine publishes, read from etcd itself.
trait Published {
    /// The record whose key ends like this, and the revision that wrote it. 0 reads the latest.
    fn record(&self, suffix: &str, revision: u64) -> Option<(Value, u64)>;

    /// The copy's readiness in one word, or "" if it has none.
    #[track_caller]
    fn readiness(&self, host: &Host, unit: &str) -> String {
        let status = self.record(&status_key(host, unit), 0);
        status.map_or(String::new(), |(status, _)| word(&status))
    }

    #[track_caller]
    fn wait_readiness(&self, host: &Host, unit: &str, expected: &str) {
        let what = format!("the readiness of {unit}");
        wait_eq(&what, expected, || self.readiness(host, unit));
    }

    /// The readiness in each status that the copy has had, oldest first.
    #[track_caller]
    fn verdicts(&self, host: &Host, unit: &str) -> Vec<String> {
        let (mut verdicts, mut before) = (Vec::new(), 0);
        while let Some((status, revision)) = self.record(&status_key(host, unit), before) {
            verdicts.insert(0, word(&status));
            before = revision - 1;
        }
        verdicts
    }

    /// Why the machine says that it is unfit, or "" if it is fit.
    #[track_caller]
    fn unfit(&self, host: &Host) -> String {
        let key = format!("/machines/{}", host.machine_id());
        let (machine, _) = self.record(&key, 0).expect("the machine is present");
        machine.get("unfit").map_or(String::new(), Value::to_string)
    }
}

impl Published for Cluster {
    #[track_caller]
    fn record(&self, suffix: &str, revision: u64) -> Option<(Value, u64)> {
        let keys = self.etcd.keys();
        let key = keys.iter().find(|key| key.ends_with(suffix))?;
        let at = format!("--rev={revision}");
        let fields = self.etcd.ctl(&["get", key, &at, "--write-out=fields"]);
        let field = |name: &str| {
            let mut lines = fields.stdout.lines();
            lines.find_map(|line| line.strip_prefix(&format!("\"{name}\" : ")))
        };
        let text: String = serde_json::from_str(field("Value")?).expect("a quoted value");
        let record = serde_json::from_str(&text).expect("records are JSON");
        Some((record, field("ModRevision")?.parse().expect("a number")))
    }
}

fn status_key(host: &Host, unit: &str) -> String {
    format!("/status/{unit}/{}", host.machine_id())
}

fn word(status: &Value) -> String {
    match &status["readiness"] {
        Value::String(word) => word.clone(),
        Value::Object(with_cause) => with_cause.keys().cloned().collect(),
        _ => String::new(),
    }
}

/// A service that runs `program`, and is ready after `seconds`. `[X-Fleet]` comes last.
fn service(program: &str, more: &str, seconds: u32) -> String {
    format!("[Service]\nExecStart={program}\n{more}\n[X-Fleet]\nReadySec={seconds}\n")
}

fn pinned_to(host: &Host) -> String {
    format!("MachineID={}\n", host.machine_id())
}
