//! Unit names: fleet 1.0's checks, and the parts of a name.

use fleet_generator::UnitName;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use std::path::{Component, Path};

#[test]
fn the_first_failed_check_gives_the_message() {
    let too_long = format!("{}.service", "a".repeat(248));
    for (name, message) in [
        ("", "unit name cannot be empty"),
        (&too_long, "unit name exceeds maximum length (255)"),
        ("a/b", r#"unit name must contain ".""#),
        ("a.service.", r#"unit name cannot end in ".""#),
        ("a b.conf", r#"invalid unit type: "conf""#),
        ("a.\x1b[2J", r#"invalid unit type: "\u{1b}[2J""#),
        ("a@1.mount", r#"invalid unit type for template: "mount""#),
        ("../a.service", "invalid character '/' in unit name"),
        ("@é.service", "invalid character 'é' in unit name"),
        ("@a.service", r#"unit name cannot start in "@""#),
    ] {
        assert_eq!(name.parse::<UnitName>().unwrap_err().to_string(), message);
        assert!(serde_json::from_value::<UnitName>(name.into()).is_err());
    }
    assert!(too_long[1..].parse::<UnitName>().is_ok());
}

#[test]
fn a_name_splits_at_the_first_at_sign_and_the_last_dot() {
    for (text, prefix, instance, template, is_template) in [
        ("a.b.service", "a.b", None, None, false),
        (".service", "", None, None, false),
        ("a@.timer", "a", None, None, true),
        (
            "a@b@c.d.socket",
            "a",
            Some("b@c.d"),
            Some("a@.socket"),
            false,
        ),
    ] {
        let name: UnitName = text.parse().unwrap();
        assert_eq!(name.prefix(), prefix);
        assert_eq!(name.instance(), instance);
        assert_eq!(name.template().as_ref().map(UnitName::as_str), template);
        assert_eq!(name.is_template(), is_template);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn an_accepted_name_is_one_file_name(text in r"[ab@./\\ é\x00]{0,5}(\.service|\.mount|\.|)") {
        if let Ok(name) = text.parse::<UnitName>() {
            let parts: Vec<_> = Path::new(name.as_str()).components().collect();
            prop_assert_eq!(parts, [Component::Normal(text.as_ref())]);
            prop_assert!(text.bytes().all(|byte| byte.is_ascii_graphic()));
            prop_assert_eq!(format!("{}.{}", name.stem(), name.kind()), text);
        }
    }

    #[test]
    fn an_instance_leads_back_to_its_template(
        prefix in r"[a-z.:_\\-]{1,20}",
        instance in r"[a-z0-9.@]{1,20}",
    ) {
        let template: UnitName = format!("{prefix}@.service").parse().unwrap();
        let name = template.with_instance(&instance).unwrap();
        prop_assert_eq!(name.instance(), Some(instance.as_str()));
        prop_assert_eq!(name.template(), Some(template));
    }
}
