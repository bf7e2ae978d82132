//! A unit file means what systemd takes it to mean, however it was saved.

use super::{Machine, SLEEPER};
use fleet_lab::{Lab, scenarios};

scenarios![
    #[main]
    files_mean_what_they_mean_to_systemd,
    a_bad_file_is_refused_with_its_line,
];

const CLEAN: &str = "\
[Unit]
Description=Überall 网页 \u{5e9}\u{5dc}\u{5d5}\u{5dd}

[Service]
Environment=A=1 \\
    B=2
ExecStart=/bin/sleep infinity
";

fn files_mean_what_they_mean_to_systemd(lab: &Lab) {
    let host = lab.host("a");
    let same_text = [
        ("clean", CLEAN.to_owned()),
        ("crlf", CLEAN.replace('\n', "\r\n")),
        ("bom", format!("\u{feff}{CLEAN}")),
        ("blanks", CLEAN.replace("ExecStart=", "  ExecStart \t=  ")),
        ("unended", CLEAN.trim_end().to_owned()),
        ("comments", format!("# комментарий\n; 注释\n{CLEAN}")),
    ];
    let other_text = [
        ("inner", CLEAN.replace("\\\n", "\\\n# C=3\n; D=4\n")),
        (
            "long",
            CLEAN.replace("A=1", &format!("A={}", "x".repeat(100_000))),
        ),
        (
            "shell",
            CLEAN.replace("A=1", "\"A=$(touch /x) `y` %%n; '\""),
        ),
    ];
    let forms = || same_text.iter().chain(&other_text);
    for (stem, text) in forms() {
        host.put(&format!("{stem}.service"), text);
        host.put(&format!("/etc/systemd/system/own-{stem}.service"), text);
    }

    host.run("fleetctl start *.service");

    let meaning = |stem: &str| {
        let settings = format!("systemctl show -p Description,Environment {stem}.service");
        host.run(settings).says("B=2").stdout
    };
    for (stem, _) in forms() {
        assert!(host.is_active(&format!("{stem}.service")), "{stem}");
        assert_eq!(meaning(stem), meaning(&format!("own-{stem}")), "{stem}");
    }
    let hash = host.run("sha1sum <clean.service | cut -c -40").text();
    for (stem, _) in &same_text {
        assert_eq!(
            host.listed(&format!("{stem}.service"), "hash"),
            hash,
            "{stem}"
        );
    }
}

fn a_bad_file_is_refused_with_its_line(lab: &Lab) {
    let host = lab.host("a");
    host.put("good.service", SLEEPER);
    let utf16 = format!("\u{feff}{SLEEPER}");
    for (text, complaint) in [
        (
            utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            "UTF-16",
        ),
        (
            format!("{SLEEPER}  --flag\n").into_bytes(),
            "bad.service:3: ",
        ),
        (b"[Unit]\nDescription=caf\xe9\n".to_vec(), "bad.service:2: "),
        (b"# note\n\n[Service\n".to_vec(), "bad.service:3: "),
        (
            format!("{SLEEPER}A={}", "x".repeat(256 << 10)).into_bytes(),
            "256 KiB",
        ),
    ] {
        host.put("bad.service", text);
        host.fails("fleetctl start good bad").says(complaint);
    }
    assert_eq!(host.run("fleetctl list-unit-files --no-legend").text(), "");
}
