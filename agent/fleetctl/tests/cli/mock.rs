//! A scripted agent on a socket in a temporary directory, which is also fleetctl's home.

use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{fs, thread, time::Duration};

pub const A: &str = "a1b2c3d4a1b2c3d4a1b2c3d4a1b2c3d4";
pub const B: &str = "ffff0000ffff0000ffff0000ffff0000";
pub const SERVICE: &str = "[Service]\nExecStart=/bin/true\n";

#[derive(Clone)]
pub enum Reply {
    Json(Value),
    Stale(Value),
    Error(u16, &'static str),
    /// These lines, and then the connection breaks.
    Stream(Vec<Value>),
    /// These lines, and then heartbeats for ever.
    Endless(Vec<Value>),
    HangUp,
    Silence,
}

#[derive(Default)]
struct Script {
    replies: Vec<(&'static str, Reply)>,
    requests: Vec<(String, Value)>,
}

#[derive(Clone)]
pub struct Server(Arc<Mutex<Script>>);

pub struct Agent {
    pub server: Server,
    dir: tempfile::TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn is(&self, code: i32, out: &str, err: &str) {
        assert_eq!((self.code, &*self.out, &*self.err), (code, out, err));
    }

    #[track_caller]
    pub fn says(&self, code: i32, parts: &[&str]) -> &Self {
        assert!(
            self.code == code && parts.iter().all(|part| self.err.contains(part)),
            "{self:#?}"
        );
        self
    }
}

impl Agent {
    /// Each route gives its replies in order, and repeats the last.
    pub fn new(replies: impl IntoIterator<Item = (&'static str, Reply)>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let script = Script {
            replies: replies.into_iter().collect(),
            ..Script::default()
        };
        let server = Server(Arc::new(Mutex::new(script)));
        let listener = UnixListener::bind(dir.path().join("sock")).unwrap();
        let serving = server.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let server = serving.clone();
                thread::spawn(move || server.serve(stream));
            }
        });
        Self { server, dir }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    pub fn routes(&self) -> Vec<String> {
        self.server
            .0
            .lock()
            .unwrap()
            .requests
            .iter()
            .map(|(route, _)| route.clone())
            .collect()
    }

    pub fn bodies(&self, route: &str) -> Vec<Value> {
        let script = self.server.0.lock().unwrap();
        script
            .requests
            .iter()
            .filter(|(to, _)| to == route)
            .map(|(_, body)| body.clone())
            .collect()
    }

    pub fn command(&self, words: &str) -> Command {
        let program = Path::new(env!("CARGO_BIN_EXE_fleetctl"));
        let stand_ins = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins");
        let mut command = Command::new(program);
        command
            .args(words.split_whitespace())
            .current_dir(self.dir.path())
            .env_clear()
            .env("HOME", self.dir.path())
            .env(
                "PATH",
                format!(
                    "{stand_ins}:{}:/usr/bin:/bin",
                    program.parent().unwrap().display()
                ),
            )
            .env(
                "FLEETCTL_ENDPOINT",
                format!("unix://{}", self.path("sock").display()),
            )
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        run(&mut self.command(words), "")
    }
}

pub fn run(command: &mut Command, input: &str) -> Ran {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(input.as_bytes()).unwrap();
    drop(writer);
    let output = command.stdin(reader).output().unwrap();
    Ran {
        code: output.status.code().unwrap(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Server {
    pub fn serve(&self, stream: impl Read + Write) -> Option<()> {
        let mut stream = BufReader::new(stream);
        loop {
            let reply = self.receive(&mut stream)?;
            let stream = stream.get_mut();
            let (code, header, body) = match &reply {
                Reply::Json(body) => (200, "", body.to_string()),
                Reply::Stale(body) => (200, "X-Fleet-Stale: etcd is down\r\n", body.to_string()),
                Reply::Error(code, message) => (
                    *code,
                    "",
                    json!({"error": {"code": code, "message": message}}).to_string(),
                ),
                Reply::Stream(lines) | Reply::Endless(lines) => {
                    write!(
                        stream,
                        "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
                    )
                    .ok()?;
                    let mut send =
                        |line: String| write!(stream, "{:x}\r\n{line}\n\r\n", line.len() + 1).ok();
                    lines.iter().try_for_each(|line| send(line.to_string()))?;
                    loop {
                        matches!(reply, Reply::Endless(_)).then_some(())?;
                        send(String::new())?;
                        thread::sleep(Duration::from_millis(100));
                    }
                }
                Reply::HangUp => return None,
                Reply::Silence => continue,
            };
            let length = body.len();
            write!(
                stream,
                "HTTP/1.1 {code} X\r\n{header}Content-Length: {length}\r\n\r\n{body}"
            )
            .ok()?;
        }
    }

    fn receive(&self, stream: &mut impl BufRead) -> Option<Reply> {
        let head: Vec<_> = stream
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let target = head.first()?.split(' ').nth(1)?.strip_prefix("/fleet/v1")?;
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).ok()?;

        let mut script = self.0.lock().unwrap();
        script.requests.push((
            target.into(),
            serde_json::from_slice(&body).unwrap_or_default(),
        ));
        let route = target.split('?').next()?;
        let replies = &mut script.replies;
        let matching: Vec<_> = (0..replies.len())
            .filter(|&index| replies[index].0 == route)
            .collect();
        Some(match matching[..] {
            [] => Reply::Error(404, ""),
            [last] => replies[last].1.clone(),
            [first, ..] => replies.remove(first).1,
        })
    }
}

pub fn unit(name: &str, state: &str) -> Value {
    let mut unit = json!({
        "name": name, "desiredState": state, "currentState": state,
        "options": [{"section": "Service", "name": "ExecStart", "value": "/bin/true"}],
    });
    if state != "inactive" {
        unit["machineID"] = A.into();
    }
    unit
}

pub fn global(name: &str) -> Value {
    json!({
        "name": name, "desiredState": "launched",
        "options": [{"section": "X-Fleet", "name": "Global", "value": "true"}],
    })
}

pub fn state(name: &str, machine: &str) -> Value {
    json!({
        "name": name, "machineID": machine, "hash": "0123456789".repeat(4),
        "systemdLoadState": "loaded", "systemdActiveState": "active", "systemdSubState": "running",
    })
}

pub fn found(units: &[Value]) -> (&'static str, Reply) {
    ("/lookup", Reply::Json(json!({"units": units})))
}

pub fn machines() -> (&'static str, Reply) {
    let a = json!({"id": A, "primaryIP": "127.0.0.1", "hostname": "one", "metadata": {"region": "us", "az": "b"}});
    (
        "/machines",
        Reply::Json(json!({"machines": [a, {"id": B}]})),
    )
}

pub fn why(reason: Value) -> Value {
    json!({"reason": reason, "machine": null, "message": "the cause", "advice": "the cure"})
}

pub fn pending(name: &str) -> (&'static str, Reply) {
    let mut reason = why(json!({"kind": "machine-away", "machine": B}));
    reason["name"] = name.into();
    (
        "/reasons",
        Reply::Json(json!({"units": [reason], "holds": []})),
    )
}

pub fn hold(unwanted: &[&str]) -> (&'static str, Reply) {
    let hold = json!({
        "machine": A, "present": true, "cause": "older-store", "stage": "held", "receipt": 1,
        "units": ["a.service", "b.service"], "unwanted": unwanted,
    });
    (
        "/reasons",
        Reply::Json(json!({"units": [], "holds": [hold]})),
    )
}
