use super::*;
use fleet_model::limits;
use std::fs;

pub(super) const UNIT: &str = "[Service]\nExecStart=/bin/true\n";

pub(super) fn read_tree(files: &[(&str, &str)]) -> Result<Directory> {
    read_tree_with(files, &Variables::default())
}

/// A text of the form `-> TARGET` makes a link.
pub(super) fn read_tree_with(files: &[(&str, &str)], variables: &Variables) -> Result<Directory> {
    let root = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match text.strip_prefix("-> ") {
            Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
            None => fs::write(path, text).unwrap(),
        }
    }
    read(root.path(), variables)
}

#[test]
fn drop_ins_are_found_where_systemd_looks() {
    let directory = read_tree(&[
        ("a-b@.service", UNIT),
        ("service.d/x.conf", "[Service]\nNice=1\n"),
        ("a-.service.d/y.conf", "\u{feff}[Service]\r\nNice = 2"),
        ("a-b@.service.d/x.conf", "[Service]\nNice=3\n"),
        ("a-b@2.service.d/y.conf", "[Service]\nNice=4\n"),
        ("a-b@.service.d/notes.txt", "no settings"),
        ("other.timer.d/z.conf", "[Timer]\n"),
        ("README.md", "# Not a unit"),
        ("a-b@.service~", "a backup"),
    ])
    .unwrap();
    let [content] = &Vec::from_iter(directory.units.into_values())[..] else {
        panic!()
    };
    let nice = |instance| {
        let file = content
            .extras
            .for_instance(instance)
            .file_over(&content.text);
        file.values("Service", "Nice").collect::<String>()
    };
    assert_eq!([nice("1"), nice("2")], ["32", "34"]);
    assert_eq!(directory.report.warnings.len(), 1);
    assert!(directory.report.warnings[0].starts_with("other.timer.d is ignored"));
}

#[test]
fn a_misnamed_unit_gets_a_warning() {
    for file in ["a.Service", "a.servcie", "a.service.txt", "a.service "] {
        let directory = read_tree(&[(file, UNIT), ("notes.txt", ""), ("a.conf", "")]).unwrap();
        let [warning] = &directory.report.warnings[..] else {
            panic!("{file}: {:?}", directory.report.warnings)
        };
        assert!(warning.ends_with("rename it to a.service"), "{warning}");
    }
}

#[test]
fn a_misnamed_drop_in_gets_a_warning() {
    for file in [
        "a.service.d/x.Conf",
        "a.service.d/x.conf.txt",
        "a.service.d/x",
        "a.d/x.conf",
    ] {
        let directory = read_tree(&[("a.service", UNIT), (file, UNIT)]).unwrap();
        assert_eq!(directory.report.warnings.len(), 1, "{file}");
    }
}

#[test]
fn every_invalid_file_is_named() {
    let with = |line: &str| format!("{UNIT}[X-Fleet]\n{line}\n");
    let directory = read_tree(&[
        ("good.service", UNIT),
        ("broken.service", "[Service\n"),
        ("empty.service", ""),
        ("good.service.d/user.conf", "User=nobody\n"),
        ("absent.service", &with("File=key.pem")),
        ("outside.service", &with("File=../key.pem")),
        ("plain.service", &with("Instances=2")),
        ("big.service", &with("File=big")),
        ("big", &"x".repeat(limits::FILE + 1)),
    ])
    .unwrap();
    let show = |it: &Finding| format!("{}: {}", it.place(), it.message);
    let lines = Vec::from_iter(directory.report.refusals.iter().map(show));
    let expected = [
        "broken.service:1:",
        "user.conf:1: this setting is in no section",
        "is not a file",
        "64 KiB",
        "no settings",
        "within the directory",
        "needs a template",
    ];
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    for (line, expected) in lines.iter().zip(expected) {
        assert!(line.contains(expected), "{line}");
    }
}

pub(super) fn names(directory: &Directory) -> Vec<&str> {
    directory.units.keys().map(UnitName::as_str).collect()
}

pub(super) fn values(directory: &Directory, unit: &str, section: &str, key: &str) -> String {
    let file = directory.units[unit].file();
    Vec::from_iter(file.values(section, key)).join(" ")
}

