use crate::mock::{Reply::*, *};
use serde_json::{Value, json};

#[test]
fn token_prints_only_the_line_to_join_with() {
    let token = format!("fleet1.0123abcd.{}.{}", "5e".repeat(16), "c0".repeat(32));
    let issued = json!({"id": "0123abcd", "token": token, "addresses": ["10.0.0.1", "fd00::2"], "expiresAt": 1});
    let agent = Agent::new([
        ("/tokens", Json(issued)),
        ("/revoke-token", Json(json!({}))),
    ]);
    let line = format!("fleetd join 10.0.0.1,fd00::2 {token}\n");
    agent.run("token").is(0, &line, "");
    agent.run("token -uses 5 --expires=2d").is(0, &line, "");
    assert_eq!(
        agent.bodies("/tokens"),
        [
            json!({"uses": 1, "expiresInSec": 3600}),
            json!({"uses": 5, "expiresInSec": 172_800})
        ]
    );
    for words in ["--uses=0", "--expires=7", "revoke"] {
        agent.run(&format!("token {words}")).says(2, &[]);
    }
    agent
        .run("token --uses=2 list")
        .says(1, &["for a new token"]);
    // A global option may stand anywhere.
    for words in [
        "--debug=0 token --request-timeout=5 revoke",
        "token revoke --request-timeout=5",
    ] {
        agent
            .run(&format!("{words} {token}"))
            .is(0, "Revoked the token 0123abcd\n", "");
    }
    assert_eq!(agent.bodies("/revoke-token")[0], json!({"id": "0123abcd"}));
}

#[test]
fn a_hostname_in_the_list_of_tokens_stays_text() {
    let token = json!({"id": "0123abcd", "uses": 2, "usedBy": ["b\u{1b}[2J"], "expiresAt": 0, "expired": true, "createdBy": "user:root"});
    let ran = Agent::new([("/tokens", Json(json!({"tokens": [token]})))]).run("token list");
    assert_eq!(
        Vec::from_iter(ran.out.split_whitespace().skip(6)),
        [
            "0123abcd",
            "expired",
            "1/2",
            "1970-01-01T00:00:00Z",
            "user:root",
            r"b\u{1b}[2J"
        ]
    );
}

#[test]
fn access_add_prints_one_file_and_sends_no_key() {
    let issued =
        json!({"endpoints": ["https://10.0.0.1:7420"], "authority": "A", "certificate": "C"});
    let agent = Agent::new([("/access", Json(issued))]);
    let ran = agent.run("access add ci --role deploy --units web@ --units db* --expires 1h");
    assert_eq!((ran.code, &*ran.err), (0, ""));
    let file: Value = serde_json::from_str(&ran.out).unwrap();
    assert_eq!(
        (&file["format"], &file["certificate"]),
        (&json!(1), &json!("C"))
    );
    assert!(file["key"].as_str().unwrap().contains("PRIVATE KEY"));

    let mut sent = agent.bodies("/access").remove(0);
    assert_eq!(sent["publicKey"].take().as_str().unwrap().len(), 130);
    let units = ["web@.service", "db*"];
    assert_eq!(
        sent,
        json!({"name": "ci", "role": "deploy", "units": units, "expiresInSec": 3600, "publicKey": null})
    );

    agent.run("access add ci").says(2, &["--role"]);
    agent.run("access add ci --role=root").says(2, &["operate"]);
    agent
        .run("access add a/b --role=read")
        .says(1, &["cannot name"]);
    assert!(
        agent
            .run("access add --help")
            .out
            .contains("root on every machine")
    );
}

#[test]
fn a_credential_is_never_asked_for_twice() {
    let agent = Agent::new([("/access", HangUp)]);
    let ran = agent.run("access add ci --role read");
    assert_eq!(ran.says(1, &["revoke it and add it again"]).out, "");
    assert_eq!(agent.routes(), ["/access"]);
}
