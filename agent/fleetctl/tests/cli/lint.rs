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

#[test]
fn a_note_fails_only_a_strict_lint() {
    let agent = Agent::new([]);
    agent.file("a.service", format!(".include /etc/a\n{SERVICE}"));
    agent.file("b.service", SERVICE);
    for (words, code) in [
        ("lint a.service", 0),
        ("lint --strict-host-key-checking .", 0),
        ("lint --strict a.service", 1),
        ("lint -strict .", 1),
    ] {
        let ran = agent.run(words);
        let noted = ran.out.contains("a.service:1: note: this line is dropped");
        assert_eq!((ran.code, noted), (code, true), "{words}: {ran:?}");
    }
    agent.run("lint --strict b.service").is(0, "", "");
    assert!(agent.run("lint -o json .").out.contains(r#""note": true"#));
}

#[test]
fn what_apply_never_reads_is_only_a_note() {
    let agent = Agent::new([]);
    std::fs::create_dir_all(agent.path("all/app/old")).unwrap();
    agent.file("all/app/a.service", SERVICE);
    let broken = format!("{SERVICE}[X-Fleet]\nFile=gone\n");
    agent.file("all/app/old/b.service", broken);
    let checks = |words| {
        let ran = agent.run(words);
        let checks = ran.out.lines().filter_map(|it| it.rsplit(' ').next());
        (ran.code, checks.collect::<String>())
    };
    assert_eq!(checks("lint all/app"), (0, "[subfolder][rules]".into()));
    assert_eq!(
        checks("lint all"),
        (0, "[no-units][subfolder][rules]".into())
    );
    assert_eq!(checks("lint all/app/old"), (1, "[rules]".into()));
}

#[test]
fn an_alias_is_judged_as_its_unit() {
    let agent = Agent::new([]);
    std::os::unix::fs::symlink("db.service", agent.path("sql.service")).unwrap();
    let web = |more| format!("[Unit]\nRequires=sql.service\n{SERVICE}{more}");
    agent
        .file("db.service", SERVICE)
        .file("web.service", web(""));
    assert!(agent.run("lint .").out.ends_with("[requires]\n"));
    agent.file("web.service", web("[X-Fleet]\nMachineOf=db.service\n"));
    agent.run("lint --strict .").is(0, "", "");
    let ran = agent
        .file("db.service", "[Servce]\nA=b\n")
        .run("lint sql.service");
    assert!(
        ran.code == 1 && ran.out.starts_with("db.service:1:"),
        "{ran:?}"
    );
}
