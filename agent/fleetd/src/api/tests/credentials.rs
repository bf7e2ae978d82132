//! Tokens and credentials: their records, their limits, and how long a connection is served.
//! The cluster's port reads its files from fixed paths, so the lab's scenarios cover that.

use super::rig::*;
use crate::api::context::Api;
use crate::api::{credentials, decode, deploy, tokens, write};
use crate::cluster::authority::digest;
use crate::cluster::{Authority, now, records};
use crate::http::access::{Access, Caller};
use crate::http::certificate::Subject;
use crate::http::credential::{self, Pass};
use crate::http::query::Query;
use crate::http::reply::{Response, Result};
use crate::http::server::Stop;
use crate::schema::{ACCESS, TOKENS};
use crate::shared::lock;
use crate::store::{Op, Range, Store};
use fleet_model::access::{NewCredential, NewToken, Role};
use fleet_model::cluster::TokenRecord;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const PROMISED: Duration = Duration::from_secs(2);

fn own_cluster() -> Rig {
    let rig = Rig::new();
    rig.configure(|config| config.cluster = Some([192, 0, 2, 1].into()));
    rig
}

fn admin() -> Caller {
    Caller::new("test".into(), "user:ann".into(), Access::Full)
}

fn new_credential(role: Role, units: &[&str]) -> NewCredential {
    NewCredential {
        name: "ci".into(),
        role,
        units: units.iter().map(|it| it.to_string()).collect(),
        expires_in_sec: None,
        public_key: hex::encode(
            rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
                .unwrap()
                .public_key_raw(),
        ),
    }
}

fn add(rig: &Rig, request: NewCredential) -> Result<Subject> {
    let (authority, _) = Authority::create(60).unwrap();
    let pem = credentials::store_new(&*rig.store, &admin(), &authority, request)?;
    Ok(Subject::of(
        &CertificateDer::from_pem_slice(pem.as_bytes()).unwrap(),
    ))
}

async fn admit(rig: &Rig, subject: &Subject) -> (Caller, Option<Pass>) {
    credential::admit(&rig.shared.store, subject, ([192, 0, 2, 9], 1).into()).await
}

async fn refusal(rig: &Rig, subject: &Subject) -> (u16, String) {
    let failure = admit(rig, subject).await.0.may_read().unwrap_err();
    (failure.status.as_u16(), failure.message)
}

/// A connection that never ends by itself, and counts each time that it is served.
async fn connect(rig: &Rig, subject: &Subject) -> (JoinHandle<()>, impl Fn() -> usize + use<>) {
    let turns = Arc::new(AtomicUsize::new(0));
    let counted = turns.clone();
    let connection = Box::pin(async move {
        loop {
            counted.fetch_add(1, Ordering::Relaxed);
            sleep(Duration::from_millis(10)).await;
        }
    });
    let pass = admit(rig, subject).await.1.unwrap();
    (tokio::spawn(pass.guard(connection)), move || {
        turns.load(Ordering::Relaxed)
    })
}

#[test]
fn another_kind_of_store_is_told_to_run_init() {
    let rig = Rig::new();
    let all_fail = |words| {
        for path in ["tokens", "access"] {
            rig.ask(&format!("GET /{path}"), "").fails(409, words);
        }
        for path in ["tokens", "access", "revoke-token", "revoke-access"] {
            rig.ask(&format!("POST /{path}"), "{}").fails(409, words);
        }
    };
    all_fail("run `fleetd init` here");
    rig.configure(|config| config.etcd = Some(Default::default()));
    all_fail("`fleetd init` has made, and this one uses an etcd that you run");
}

