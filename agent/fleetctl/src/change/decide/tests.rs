use super::*;
use State::{Inactive, Launched, Loaded};

fn file(description: &str) -> Result<UnitFile> {
    Ok(UnitFile::parse(
        format!("[Unit]\nDescription={description}\n").as_bytes(),
    )?)
}

/// Units and files are given by their descriptions.
fn run(
    verb: Verb,
    words: &str,
    cluster: &[(&str, State, &str)],
    files: &[(&str, &str)],
) -> Result<Decision> {
    let unit = |&(name, desired_state, description): &(&str, State, &str)| {
        let name = Argument::parse(name).unwrap().name;
        let options = file(description).unwrap().options().to_vec();
        (
            name.clone(),
            api::Unit {
                name,
                desired_state,
                options,
                current_state: None,
                machine_id: None,
            },
        )
    };
    let read = |path: &Path| {
        let found = files
            .iter()
            .find(|(name, _)| Path::new(&format!("{name}.service")) == path);
        found.map(|(_, description)| file(description)).transpose()
    };
    let names = words.split(' ').filter(|word| *word != "--replace");
    let arguments: Vec<_> = names.map(|name| Argument::parse(name).unwrap()).collect();
    decide(
        verb,
        words.contains("--replace"),
        &arguments,
        &cluster.iter().map(unit).collect(),
        &read,
    )
}

fn sent(decision: &Decision) -> Vec<String> {
    let show = |change: &Change| {
        let text = change
            .options
            .as_ref()
            .map_or("-", |options| &options[0].value);
        format!("{:?} {} {text}", change.verb, change.name.stem())
    };
    decision.changes.iter().map(show).collect()
}

#[test]
fn text_comes_from_the_cluster_then_the_file_then_the_templates() {
    let cluster = [
        ("a@1", Loaded, "stored"),
        ("a@", Inactive, "stored-template"),
    ];
    let files = [
        ("a@1", "own"),
        ("a@2", "own"),
        ("a@", "local-template"),
        ("b@", "local-template"),
    ];
    let decision = run(Verb::Start, "a@1 a@2 a@3 a@4 b@1", &cluster, &files).unwrap();
    let expected = [
        "Start a@1 -",
        "Start a@2 own",
        "Start a@3 stored-template",
        "Start a@4 stored-template",
        "Start b@1 local-template",
    ];
    assert_eq!(sent(&decision), expected);
    assert_eq!(
        decision.warnings,
        [
            "WARNING: Unit a@1.service in registry differs from local unit file a@1.service. Add --replace to override.",
            "WARNING: Unit a@.service in registry differs from local template unit file a@.service. Add --replace to override.",
        ]
    );
}

#[test]
fn replace_sends_the_text_that_was_compared() {
    let cluster = [
        ("a@", Inactive, "old"),
        ("a@1", Launched, "old"),
        ("b", Launched, "same"),
    ];
    let files = [("a@", "new"), ("b", "same")];
    let decision = run(Verb::Start, "--replace a@1 a@2 b", &cluster, &files).unwrap();
    assert_eq!(
        sent(&decision),
        ["Start a@1 new", "Start a@2 new", "Start b -"]
    );
    assert_eq!(
        decision.lines,
        ["Found same Unit(b.service) in Registry, nothing to do"]
    );
}

#[test]
fn replace_never_lowers_a_unit_to_get_its_way() {
    for (verb, state, replaced) in [
        (Verb::Submit, Inactive, true),
        (Verb::Submit, Loaded, false),
        (Verb::Load, Loaded, true),
        (Verb::Load, Launched, false),
        (Verb::Restart, Launched, true),
    ] {
        let decision = run(verb, "--replace a", &[("a", state, "old")], &[("a", "new")]).unwrap();
        assert_eq!(
            decision
                .changes
                .iter()
                .any(|change| change.options.is_some()),
            replaced
        );
        assert_eq!(decision.warnings.is_empty(), replaced, "{verb:?} {state}");
    }
}

#[test]
fn a_template_is_only_submitted_and_serves_later_arguments() {
    let decision = run(Verb::Load, "d/a@ a@1", &[], &[("d/a@", "t")]).unwrap();
    assert_eq!(sent(&decision), ["Submit a@ t", "Load a@1 t"]);
    assert_eq!(decision.templates, ["a@.service".parse().unwrap()]);
}

#[test]
fn duplicates_merge_unless_their_files_differ() {
    let files = [("a", "one"), ("d/a", "one"), ("e/a", "two")];
    assert_eq!(
        sent(&run(Verb::Start, "a a.service d/a", &[], &files).unwrap()),
        ["Start a one"]
    );
    let error = run(Verb::Start, "a e/a", &[], &files).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("a.service and e/a.service differ")
    );
}

#[test]
fn a_bad_file_is_an_error_only_if_it_would_be_sent() {
    let (cluster, files) = ([("a", Launched, "good")], [("a", "bad\ngarbage")]);
    assert!(run(Verb::Start, "a", &[], &files).is_err());
    assert!(run(Verb::Start, "--replace a", &cluster, &files).is_err());
    assert!(run(Verb::Start, "--replace a", &cluster, &[]).is_err());
    let decision = run(Verb::Start, "a", &cluster, &files).unwrap();
    assert_eq!(
        (sent(&decision), decision.warnings.len()),
        (vec!["Start a -".into()], 1)
    );
}

#[test]
fn rules_are_checked_before_anything_is_sent() {
    let clash = [("a", "x\n[X-Fleet]\nGlobal=true\nMachineOf=b.service")];
    let error = run(Verb::Submit, "a", &[], &clash).unwrap_err();
    assert!(format!("{error:#}").contains("Global cannot be used with Peers"));
    let typo = run(
        Verb::Submit,
        "a",
        &[],
        &[("a", "x\n[X-Fleet]\nConflict=b*")],
    )
    .unwrap();
    assert!(typo.warnings[0].contains("Conflict= in [X-Fleet] is unknown"));
}
