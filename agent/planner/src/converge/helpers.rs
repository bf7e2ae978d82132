//! The units that run `fleet-helper` for a unit that asks for it: a service's check, and a socket's
//! forwarder.
//!
//! A helper is part of its owner's snapshot entry, so the two are written and removed as one.
//! systemd starts and stops it with the owner. It stops first, which is what lets a copy's
//! connections end before any stop, whoever asks for that.

use super::files::{LEASE_UNIT, credential_lines};
use super::{ports, secrets};
use fleet_generator::LATE_DIR;
use fleet_model::assets;
use fleet_model::serving::{BoundPort, Probe, Serving};
use fleet_model::{Assignment, Hash, Rules, UnitFile, UnitName, part_of_name};
use std::hash::Hasher;
use std::time::Duration;

/// Has the lists of `Discover=`.
pub const ENDPOINTS_DIR: &str = "/run/fleet/endpoints";
/// Has the routes of each forwarding socket.
pub const ROUTES_DIR: &str = "/run/fleet/routes";
/// Has a file for each copy that the store may list as an endpoint.
pub const LISTED_DIR: &str = "/run/fleet/listed";
/// Has the address at which the machine's copies are listed.
pub const ADDRESS_FILE: &str = "/run/fleet/address";

/// systemd's own path, and then the place of `fleetd install`.
const SEARCH_PATH: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/fleet-node/bin";
/// With this status a check asks for its owner's restart.
const RESTART_STATUS: u8 = 75;
/// A helper ends by itself after `LingerSec=`. One that takes this much longer is hung.
const STOP_MARGIN: Duration = Duration::from_secs(10);

/// For a helper that only uses the network. systemd adds more to `DynamicUser=`.
const SANDBOX: &str = "\
DynamicUser=yes
CapabilityBoundingSet=
LockPersonality=yes
MemoryDenyWriteExecute=yes
PrivateDevices=yes
ProtectControlGroups=yes
ProtectHome=yes
ProtectKernelModules=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6
RestrictNamespaces=yes
SystemCallArchitectures=native
SystemCallErrorNumber=EPERM
SystemCallFilter=@system-service
";

/// What a command of `Check=exec` takes from its unit, and how systemd reads the value.
///
/// systemd gives a directory the owner and mode of each unit that names it, so those go together.
/// `RuntimeDirectory=` is left out, since the check's stop would remove it.
const INHERITED: [(&str, Syntax); 30] = [
    ("User", Syntax::Plain),
    ("Group", Syntax::Plain),
    ("DynamicUser", Syntax::Plain),
    ("SupplementaryGroups", Syntax::Plain),
    ("NoNewPrivileges", Syntax::Plain),
    ("UMask", Syntax::Plain),
    ("WorkingDirectory", Syntax::Plain),
    ("EnvironmentFile", Syntax::Plain),
    ("Environment", Syntax::Escaped),
    ("PassEnvironment", Syntax::Plain),
    ("StateDirectory", Syntax::Escaped),
    ("StateDirectoryMode", Syntax::Plain),
    ("CacheDirectory", Syntax::Escaped),
    ("CacheDirectoryMode", Syntax::Plain),
    ("LogsDirectory", Syntax::Escaped),
    ("LogsDirectoryMode", Syntax::Plain),
    ("ConfigurationDirectory", Syntax::Escaped),
    ("ConfigurationDirectoryMode", Syntax::Plain),
    ("BindPaths", Syntax::Plain),
    ("BindReadOnlyPaths", Syntax::Plain),
    ("PrivateTmp", Syntax::Plain),
    ("PrivateNetwork", Syntax::Plain),
    ("NetworkNamespacePath", Syntax::Plain),
    ("PrivateIPC", Syntax::Plain),
    ("IPCNamespacePath", Syntax::Plain),
    ("LoadCredential", Syntax::Plain),
    ("LoadCredentialEncrypted", Syntax::Plain),
    ("ImportCredential", Syntax::Plain),
    ("SetCredential", Syntax::NamedData),
    ("SetCredentialEncrypted", Syntax::NamedData),
];

#[derive(Clone, Copy)]
enum Syntax {
    Plain,
    /// systemd unescapes it.
    Escaped,
    /// `NAME:DATA`, with specifiers only in the name.
    NamedData,
}

/// A version of a unit, as one machine is to have it.
pub(super) struct Owner<'a> {
    pub name: &'a UnitName,
    pub assignment: &'a Assignment,
    pub file: &'a UnitFile,
    pub rules: &'a Rules,
    pub ports: &'a [BoundPort],
}

pub(super) struct Helper {
    pub name: UnitName,
    pub text: String,
    /// For the owner's drop-in.
    pub tie: String,
}

