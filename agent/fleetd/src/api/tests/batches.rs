//! `POST /batch`, small and staged, and the routes for holds.

use super::rig::*;
use crate::batch;
use crate::schema::ASKED;
use crate::schema::{Key, Receipt};
use crate::shared::lock;
use crate::store::{Error, Op, Store, Txn};
use fleet_model::{Hold, HoldCause, HoldStage, Progress, Reason, State, Unit};
use serde_json::{Value, json};

fn many(verb: &str, prefix: &str, count: usize, lines: &[&str]) -> Value {
    let one = |n| change(verb, &format!("{prefix}{n}.service"), lines);
    json!({"changes": (0..count).map(one).collect::<Value>()})
}

/// A rig whose store takes four operations at a time.
fn cramped() -> Rig {
    let rig = Rig::new();
    lock(&rig.store.limits).ops = 4;
    rig
}

fn touches(txn: &Txn, prefix: &str) -> bool {
    let puts = |op: &Op| matches!(op, Op::Put(key, _) if key.starts_with(prefix));
    txn.ops.iter().any(puts)
}

/// Lets `allowed` commits put keys under `prefix`, and fails those after.
fn fail_after(rig: &Rig, prefix: &'static str, allowed: usize) {
    let mut left = 0..allowed;
    *lock(&rig.store.before_commit) = Some(Box::new(move |_, txn| {
        match touches(txn, prefix) && left.next().is_none() {
            true => Err(Error::UnknownOutcome("etcd timed out".into())),
            false => Ok(()),
        }
    }));
}

#[test]
fn verbs_move_the_desired_state() {
    let rig = Rig::new();
    let mut previous = Value::Null;
    for (verb, lines, state) in [
        ("stop", &[][..], Value::Null),
        ("submit", SLEEP, json!("inactive")),
        ("stop", &[], json!("inactive")),
        ("start", &[], json!("launched")),
        ("submit", &["Unit Description=new"], json!("launched")),
        ("stop", &[], json!("loaded")),
        ("restart", &[], json!("launched")),
        ("unload", &[], json!("inactive")),
        ("destroy", &[], Value::Null),
    ] {
        let receipt = rig.change(verb, "a.service", lines);
        assert_eq!(
            (&receipt["previous"], &receipt["state"]),
            (&previous, &state)
        );
        assert_eq!(receipt["created"], !lines.is_empty());
        assert_eq!(receipt["stop"] == true, verb == "stop");
        previous = state;
    }
    assert_eq!(rig.keys(""), [ASKED]);
}

#[test]
fn start_asks_again_and_only_restart_asks_for_a_stop() {
    let rig = Rig::new();
    let after = |verb| {
        let receipt = rig.change(verb, "a.service", SLEEP);
        let unit = rig.unit("a.service");
        assert_eq!(receipt["serial"], unit.serial);
        (unit.start, unit.stop)
    };
    let (first, again, restarted) = (after("start"), after("start"), after("restart"));
    assert!(again.0 > first.0 && again.1 == first.1);
    assert!(restarted.1 > again.0);
}

#[test]
fn stop_asks_again_for_a_unit_that_is_only_loaded() {
    let rig = Rig::new();
    let stops = |verb| {
        rig.change(verb, "a.service", SLEEP);
        let unit = rig.unit("a.service");
        unit.stop == unit.serial && unit.stop > unit.start
    };
    let verbs = ["submit", "stop", "load", "stop"];
    assert_eq!(verbs.map(stops), [false, false, false, true]);
    let first = rig.unit("a.service").stop;
    let receipt = rig.change("stop", "a.service", &[]);
    assert!(rig.unit("a.service").stop > first);
    assert_eq!(receipt["wasRunning"], Value::Null);
}

#[test]
fn an_instance_without_a_text_is_made_from_its_template() {
    let rig = Rig::new();
    let job = json!({"text": "[Service]\nExecStart=/bin/true\n", "extras": {
        "instanceDropIns": {"2": {"a.conf": "[Service]\nNice=2\n"}}
    }});
    let apply =
        json!({"name": "app", "units": {"job@.service": job}, "prune": false, "dryRun": false});
    rig.ask("POST /apply", apply).ok();

    rig.put("job@1.service", "launched", &[]).is(201);
    assert_eq!(rig.change("load", "job@2.service", &[])["created"], true);
    let [template, one, two] = ["", "1", "2"].map(|it| rig.unit(&format!("job@{it}.service")));
    assert_eq!((&one.text, one.desired), (&template.text, State::Launched));
    assert_eq!((two.extras.drop_ins.len(), two.desired), (1, State::Loaded));
    for verb in ["stop", "unload", "destroy"] {
        assert_eq!(rig.change(verb, "job@3.service", &[])["state"], Value::Null);
    }
    (rig.put("other@1.service", "launched", &[])).fails(409, "does not exist");

    // Each change sees those before it, and an instance that exists keeps its text.
    let batch = |changes: &[Value]| rig.ask("POST /batch", json!({"changes": changes}));
    let bare = |verb, instance| change(verb, &format!("job@{instance}.service"), &[]);
    batch(&[bare("destroy", "1"), bare("start", "1")]).ok();
    let newer = change("submit", "job@.service", SLEEP);
    batch(&[newer, bare("start", "1"), bare("start", "3")]).ok();
    assert_eq!(rig.unit("job@1.service").text, template.text);
    assert_eq!(
        rig.unit("job@3.service").text,
        rig.unit("job@.service").text
    );
    batch(&[bare("destroy", ""), bare("start", "4")]).fails(409, "job@4.service does not");
}

