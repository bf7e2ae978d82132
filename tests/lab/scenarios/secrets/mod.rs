//! `fleetctl secret`, `Secret=` and `SecretEnvironment=`.

mod delivery;
mod keys;
mod leaks;
mod recovery;
mod rollouts;

use fleet_lab::{Host, Output, quote, wait_eq};

const SLEEPER: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

/// A service that has the secret as `$VALUE`, and does not start with the value `bad`.
fn user_of(secret: &str, rules: &str) -> String {
    format!(
        "{SLEEPER}ExecStartPre=/bin/sh -c '[ \"$VALUE\" != bad ]'\n\
         [X-Fleet]\nReadySec=0\nSecretEnvironment=VALUE={secret}\n{rules}\n"
    )
}

/// Starts `NAME.service` as such a service.
#[track_caller]
fn start(host: &Host, name: &str, secret: &str, rules: &str) {
    host.put(&format!("{name}.service"), user_of(secret, rules))
        .run(format!("fleetctl start {name}.service"));
}

fn on(host: &Host) -> String {
    format!("MachineID={}", host.machine_id())
}

/// Runs `fleetctl secret set` with these words, whatever its exit status.
#[track_caller]
fn try_set(host: &Host, words: &str, value: impl AsRef<[u8]>) -> Output {
    (host.spawn_with_input(format!("fleetctl secret set {words}"), value)).wait()
}

#[track_caller]
fn set(host: &Host, words: &str, value: impl AsRef<[u8]>) -> Output {
    try_set(host, words, value).succeeded()
}

/// `$VALUE`, as the unit's main process has it.
fn value_in(host: &Host, unit: &str) -> String {
    let pid = format!("$(systemctl show --value -p MainPID {})", quote(unit));
    host.out(format!(
        "sed -zn 's/^VALUE=//p' /proc/{pid}/environ | tr -d '\\0'"
    ))
}

#[track_caller]
fn wait_value(host: &Host, unit: &str, value: &str) {
    wait_eq(&format!("the secret in {unit}"), value, || {
        value_in(host, unit)
    });
}

#[track_caller]
fn runs<const N: usize>(host: &Host, units: [&str; N]) -> [String; N] {
    units.map(|unit| host.invocation_id(unit))
}

/// The public half of the cluster's key, and the holders of a copy.
#[track_caller]
fn cluster_key(host: &Host) -> (String, Vec<String>) {
    let export = host.run("fleetctl export").stdout;
    let export: serde_json::Value = serde_json::from_str(&export).expect("it is JSON");
    let secrets = &export["secrets"];
    let key = secrets["key"]["recipient"].as_str().expect("it has a key");
    let machines = secrets["machines"].as_object().expect("it has holders");
    let holders = machines
        .iter()
        .filter(|(_, it)| it["keys"][key].is_string());
    (key.into(), holders.map(|(id, _)| id.clone()).collect())
}

#[track_caller]
fn wait_holders(host: &Host, holders: &[&Host]) {
    let ids = Vec::from_iter(holders.iter().map(|it| it.machine_id().to_owned()));
    wait_eq("the holders of the key", ids, || cluster_key(host).1);
}
