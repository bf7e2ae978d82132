//! A served API, a store that can misbehave, and a plain HTTP client.

use crate::config::Config;
use crate::schema::Key;
use crate::shared::{Shared, Standing, lock};
use crate::store::{self, Embedded, Lease, Limits, Listing, Op, Outcome, Range, Store, Txn};
use fleet_model::{
    Assignment, Hash, Machine, MachineId, Plan, Progress, State, Status, Unit, UnitName,
};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;

/// Only so that a broken test ends.
const TIMEOUT: Duration = Duration::from_secs(60);

type Hook = Box<dyn FnMut(&Embedded, &Txn) -> store::Result<()> + Send>;

pub struct TestStore {
    pub inner: Embedded,
    pub limits: Mutex<Limits>,
    pub down: Mutex<bool>,
    /// Runs ahead of each commit, and can fail it.
    pub before_commit: Mutex<Option<Hook>>,
    pub entries_read: Mutex<usize>,
    /// Reads of whole prefixes.
    pub scans: Mutex<usize>,
    pub watches_begun: Mutex<usize>,
    /// Each watch holds a clone while it lasts.
    pub watching: Arc<()>,
    /// Watches are told nothing, as by a member of etcd that has stalled.
    pub silent: Arc<Mutex<bool>>,
    pub full: Mutex<Option<String>>,
}

impl Store for TestStore {
    fn read(&self, ranges: &[Range]) -> store::Result<Listing> {
        if *lock(&self.down) {
            return Err(store::Error::Unavailable("etcd is down".into()));
        }
        let listing = self.inner.read(ranges)?;
        *lock(&self.entries_read) += listing.entries.len();
        *lock(&self.scans) += usize::from(ranges.iter().any(|it| !matches!(it, Range::Key(_))));
        Ok(listing)
    }

    fn commit(&self, txn: &Txn) -> store::Result<Outcome> {
        assert!(txn.ops.len().max(txn.guards.len()) <= self.limits().ops);
        if let Some(hook) = &mut *lock(&self.before_commit) {
            hook(&self.inner, txn)?;
        }
        self.inner.commit(txn)
    }

    fn watch(&self, prefix: &str, mut sink: store::Sink) -> store::Result<store::Watch> {
        *lock(&self.watches_begun) += 1;
        let silent = self.silent.clone();
        let sink = move |notice| {
            if !*lock(&silent) {
                sink(notice);
            }
        };
        let watch = self.inner.watch(prefix, Box::new(sink))?;
        Ok(store::Watch::new((watch, self.watching.clone())))
    }

    fn check_writable(&self) -> store::Result<()> {
        (lock(&self.full).clone()).map_or(Ok(()), |why| Err(store::Error::Full(why)))
    }

    fn health(&self) -> store::StoreHealth {
        store::StoreHealth {
            full: lock(&self.full).clone(),
            ..Default::default()
        }
    }

    fn grant(&self, ttl: Duration) -> store::Result<Lease> {
        self.inner.grant(ttl)
    }

    fn renew(&self, lease: Lease) -> store::Result<()> {
        self.inner.renew(lease)
    }

    fn revoke(&self, lease: Lease) -> store::Result<()> {
        self.inner.revoke(lease)
    }

    fn limits(&self) -> Limits {
        *lock(&self.limits)
    }

    fn describe(&self) -> String {
        self.inner.describe()
    }
}

pub struct Rig {
    pub shared: Arc<Shared>,
    pub store: Arc<TestStore>,
    pub tcp: SocketAddr,
    pub stop: watch::Sender<bool>,
    pub server: Option<std::thread::JoinHandle<()>>,
    /// As systemd does, the rig keeps the socket open after the agent has gone.
    pub socket: UnixListener,
    pub dir: tempfile::TempDir,
}