impl Owner<'_> {
    pub fn helper(&self) -> Option<Helper> {
        let (name, serving) = (fleet_generator::helper::of(self.name)?, self.serving());
        let (text, tie) = match self.name.kind() {
            "service" if serving.is_checked() => {
                let tie = format!("[Unit]\nUpholds={name}\n");
                let user = (self.shared_user()).map(|it| format!("[Service]\nUser={it}\n"));
                (self.check(), tie + &user.unwrap_or_default())
            }
            "socket" if serving.forward_to.is_some() => (
                self.forwarder(),
                format!("[Socket]\nService={name}\nTriggerLimitIntervalSec=0\n"),
            ),
            _ => return None,
        };
        Some(Helper { name, text, tie })
    }

    fn serving(&self) -> &Serving {
        &self.rules.serving
    }

    /// All up to the end of the settings that both kinds have in `[Service]`.
    fn head(&self, job: &str, more_of_unit: &str) -> String {
        let owner = self.name;
        // The fence then finds the helper, and does not let it use up the owner's grace.
        let fence = match self.assignment.fenced {
            true => format!("BindsTo={LEASE_UNIT}\n"),
            false => String::new(),
        };
        let stop_time = (self.serving().linger + STOP_MARGIN).as_secs();
        format!(
            "[Unit]\nDescription=fleet {job} {owner}\nDocumentation=man:fleet-helper(8)\n\
             BindsTo={owner}\nAfter={owner}\n{fence}{more_of_unit}\
             IgnoreOnIsolate=yes\nCollectMode=inactive-or-failed\nStartLimitIntervalSec=0\n\n\
             [Service]\nType=exec\nNotifyAccess=main\nKillMode=mixed\nTimeoutStopSec={stop_time}\n\
             ExecSearchPath={SEARCH_PATH}\n"
        )
    }

    /// Its settings are in its file of routes, so that they change without a restart.
    fn forwarder(&self) -> String {
        let routes = quoted(&format!("{ROUTES_DIR}/{}", self.name));
        self.head("forwarder of", "")
            + &format!(
                "ExecStart=fleet-helper forward {routes}\nRestart=always\nRestartSec=200ms\n\
                 User=fleet-forward\n{SANDBOX}"
            )
    }

    fn check(&self) -> String {
        let (name, serving) = (self.name, self.serving());
        let (probe, joins, settings) = match &serving.probe {
            Some(Probe::Exec { command }) => (
                format!("exec {}", expand(command, name, true)),
                self.joins(),
                self.inherited(),
            ),
            probe => {
                let probe = match probe {
                    Some(Probe::Http { path }) => {
                        format!("http {}", quoted(&http_path(path, name)))
                    }
                    Some(_) => "tcp".into(),
                    None => "accept".into(),
                };
                (probe, String::new(), format!("User=fleet-check\n{SANDBOX}"))
            }
        };
        let mut text = self.head("check of", &joins);
        let (options, tuning) = (self.check_options(), self.check_tuning());
        // A check that runs reads the line `X-Tuning=` from its own unit file.
        text += &format!(
            "ExecStart=fleet-helper check {tuning} {options} {probe}\nX-Tuning={tuning}\n\
             Restart=on-failure\nRestartSec=5\n{settings}"
        );
        if serving.check_restart {
            // Only this line has the right to. It must not take the place of a stop that is queued.
            let restart = format!(
                "[ \"$EXIT_STATUS\" != {RESTART_STATUS} ] || \
                 exec systemctl --no-block --job-mode=fail try-restart -- \"$0\""
            );
            text += &format!(
                "SuccessExitStatus={RESTART_STATUS}\nExecStopPost=-+/bin/sh -c {} {}\n\
                 RuntimeDirectory=fleet-check-{}\nRuntimeDirectoryPreserve=restart\n",
                quoted(&restart),
                quoted(name.as_str()),
                Hash::of(name.as_str().as_bytes())
            );
        }
        text
    }

    /// The options that change without a restart.
    fn check_tuning(&self) -> String {
        let serving = self.serving();
        let mut options = format!(
            "--interval {} --timeout {} --failures {} --linger {}",
            serving.check_interval.as_millis(),
            serving.check_timeout.as_millis(),
            serving.check_failures,
            serving.linger.as_millis(),
        );
        if let Some(limit) = serving.ready_timeout() {
            options += &format!(" --ready-timeout {}", limit.as_millis());
        }
        if let Some(count) = self.rules.demands.move_after_failures {
            options += &format!(" --count-to {count}");
        }
        if serving.check_restart {
            options += " --restart";
        }
        options
    }

    fn check_options(&self) -> String {
        let serving = self.serving();
        let mut options = format!(
            "--address-file {ADDRESS_FILE} --listed-file {}",
            quoted(&format!("{LISTED_DIR}/{}", self.name)),
        );
        if let Some(own) = fleet_generator::helper::of(self.name) {
            options += &format!(" --unit-file {}", quoted(&format!("{LATE_DIR}/{own}")));
        }
        let is_checked =
            |port: &&BoundPort| (serving.check_port.as_ref()).is_none_or(|it| *it == port.name);
        if let Some(port) = self.ports.iter().find(is_checked) {
            options += &format!(" --port {}", port.number);
        }
        for port in self.ports {
            options += &format!(" --linger-port {}", port.number);
        }
        options
    }

    /// A unit that has joined another's namespaces has none of its own to join.
    fn joins(&self) -> String {
        let others = self.file.values("Unit", "JoinsNamespaceOf");
        let others = others.map(|it| expand(it, self.name, false));
        (others.chain([self.name.to_string()]))
            .map(|it| format!("JoinsNamespaceOf={it}\n\n"))
            .collect()
    }

    /// The user to name in both the unit and its check, where systemd would make up one for each.
    fn shared_user(&self) -> Option<String> {
        let stated = self.file.values("Service", "User").last();
        let is_needed = matches!(self.serving().probe, Some(Probe::Exec { .. }))
            && self.file.is_on("Service", "DynamicUser")
            && stated.is_none_or(str::is_empty);
        is_needed.then(|| dynamic_user(self.name))
    }

    /// Gives the check's command the unit's user, environment and view of the machine.
    fn inherited(&self) -> String {
        let mut text = String::new();
        for (key, value) in self.file.section("Service") {
            let Some((_, syntax)) = INHERITED.iter().find(|(name, _)| *name == key) else {
                continue;
            };
            // Such a unit has its ports from a socket, so its connections are in the machine's network.
            if key == "PrivateNetwork" && !self.ports.is_empty() {
                continue;
            }
            let value = match (syntax, value.split_once(':')) {
                (Syntax::NamedData, Some((name, data))) => {
                    format!("{}:{data}", expand(name, self.name, false))
                }
                _ => expand(value, self.name, matches!(syntax, Syntax::Escaped)),
            };
            text += &format!("{key}={value}\n\n");
        }
        text.extend(self.shared_user().map(|it| format!("User={it}\n")));
        if let Some(own) = fleet_generator::helper::of(self.name) {
            let pins = &self.assignment.unit.extras.secrets;
            text += &secrets::lines(&own, None, &self.rules.assets.secrets, pins);
        }
        text + &ports::environment(self.serving(), self.ports)
            + &assets::environment(&self.rules.assets, &expand("%n", self.name, true))
            + &credential_lines(self.name, &self.assignment.unit)
    }
}

