//! Unit files: fleet 1.0's hash, systemd's meaning, and what is refused.

use fleet_model::{Hash, UnitFile, UnitOption, UnitText, limits};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use std::process::Command;

fn canonical(input: impl AsRef<[u8]>) -> String {
    UnitFile::parse(input.as_ref())
        .unwrap()
        .text()
        .as_str()
        .to_owned()
}

fn option(section: &str, name: &str, value: &str) -> UnitOption {
    UnitOption {
        section: section.into(),
        name: name.into(),
        value: value.into(),
    }
}

#[test]
fn hashes_are_those_of_fleet_1_0() {
    for (input, hash) in [
        (
            "[Service]\r\nExecStart=/bin/true\r\n",
            "86943ac9f3754cb90f8dd38bf6da7b0cad074592",
        ),
        (
            "# c\n[Unit]\n  Description = Hello world  \n\n[Service]\nExecStart=/bin/a\n[Empty]\n[Unit]\nAfter=\n",
            "01cdd4e4a8c837ede2c650544bd363e1a28ed8f9",
        ),
        (
            "[Service]\nExecStart=/bin/echo a \\\n    b\n[X-Fleet]\nMachineMetadata=\"a=1\" \"b=2\"",
            "f0c3521103c2f62c030eb31de8ae9bf3ce2ab690",
        ),
    ] {
        let found = UnitFile::parse(input.as_bytes()).unwrap().text().hash();
        assert_eq!(found.to_string(), hash);
        assert_eq!(found.short(), hash[..7]);
        assert_eq!(hash.parse(), Ok(found));
        assert!(hash[1..].parse::<Hash>().is_err() && format!("{hash}0").parse::<Hash>().is_err());
    }
}

#[test]
fn continuations_keep_the_form_that_fleet_1_0_gave_them() {
    for text in [
        "[A]\nX=a \\\n  # comment \\\n  b\n",
        "[A]\nX=a \\\n  # comment\n\n[B]\nY=1\n",
        "[A]\nX=a \\\n\nY=1\n",
        "[A]\nX=a \\\n\n\n[B]\nY=1\n",
        "[A]\nX=\\\n[B]\n",
    ] {
        assert_eq!(canonical(text), text);
    }
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let clean = format!(
        "[Unit]\nDescription=Größe 网页\n\n[Service]\nExecStart=/a \\\n  {}\n",
        "b".repeat(9000)
    );
    for saved in [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace('=', " \t= "),
        clean.trim_end().to_owned(),
        format!("\u{feff}{clean}"),
        format!("\u{feff}# комментарий\n{clean}"),
        format!("stray=text\n{clean}"),
    ] {
        assert_eq!(canonical(saved), clean);
    }
    assert_eq!(
        canonical([b"# Latin-1: \xe9\n", clean.as_bytes()].concat()),
        clean
    );
}

/// The description in systemd's own dump of a service.
fn systemd_reads(text: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("probe.service");
    std::fs::write(&path, text).unwrap();
    let output = Command::new("systemd-analyze")
        .args(["verify", "--man=no"])
        .arg(path)
        .env("SYSTEMD_UNIT_PATH", directory.path())
        .env("SYSTEMD_LOG_LEVEL", "debug")
        .output()
        .expect("systemd-analyze is installed");
    let dump = String::from_utf8_lossy(&output.stdout);
    let found = dump
        .lines()
        .find_map(|line| line.trim_start().strip_prefix("Description: "));
    found
        .unwrap_or_else(|| panic!("no description in {output:?}"))
        .to_owned()
}

