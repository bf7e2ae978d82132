//! `POST /wait`, and how the API stops.

use super::rig::*;
use crate::schema::Key;
use crate::shared::lock;
use fleet_model::{Progress, Step};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

struct Stream(Lines<BufReader<UnixStream>>);

impl Stream {
    fn open(rig: &Rig, receipt: Value) -> Self {
        Self::for_all(rig, &[receipt])
    }

    fn for_all(rig: &Rig, receipts: &[Value]) -> Self {
        let body = json!({"goals": receipts}).to_string();
        let mut stream = rig.connect("readonly");
        stream
            .write_all(request("POST /wait", "", &body).as_bytes())
            .unwrap();
        let mut stream = BufReader::new(stream);
        assert!(read_head(&mut stream).unwrap().contains("200 OK"));
        Self(stream.lines())
    }

    /// The next update, or null at the end of the stream.
    fn next(&mut self) -> Value {
        for line in self.0.by_ref().take(60).map(Result::unwrap) {
            if !line.is_empty() {
                return serde_json::from_str(&line).unwrap();
            }
        }
        assert!(self.0.next().is_none(), "a minute passed with no update");
        Value::Null
    }
}

#[test]
fn a_wait_follows_the_store_without_polling_it() {
    let rig = Rig::new();
    rig.join("m2");
    let mut stream = Stream::open(&rig, rig.change("start", "a.service", SLEEP));
    assert_eq!(stream.next()["verdict"], "waiting");
    rig.run("a.service", "m2", Progress::Working(Step::Starting));
    assert_eq!(stream.next()["step"], "starting");

    *lock(&rig.store.entries_read) = 0;
    assert_eq!(stream.0.next().unwrap().unwrap(), "", "a heartbeat");
    assert_eq!(rig.shared.activity.idle_for(), Duration::ZERO);
    rig.run("a.service", "m2", Progress::Settled);
    assert_eq!(stream.next()["machines"][0]["primaryIP"], "192.0.2.1");
    assert!(stream.next().is_null());
    assert_eq!(*lock(&rig.store.entries_read), 0);
}

#[test]
fn a_destroy_says_which_machine_did_not_confirm() {
    let rig = Rig::new();
    rig.join("m2");
    rig.change("start", "a.service", SLEEP);
    rig.run("a.service", "m2", Progress::Settled);
    let mut stream = Stream::open(&rig, rig.change("destroy", "a.service", &[]));
    assert_eq!(stream.next()["verdict"], "waiting");
    rig.write([
        Key::Machine(id("m2")).delete(),
        Key::Plan(name("a.service")).delete(),
    ]);
    assert_eq!(stream.next()["unconfirmed"], json!(["m2"]));
}

#[test]
fn an_obstacle_counts_only_once_later_writes_are_answered() {
    let rig = Rig::new();
    rig.join("m2");
    let older = ["a.service", "b.service"].map(|it| rig.change("start", it, SLEEP));
    rig.hold_up("a.service", "StartAfter=db.service");
    rig.hold_up("b.service", "StartAfter=other.service");
    let later = rig.change("start", "db.service", SLEEP);
    let mut stream = Stream::for_all(&rig, &[&older[..], &[later]].concat());
    let mut next = || {
        let update = stream.next();
        format!("{} {}", update["name"], update["verdict"]).replace('"', "")
    };
    assert_eq!(
        [(); 3].map(|()| next()).join(", "),
        "a.service waiting, b.service waiting, db.service waiting"
    );

    rig.run("a.service", "m2", Progress::Settled);
    assert_eq!(next(), "a.service reached");
    rig.run("db.service", "m2", Progress::Working(Step::Starting));
    assert_eq!(
        [next(), next()],
        ["b.service blocked", "db.service waiting"]
    );
}