/// The name that systemd gives the unit's dynamic user, which all instances of a template share.
/// The UID follows from the name, so with any other a new check would change the owner of the state.
fn dynamic_user(unit: &UnitName) -> String {
    /// That of `user_from_unit_name` in systemd.
    const KEY: (u64, u64) = (0x964e_5828_e6af_1a58, 0xec07_928c_3bf5_4eb4);
    let name = unit.prefix();
    if is_user_name(name) {
        return name.to_owned();
    }
    #[expect(deprecated, reason = "its successor does not promise SipHash-2-4")]
    let mut hasher = std::hash::SipHasher::new_with_keys(KEY.0, KEY.1);
    hasher.write(name.as_bytes());
    format!("_du{:016x}", hasher.finish())
}

fn is_user_name(name: &str) -> bool {
    name.len() <= 31
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && (name.chars()).all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

/// One argument of a command line, which systemd takes as it is.
fn quoted(argument: &str) -> String {
    let escaped = (argument.replace('\\', r"\\").replace('"', "\\\""))
        .replace('%', "%%")
        .replace('$', "$$");
    format!("\"{escaped}\"")
}

/// Any other percent sign in a path is its own, as in `%20`.
fn http_path(path: &str, name: &UnitName) -> String {
    let specifiers = ['i', 'n', 'N', 'p'].into_iter();
    specifiers.fold(path.to_owned(), |path, it| {
        path.replace(
            &format!("%{it}"),
            part_of_name(name, it).unwrap_or_default(),
        )
    })
}

/// Expands the specifiers that stand for a part of the owner's name, which the helper does not have.
fn expand(value: &str, name: &UnitName, is_unescaped: bool) -> String {
    let (mut expanded, mut chars) = (String::new(), value.chars());
    while let Some(c) = chars.next() {
        let specifier = if c == '%' { chars.next() } else { None };
        let part = specifier.and_then(|it| match it {
            'I' | 'P' | 'J' => part_of_name(name, it.to_ascii_lowercase()).map(unescape),
            _ => part_of_name(name, it).map(str::to_owned),
        });
        match part {
            Some(part) => part.chars().for_each(|c| match c {
                '%' => expanded += "%%",
                '\\' | '"' | '\'' | ' ' | '\0'..='\x1f' if is_unescaped => {
                    expanded += &format!("\\x{:02x}", u32::from(c))
                }
                _ if c.is_control() => {}
                _ => expanded.push(c),
            }),
            None => expanded.extend([c].into_iter().chain(specifier)),
        }
    }
    expanded
}

/// As `systemd-escape --unescape`.
fn unescape(part: &str) -> String {
    let part = part.replace('-', "/");
    let mut pieces = part.split("\\x");
    let mut bytes = Vec::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(2).unwrap_or((piece, ""));
        bytes.extend(u8::from_str_radix(digits, 16));
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
