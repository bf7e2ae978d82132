//! The lines by which systemd gives a service its secrets, with no help from the agent.
//!
//! A secret is an encrypted credential. One for a variable holds an environment file, which PID 1
//! reads from the service's own credentials as it starts each command. Those are decrypted for the
//! service's first command, which therefore is one that needs none.

use fleet_model::assets::AssetRules;
use fleet_model::secret::{Pins, SECRETS_DIR, SecretUse};
use fleet_model::{UnitFile, UnitName};

/// Where a sandboxed service also has its credentials. It is empty outside such a sandbox.
const SECOND_PLACE: &str = "/run/fleet-credentials";
/// The commands that some release of systemd gives no credentials.
const LATER_COMMANDS: [&str; 4] = ["ExecStartPost", "ExecReload", "ExecStop", "ExecStopPost"];
/// Each gives a service a mount namespace.
const SANDBOXES: [&str; 16] = [
    "DynamicUser",
    "ProtectSystem",
    "ProtectHome",
    "ProtectControlGroups",
    "ProtectKernelLogs",
    "ProtectKernelModules",
    "ProtectKernelTunables",
    "PrivateDevices",
    "PrivateMounts",
    "PrivateTmp",
    "ReadOnlyPaths",
    "ReadWritePaths",
    "InaccessiblePaths",
    "BindPaths",
    "BindReadOnlyPaths",
    "TemporaryFileSystem",
];

/// Makes `$CREDENTIALS_DIRECTORY` work in the commands that follow the start. systemd 257 does not
/// set it for them, and in a mount namespace every release hides `/run/credentials` from them.
pub(super) fn for_later_commands(file: &UnitFile, rules: &AssetRules) -> String {
    let last = |key: &&str| {
        file.values("Service", key)
            .last()
            .filter(|it| !it.is_empty())
    };
    let has_files = rules.secrets.iter().any(|it| it.variable.is_none());
    if !has_files || !LATER_COMMANDS.iter().any(|it| last(it).is_some()) {
        return String::new();
    }
    let is_off =
        |value: &str| ["no", "n", "false", "f", "off", "0"].contains(&&*value.to_lowercase());
    let is_sandboxed = SANDBOXES.iter().filter_map(last).any(|it| !is_off(it));
    // A service with no namespace must not get one, or its own mounts would be hidden.
    match is_sandboxed || rules.artifact.is_some() {
        true => format!(
            "BindReadOnlyPaths=-/run/credentials/%n:{SECOND_PLACE}\n\
             Environment=CREDENTIALS_DIRECTORY={SECOND_PLACE}\n"
        ),
        false => "Environment=CREDENTIALS_DIRECTORY=/run/credentials/%n\n".into(),
    }
}

/// Settings of `[Service]` for the unit `name`. `file` has its own, if it may have commands that
/// run before its start.
pub(super) fn lines(
    name: &UnitName,
    file: Option<&UnitFile>,
    uses: &[SecretUse],
    pins: &Pins,
) -> String {
    let (mut lines, mut last_variable) = (String::new(), None);
    for secret in uses {
        let Some(generation) = pins.get(&secret.name) else {
            continue;
        };
        let (id, source) = (secret.credential(), secret.file(*generation));
        lines += &format!("LoadCredentialEncrypted={id}:{SECRETS_DIR}/{source}\n");
        if secret.variable.is_some() {
            lines += &format!("EnvironmentFile=-/run/credentials/{}/{id}\n", as_glob(name));
            last_variable = Some(id);
        }
    }
    let Some(id) = last_variable else {
        return lines;
    };
    let own = file
        .into_iter()
        .flat_map(|it| it.values("Service", "ExecStartPre"));
    let own = Vec::from_iter(own);
    let own = own.rsplit(|it| it.is_empty()).next().unwrap_or_default();
    if !own.is_empty() {
        lines += "ExecStartPre=\n";
    }
    // The "-" above would let the service start without its variables. This does not.
    lines += &format!("ExecStartPre=+/usr/bin/test -s /run/credentials/%n/{id}\n");
    // The empty line ends a command that ends in a backslash.
    lines.extend(own.iter().map(|it| format!("ExecStartPre={it}\n\n")));
    lines
}

/// `EnvironmentFile=` takes a pattern, in which a backslash is special.
fn as_glob(name: &UnitName) -> String {
    match name.is_template() {
        true => "%n".into(),
        false => name.as_str().replace('\\', r"\\"),
    }
}