impl Rig {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let inner = Embedded::open(&dir.path().join("store")).unwrap();
        let store = Arc::new(TestStore {
            limits: Mutex::new(inner.limits()),
            inner,
            down: Mutex::default(),
            before_commit: Mutex::default(),
            entries_read: Mutex::default(),
            scans: Mutex::default(),
            watches_begun: Mutex::default(),
            watching: Arc::default(),
            silent: Arc::default(),
            full: Mutex::default(),
        });
        let shared = Arc::new(Shared::new(id("m1"), store.clone(), Config::default()));
        shared.set_standing(Standing::Joined);
        let bind = |name| UnixListener::bind(dir.path().join(name)).unwrap();
        let (socket, tcp) = (bind("api"), TcpListener::bind("127.0.0.1:0").unwrap());
        let address = tcp.local_addr().unwrap();
        let sockets: Vec<(OwnedFd, String)> = vec![
            (socket.try_clone().unwrap().into(), "fleet.socket".into()),
            (bind("readonly").into(), "readonly".into()),
            (tcp.into(), "fleet.socket".into()),
        ];
        let (stop, stopped) = watch::channel(false);
        let serving = crate::api::serve(shared.clone(), sockets, stopped);
        let server = std::thread::spawn(|| {
            let mut runtime = tokio::runtime::Builder::new_current_thread();
            runtime.enable_all().build().unwrap().block_on(serving);
        });
        Self {
            shared,
            store,
            tcp: address,
            stop,
            server: Some(server),
            socket,
            dir,
        }
    }

    pub fn configure(&self, change: impl FnOnce(&mut Config)) {
        let mut config = Config::clone(&self.shared.config());
        change(&mut config);
        self.shared.set_config(config);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn connect(&self, socket: &str) -> UnixStream {
        let stream = UnixStream::connect(self.path(socket)).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream
    }

    /// `line` is a method and a path below `/fleet/v1`, such as `GET /units`.
    pub fn ask(&self, line: &str, body: impl ToString) -> Answer {
        exchange(self.connect("api"), &request(line, "", &body.to_string())).unwrap()
    }

    pub fn get(&self, path: &str) -> Value {
        self.ask(&format!("GET {path}"), "").ok()
    }

    pub fn put(&self, name: &str, state: &str, lines: &[&str]) -> Answer {
        let body = json!({"desiredState": state, "options": options(lines)});
        self.ask(&format!("PUT /units/{name}"), body)
    }

    /// The receipt for one change.
    pub fn change(&self, verb: &str, name: &str, lines: &[&str]) -> Value {
        let body = json!({"changes": [change(verb, name, lines)]});
        self.ask("POST /batch", body).ok()["receipts"][0].take()
    }

    pub fn write(&self, ops: impl IntoIterator<Item = Op>) {
        let (guards, ops) = (Vec::new(), ops.into_iter().collect());
        self.store.inner.commit(&Txn { guards, ops }).unwrap();
    }

    fn under(&self, prefix: &str) -> Listing {
        let range = Range::Prefix(prefix.into());
        self.store.inner.read(&[range]).unwrap()
    }

    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let entries = self.under(prefix).entries;
        entries.into_iter().map(|entry| entry.key).collect()
    }

    pub fn revision(&self) -> u64 {
        self.under("meta").revision
    }

    pub fn unit(&self, name: &str) -> Unit {
        serde_json::from_slice(&self.under(&format!("units/{name}")).entries[0].value).unwrap()
    }

    pub fn join(&self, machine: &str) {
        let presence = Machine {
            ip: "192.0.2.1".into(),
            metadata: [("role".into(), "web".into())].into(),
            ..Machine::default()
        };
        self.write([Key::Machine(id(machine)).put(&presence)]);
    }

    /// Places the unit as it is now, and reports that much progress with it.
    pub fn run(&self, unit: &str, machine: &str, progress: Progress) {
        let Unit {
            serial, desired, ..
        } = self.unit(unit);
        let plan = Plan {
            serial,
            machines: vec![id(machine)],
            ..Plan::default()
        };
        let assignment = Assignment {
            unit: self.unit(unit),
            movable: true,
            fenced: false,
            withdrawn: None,
            last_run: None,
            start_held: false,
            next_artifact: None,
            unknown: Default::default(),
        };
        self.write([
            Key::Plan(name(unit)).put(&plan),
            Key::Assignment(id(machine), name(unit)).put(&assignment),
            Key::Status(name(unit), id(machine)).put(&status(serial, desired, progress)),
        ]);
    }

    /// Answers as the engine does when the setting names no unit.
    pub fn hold_up(&self, unit: &str, setting: &str) {
        let setting = setting.into();
        self.write([Key::Plan(name(unit)).put(&Plan {
            serial: self.unit(unit).serial,
            pending: Some(fleet_model::Reason::NoSuchUnit { setting }),
            ..Plan::default()
        })]);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.stop.send_replace(true);
        if let Some(server) = self.server.take() {
            server.join().unwrap();
        }
    }
}

pub fn id(text: &str) -> MachineId {
    text.parse().unwrap()
}

pub fn name(text: &str) -> UnitName {
    text.parse().unwrap()
}

pub fn status(serial: u64, current: State, progress: Progress) -> Status {
    Status {
        serial,
        hash: Some(Hash::of(b"")),
        current,
        load: "loaded".into(),
        active: "active".into(),
        sub: "running".into(),
        restarts: 0,
        progress,
        readiness: None,
        finish: None,
        last_run: None,
        waits_for: None,
        check_failures: 0,
        next_artifact: None,
        up_since: None,
    }
}

pub const SLEEP: &[&str] = &["Service ExecStart=/bin/sleep 1"];

/// From lines such as `Service ExecStart=/bin/true`.
pub fn options(lines: &[&str]) -> Value {
    let option = |line: &&str| {
        let (section, setting) = line.split_once(' ').unwrap();
        let (name, value) = setting.split_once('=').unwrap();
        json!({"section": section, "name": name, "value": value})
    };
    lines.iter().map(option).collect()
}

pub fn change(verb: &str, name: &str, lines: &[&str]) -> Value {
    json!({"name": name, "verb": verb, "options": options(lines)})
}

pub fn request(line: &str, headers: &str, body: &str) -> String {
    let (method, path) = line.split_once(' ').unwrap();
    format!(
        "{method} /fleet/v1{path} HTTP/1.0\r\nContent-Type: application/json\r\n{headers}\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

/// Sends the whole request before it reads, as most clients do.
pub fn exchange(mut stream: impl Read + Write, request: &str) -> std::io::Result<Answer> {
    stream.write_all(request.as_bytes())?;
    let mut stream = BufReader::new(stream);
    let (head, mut body) = (read_head(&mut stream)?, String::new());
    stream.read_to_string(&mut body)?;
    let status = head[9..12].parse().unwrap();
    Ok(Answer { status, head, body })
}

pub fn read_head(stream: &mut impl BufRead) -> std::io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head)? == 0 {
            return Err(std::io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Answer {
    #[track_caller]
    pub fn is(&self, status: u16) {
        assert_eq!(self.status, status, "{}", self.body);
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.is(200);
        serde_json::from_str(&self.body).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, status: u16, words: &str) {
        self.is(status);
        let error = &serde_json::from_str::<Value>(&self.body).unwrap()["error"];
        assert_eq!(error["code"], status);
        let message = error["message"].as_str().unwrap();
        assert!(message.contains(words), "no {words:?} in {message:?}");
    }
}
