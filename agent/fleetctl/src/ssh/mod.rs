//! Builds commands for the system's ssh, so that its keys, configuration and jump hosts apply.

mod address;
mod askpass;

pub use address::Address;
pub use askpass::serve_ssh;

use crate::{args::Globals, out};
use anyhow::{Context, Result, ensure};
use askpass::Relay;
use std::io::{self, IsTerminal};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::{env, fs, sync::OnceLock, time::Duration};

/// Time for a person to answer ssh's questions; sshd's default `LoginGraceTime`.
const LOGIN_BY_HAND: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Ssh {
    tunnel: Option<Address>,
    user: String,
    timeout: Option<Duration>,
    strict: Option<bool>,
    known_hosts: String,
    relay: OnceLock<io::Result<Relay>>,
}

impl Ssh {
    pub fn new(globals: &Globals) -> Result<Self> {
        let tunnel = globals
            .tunnel
            .as_deref()
            .filter(|tunnel| !tunnel.is_empty());
        Ok(Self {
            tunnel: tunnel
                .map(|host| Address::parse(host, None))
                .transpose()
                .context("bad --tunnel")?,
            user: globals.ssh_username.clone(),
            timeout: globals.ssh_timeout.0,
            strict: globals.strict_host_key_checking,
            known_hosts: globals.known_hosts_file.clone(),
            relay: OnceLock::new(),
        })
    }

    pub fn has_tunnel(&self) -> bool {
        self.tunnel.is_some()
    }

    /// One line to follow ssh's own complaint, which does not say where the user came from.
    pub fn failure(&self, address: &Address) -> String {
        let user = match self.user.as_str() {
            "" => String::new(),
            user => format!(" as {user}"),
        };
        format!(
            "ssh to {}{user} failed; if the login was refused, give --ssh-username or set \
             FLEETCTL_SSH_USERNAME.",
            address.host()
        )
    }

    /// How long ssh may take to log in.
    pub fn login_allowance(&self) -> Duration {
        match self.timeout {
            // The limit applies to the connection and to the handshake, one after the other.
            Some(timeout) if !io::stdin().is_terminal() => timeout * 2,
            timeout => timeout.unwrap_or_default() + LOGIN_BY_HAND,
        }
    }

    /// An ssh whose input and output lead to a Unix socket on the tunnel host.
    pub fn to_socket(&self, path: &str) -> Result<Command> {
        let mut command = self.through_tunnel(&["-T"])?;
        command.arg(shell_line(["fleetctl", "fd-forward", path]));
        Ok(command)
    }

    /// An ssh whose input and output lead to a TCP port, as the tunnel host sees it.
    pub fn to_port(&self, host: &str, port: u16) -> Result<Command> {
        let address = Address::parse(host, None)?;
        self.through_tunnel(&["-W", &format!("[{}]:{port}", address.host())])
    }

    /// An ssh that hands `line` to the shell of a machine, or logs in if there is none.
    pub fn to_machine(
        &self,
        address: &Address,
        forward_agent: bool,
        line: Option<&str>,
    ) -> Result<Command> {
        let mut command = self.command()?;
        if let Some(tunnel) = &self.tunnel {
            // Not -J, which would apply none of our options to the first hop.
            let hop = |words: Vec<String>| shell_line(words).replace('%', "%%");
            let (options, host) = (hop(self.options()?), hop(tunnel.arguments()));
            command.arg(format!("-oProxyCommand=ssh {options} -W '[%h]:%p' {host}"));
        }
        command.arg(if is_interactive() { "-t" } else { "-T" });
        command
            .args(forward_agent.then_some("-A"))
            .args(address.arguments())
            .args(line);
        Ok(command)
    }

    fn through_tunnel(&self, flags: &[&str]) -> Result<Command> {
        let tunnel = self.tunnel.as_ref().context("no --tunnel was given")?;
        let mut command = self.command()?;
        command.args(flags).args(tunnel.arguments());
        Ok(command)
    }

