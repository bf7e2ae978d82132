//! `fleetd retire-fleet1`: ends fleet 1.0's daemon without its units, and starts the agent.
//!
//! On SIGTERM that daemon stops every unit, so it must be killed, and never started again.

use super::{PACKAGE, SOCKET, files, fleet1_is_here, property, say};
use super::{require_root_and_systemd, set_aside, write};
use crate::config::{self, Config, Sources};
use crate::store::EtcdSettings;
use crate::system::{SERVICE, remove, systemctl};
use crate::{daemon, fleet1};
use anyhow::{Context, Result, bail, ensure};
use fleet_model::readiness::ActiveState;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

const KILL_FILE: &str = "/run/systemd/system/fleet.service.d/zz-retire-fleet1.conf";
const KILL: &str = "\
[Service]
KillSignal=SIGKILL
KillMode=control-group
ExecStop=
ExecStopPost=
RuntimeDirectoryPreserve=yes
";
/// Where a unit file hides the one that was installed.
const OVERRIDING: [&str; 2] = ["/etc/systemd/system", "/run/systemd/system"];

pub fn retire_fleet1() -> Result<()> {
    require_root_and_systemd("retire-fleet1")?;
    let installed = files::is_ours(&Path::new(files::UNITS).join(SERVICE));
    ensure!(
        installed || Path::new(PACKAGE).exists(),
        "no agent is installed to take over; first install the package, or run `fleetd install`"
    );
    let untouched = "nothing was changed";
    let config = daemon::configuration(None).context(untouched)?;
    check_for_strays().context(untouched)?;
    // An interrupted run leaves the file, and is finished by this one.
    if fleet1_is_here()? || Path::new(KILL_FILE).exists() {
        check_settings(&config).context(untouched)?;
        check_dependents().context(untouched)?;
        kill()?;
    }
    let units = fleet1::units(&config.units_directory).len();
    systemctl(&["start", SOCKET, SERVICE]).context(
        "fleet 1.0 has ended and its units run, but the agent did not start; see `journalctl -u \
         fleet`",
    )?;
    say(format_args!(
        "The agent runs in place of fleet 1.0. It takes over that daemon's units ({units} here) \
         once `fleetctl import` has stored them"
    ));
    Ok(())
}

fn kill() -> Result<()> {
    write(Path::new(KILL_FILE), KILL.as_bytes(), 0o644)?;
    for folder in OVERRIDING.map(Path::new) {
        for path in [SERVICE, SOCKET].map(|name| folder.join(name)) {
            if path.symlink_metadata().is_ok() && !files::is_ours(&path) {
                set_aside(&path)?;
            }
        }
    }
    for path in property(SERVICE, "DropInPaths")?.split(' ').map(Path::new) {
        let text = fs::read_to_string(path).unwrap_or_default();
        let sets = |line: &str| {
            let key = line.split('=').next().unwrap_or_default();
            ["ExecStart", "Type", "User", "Group"].contains(&key.trim())
        };
        if path
            .parent()
            .is_some_and(|it| it.ends_with("fleet.service.d"))
            && text.lines().any(sets)
        {
            set_aside(path)?;
        }
    }
    systemctl(&["daemon-reload"])?;
    ensure!(
        property(SERVICE, "Type")? == "notify" && property(SERVICE, "KillSignal")? == "9",
        "something still overrides {SERVICE}, so fleet 1.0 is left running; remove what \
         `systemctl cat {SERVICE}` shows of it, and run this again"
    );
    // Otherwise the stop would spread to every unit that has Requires=fleet.service.
    systemctl(&["stop", "--job-mode=ignore-dependencies", SOCKET, SERVICE])?;
    // It fails if systemd has already dropped the unit, which then has nothing to reset.
    let _ = systemctl(&["reset-failed", SERVICE]);
    systemctl(&["reenable", "--no-reload", SOCKET, SERVICE])?;
    remove(Path::new(KILL_FILE))?;
    systemctl(&["daemon-reload"]).map(drop)
}

/// A daemon under another name would go on running beside the agent.
fn check_for_strays() -> Result<()> {
    for process in fs::read_dir("/proc")?.flatten() {
        let read = |name| fs::read_to_string(process.path().join(name)).unwrap_or_default();
        let pid = process.file_name().to_string_lossy().parse::<u32>();
        let Some(pid) = pid.ok().filter(|pid| *pid != std::process::id()) else {
            continue;
        };
        let cgroup = read("cgroup");
        let is_in = |unit: &&str| cgroup.split(['/', '\n']).any(|part| part == *unit);
        let expected = cgroup.is_empty() || [SERVICE, "fleet-lease.service"].iter().any(is_in);
        if read("comm") == "fleetd\n" && !expected {
            bail!(
                "process {pid} is a fleetd outside {SERVICE}; keep it from being started again, \
                 end it with `kill -KILL {pid}`, and run this again"
            );
        }
    }
    Ok(())
}

/// systemd would stop these with the daemon, whatever ends it.
fn check_dependents() -> Result<()> {
    for unit in [SERVICE, SOCKET] {
        for bound in property(unit, "BoundBy")?.split_whitespace() {
            let idle = !ActiveState::of(&property(bound, "ActiveState")?).is_running();
            ensure!(
                idle || bound == SERVICE,
                "{bound} has BindsTo={unit}, and would stop with it; stop that unit, or drop the line"
            );
        }
    }
    Ok(())
}

