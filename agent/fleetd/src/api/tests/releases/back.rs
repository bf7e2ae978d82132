//! `rollback --release`.

use super::*;
use crate::api::context::Api;
use crate::api::deploy;
use crate::http::access::{Access, Caller, Grant};
use crate::http::query::Query;
use crate::http::server::Stop;
use fleet_model::access::{Role, Scope};
use fleet_model::{State, Unit, UnitText};

fn release(rig: &Rig, units: Value) {
    apply(rig, units);
    finish(rig);
}

fn chosen(rig: &Rig) -> Value {
    let body = json!({"name": "app", "dryRun": true});
    rig.ask("POST /rollback-release", body).ok()["release"]["rollbackTo"].take()
}

#[test]
fn units_instances_and_jobs_go_back_together() {
    let rig = new_rig();
    let job = |version| {
        let text =
            format!("[Service]\nType=oneshot\nExecStart=/bin/v{version}\n[X-Fleet]\nRunOnce=yes\n");
        json!({"text": text})
    };
    let web = |version, count: u32| service(version, &format!("Instances={count}\nCanary=1\n"));
    release(
        &rig,
        json!({"web@.service": web(1, 3), "migrate.service": job(1), "seed.service": job(1)}),
    );
    let mut needy = web(2, 2);
    needy["extras"] = json!({"dropIns": {"a.conf": "[Unit]\nWants=cache.service\n"}});
    prune(
        &rig,
        json!({"web@.service": needy, "migrate.service": job(2), "cache.service": service(2, "")}),
    );
    finish(&rig);

    let back = go_back(&rig, None).ok();
    assert_eq!(
        (&back["spared"], &back["canaries"]),
        (&json!(["cache.service"]), &Value::Null)
    );
    assert_eq!(units(&rig), "cache migrate seed web@ web@1 web@2 web@3");
    assert!(runs(&rig, "web@2.service", 1) && runs(&rig, "migrate.service", 1));
    assert!(
        ["migrate.service", "seed.service"]
            .iter()
            .all(|it| rig.unit(it).is_start_waived())
    );

    finish(&rig);
    assert_eq!(go_back(&rig, Some(3)).ok()["release"]["isNew"], false);
    assert_eq!(units(&rig), "migrate seed web@ web@1 web@2 web@3");
    assert_eq!(verdicts(&rig), "1:done 2:done 3:rolling-out");
    finish(&rig);
    assert_eq!(chosen(&rig), 2);
}

#[test]
fn what_no_later_release_added_is_left_alone() {
    let rig = new_rig();
    let files =
        |version| json!({"web@.service": service(version, ""), "db.service": service(version, "")});
    let mut first = files(1);
    first["left.service"] = service(1, "");
    release(&rig, first);
    release(&rig, files(2));
    let scale = json!({"template": "web@.service", "count": 2});
    rig.ask("POST /scale", scale).ok();
    rig.change("stop", "left.service", &[]);
    // As an agent without releases stores it.
    let unknown = rig.unit("db.service");
    rig.write([Key::Unit(name("unknown.service")).put(&unknown)]);
    let mut third = files(3);
    third["new@.service"] = service(3, "Instances=1");
    release(&rig, third);

    go_back(&rig, None).ok();
    assert_eq!(units(&rig), "db left unknown web@ web@1 web@2");
    assert_eq!(rig.unit("left.service").desired, State::Loaded);
    assert!(runs(&rig, "web@1.service", 2));

    finish(&rig);
    prune(&rig, files(2));
    go_back(&rig, Some(2)).ok();
    assert!(runs(&rig, "left.service", 1));
}

#[test]
fn the_default_is_the_last_good_release_that_differs() {
    let rig = new_rig();
    let files = |version| json!({"web@.service": service(version, "Instances=1"), "db.service": service(version, "")});
    release(&rig, files(1));
    go_back(&rig, None).fails(409, "no good release");
    apply(&rig, files(2));
    release(&rig, files(3));
    assert_eq!(chosen(&rig), 1, "the second was overtaken");

    let scale = json!({"template": "web@.service", "count": 2});
    rig.ask("POST /scale", scale).ok();
    assert_eq!(
        chosen(&rig),
        1,
        "a count alone does not make the latest differ"
    );

    // As an agent without releases applies it.
    let (db, text) = (
        rig.unit("db.service"),
        UnitText::stored("[Service]\nExecStart=/bin/v9\n"),
    );
    rig.write([Key::Unit(name("db.service")).put(&Unit { text, ..db.clone() })]);
    assert_eq!(chosen(&rig), 3);
    rig.write([Key::Unit(name("db.service")).put(&db)]);

    (rig.ask("POST /rollback", json!({"unit": "web@.service"}))).ok();
    assert_eq!(
        chosen(&rig),
        1,
        "the rest of the third must follow its unit"
    );
}

#[test]
fn a_release_takes_a_caller_no_further_than_its_role_and_its_units() {
    let rig = new_rig();
    let api = Api::new(rig.shared.clone(), Stop(rig.stop.subscribe()));
    let caller = |role, units: &[&str]| {
        let scope = Scope::of(&Vec::from_iter(units.iter().map(|it| it.to_string())));
        let holder = "ci".into();
        let access = Access::Limited(Box::new(Grant {
            holder,
            role,
            scope,
        }));
        Caller::new("ci".into(), "ci".into(), access)
    };
    let back = |caller: &Caller, to: u32| {
        let request = serde_json::from_value(json!({"name": "app", "to": to})).unwrap();
        let answer = deploy::rollback_release(&api, caller, request, &Query::default());
        answer.err().map(|it| it.message).unwrap_or_default()
    };
    let files = |web, db| json!({"web.service": service(web, ""), "db.service": service(db, "")});
    release(&rig, json!({"web.service": service(1, "")}));
    release(&rig, files(2, 2));
    release(&rig, files(3, 3));
    release(&rig, files(4, 3));

    let (limited, before) = (caller(Role::Deploy, &["web.service"]), rig.revision());
    assert!(back(&limited, 1).contains("does not cover db.service"));
    assert!(back(&limited, 2).contains("does not cover db.service"));
    assert!(back(&caller(Role::Operate, &[]), 1).contains("db.service needs the role deploy"));
    assert_eq!(rig.revision(), before);
    assert_eq!(back(&limited, 3), "");
    assert_eq!(back(&caller(Role::Operate, &[]), 2), "");

    rig.change("destroy", "db.service", &[]);
    let wipe = serde_json::from_value(json!({"name": "app", "units": {}, "prune": true}));
    let refused = deploy::apply(&api, &limited, wipe.unwrap(), &Query::default());
    assert!(refused.is_err_and(|it| it.message.contains("does not cover db.service")));
}