#[test]
fn systemd_reads_the_file_and_its_canonical_text_as_we_do() {
    for (lines, meaning) in [
        ("Description=a \\\r\n  b\r\n", "a    b"),
        ("Description=a\\\n# comment\n ; comment \\\nb\n", "a b"),
        ("Description=a\\\n# comment\n\nAfter=b.service\n", "a"),
        ("Description=a\\\n  \nAfter=b.service\n", "a"),
        ("Description=a\\\\\nAfter=b.service\n", "a\\\\"),
        ("Description=a\\ \nAfter=b.service\n", "a\\"),
        ("# comment \\\nDescription=a # b\n", "a # b"),
        ("Description=a\u{a0}\rAfter=b.service\n", "a\u{a0}"),
        ("Description=b\nDescription=a\\", "a"),
    ] {
        let text = format!(
            "\u{feff}[Service]\nExecStart=/bin/true\n[Unit]\nDefaultDependencies=no\n{lines}"
        );
        let file = UnitFile::parse(text.as_bytes()).unwrap();
        assert_eq!(file.description(), Some(meaning), "{lines:?}");
        assert_eq!(systemd_reads(&text), meaning, "{lines:?}");
        assert_eq!(systemd_reads(file.text().as_str()), meaning, "{lines:?}");
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause() {
    let cases: [(&[u8], _, _); 11] = [
        (b"\xff\xfe[\0A\0]\0", 1, "UTF-16"),
        (b"\0[\0A\0]", 1, "UTF-16"),
        (b"[A]\r\nX=1\r\nY=\0\r\n", 3, "NUL"),
        (b"[A]\nX=a \\\n \xe9\n", 3, "UTF-8"),
        (b"\n[A] # comment\n", 2, "alone on its line"),
        (b"[A\nX=1\n", 1, "does not end in"),
        (b"[A]]\n", 1, "invalid section name"),
        (b"[]\n", 1, "invalid section name"),
        (b"[A]\n=1\n", 2, "invalid option name"),
        (b"[A]\nX=a \\ \n  b\n", 3, "no blank after"),
        (b"[A]\n\x1b[2J\n", 2, r#""\u{1b}[2J" has no "=""#),
    ];
    for (input, line, cause) in cases {
        let error = UnitFile::parse(input).unwrap_err();
        assert_eq!(error.line, Some(line), "{error}");
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_size_limit_is_on_the_canonical_text() {
    let value = "v".repeat(limits::UNIT_TEXT - "[A]\nX=\n".len());
    assert_eq!(
        canonical(format!("# {value}\n[A]\nX={value}")).len(),
        limits::UNIT_TEXT
    );
    for error in [
        UnitFile::parse(format!("[A]\nXX={value}").as_bytes()),
        UnitFile::from_options(vec![option("A", "XX", &value)]),
    ] {
        assert!(error.unwrap_err().to_string().contains("256 KiB"));
    }
}

#[test]
fn options_are_grouped_and_trimmed() {
    let options = vec![
        option("B", " X ", " a \\\n b "),
        option("A", "Y", ""),
        option("B", "Z", "c \\\n"),
    ];
    let text = UnitFile::from_options(options).unwrap().text();
    assert_eq!(text.as_str(), "[B]\nX=a \\\n b\nZ=c \\\n\n\n[A]\nY=\n");
}

#[test]
fn an_option_cannot_inject_or_swallow_another() {
    let long = "A".repeat(256);
    for (section, name, value, cause) in [
        ("A", "X", "a\nY=b", "raw newline"),
        ("A", "X", "a\n", "raw newline"),
        ("A", "X", "a\rY=b", "raw newline"),
        ("A", "X", "a\\\\\nY=b", "raw newline"),
        ("A", "X", "a\\\n\nY=b", "raw newline"),
        ("A", "X", "a\0Y=b", "NUL"),
        ("A", "X", "a\\", "swallow"),
        ("A", "X", "a\\\n# comment", "swallow"),
        ("A]\n[B", "X", "a", "section name"),
        ("", "X", "a", "section name"),
        (&long, "X", "a", "section name"),
        ("A", "X=Y", "a", "option name"),
        ("A", "#X", "a", "option name"),
        ("A", "[B", "a]", "option name"),
        ("A", "", "a", "option name"),
    ] {
        let options = vec![option(section, name, value), option("A", "Next", "1")];
        let error = UnitFile::from_options(options).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn stored_text_is_taken_as_it_is() {
    let stored = "[A]\nX = 1\nnonsense\n[B\nY=2\n[C]\nZ=3";
    let text: UnitText = serde_json::from_value(stored.into()).unwrap();
    assert_eq!(text.hash(), Hash::of(stored.as_bytes()));
    assert_eq!(serde_json::to_value(&text).unwrap(), stored);
    assert_eq!(
        text.file().options(),
        [option("A", "X", "1"), option("C", "Z", "3")]
    );
}

#[test]
fn an_option_has_the_json_of_fleet_1_0() {
    let json = r#"[{"name":"X","section":"A","value":"1"},{"name":"Y","section":"A"}]"#;
    let options = [option("A", "X", "1"), option("A", "Y", "")];
    assert_eq!(serde_json::to_string(&options).unwrap(), json);
    assert_eq!(
        serde_json::from_str::<Vec<UnitOption>>(json).unwrap(),
        options
    );
}

/// Text that is dense in what the syntax gives a meaning to.
fn tricky(pieces: usize) -> impl Strategy<Value = String> {
    const PIECES: &[&str] = &[
        "\nX=", "\nX=", "\n[A]\n", "\n[B]\n", "\\\n", "\\\n", "\\\n#", "\n\n", "\r\n", "\r", "\\",
        "\\", " ", " ", "\t", "#", ";", "=", "[", "]", "a", "\u{a0}", "\u{feff}",
    ];
    vec(select(PIECES), 0..pieces).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_file_is_stable_through_its_text_and_through_the_api(body in tricky(14)) {
        match UnitFile::parse(format!("[A]\nX={body}").as_bytes()) {
            Ok(file) => {
                prop_assert_eq!(&UnitFile::parse(file.text().as_str().as_bytes()).unwrap(), &file);
                prop_assert_eq!(&UnitFile::from_options(file.options().to_vec()).unwrap(), &file);
                prop_assert_eq!(file.text().file(), file);
            }
            Err(error) => prop_assert!(error.line.is_some()),
        }
    }

    #[test]
    fn accepted_options_read_back_the_same(
        sent in vec((select(&["A", "B"][..]), tricky(2), tricky(5)), 1..3),
    ) {
        let options = sent.iter().map(|(section, name, value)| option(section, &format!("{name}N"), value));
        if let Ok(file) = UnitFile::from_options(options.collect()) {
            prop_assert_eq!(file.options().len(), sent.len());
            prop_assert_eq!(UnitFile::parse(file.text().as_str().as_bytes()).unwrap(), file);
        }
    }
}