#[test]
fn a_link_to_a_unit_beside_it_is_an_alias() {
    let directory = read_tree(&[
        ("db.service", UNIT),
        ("sql.service", "-> db.service"),
        ("mysql.service", "-> ./lib/../sql.service"),
        ("sql.service.d/a.conf", "[Service]\nNice=1\n"),
        ("sql.service.d/b.conf", "[Service]\nNice=2\n"),
        ("db.service.d/b.conf", "[Service]\nNice=3\n"),
        ("web@.service", UNIT),
        ("www@.service", "-> web@.service"),
        ("web@own.service", "-> web@.service"),
        ("site@x.service", "-> www@.service"),
        ("lib/other.service", UNIT),
        ("linked.service", "-> lib/other.service"),
    ])
    .unwrap();
    assert_eq!(
        names(&directory).join(" "),
        "db.service linked.service web@.service web@own.service web@x.service"
    );
    let aliases = |unit| values(&directory, unit, "Install", "Alias");
    assert_eq!(aliases("db.service"), "mysql.service sql.service");
    assert_eq!(aliases("web@.service"), "www@.service");
    assert_eq!(aliases("web@own.service"), "www@.service");
    assert_eq!(aliases("web@x.service"), "www@.service site@x.service");
    assert_eq!(values(&directory, "db.service", "Service", "Nice"), "1 3");
    let Report {
        warnings, notes, ..
    } = directory.report;
    assert_eq!((warnings, notes), (vec![], vec![]));
}

#[test]
fn a_setting_that_names_an_alias_reaches_the_unit() {
    let user = "[Unit]\nDescription=For sql.service\nRequires=sql.service nosql.service\n\
                [X-Fleet]\nMachineOf=\"sql.service\" \"www@%i.service\" \"www@own.service\"\n";
    let directory = read_tree(&[
        ("db.service", UNIT),
        ("sql.service", "-> db.service"),
        ("sql.timer", "[Timer]\nOnCalendar=daily\n"),
        ("web@.service", UNIT),
        ("www@.service", "-> web@.service"),
        ("www@own.service", UNIT),
        ("user@.service", user),
    ])
    .unwrap();
    let of_user = |section, key| values(&directory, "user@.service", section, key);
    assert_eq!(of_user("Unit", "Description"), "For sql.service");
    assert_eq!(of_user("Unit", "Requires"), "db.service nosql.service");
    assert_eq!(
        of_user("X-Fleet", "MachineOf"),
        r#""db.service" "web@%i.service" "www@own.service""#
    );
    assert_eq!(
        values(&directory, "sql.timer", "Timer", "Unit"),
        "db.service"
    );
}

#[test]
fn a_link_that_cannot_be_an_alias_is_a_unit_with_a_note() {
    for (link, target) in [
        ("a.socket", "b.service"),
        ("a.service", "b@.service"),
        ("b@2.service", "b@1.service"),
        ("a.slice", "b.slice"),
    ] {
        let directory = read_tree(&[(target, UNIT), (link, &format!("-> {target}"))]).unwrap();
        assert_eq!(directory.units.len(), 2, "{link}");
        assert_eq!(directory.report.notes[0].check, "link");
    }
}

#[test]
fn a_link_to_dev_null_masks() {
    let directory = read_tree(&[
        ("off.service", "-> /dev/null"),
        ("off.service.d/a.conf", "[Service]\nNice=1\n"),
        ("alias.service", "-> off.service"),
        ("service.d/all.conf", "[Service]\nNice=2\n"),
        ("web@.service", UNIT),
        ("web@2.service.d/all.conf", "-> /dev/null"),
        ("web@3.service", "-> /dev/null"),
    ])
    .unwrap();
    assert_eq!(names(&directory), ["web@.service"]);
    assert_eq!(directory.report.warnings, [""; 0]);
    let Content { text, extras } = &directory.units["web@.service"];
    let has = |instance, section, key| {
        let file = extras.for_instance(instance).file_over(text);
        file.values(section, key).count()
    };
    let all = ["1", "2", "3"];
    assert_eq!(all.map(|it| has(it, "Service", "Nice")), [1, 0, 1]);
    assert_eq!(
        all.map(|it| has(it, "Unit", "ConditionPathExists")),
        [0, 0, 1]
    );
}
