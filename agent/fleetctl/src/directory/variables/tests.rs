use super::super::tests::{UNIT, names, read_tree_with, values};
use super::*;

fn set(pairs: &[&str]) -> Variables {
    let var = Vec::from_iter(pairs.iter().map(|it| it.to_string()));
    Options { var, vars: vec![] }.read().unwrap()
}

fn refusals(files: &[(&str, &str)], pairs: &[&str]) -> Vec<String> {
    let report = read_tree_with(files, &set(pairs)).unwrap().report;
    let show = |it: &fleet_model::lint::Finding| {
        let place = it.place();
        format!("{}: {}", place.rsplit('/').next().unwrap(), it.message)
    };
    report.refusals.iter().map(show).collect()
}

#[test]
fn only_a_key_in_double_braces_is_replaced() {
    let variables = set(&["A=1", "B={{A}}", "EMPTY="]);
    for (text, expected) in [
        ("{{A}}{{ A }}{{EMPTY}}", "11"),
        ("{{B}}", "{{A}}"),
        ("${{{A}}}", "${1}"),
        ("{{{{A}}}} {{{{UNSET}}}}", "{{A}} {{UNSET}}"),
        ("{{.Name}} {{json .}} {{A", "{{.Name}} {{json .}} {{A"),
        ("{{if .X}}a{{else}}b{{end}}", "{{if .X}}a{{else}}b{{end}}"),
        ("\u{feff}a\r\n{{A}}\r\n", "\u{feff}a\r\n1\r\n"),
    ] {
        let replaced = variables.in_config(text.as_bytes());
        assert_eq!(str::from_utf8(&replaced.text), Ok(expected));
        assert!(replaced.faults.is_empty(), "{text}");
    }
    assert_eq!(set(&[]).in_unit(b"{{{{A}}}}").text, b"{{{{A}}}}");
}

#[test]
fn a_value_stays_text() {
    for (text, value, fault) in [
        ("[Service]\nUser={{A}}\nNice=1", "x\\", "continues"),
        ("[Service]\nUser=x\\{{A}}\nNice=1", "", "continues"),
        ("[Service]\n{{A}}", "User=root", "a setting"),
        ("[Service]\n{{A}}=root", "User", "a setting"),
        ("\n[{{A}}]", "Service", "a section"),
        ("ExecStart=x \\\n  {{A}}", "#1", "a comment"),
        ("[X-Fleet]\nFile={{A}}", "keys/root", "path of File="),
        ("[X-Fleet]\nConfig = a/{{A}}/b", "..", "path of Config="),
        ("[X-Fleet]\nFile=\"{{A}}\"", "a\" \"b", "path of File="),
        ("[X-Fleet]\nArtifact={{A}}", "http://a/b", "of Artifact="),
    ] {
        let faults = set(&[&format!("A={value}")])
            .in_unit(text.as_bytes())
            .faults;
        let is_found =
            matches!(&faults[..], [it] if it.line == Some(2) && it.message.contains(fault));
        assert!(is_found, "{text}: {faults:?}");
    }
    let fine = "# {{UNSET}}\n[Service]\nFile={{A}}\n[X-Fleet]\nArtifact={{A}} sha256:0";
    assert!(
        set(&["A=http://a/b"])
            .in_unit(fine.as_bytes())
            .faults
            .is_empty()
    );
    for pair in ["A=a\nb", "A=a\rb", "A", "=1", "A-B=1"] {
        let var = vec![pair.to_owned()];
        assert!(Options { var, vars: vec![] }.read().is_err(), "{pair}");
    }
}

#[test]
fn a_file_of_variables_reads_as_people_save_it() {
    let text = "\u{feff}# Stage\r\n\r\nexport A=1\r\n B = two words # why\r\nC=\"x # \\\"y\\\"\" # z\n\
                D='$HOME\\'\nE=\nF=a=b#c\nexport=1";
    let pairs = file::parse(text.as_bytes()).unwrap();
    let pairs = Vec::from_iter(pairs.iter().map(|(key, value)| format!("{key}={value}")));
    assert_eq!(
        pairs.join("|"),
        "A=1|B=two words|C=x # \"y\"|D=$HOME\\|E=|F=a=b#c|export=1"
    );
    for line in ["A: 1", "A=\"1", "A=\"1\"2", "A B=1", "A\0=\x001\0"] {
        let text = format!("Z=1\n{line}\n");
        assert_eq!(file::parse(text.as_bytes()).unwrap_err().0, 2, "{line}");
    }
}

#[test]
fn names_links_and_shipped_paths_are_replaced() {
    let unit = format!(
        "{UNIT}[X-Fleet]\nConfig=app-{{{{ENV}}}}.conf\nConfig={{{{ENV}}}}/own.conf\nFile=key\n"
    );
    let files = [
        ("db-{{ENV}}.service", &*unit),
        ("db-{{ENV}}.service.d/a.conf", "-> ../stage/{{ENV}}.conf"),
        ("sql-{{ENV}}.service", "-> db-{{ENV}}.service"),
        ("linked.service", "-> {{ENV}}/unit"),
        ("app-{{ENV}}.conf", "env={{ENV}}"),
        ("stage/own.conf", "own"),
        ("stage/stage.conf", "[Service]\nUser={{ENV}}\n"),
        ("stage/unit", UNIT),
        ("key", "{{ENV}}"),
        ("notes-{{UNSET}}.md", ""),
    ];
    let directory = read_tree_with(&files, &set(&["ENV=stage"])).unwrap();
    assert_eq!(directory.report.refusals, []);
    assert_eq!(names(&directory), ["db-stage.service", "linked.service"]);
    let of_db = |section, key| values(&directory, "db-stage.service", section, key);
    assert_eq!(of_db("Service", "User"), "stage");
    assert_eq!(of_db("Install", "Alias"), "sql-stage.service");
    let extras = &directory.units["db-stage.service"].extras;
    assert_eq!(
        extras.configs["app-stage.conf"].bytes().unwrap(),
        b"env=stage"
    );
    assert_eq!(extras.configs["own.conf"].bytes().unwrap(), b"own");
    assert_eq!(extras.files["key"].bytes().unwrap(), b"{{ENV}}");
}

#[test]
fn every_unset_variable_is_listed_and_nothing_that_follows_from_it() {
    let unit = "[Service]\nExecStart={{B}}\n[X-Fleet]\nConfig=c\nInstances={{C}}\n";
    let files = [("a-{{A}}@.service", unit), ("c", "\n\n{{D}}")];
    let lines = refusals(&files, &["Z=1"]);
    let expected = [
        "a-{{A}}@.service: the variable A is",
        "a-{{A}}@.service:2: the variable B is",
        "a-{{A}}@.service:5: the variable C is",
        "c:3: the variable D is",
    ];
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    for (line, expected) in lines.iter().zip(expected) {
        assert!(line.starts_with(expected), "{line}");
    }
}

#[test]
fn two_files_cannot_come_to_one_name() {
    let unit = format!("{UNIT}[X-Fleet]\nConfig=c-x\n");
    for files in [
        &[("a-{{A}}.service", UNIT), ("a-x.service", UNIT)][..],
        &[("a.service", &unit), ("c-{{A}}", ""), ("c-x", "")],
    ] {
        let lines = refusals(files, &["A=x"]);
        assert!(
            lines.len() == 1 && lines[0].contains("to the name"),
            "{lines:?}"
        );
    }
    let lines = refusals(&[("{{A}}.service", UNIT)], &["A=../x"]);
    assert!(
        lines.len() == 1 && lines[0].contains("plain name"),
        "{lines:?}"
    );
}