#[test]
fn a_token_is_kept_as_its_digest_and_clears_away_those_long_expired() {
    let rig = own_cluster();
    let expired = |id: &str, ago: u64| {
        let (format, expires_at) = (1, now() - ago);
        let record = TokenRecord {
            format,
            expires_at,
            ..Default::default()
        };
        records::put(&format!("{TOKENS}{id}"), &record)
    };
    let damaged = Op::Put(format!("{TOKENS}bad"), b"{".into());
    rig.write([expired("old", 8 * 86_400), expired("recent", 60), damaged]);
    let new = tokens::store_new(&*rig.store, &admin(), &NewToken::default(), "00".into());
    let (token, _) = new.unwrap();

    let all = rig.store.read(&[Range::Prefix(String::new())]).unwrap();
    let all = String::from_utf8(all.entries.into_iter().flat_map(|it| it.value).collect()).unwrap();
    assert!(!all.contains(&token.secret) && all.contains(&digest(token.secret.as_bytes())));
    let answer = rig.ask("GET /tokens", "");
    assert!(answer.head.contains("cluster/tokens/bad"), "{answer:?}");
    let listed = answer.ok()["tokens"].take();
    let brief = |it: &Value| (it["id"].clone(), it["expired"].clone());
    assert_eq!(
        Vec::from_iter(listed.as_array().unwrap().iter().map(brief)),
        [
            (json!(token.id), json!(false)),
            (json!("recent"), json!(true))
        ]
    );

    for id in [&token.id, "bad"] {
        rig.ask("POST /revoke-token", json!({"id": id})).is(204);
        rig.ask("POST /revoke-token", json!({"id": id}))
            .fails(404, "token list");
    }
    rig.ask("POST /tokens", json!({"uses": 0}))
        .fails(400, "uses");
    rig.ask("POST /tokens", json!({"expiresInSec": u64::MAX}))
        .fails(400, "50 years");
}

#[test]
fn a_request_for_a_credential_is_checked() {
    let rig = own_cluster();
    for (field, value, words) in [
        ("name", json!("../seats"), "cannot name"),
        ("name", json!("a\u{1b}[2J"), "cannot name"),
        ("role", json!("root"), "unknown variant"),
        ("role", json!("admin"), "no effect"),
        ("units", json!(["web["]), "no pattern"),
        ("units", json!(["a*,b*"]), "repeat --units"),
        ("units", json!([""]), "no pattern"),
        ("expiresInSec", json!(0), "one second"),
        ("publicKey", json!("04"), "P-256"),
        ("machines", json!(["a"]), "unknown field"),
    ] {
        let mut request = json!(new_credential(Role::Deploy, &["web*"]));
        request[field] = value;
        rig.ask("POST /access", request).fails(400, words);
    }
}

#[tokio::test]
async fn a_revocation_ends_open_connections_and_a_namesake_revives_nothing() {
    let rig = own_cluster();
    let old = add(&rig, new_credential(Role::Read, &[])).unwrap();
    let again = add(&rig, new_credential(Role::Admin, &[]));
    assert_eq!(again.err().unwrap().status, 409);
    let mut connections = Vec::new();
    for _ in 0..20 {
        connections.push(connect(&rig, &old).await.0);
    }
    let before = *lock(&rig.store.entries_read);
    sleep(PROMISED).await;
    assert!(connections.iter().all(|it| !it.is_finished()));
    assert!(
        *lock(&rig.store.entries_read) - before < 20,
        "each reads for itself"
    );

    rig.ask("POST /revoke-access", json!({"name": "ci"}))
        .is(204);
    let new = add(&rig, new_credential(Role::Admin, &[])).unwrap();
    let ended = futures_util::future::join_all(connections);
    timeout(PROMISED, ended).await.unwrap();
    assert!(refusal(&rig, &old).await.1.contains("ci has been revoked"));
    assert_eq!(admit(&rig, &new).await.0.name(), "credential:ci");

    let before = *lock(&rig.store.entries_read);
    sleep(PROMISED / 2).await;
    assert_eq!(*lock(&rig.store.entries_read), before, "it polls at rest");
}

#[tokio::test]
async fn expiry_ends_an_open_connection_and_frees_the_name() {
    let rig = own_cluster();
    let request = NewCredential {
        expires_in_sec: Some(2),
        ..new_credential(Role::Read, &[])
    };
    let subject = add(&rig, request.clone()).unwrap();
    let (connection, _) = connect(&rig, &subject).await;
    timeout(2 * PROMISED, connection).await.unwrap().unwrap();
    assert!(refusal(&rig, &subject).await.1.contains("ci has expired"));
    assert_eq!(rig.get("/access")["credentials"][0]["expired"], true);
    assert!(add(&rig, request).is_ok());
}

