use crate::mock::*;

#[test]
fn a_mistyped_global_and_an_empty_unit_are_findings() {
    let agent = Agent::new([]);
    for (value, code) in [("ture", 1), ("y", 1), ("True", 0), ("No", 0), ("\"0\"", 0)] {
        agent.file("a.service", format!("{SERVICE}[X-Fleet]\nGlobal={value}\n"));
        let ran = agent.run("lint a.service");
        let named = ran
            .out
            .starts_with(&format!("a.service:4: Global={value} is read as false"));
        assert_eq!((ran.code, named), (code, code == 1), "{ran:?}");
    }
    for text in ["", "# soon\n[Service]\n"] {
        let ran = agent.file("a.service", text).run("lint a.service");
        assert!(ran.code == 1 && ran.out.ends_with("[empty]\n"), "{ran:?}");
    }
}

#[test]
fn a_bad_name_is_named_alone_or_in_its_directory() {
    let agent = Agent::new([]);
    agent.file("my app.service", SERVICE);
    for path in ["my app.service", "."] {
        let ran = run(agent.command("lint").arg(path), "");
        let named = ran
            .out
            .contains("\"my app.service\" cannot be a unit's name");
        assert!(ran.code == 1 && named, "{ran:?}");
    }
}

#[test]
fn what_apply_refuses_is_a_finding() {
    let agent = Agent::new([]);
    for (text, finding) in [
        (
            format!("# One\nUser=nobody\n{SERVICE}"),
            ":2: this setting is in no section",
        ),
        (
            format!("{SERVICE}[X-Fleet]\nInstances=2\n"),
            ": Instances= needs a template",
        ),
    ] {
        let ran = agent.file("a.service", text).run("lint a.service");
        assert!(ran.code == 1 && ran.out.contains(finding), "{ran:?}");
    }
}
