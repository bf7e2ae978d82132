//! No request changes a unit of a directory that it does not act for.

use fleet_model::{Content, Unit, UnitName, UnitText};
use fleet_planner::deploy::{Ask, Stored, deploy};
use std::collections::BTreeMap;

#[derive(Default)]
struct Store {
    units: BTreeMap<UnitName, Unit>,
    serial: u64,
}

fn name(stem: &str) -> UnitName {
    format!("{stem}.service").parse().unwrap()
}

fn content(rules: &str) -> Content {
    Content {
        text: UnitText::stored(format!("[X-Fleet]\n{rules}\n")),
        extras: Default::default(),
    }
}

impl Store {
    /// Returns the units that it warns of.
    fn ask(&mut self, ask: Ask) -> Result<Vec<String>, String> {
        self.serial += 1;
        let stored = Stored {
            secrets: Default::default(),
            units: self.units.clone(),
            placed: Default::default(),
            rollout_name: String::new(),
            rollout: None,
            serial: self.serial,
        };
        let deployment = deploy(&stored, &ask)?;
        for (name, unit) in deployment.units {
            match unit {
                Some(unit) => self.units.insert(name, unit),
                None => self.units.remove(&name),
            };
        }
        let warned = deployment.warnings.iter();
        Ok(warned.map(|it| it.unit.stem().to_owned()).collect())
    }

    fn apply(&mut self, owner: &str, files: &[(&str, &str)]) -> Result<Vec<String>, String> {
        let sources = files.iter().map(|(it, rules)| (name(it), content(rules)));
        self.ask(Ask::Apply {
            owner: owner.into(),
            sources: sources.collect(),
            prune: true,
        })
    }

    fn scale(&mut self, template: &str, count: u32) -> Vec<String> {
        let template = name(template);
        self.ask(Ask::Scale { template, count }).unwrap()
    }

    fn instances(&self) -> String {
        let names = self.units.keys().filter(|name| !name.is_template());
        Vec::from_iter(names.map(UnitName::stem)).join(" ")
    }

    fn of(&self, owner: &str) -> Vec<Unit> {
        let owned = |unit: &&Unit| unit.book.owner.as_deref() == Some(owner);
        self.units.values().filter(owned).cloned().collect()
    }
}

const ONE: (&str, &str) = ("web@", "Instances=1");
const NONE: [&str; 0] = [];

#[test]
fn a_lower_count_passes_over_another_directorys_instance() {
    for by_apply in [false, true] {
        let mut store = Store::default();
        store.apply("site", &[ONE]).unwrap();
        store.apply("other", &[("web@2", "Failover=no")]).unwrap();
        let theirs = store.of("other");
        assert_eq!(store.scale("web@", 3), NONE);
        assert_eq!(store.instances(), "web@1 web@2 web@3");
        let warned = match by_apply {
            true => store.apply("site", &[ONE]).unwrap(),
            false => store.scale("web@", 1),
        };
        assert_eq!(warned, ["web@2"]);
        assert_eq!(store.instances(), "web@1 web@2");
        let refusal = store.apply("site", &[("web@", "Instances=2")]).unwrap_err();
        assert!(refusal.contains("belongs to the directory \"other\""));
        store.apply("site", &[]).unwrap();
        assert_eq!(Vec::from_iter(store.units.into_values()), theirs);
    }
}

#[test]
fn scale_still_destroys_its_own_and_what_nobody_owns() {
    let mut store = Store::default();
    store
        .apply("site", &[ONE, ("web@2", "Failover=no")])
        .unwrap();
    for by_hand in ["web@3", "web@03", "web@9"] {
        let unit = Unit::new(content("").text, Default::default(), 1);
        store.units.insert(name(by_hand), unit);
    }
    store.scale("web@", 4);
    assert_eq!(store.scale("web@", 1), NONE);
    assert_eq!(store.instances(), "web@03 web@1 web@9");
}

#[test]
fn a_templates_content_does_not_reach_another_directorys_instances() {
    let mut store = Store::default();
    store.apply("old", &[ONE]).unwrap();
    store.units.remove(&name("web@"));
    let theirs = store.of("old");
    let warned = store.apply("new", &[("web@", "Failover=no")]).unwrap();
    assert_eq!(warned, ["web@1"]);
    let (unit, content) = (name("web@"), content("Failover=fenced"));
    assert_eq!(
        store.ask(Ask::Rollback { unit, content }).unwrap(),
        ["web@1"]
    );
    store.scale("web@", 2);
    store.scale("web@", 0);
    assert_eq!(store.instances(), "web@1");
    assert_eq!(store.of("old"), theirs);
}

#[test]
fn another_directorys_sidekicks_follow_down_to_the_number_that_it_asks_for() {
    for (count, left, warned) in [
        ("", "", &[][..]),
        ("Instances=2", "side@1 side@2", &["side@"]),
    ] {
        let mut store = Store::default();
        store.apply("site", &[ONE]).unwrap();
        let side = format!("MachineOf=web@%i.service\n{count}");
        store.apply("other", &[("side@", &side)]).unwrap();
        store.scale("web@", 3);
        assert_eq!(store.instances(), "side@1 side@2 side@3 web@1 web@2 web@3");
        assert_eq!(store.scale("web@", 0), warned);
        assert_eq!(store.instances(), left);
    }
}

#[test]
fn a_sidekick_that_another_directory_has_a_file_for_stays() {
    let mut store = Store::default();
    store.apply("site", &[ONE]).unwrap();
    let side = "MachineOf=web@%i.service";
    store
        .apply("other", &[("side@", side), ("side@2", side)])
        .unwrap();
    store.scale("web@", 3);
    assert_eq!(store.scale("web@", 1), ["side@2"]);
    assert_eq!(store.instances(), "side@1 side@2 web@1");
}

#[test]
fn an_imported_count_of_any_size_is_taken_down() {
    let mut store = Store::default();
    store.apply("site", &[("web@", "Instances=2")]).unwrap();
    store.units.get_mut(&name("web@")).unwrap().book.count = Some(u32::MAX);
    store.scale("web@", 1);
    assert_eq!(store.instances(), "web@1");
}