#[test]
fn instances_from_a_template_are_checked_and_bounded() {
    let rig = Rig::new();
    rig.change("submit", "cpu@.service", &["X-Fleet ReserveCPU=%i"]);
    (rig.put("cpu@many.service", "loaded", &[])).fails(400, "ReserveCPU");
    let long = format!("Unit Description={}", "x".repeat(250_000));
    rig.change("submit", "big@.service", &[&long]);
    let batch = many("submit", "big@", 100, &[]);
    rig.ask("POST /batch", batch).fails(400, "in parts");
}

#[test]
fn one_bad_change_refuses_the_batch_and_is_named() {
    let rig = Rig::new();
    for (bad, status, words) in [
        (change("start", "b.service", &[]), 409, "b.service does not"),
        (change("start", "b@.service", SLEEP), 400, "b@.service"),
        (change("load", "b.service", &["A] B=c"]), 400, "b.service: "),
    ] {
        let changes = json!({"changes": [change("start", "a.service", SLEEP), bad]});
        rig.ask("POST /batch", changes).fails(status, words);
    }
    assert!(rig.keys("").is_empty());
}

#[test]
fn a_write_that_loses_a_race_is_made_again_on_the_winner() {
    let rig = Rig::new();
    rig.change("submit", "a.service", SLEEP);
    let text = fleet_model::UnitText::stored("[Unit]\nDescription=rival\n");
    let mut rival = Some(Key::Unit(name("a.service")).put(&Unit::new(text, State::Loaded, 900)));
    *lock(&rig.store.before_commit) = Some(Box::new(move |store, _| {
        let (guards, ops) = (Vec::new(), rival.take().into_iter().collect());
        store.commit(&Txn { guards, ops }).map(drop)
    }));
    rig.change("start", "a.service", &[]);
    let unit = rig.unit("a.service");
    assert!(unit.text.as_str().contains("rival"));
    assert_eq!((unit.desired, unit.serial), (State::Launched, 901));
}

#[test]
fn a_group_stops_at_its_limit_unless_the_peer_is_global() {
    let rig = Rig::new();
    let (of_main, of_first) = (
        ["X-Fleet MachineOf=main.service"],
        ["X-Fleet MachineOf=f0.service"],
    );
    rig.change("start", "main.service", SLEEP);
    let crowd = rig.ask("POST /batch", many("start", "f", 64, &of_main));
    crowd.fails(400, "group of 65 units, and the limit is 64");
    rig.ask("POST /batch", many("start", "f", 63, &of_main))
        .ok();
    rig.put("x.service", "loaded", &of_first)
        .fails(400, "limit is 64");

    rig.change("submit", "f9.service", SLEEP);
    rig.put("x.service", "loaded", &of_first).is(201);
    rig.change("submit", "main.service", &["X-Fleet Global=true"]);
    rig.ask("POST /batch", many("start", "f", 99, &of_main))
        .ok();
    rig.put("main.service", "", SLEEP)
        .fails(400, "group of 101");

    rig.ask("POST /batch", many("destroy", "f", 99, &[])).ok();
    assert_eq!(rig.keys("peers/"), ["peers/f0.service/x.service"]);
}

#[test]
fn a_large_batch_is_staged_and_leaves_only_its_units() {
    let rig = cramped();
    rig.ask("POST /batch", many("start", "u", 20, SLEEP)).ok();
    assert_eq!(
        (rig.keys("units/").len(), rig.keys("").len()),
        (20, 20 + [ASKED].len())
    );
    rig.ask("POST /batch", many("destroy", "u", 20, &[])).ok();
    assert_eq!(rig.keys(""), [ASKED]);
}

