//! What the keys for secrets take, and what a generation does to a version.

use fleet_model::secret::{Pins, SecretUse};
use fleet_model::{Content, UnitName, UnitText};

fn checked(name: &str, rules: &str) -> Result<Content, String> {
    let text = UnitText::stored(format!("[Service]\nType=oneshot\n[X-Fleet]\n{rules}\n"));
    let extras = Default::default();
    Content { text, extras }.checked(&name.parse().unwrap())
}

fn pinned(rules: &str, generation: u64) -> Content {
    let name: UnitName = "a.service".parse().unwrap();
    let mut content = checked(name.as_str(), rules).unwrap();
    content.pin(
        &name,
        &Pins::from(["db", "other"].map(|it| (it.parse().unwrap(), generation))),
    );
    content
}

#[test]
fn a_name_can_reach_no_other_path_or_line() {
    for rules in [
        "Secret=../db",
        "Secret=.db",
        "Secret=db@1",
        "Secret=db-%i",
        "SecretEnvironment=db",
        "SecretEnvironment==db",
        "SecretEnvironment=1A=db",
        "SecretEnvironment=A-B=db",
        "SecretEnvironment=A=",
    ] {
        assert!(checked("a.service", rules).is_err(), "{rules}");
    }
    assert!(
        checked("a.timer", "Secret=db")
            .unwrap_err()
            .contains("only in a service")
    );
}

#[test]
fn a_new_generation_is_a_new_version_except_of_a_job_that_runs_once() {
    let is_new = |rules| pinned(rules, 1).version() != pinned(rules, 2).version();
    assert!(is_new("Secret=db") && is_new("SecretEnvironment=A=db"));
    assert!(!is_new("Secret=db\nRunOnce=yes") && !is_new("Secret=absent"));
    assert_eq!(
        pinned("Secret=db\nSecret=absent", 1).extras.secrets.len(),
        1
    );
}

#[test]
fn a_variable_takes_only_what_systemd_would_not_log() {
    let variable = SecretUse {
        name: "db".parse().unwrap(),
        variable: Some("A".into()),
    };
    assert_eq!(
        variable.contents(b"\"$\\\n").unwrap(),
        b"A=\"\\\"\\$\\\\\n\"\n"
    );
    for value in [
        &b"\xff"[..],
        b"a\0",
        "\u{ffff}".as_bytes(),
        "\u{fdd0}".as_bytes(),
    ] {
        assert_eq!(variable.contents(value), None);
    }
}
