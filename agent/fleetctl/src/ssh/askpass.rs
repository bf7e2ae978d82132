//! Lets a pipe answer the question about an unknown host, as in `echo yes | fleetctl ssh ...`.
//!
//! ssh asks only a terminal or an `SSH_ASKPASS` program. So fleetctl names itself as that program,
//! and that second fleetctl passes the question over a private socket to the first, which has the
//! pipe.

use crate::out;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::process::{Command, ExitCode};
use std::{env, fs, thread};
use tempfile::TempDir;

const SOCKET_VARIABLE: &str = "_FLEETCTL_ASKPASS_SOCKET";
/// Keeps the user's own `SSH_ASKPASS`, which still gets the questions about secrets.
const USER_VARIABLE: &str = "_FLEETCTL_ASKPASS_USER";
const SOCKET: &str = "askpass";
const HOST_QUESTION: &str = "Are you sure you want to continue connecting";

/// The side that has the pipe.
#[derive(Debug)]
pub struct Relay(TempDir);

impl Relay {
    pub fn start() -> io::Result<Self> {
        let private = fs::Permissions::from_mode(0o700);
        let dir = tempfile::Builder::new()
            .prefix("fleetctl-")
            .permissions(private)
            .tempdir()?;
        let listener = UnixListener::bind(dir.path().join(SOCKET))?;
        thread::spawn(move || {
            for asker in listener.incoming().map_while(Result::ok) {
                // ssh takes a missing answer as a no.
                let _ = answer(asker);
            }
        });
        Ok(Self(dir))
    }

    pub fn attach(&self, ssh: &mut Command) -> io::Result<()> {
        ssh.env(
            USER_VARIABLE,
            env::var_os("SSH_ASKPASS").unwrap_or_default(),
        )
        .env(SOCKET_VARIABLE, self.0.path().join(SOCKET))
        .env("SSH_ASKPASS", env::current_exe()?)
        .env("SSH_ASKPASS_REQUIRE", "force");
        Ok(())
    }
}

fn answer(mut asker: UnixStream) -> io::Result<()> {
    let facts = io::read_to_string(&mut asker)?;
    out::notes(&format!("{facts}{HOST_QUESTION} (yes/no)? "));
    // Unbuffered, because the rest of the input belongs to the remote command.
    let mut stdin = fs::File::from(io::stdin().as_fd().try_clone_to_owned()?).take(1024);
    let (mut line, mut byte) = (Vec::new(), [0]);
    while stdin.read(&mut byte)? == 1 && byte != *b"\n" {
        line.extend(byte);
    }
    out::note("");
    let yes = matches!(line.to_ascii_lowercase().trim_ascii(), b"y" | b"yes");
    asker.write_all(if yes { b"yes" } else { b"no" })
}

/// If ssh started this process to ask something, does that and returns the exit code.
pub fn serve_ssh() -> Option<ExitCode> {
    let socket = env::var_os(SOCKET_VARIABLE)?;
    let [_, prompt] = <[_; 2]>::try_from(Vec::from_iter(env::args_os())).ok()?;
    let prompt = prompt.to_string_lossy();
    let reply = match prompt.split_once(HOST_QUESTION) {
        Some((facts, _)) => UnixStream::connect(socket).and_then(|mut relay| {
            relay.write_all(facts.as_bytes())?;
            relay.shutdown(Shutdown::Write)?;
            io::read_to_string(relay)
        }),
        None => secret(&prompt),
    };
    Some(match reply {
        Ok(reply) => {
            out::document(&(reply + "\n"));
            ExitCode::SUCCESS
        }
        Err(_) => ExitCode::FAILURE,
    })
}

/// A passphrase or password never comes from the pipe.
fn secret(prompt: &str) -> io::Result<String> {
    if let Some(program) = env::var_os(USER_VARIABLE).filter(|program| !program.is_empty()) {
        return Err(Command::new(program).arg(prompt).exec());
    }
    let tty = fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/tty")?;
    let terminal = console::Term::read_write_pair(tty.try_clone()?, tty);
    terminal.write_str(&out::escape(prompt))?;
    // Notices, such as a request to touch a security key, expect no answer.
    if env::var_os("SSH_ASKPASS_PROMPT").is_some_and(|kind| kind == "none") {
        return terminal.write_line("").map(|()| String::new());
    }
    terminal.read_secure_line()
}
