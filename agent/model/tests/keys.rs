//! Each row of the table of keys says what the parser does, and a stored unit keeps its meaning.

use fleet_model::{
    Content, Empty, Extras, Hash, KEYS, Key, KeyTable, Repeated, Rules, RulesVersion, UnitName,
    UnitText, ValidContent, WayIn,
};

fn name() -> UnitName {
    "app@1.service".parse().unwrap()
}

fn content(lines: &str) -> Content {
    let text = format!("[Service]\nExecStart=/bin/true\n\n[X-Fleet]\n{lines}\n");
    let text = UnitText::stored(text);
    Content {
        extras: Extras {
            rules: KEYS.version_for(&text.file()),
            ..Extras::default()
        },
        text,
    }
}

fn rules(lines: &str) -> Rules {
    Rules::of(&name(), &content(lines).file())
}

fn is_valid(lines: &str) -> bool {
    Rules::validate(&name(), &content(lines).file()).is_ok()
}

fn example(key: &Key) -> String {
    format!("{}={}", key.name, key.example)
}

#[test]
fn each_key_has_an_effect_under_each_spelling_and_its_default_has_none() {
    for key in KEYS.0 {
        for spelling in key.spellings() {
            let line = format!("{spelling}={}", key.example);
            assert!(
                is_valid(&line) && rules(&line) != Rules::default(),
                "{line}"
            );
            assert_eq!(rules(&line), rules(&example(key)));
            assert_eq!(KEYS.get(spelling).unwrap().name, key.name);
        }
        if let Some(default) = key.default {
            let line = format!("{}={default}", key.name);
            assert!(
                is_valid(&line) && rules(&line) == Rules::default(),
                "{line}"
            );
        }
    }
    assert_eq!(KEYS.latest(), RulesVersion::LATEST);
}

#[test]
fn an_empty_value_does_what_its_row_says() {
    for key in KEYS.0 {
        let (empty, both) = (
            format!("{}=", key.name),
            format!("{}\n{}=", example(key), key.name),
        );
        let found = match (is_valid(&both), rules(&empty) == Rules::default()) {
            (false, _) => Empty::Refused,
            (true, false) => Empty::MatchesNothing,
            (true, true) if rules(&both) == Rules::default() => Empty::Resets,
            (true, true) => Empty::Ignored,
        };
        assert_eq!(found, key.empty, "{}", key.name);
    }
}

#[test]
fn the_combinations_in_the_rows_are_all_that_are_refused() {
    let lines = KEYS.0.iter().map(example);
    let lines = Vec::from_iter(lines.chain(["Failover=yes".into(), "Failover=no".into()]));
    let forbids = |one: &str, other: &str| {
        let key = KEYS.get(one.split_once('=').unwrap().0).unwrap();
        key.refused_with.iter().any(|it| other.starts_with(it))
    };
    for one in &lines {
        for other in &lines {
            let listed = forbids(one, other) || forbids(other, one);
            assert_eq!(
                is_valid(&format!("{one}\n{other}")),
                !listed,
                "{one} {other}"
            );
        }
    }
}

#[test]
fn a_change_makes_a_new_version_if_its_row_says_so() {
    for key in KEYS.0 {
        let differs = content(&example(key)).version() != content("").text.file().text().hash();
        assert_eq!(differs, key.restarts, "{}", key.name);
    }
}

/// Stored units rely on this. Add rows, and never edit one.
#[test]
fn the_first_rules_stay_as_released() {
    use {Empty::*, Repeated::*};
    let first = KEYS.under(RulesVersion::FIRST);
    let first = first.map(|key| (key.name, key.repeated, key.empty, key.restarts));
    let released = [
        ("MachineID", First, MatchesNothing, true),
        ("MachineOf", All, MatchesNothing, true),
        ("Conflicts", All, Ignored, true),
        ("MachineMetadata", All, Ignored, true),
        ("Global", Last, Resets, true),
        ("Replaces", All, MatchesNothing, true),
        ("Failover", LastOfValid, Refused, true),
        ("Spread", Last, Resets, false),
        ("ReserveMemory", Last, Resets, true),
        ("ReserveCPU", Last, Resets, true),
        ("MoveAfterFailures", Last, Resets, true),
        ("Instances", Last, Refused, false),
        ("UpdateBatch", Last, Refused, false),
        ("ReadySec", Last, Refused, false),
        ("File", All, Resets, true),
    ];
    assert_eq!(Vec::from_iter(first), released);
    let without_soft_key = b"[Service]\nExecStart=/bin/true\n\n[X-Fleet]\nGlobal=true\n";
    assert_eq!(
        content("Global=true\nReadySec=1").version(),
        Hash::of(without_soft_key)
    );
}

#[test]
fn a_key_that_gains_a_meaning_changes_nothing_until_the_unit_is_sent_again() {
    for new in ["Global", "ReadySec"] {
        let line = example(KEYS.get(new).unwrap());
        let mut rows = Vec::from_iter(KEYS.under(RulesVersion::FIRST).copied());
        rows.sort_by_key(|key| key.name == new);
        rows.last_mut().unwrap().since = RulesVersion(2);
        let (older, newer) = (KeyTable(&rows[..rows.len() - 1]), KeyTable(&rows));
        let enter = |keys, content, way| {
            let valid = ValidContent::with_keys(keys, &name(), content, way);
            valid.map(ValidContent::into_content)
        };
        let meaning = |keys: KeyTable, it: &Content| {
            let version = it.extras.version_with_keys(keys, &it.text);
            (keys.rules(&name(), &it.file()), version)
        };

        let stored = enter(older, content(&line), WayIn::Apply).unwrap();
        assert_eq!(meaning(newer, &stored), meaning(older, &stored));
        assert_eq!(enter(newer, stored.clone(), WayIn::Import).unwrap(), stored);

        let sent = enter(newer, stored.clone(), WayIn::Apply).unwrap();
        let json = serde_json::to_value(&sent).unwrap();
        assert_eq!(json["extras"], serde_json::json!({"rules": 2}));
        let (rules_now, version) = meaning(newer, &serde_json::from_value(json).unwrap());
        assert_eq!(rules_now, rules(&line));
        assert_ne!(version, meaning(older, &stored).1);
        assert_eq!(sent.extras.for_instance("1").rules, RulesVersion(2));
        let refusal = enter(older, sent, WayIn::Import).unwrap_err();
        assert!(refusal.contains("upgrade fleet-node"), "{refusal}");

        // A unit without the key is the same record under both releases.
        let plain = enter(newer, content("Spread=zone"), WayIn::Apply).unwrap();
        assert_eq!(plain, content("Spread=zone"));
    }
}
