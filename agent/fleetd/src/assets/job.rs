//! Runs a program in a transient unit, which has a sandbox of its own and outlives the agent.

use super::Miss;
use crate::reboot::succeed;
use std::fs::{self, DirBuilder};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// Has a folder for the input and the output of each job, for root alone.
const JOBS: &str = "/run/fleet/jobs";
/// Bytes of a program's complaint that go into a reason.
const COMPLAINT: u64 = 1024;
/// How often a job is begun whose end nobody saw, as after a restart of D-Bus.
const TRIES: usize = 3;
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// For a program that runs as root only so as to own its files. It can ask nothing of systemd or of
/// the agent, and writes only where `ReadWritePaths=` lets it.
pub const SANDBOX: [&str; 16] = [
    "CapabilityBoundingSet=",
    "InaccessiblePaths=-/run/dbus -/run/systemd/private -/run/fleet.sock -/run/fleet -/var/lib/fleet",
    "LockPersonality=yes",
    "MemoryDenyWriteExecute=yes",
    "NoNewPrivileges=yes",
    "PrivateDevices=yes",
    "ProtectControlGroups=yes",
    "ProtectHome=yes",
    "ProtectKernelTunables=yes",
    "ProtectSystem=strict",
    "RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK",
    "RestrictNamespaces=yes",
    "RestrictSUIDSGID=yes",
    "SystemCallArchitectures=native",
    "SystemCallErrorNumber=EPERM",
    "SystemCallFilter=@system-service",
];

pub struct Job {
    /// The unit is named `fleet-KIND-….service`.
    pub kind: &'static str,
    pub description: String,
    /// Such as `ProtectHome=yes`.
    pub properties: Vec<String>,
    /// Anyone can read these in systemd, which also expands `$` in them. Users' text is `input`.
    pub command: Vec<String>,
    pub input: Vec<u8>,
}

/// The program beside the agent's own.
pub fn helper() -> String {
    let own = std::env::current_exe().unwrap_or_default();
    own.with_file_name("fleet-helper").display().to_string()
}

impl Job {
    /// Returns the program's output. If it fails, the error is what it wrote to standard error.
    pub fn run(&self) -> Result<Vec<u8>, Miss> {
        self.run_while(&|| true)
    }

    /// The same, but the program is stopped once it `is_needed` no more.
    pub fn run_while(&self, is_needed: &dyn Fn() -> bool) -> Result<Vec<u8>, Miss> {
        let mut unseen = String::new();
        for _ in 0..TRIES {
            static COUNT: AtomicU32 = AtomicU32::new(0);
            let number = COUNT.fetch_add(1, Ordering::Relaxed);
            let started = crate::inbox::now().as_millis();
            let unit = format!("fleet-{}-{started}-{number}", self.kind);
            let folder = Path::new(JOBS).join(&unit);
            let outcome = std::thread::scope(|scope| {
                let (sender, ended) = mpsc::channel();
                let (unit, folder) = (&unit, &folder);
                let wait = move || drop(sender.send(self.run_in(unit, folder)));
                std::thread::Builder::new().spawn_scoped(scope, wait)?;
                loop {
                    match ended.recv_timeout(LOOK_EVERY) {
                        Err(RecvTimeoutError::Timeout) if is_needed() => {}
                        Err(RecvTimeoutError::Timeout) => {
                            drop(succeed("systemctl", &["stop", unit]))
                        }
                        outcome => return outcome.map_err(io::Error::other)?,
                    }
                }
            });
            let _ = fs::remove_dir_all(&folder);
            match outcome.map_err(|error| Miss::Passing(format!("{JOBS}: {error}")))? {
                Err(Miss::Passing(why)) if is_needed() => unseen = why,
                outcome => return outcome,
            }
        }
        // A program that dies without a word does so again.
        Err(
            match succeed("systemctl", &["show", "--property=Version"]) {
                Ok(()) => Miss::Failed(format!(
                    "it ended without a word ({unseen}); see `journalctl -u 'fleet-{}-*'` there",
                    self.kind
                )),
                Err(why) => Miss::Passing(why),
            },
        )
    }

    fn run_in(&self, unit: &str, folder: &Path) -> io::Result<Result<Vec<u8>, Miss>> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)?;
        let [input, output, errors]: [PathBuf; 3] =
            ["input", "output", "errors"].map(|name| folder.join(name));
        fs::write(&input, &self.input)?;
        let streams = [("Input", &input), ("Output", &output), ("Error", &errors)];
        let streams = streams.map(|(name, path)| format!("Standard{name}=file:{}", path.display()));
        let description = format!("--description={}", self.description);
        let mut words = vec!["--wait", "--collect", "--unit", unit, &description];
        // Any other type has succeeded if SIGTERM ends it.
        words.push("--service-type=oneshot");
        for property in self.properties.iter().chain(&streams) {
            words.extend(["--property", property]);
        }
        words.push("--");
        words.extend(self.command.iter().map(String::as_str));
        let Err(account) = succeed("systemd-run", &words) else {
            return fs::read(output).map(Ok);
        };
        let mut complaint = Vec::new();
        let _ = fs::File::open(errors).map(|it| it.take(COMPLAINT).read_to_end(&mut complaint));
        Ok(Err(match one_line(&String::from_utf8_lossy(&complaint)) {
            silence if silence.is_empty() => Miss::Passing(one_line(&account)),
            complaint => Miss::Failed(complaint),
        }))
    }
}

fn one_line(text: &str) -> String {
    let lines = text.split(char::is_control).map(str::trim);
    Vec::from_iter(lines.filter(|it| !it.is_empty())).join("; ")
}
