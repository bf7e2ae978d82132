//! The lines that take what `[X-Fleet]` gives a service on into its container.
//!
//! They name variables and never their values, which systemd has from the agent's drop-in. So one
//! conversion serves all instances, whatever their ports.

use super::{Kind, Settings};
use crate::Rules;
use crate::assets::{ARTIFACTS_DIR, CONFIGS_DIR};

/// Podman otherwise keeps a container's variables on the disk, in its database and its bundle.
pub(super) const TRANSIENT: &str = "--transient-store";
/// Has a folder of credentials for each container that runs. It is below `/run`, for root alone.
const COPIES: &str = "fleet-containers";
/// Where a container finds its credentials.
const CREDENTIALS: &str = "/run/credentials";

pub(super) fn for_unit(settings: Settings, rules: &Rules) -> String {
    match settings.kind {
        Kind::Pod => pod(settings, rules),
        _ => container(settings, rules),
    }
}

/// For a volume or a network. Its unit is no unit of the cluster, so nobody else would stop it.
pub(super) fn for_shared_unit() -> &'static str {
    "[Unit]\nStopWhenUnneeded=yes\nStartLimitIntervalSec=0\n"
}

pub(super) fn is_transient(settings: Settings, rules: &Rules) -> bool {
    !secret_variables(rules).is_empty() || settings.passes("GlobalArgs", &[TRANSIENT])
}

/// The transient store has volumes of its own, with their data in the same place. So a volume is
/// made there too, by a unit that is apart from the one for other containers.
pub(super) fn for_transient_volume(stem: &str) -> String {
    format!("[Volume]\nGlobalArgs={TRANSIENT}\nServiceName={stem}-transient-volume\n")
}

pub(super) fn secret_variables(rules: &Rules) -> Vec<String> {
    let secrets = rules.assets.secrets.iter();
    secrets.filter_map(|it| it.variable.clone()).collect()
}

fn has_credentials(rules: &Rules) -> bool {
    rules.assets.secrets.iter().any(|it| it.variable.is_none()) || !rules.update.files.is_empty()
}

/// Settings of `[Service]` that make a container's copy of its credentials, in memory. systemd's
/// own folder is for root alone, and an image may have any user.
pub fn credential_lines(rules: &Rules) -> String {
    if rules.assets.quadlet != Some(Kind::Container) || !has_credentials(rules) {
        return String::new();
    }
    let copy = format!("%t/{COPIES}/%n");
    format!(
        "RuntimeDirectory={COPIES}/%n\nExecStartPre=chmod 0700 %t/{COPIES}\n\
         ExecStartPre=cp -rT %d {copy}\nExecStartPre=chmod -R a=rX {copy}\n"
    )
}

fn pod(settings: Settings, rules: &Rules) -> String {
    let mut args = published(settings, rules);
    // The pod would end with its last container, as in each update of that one.
    if settings.last("ExitPolicy").is_none() && !settings.passes("PodmanArgs", &["--exit-policy"]) {
        args.push("--exit-policy=continue".into());
    }
    podman_args(Kind::Pod, &args)
}

fn container(settings: Settings, rules: &Rules) -> String {
    let (mut args, mut lines) = (published(settings, rules), String::new());
    let mount = |from: &str, to: &str| format!("--mount=type=bind,src={from},dst={to},ro=true");
    let ports = rules.serving.ports.iter();
    let mut variables = Vec::from_iter(ports.clone().take(1).map(|_| "PORT".to_owned()));
    variables.extend(ports.filter_map(|it| it.variable()));
    let assets = &rules.assets;
    for (is_used, variable, folder) in [
        (assets.artifact.is_some(), "FLEET_ARTIFACT", ARTIFACTS_DIR),
        (!assets.configs.is_empty(), "FLEET_CONFIG", CONFIGS_DIR),
    ] {
        let own = format!("{folder}/%n");
        args.extend(is_used.then(|| mount(&own, &own)));
        variables.extend(is_used.then(|| variable.to_owned()));
    }
    if has_credentials(rules) {
        args.push(mount(&format!("%t/{COPIES}/%n"), CREDENTIALS));
        args.push(format!("--env=CREDENTIALS_DIRECTORY={CREDENTIALS}"));
    }
    if let secret @ [_, ..] = &secret_variables(rules)[..] {
        lines += &format!("[Container]\nGlobalArgs={TRANSIENT}\n");
        variables.extend_from_slice(secret);
    }
    args.extend(variables.iter().map(|it| format!("--env={it}")));
    lines + &podman_args(Kind::Container, &args)
}

/// A port must be open on the machine. That is left to a file which says anything about it.
fn published(settings: Settings, rules: &Rules) -> Vec<String> {
    let is_another = |it: String| {
        matches!(&*it, "host" | "none" | "ns" | "container") || it.ends_with(".container")
    };
    let options = [
        "-p",
        "-P",
        "--publish",
        "--publish-all",
        "--net",
        "--network",
        "--pod",
    ];
    if settings
        .last("PublishPort")
        .or(settings.last("Pod"))
        .is_some()
        || settings.networks().any(is_another)
        || settings.passes("PodmanArgs", &options)
    {
        return Vec::new();
    }
    let publish = |port: &crate::serving::Port| {
        let variable = port.variable().unwrap_or_else(|| "PORT".into());
        format!("--publish=${{{variable}}}:${{{variable}}}")
    };
    rules.serving.ports.iter().map(publish).collect()
}

fn podman_args(kind: Kind, args: &[String]) -> String {
    match args {
        [] => String::new(),
        _ => format!("[{}]\nPodmanArgs={}\n", kind.section(), args.join(" ")),
    }
}