#[tokio::test]
async fn without_the_store_a_connection_stands_still_and_is_then_closed() {
    let rig = own_cluster();
    let subject = add(&rig, new_credential(Role::Admin, &[])).unwrap();
    let (connection, turns) = connect(&rig, &subject).await;
    *lock(&rig.store.down) = true;
    assert_eq!(refusal(&rig, &subject).await.0, 503);
    sleep(PROMISED).await;
    let paused = turns();
    sleep(PROMISED / 4).await;
    assert_eq!(turns(), paused);

    *lock(&rig.store.down) = false;
    sleep(PROMISED / 2).await;
    assert!(turns() > paused, "a short outage ended it");
    *lock(&rig.store.down) = true;
    timeout(5 * PROMISED, connection).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_record_that_this_release_does_not_understand_lets_nobody_in() {
    let rig = own_cluster();
    let subject = add(&rig, new_credential(Role::Read, &[])).unwrap();
    let key = format!("{ACCESS}ci");
    let record: Value = records::get(&*rig.store, &key).unwrap().0.unwrap();
    let set = |field: &str, value| {
        let mut record = record.clone();
        record[field] = value;
        rig.write([records::put(&key, &record)]);
    };
    set("note", json!("from a newer release"));
    assert!(admit(&rig, &subject).await.1.is_some());
    for (field, value) in [("role", json!("audit")), ("format", json!(2))] {
        set(field, value);
        assert!(refusal(&rig, &subject).await.1.contains("upgrade"));
    }
}

#[tokio::test]
async fn a_limit_to_some_units_covers_all_that_a_request_would_change() {
    let rig = own_cluster();
    let subject = add(&rig, new_credential(Role::Deploy, &["web@.service"])).unwrap();
    let (ci, _) = admit(&rig, &subject).await;
    let api = Api::new(rig.shared.clone(), Stop(rig.stop.subscribe()));
    let unit = |rules: &str| json!({"text": format!("[Service]\nExecStart=/bin/true\n[X-Fleet]\n{rules}\n")});
    let directory = |units: Value| json!({"name": "shop", "prune": true, "units": units});
    let apply = |units| {
        let request = serde_json::from_value(directory(units)).unwrap();
        deploy::apply(&api, &ci, request, &Query::default())
    };
    let scale = |count| {
        let request = json!({"template": "web@.service", "count": count});
        deploy::scale(
            &api,
            &ci,
            serde_json::from_value(request).unwrap(),
            &Query::default(),
        )
    };
    let stop = |name| {
        let body = json!({"changes": [change("stop", name, &[])]}).to_string();
        write::batch(&api, &ci, &decode::batch(body.as_bytes()).unwrap())
    };
    let refused = |answer: Result<Response>, name: &str| {
        let failure = answer.err().unwrap();
        assert_eq!(failure.status, 403);
        assert!(
            failure.message.contains(&format!("does not cover {name}")),
            "{failure:?}"
        );
    };
    let with_db = |web, db| json!({"web@.service": unit(web), "db.service": unit(db)});
    rig.ask("POST /apply", directory(with_db("Instances=1", "")))
        .is(200);

    let before = rig.revision();
    refused(apply(with_db("Instances=2", "Global=true")), "db.service");
    refused(
        apply(json!({"web@.service": unit("Instances=1")})),
        "db.service",
    );
    refused(stop("db.service"), "db.service");
    assert_eq!(rig.revision(), before);
    assert!(apply(with_db("Instances=2", "")).is_ok());
    assert!(scale(3).is_ok() && stop("web@3.service").is_ok());

    let mut with_sidekick = with_db("Instances=2", "");
    with_sidekick["log@.service"] = unit("MachineOf=web@%i.service");
    rig.ask("POST /apply", directory(with_sidekick)).is(200);
    refused(scale(1), "log@");
}