/// The old unit may have given its daemon settings that the agent would not get.
fn check_settings(new: &Config) -> Result<()> {
    let pid = property(SERVICE, "MainPID")?;
    let words = |file| {
        let bytes = fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.split('\0').map(String::from).collect::<Vec<_>>()
    };
    let path = config_path(&words("cmdline"));
    let file = fs::read(&path).unwrap_or_default();
    let old = old_config(&path, &file, &words("environ"))?;
    let pairs: Vec<String> = (old.metadata.iter())
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    ensure!(
        (old.metadata.iter()).all(|(key, value)| new.metadata.get(key) == Some(value)),
        "fleet 1.0 runs with metadata that the agent would lack, and units would move; set \
         metadata=\"{}\" in {}",
        pairs.join(","),
        config::DEFAULT_PATH
    );
    ensure!(
        old.units_directory == new.units_directory,
        "fleet 1.0 keeps its units where the agent would not look; set units_directory={} in {}",
        old.units_directory.display(),
        config::DEFAULT_PATH
    );
    let lost = lost_settings(&old, new);
    ensure!(
        lost.is_empty(),
        "fleet 1.0 runs with settings that the agent would lack; set {} in {}",
        lost.join(" and "),
        config::DEFAULT_PATH
    );
    Ok(())
}

/// The old daemon's configuration, as far as it is compared.
fn old_config(path: &Path, file: &[u8], environ: &[String]) -> Result<Config> {
    const COMPARED: [&str; 8] = [
        "FLEET_METADATA",
        "FLEET_UNITS_DIRECTORY",
        "FLEET_PUBLIC_IP",
        "FLEET_DISABLE_ENGINE",
        "FLEET_ETCD_KEY_PREFIX",
        "FLEET_ETCD_CAFILE",
        "FLEET_ETCD_CERTFILE",
        "FLEET_ETCD_KEYFILE",
    ];
    // fleet 1.0 always had an etcd, so its etcd settings count even where no server is named.
    let with_etcd = [
        ("FLEET_ETCD_SERVERS", "http://127.0.0.1:2379"),
        ("FLEET_ETCD_USERNAME", ""),
        ("FLEET_STORE", ""),
    ];
    let environment: Vec<(OsString, OsString)> = (environ.iter())
        .filter_map(|pair| pair.split_once('='))
        .filter(|(name, value)| COMPARED.contains(name) && !value.is_empty())
        .chain(with_etcd)
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let sources = Sources {
        path,
        file,
        environment: &environment,
        password_credential: None,
    };
    Ok(Config::parse(sources)?.config)
}

/// The lines that `fleet.conf` lacks.
fn lost_settings(old: &Config, new: &Config) -> Vec<String> {
    let mut lost = Vec::new();
    if let Some(ip) = &old.public_ip
        && old.public_ip != new.public_ip
    {
        lost.push(format!("public_ip={ip}"));
    }
    if old.disable_engine && !new.disable_engine {
        lost.push("disable_engine=true".into());
    }
    let (Some(old), Some(new)) = (&old.etcd, &new.etcd) else {
        return lost;
    };
    let is_old = |prefix: &str| prefix.trim_matches('/') == old.prefix.trim_matches('/');
    if !is_old(&new.prefix) && !is_old(&EtcdSettings::default().prefix) {
        lost.push(format!("etcd_key_prefix={}", old.prefix));
    }
    for (key, old, new) in [
        ("etcd_cafile", &old.ca_file, &new.ca_file),
        ("etcd_certfile", &old.cert_file, &new.cert_file),
        ("etcd_keyfile", &old.key_file, &new.key_file),
    ] {
        // Another file is no loss: a new etcd may come with new certificates.
        if let (Some(old), None) = (old, new) {
            lost.push(format!("{key}={}", old.display()));
        }
    }
    lost
}

fn config_path(command: &[String]) -> PathBuf {
    let mut words = command.iter();
    while let Some(word) = words.next() {
        let flag = word.strip_prefix("--").or(word.strip_prefix('-'));
        let path = match flag.and_then(|flag| flag.strip_prefix("config")) {
            Some("") => words.next().map(String::as_str),
            other => other.and_then(|rest| rest.strip_prefix('=')),
        };
        if let Some(path) = path {
            return path.into();
        }
    }
    config::DEFAULT_PATH.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_from_a_variable_or_another_file_is_not_lost() {
        let read = |file: &str, environ: &[String]| {
            old_config(Path::new("old.conf"), file.as_bytes(), environ).unwrap()
        };
        let environ = [
            "FLEET_ETCD_KEY_PREFIX=/blue/",
            "FLEET_ETCD_CAFILE=/ca",
            "FLEET_DISABLE_ENGINE=true",
        ];
        let file = "public_ip=10.0.0.7\netcd_certfile=/cert\netcd_keyfile=/key\n";
        let old = read(file, &environ.map(String::from));
        let lost = lost_settings(&old, &read("", &[]));
        let expected = "public_ip=10.0.0.7 disable_engine=true etcd_key_prefix=/blue/ \
                        etcd_cafile=/ca etcd_certfile=/cert etcd_keyfile=/key";
        assert_eq!(lost.join(" "), expected);
        assert_eq!(lost_settings(&old, &read(&lost.join("\n"), &[])), [""; 0]);
    }

    #[test]
    fn the_old_daemons_file_is_found_in_each_spelling() {
        for (command, path) in [
            ("fleetd", config::DEFAULT_PATH),
            ("fleetd -config /a", "/a"),
            ("fleetd --config=/b", "/b"),
        ] {
            let words: Vec<String> = command.split(' ').map(String::from).collect();
            assert_eq!(config_path(&words), Path::new(path));
        }
    }
}