    fn command(&self) -> Result<Command> {
        let mut command = Command::new("ssh");
        command.args(self.options()?);
        if self.strict != Some(false) && !io::stdin().is_terminal() {
            // Known hosts need no question, so ssh can go ahead without the relay.
            match self.relay.get_or_init(Relay::start) {
                Ok(relay) => relay.attach(&mut command)?,
                Err(error) => out::warn(format_args!(
                    "a pipe cannot answer for an unknown host: {error}; check TMPDIR"
                )),
            }
        }
        Ok(command)
    }

    /// The options of every hop.
    fn options(&self) -> Result<Vec<String>> {
        let mut options = vec!["-oLogLevel=ERROR".to_owned()];
        if !self.user.is_empty() {
            options.extend(["-l".into(), self.user.clone()]);
        }
        if let Some(timeout) = self.timeout {
            options.push(format!(
                "-oConnectTimeout={}",
                timeout.as_millis().div_ceil(1000)
            ));
        }
        if self.strict == Some(false) {
            let unchecked = [
                "StrictHostKeyChecking=no",
                "UserKnownHostsFile=/dev/null",
                "GlobalKnownHostsFile=/dev/null",
            ];
            options.extend(unchecked.map(|option| format!("-o{option}")));
            return Ok(options);
        }
        options.extend(self.strict.map(|_| "-oStrictHostKeyChecking=ask".into()));
        if !self.known_hosts.is_empty() {
            let path = expand_home(&self.known_hosts);
            if let Some(dir) = path
                .parent()
                .filter(|dir| !dir.to_string_lossy().starts_with('~'))
            {
                // ssh creates only ~/.ssh. It reports a file that it cannot write.
                let _ = fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(dir);
            }
            options.push(format!("-oUserKnownHostsFile={}", config_path(&path)?));
            // fleet 1.0, which may share the file, cannot read hashed names.
            options.push("-oHashKnownHosts=no".into());
        }
        Ok(options)
    }
}

pub fn is_interactive() -> bool {
    io::stdin().is_terminal() && io::stdout().is_terminal()
}

pub fn spawn(command: &mut Command) -> Result<Child> {
    out::debug(format_args!("running {command:?}"));
    let child = command.spawn();
    let program = command.get_program().display();
    child.with_context(|| format!("cannot run {program}, which must be installed and on PATH"))
}

/// A line from which a shell reads exactly these words.
pub fn shell_line(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_./:@".contains(c);
    let quote = |word: &str| match word {
        _ if !word.is_empty() && word.chars().all(plain) => word.to_owned(),
        _ => format!("'{}'", word.replace('\'', r"'\''")),
    };
    words
        .into_iter()
        .map(|word| quote(word.as_ref()))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Expands `~` by `$HOME`, which ssh would not. `~user` is left to ssh.
fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// A path as a value in ssh's configuration, where blanks, `%` and `${` have a meaning.
fn config_path(path: &Path) -> Result<String> {
    let text = path.to_string_lossy();
    ensure!(
        !text.contains("${") && !text.contains(char::is_control),
        "ssh cannot use the path {text:?}; give another --known-hosts-file"
    );
    Ok(format!(
        "\"{}\"",
        text.replace('\\', r"\\")
            .replace('"', "\\\"")
            .replace('%', "%%")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_back_the_same_words() {
        let words = [
            r"a\x2db@c.service",
            "",
            "it's",
            "$HOME `id` \"x\"; *",
            "~",
            "a=b",
        ];
        let script = format!("printf '%s\\n' {}", shell_line(words));
        let output = Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(
            String::from_utf8(output.stdout).unwrap(),
            words.join("\n") + "\n"
        );
    }

    #[test]
    fn a_path_stays_one_literal_value() {
        assert_eq!(
            config_path(Path::new(r#"/a b/%h"\"#)).unwrap(),
            r#""/a b/%%h\"\\""#
        );
        assert!(config_path(Path::new("/${HOME}")).is_err());
    }
}