#[test]
fn a_batch_cut_before_its_commit_changes_nothing_and_is_swept() {
    let rig = cramped();
    fail_after(&rig, "staged/", 2);
    let answer = rig.ask("POST /batch", many("start", "u", 20, SLEEP));
    answer.fails(503, "etcd timed out");
    assert!(!answer.body.contains("unknown"));
    assert_eq!((rig.keys("staged/").len(), rig.keys("").len()), (2, 2));

    *lock(&rig.store.before_commit) = None;
    rig.ask("POST /batch", many("start", "v", 9, SLEEP)).ok();
    assert_eq!(
        (rig.keys("units/v").len(), rig.keys("").len()),
        (9, 9 + [ASKED].len())
    );
}

#[test]
fn a_batch_cut_after_its_commit_is_finished_by_whoever_comes_next() {
    let by_engine = |rig: &Rig| {
        let record = rig.keys("commits/").remove(0);
        let finish = || batch::finish(&*rig.store, &record["commits/".len()..]).unwrap();
        std::thread::scope(|both| drop([both.spawn(finish), both.spawn(finish)]));
    };
    let by_writer = |rig: &Rig| {
        assert_eq!(
            rig.change("stop", "u9.service", &[])["previous"],
            "launched"
        );
    };
    for finish in [&by_engine as &dyn Fn(&Rig), &by_writer] {
        let rig = cramped();
        fail_after(&rig, "units/", 2);
        rig.ask("POST /batch", many("start", "u", 20, SLEEP)).ok();
        assert_eq!(rig.keys("units/").len(), 6);
        *lock(&rig.store.before_commit) = None;
        finish(&rig);
        assert_eq!(
            (rig.keys("units/").len(), rig.keys("").len()),
            (20, 20 + [ASKED].len())
        );
    }
}

#[test]
fn staged_and_small_writes_at_once_are_each_applied_in_turn() {
    let rig = cramped();
    rig.ask("POST /batch", many("submit", "u", 9, SLEEP)).ok();
    let writer = |count| {
        let serial = |_| {
            let answer = rig
                .ask("POST /batch", many("restart", "u", count, &[]))
                .ok();
            answer["receipts"][0]["serial"].as_u64().unwrap()
        };
        (0..5).map(serial).collect::<Vec<_>>()
    };
    let serials = std::thread::scope(|all| {
        let writers = [1, 9, 1, 9].map(|count| all.spawn(move || writer(count)));
        writers.map(|writer| writer.join().unwrap()).concat()
    });
    let distinct: std::collections::BTreeSet<u64> = serials.into_iter().collect();
    assert_eq!(distinct.len(), 20);
    assert_eq!(distinct.last(), Some(&rig.unit("u0.service").serial));
}

#[test]
fn reasons_list_stuck_units_and_holds_until_they_are_dealt_with() {
    let rig = Rig::new();
    rig.join("m1");
    for unit in ["a.service", "b.service", "c.service"] {
        rig.change("start", unit, SLEEP);
    }
    rig.run(
        "a.service",
        "m1",
        Progress::Blocked(Reason::DependencyFailed),
    );
    rig.run(
        "b.service",
        "m2",
        Progress::Blocked(Reason::DependencyFailed),
    );
    let hold = Hold {
        cause: HoldCause::OlderStore,
        stage: HoldStage::Held,
        units: ["a.service", "b.service", "z.service"].map(name).into(),
        receipt: 3,
        unknown: Default::default(),
    };
    rig.write([
        Key::Hold(id("m2")).put(&hold),
        Key::Receipt(id("m2")).put(&Receipt::default()),
    ]);
    let reasons = rig.get("/reasons");
    let kinds = reasons["units"].as_array().unwrap().iter();
    let kinds: Value = kinds
        .map(|r| json!([r["name"], r["reason"]["kind"]]))
        .collect();
    assert_eq!(
        kinds,
        json!([
            ["a.service", "dependency-failed"],
            ["c.service", "no-engine"]
        ])
    );
    assert_eq!(
        reasons["holds"][0]["unwanted"],
        json!(["a.service", "z.service"])
    );

    let post = |path, machine| rig.ask(&format!("POST {path}"), json!({"machines": [machine]}));
    post("/accept-store", "m1").fails(409, "not on hold");
    post("/accept-store", "m2").is(204);
    assert_eq!(rig.get("/reasons")["holds"][0]["stage"], "accepted");

    let patch = json!([{"op": "remove", "path": "/m2/metadata/a"}]);
    rig.ask("PATCH /machines", patch).is(204);
    post("/forget-machines", "m1").fails(409, "is present");
    post("/forget-machines", "m2").is(204);
    post("/forget-machines", "m2").fails(404, "keeps nothing");
    assert_eq!(rig.keys("status/"), ["status/a.service/m1"]);
}
