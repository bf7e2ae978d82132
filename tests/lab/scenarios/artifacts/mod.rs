//! `Artifact=` and `Config=`: a unit's code and settings, from its directory or a URL.

mod backups;
mod config;
mod downloads;
mod holders;
mod input;
mod machine;
mod operators_etcd;

use fleet_lab::{Host, wait_eq};

const ROOT: &str = "/var/lib/fleet-artifacts";

/// A service whose program is in its artifact, and logs the artifact's `version` as it starts.
fn unit(artifact: &str, rules: &str) -> String {
    format!(
        "[Service]\nDynamicUser=yes\nExecStart={ROOT}/%n/bin/run\n\
         [X-Fleet]\nArtifact={artifact}\nReadySec=0\n{rules}\n"
    )
}

/// Makes `folder` such an artifact, with so many bytes of noise.
fn build(host: &Host, folder: &str, version: &str, bytes: u64) {
    let program =
        "#!/bin/sh\necho \"runs $(cat \"$FLEET_ARTIFACT/version\")\"\nexec sleep infinity\n";
    host.put_executable(&format!("{folder}/bin/run"), program)
        .put(&format!("{folder}/version"), version)
        .run(format!("head -c {bytes} /dev/urandom >{folder}/noise"));
}

/// Waits until the unit's current run has said which version it is.
#[track_caller]
fn wait_runs(host: &Host, unit: &str, version: &str) {
    wait_eq(
        &format!("what {unit} runs"),
        format!("runs {version}"),
        || {
            let id = host.property(unit, "InvocationID");
            host.out(format!("journalctl -q -o cat _SYSTEMD_INVOCATION_ID={id}"))
        },
    );
}

/// How many archives or trees the machine has.
fn count(host: &Host, folder: &str) -> usize {
    host.out(format!("ls {ROOT}/.{folder}")).lines().count()
}
