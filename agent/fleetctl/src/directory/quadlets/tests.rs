use super::super::tests::{UNIT, names, read_tree, values};

const WEB: &str = "[Container]\nImage=example.org/web:1\n";

#[test]
fn a_container_has_the_drop_ins_of_both_its_names() {
    let directory = read_tree(&[
        ("web@.container", WEB),
        ("web@blue.container", "-> web@.container"),
        ("web@off.container", "-> /dev/null"),
        ("container.d/a.conf", "[Service]\nNice=1\n"),
        ("web@.container.d/b.conf", "[Service]\nNice=2\n"),
        ("web@.service.d/b.conf", "[Service]\nNice=3\n"),
        (
            "web@2.container.d/c.conf",
            "[Container]\nVolume=own.volume:/a\n",
        ),
        ("own.volume", "[Volume]\n"),
        ("own.volume.d/a.conf", "[Volume]\nCopy=no\n"),
        ("plain.service", UNIT),
    ])
    .unwrap();
    assert_eq!(directory.report.warnings, [""; 0]);
    assert_eq!(
        names(&directory),
        ["plain.service", "web@.service", "web@blue.service"]
    );
    let nice = |unit| values(&directory, unit, "Service", "Nice");
    assert_eq!([nice("web@.service"), nice("plain.service")], ["1 2 3", ""]);
    let web = &directory.units["web@.service"];
    assert_eq!(web.text.as_str(), WEB);
    assert_eq!(
        web.extras.quadlets["own.volume"].as_str(),
        "[Volume]\nCopy=no\n"
    );
}

#[test]
fn a_pod_and_its_containers_share_a_machine() {
    for (rule, of_container, of_pod) in [
        ("ReadySec=1", "p-pod.service", ""),
        ("Global=true", "", "true"),
        ("MachineID=abcd1234", "", "abcd1234"),
    ] {
        let web = format!("{WEB}Pod=p.pod\n[X-Fleet]\n{rule}\n");
        let directory = read_tree(&[("web.container", &web), ("p.pod", "[Pod]\n")]).unwrap();
        assert_eq!(directory.report.refusals, []);
        let rule = |unit, key| values(&directory, unit, "X-Fleet", key);
        assert_eq!(rule("web.service", "MachineOf"), of_container);
        assert_eq!(
            rule("p-pod.service", "Global") + &rule("p-pod.service", "MachineID"),
            of_pod
        );
    }
}

#[test]
fn containers_that_share_a_volume_and_may_be_apart_draw_a_note() {
    let one = format!("{WEB}Volume=data:/data\n[X-Fleet]\nFailover=no\n");
    for (tie, notes) in [("", &["shared"][..]), ("MachineOf=a.service", &[])] {
        let other = format!("{one}{tie}");
        let directory = read_tree(&[("a.container", &one), ("b.container", &other)]).unwrap();
        assert_eq!(
            Vec::from_iter(directory.report.notes.iter().map(|it| it.check)),
            notes
        );
    }
}

#[test]
fn a_fault_is_named_by_its_file() {
    for (text, expected) in [
        (
            format!("{WEB}Volume=gone.volume:/a\n"),
            "web.container: it names gone.volume",
        ),
        (
            format!("{WEB}ServiceName=a\n"),
            "web.container:3: ServiceName=a",
        ),
        (
            format!("{WEB}[Service]\nExecStart=/a\n"),
            "give the command in Exec=",
        ),
        (
            "[container]\nImage=a\n".into(),
            "needs a [Container] section",
        ),
    ] {
        let report = read_tree(&[("web.container", &text)]).unwrap().report;
        let lines = Vec::from_iter(
            report
                .refusals
                .iter()
                .map(|it| format!("{}: {}", it.place(), it.message)),
        );
        assert!(lines.len() == 1 && lines[0].contains(expected), "{lines:?}");
    }
}

#[test]
fn what_the_last_release_applied_still_applies() {
    let shipper = format!("{UNIT}[X-Fleet]\nFile=sent.container\n");
    let mut files = vec![
        ("web.service", &*shipper),
        ("web.container", WEB),
        ("sent.container", WEB),
        ("Dockerfile.container", "FROM scratch\n"),
        ("eth0.network", "[Match]\nName=eth0\n[Network]\nDHCP=yes\n"),
        ("README.pod", "=head1 NAME\n"),
    ];
    for warnings in [0, 1] {
        let directory = read_tree(&files).unwrap();
        assert_eq!(names(&directory), ["web.service"]);
        assert_eq!(directory.report.refusals, []);
        assert_eq!(directory.report.warnings.len(), warnings);
        files.push(("old.container", "[Container]\nImage=old.image\n"));
    }
}