#[test]
fn a_wait_gives_up_on_a_cluster_with_no_engine() {
    let rig = Rig::new();
    rig.configure(|config| config.agent_ttl = Duration::ZERO);
    let mut stream = Stream::open(&rig, rig.change("start", "a.service", SLEEP));
    assert_eq!(stream.next()["verdict"], "waiting");
    assert_eq!(stream.next()["why"]["reason"]["kind"], "no-engine");
}

#[test]
fn with_no_engine_an_earlier_obstacle_is_not_blamed() {
    let rig = Rig::new();
    rig.configure(|config| config.agent_ttl = Duration::ZERO);
    let older = rig.change("start", "a.service", SLEEP);
    rig.hold_up("a.service", "StartAfter=db.service");
    let mut stream = Stream::for_all(&rig, &[older, rig.change("start", "db.service", SLEEP)]);
    let [_, _, last, _] = [(); 4].map(|()| stream.next());
    assert_eq!(
        [&last["name"], &last["why"]["reason"]["kind"]],
        ["a.service", "no-engine"]
    );
}

#[test]
fn a_unit_that_awaits_its_turn_hides_no_obstacle() {
    let rig = Rig::new();
    rig.join("m2");
    let older = rig.change("start", "a.service", SLEEP);
    rig.hold_up("a.service", "StartAfter=db.service");
    rig.change("start", "b.service", SLEEP);
    rig.run("b.service", "m2", Progress::Settled);
    let later = rig.change("restart", "b.service", &[]);
    let plan = json!({"serial": later["serial"], "machines": ["m2"]});
    rig.write([Key::Plan(name("b.service")).put(&plan)]);
    let mut stream = Stream::for_all(&rig, &[older, later]);
    let [_, _, last] = [(); 3].map(|()| stream.next());
    assert_eq!(
        [&last["name"], &last["why"]["reason"]["kind"]],
        ["a.service", "no-such-unit"]
    );
}

#[test]
fn a_wait_gives_up_on_a_full_store() {
    let rig = Rig::new();
    let mut stream = Stream::open(&rig, rig.change("start", "a.service", SLEEP));
    assert_eq!(stream.next()["verdict"], "waiting");
    *lock(&rig.store.full) = Some("etcd is full".into());
    let last = stream.next();
    assert_eq!(
        [&last["verdict"], &last["why"]["message"]],
        ["blocked", "etcd is full"]
    );
}

#[test]
fn a_wait_gives_up_on_an_assignment_that_cannot_be_read() {
    let rig = Rig::new();
    rig.join("m2");
    let receipt = rig.change("start", "a.service", SLEEP);
    rig.run("a.service", "m2", Progress::Settled);
    rig.write([
        Key::Status(name("a.service"), id("m2")).delete(),
        Key::Assignment(id("m2"), name("a.service")).put(&"damaged"),
    ]);
    let mut stream = Stream::open(&rig, receipt);
    let verdicts = [(); 3].map(|()| stream.next());
    assert_eq!(verdicts[2]["verdict"], "blocked");
    assert_eq!(
        verdicts[2]["why"]["reason"]["key"],
        "node/m2/units/a.service"
    );
}

#[test]
fn stopping_ends_waits_finishes_requests_and_leaves_the_queue() {
    let mut rig = Rig::new();
    let put = request(
        "PUT /units/b.service",
        "",
        &json!({"options": options(SLEEP)}).to_string(),
    );
    let (begun, rest) = put.split_at(put.len() - 5);
    let mut half_sent = rig.connect("api");
    half_sent.write_all(begun.as_bytes()).unwrap();
    // Accepted in order, so the connection above is in hand once this one is answered.
    let mut stream = Stream::open(&rig, rig.change("start", "a.service", SLEEP));
    assert_eq!(stream.next()["verdict"], "waiting");

    rig.stop.send_replace(true);
    assert!(stream.next().is_null());
    let _queued = rig.connect("api");
    exchange(half_sent, rest).unwrap().is(201);
    rig.server.take().unwrap().join().unwrap();
    assert!(rig.socket.accept().is_ok());
    assert!(rig.shared.activity.idle_for() > Duration::ZERO);
}
