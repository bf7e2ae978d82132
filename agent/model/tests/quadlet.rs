//! What a machine gives Podman for a container.

use fleet_model::quadlet::{self, Conversion};
use fleet_model::readiness::Role;
use fleet_model::{Content, Extras, Rules, UnitName, UnitText, ValidContent, WayIn};

const WEB: &str = "[Container]\nImage=example.org/web:1\n";

fn stored(name: &str, text: &str) -> Result<(UnitName, Content), String> {
    let (name, text) = (name.parse().unwrap(), UnitText::stored(text));
    let extras = Extras::default();
    let valid = ValidContent::new(&name, Content { text, extras }, WayIn::Lint)?;
    Ok((name, valid.into_content()))
}

fn conversion(name: &str, text: &str) -> Option<Conversion> {
    let (name, content) = stored(name, text).unwrap();
    let file = content.file();
    Conversion::of(&name, &file, &Rules::of(&name, &file), &content.extras)
}

fn given(more: &str) -> String {
    let conversion = conversion("web.service", &format!("{WEB}{more}")).unwrap();
    conversion.files["web.container"].clone()
}

#[test]
fn a_service_with_a_program_is_no_container() {
    let text = format!("{WEB}[Service]\nExecStart=/bin/true\n");
    assert_eq!(conversion("web.service", &text), None);
    let (_, content) = stored("web.service", &text).unwrap();
    assert!(content.extras.rules.is_first());
}

#[test]
fn a_container_is_a_job_only_as_a_oneshot() {
    for (line, role) in [
        ("Restart=always", Role::Lasting),
        ("Type=oneshot", Role::Job),
    ] {
        let (name, content) = stored("web.service", &format!("{WEB}[Service]\n{line}")).unwrap();
        assert_eq!(Role::of(&name, &content.file()), role);
    }
}

#[test]
fn instances_and_soft_keys_share_a_conversion() {
    let of = |name, count| {
        conversion(
            name,
            &format!("{WEB}[X-Fleet]\nPort=auto\nReadySec={count}"),
        )
    };
    assert_eq!(of("web@1.service", 1), of("web@2.service", 2));
}

#[test]
fn ports_are_published_unless_the_file_sees_to_them() {
    let rules = "[X-Fleet]\nPort=auto\nPort=admin:9000\n";
    let all = "--publish=${PORT}:${PORT} --publish=${PORT_ADMIN}:${PORT_ADMIN} --env=PORT --env=PORT_ADMIN";
    assert!(given(rules).contains(all), "{}", given(rules));
    for line in [
        "Network=host",
        "PublishPort=${PORT}:80",
        "Pod=a.pod",
        "PodmanArgs=--net=host",
    ] {
        let text = given(&format!("{line}\n{rules}"));
        assert!(
            !text.contains("--publish") && text.contains("--env=PORT"),
            "{text}"
        );
    }
}

#[test]
fn the_pull_has_what_the_run_would_pull_with() {
    let text = "[Container]\nImage=example.org/web:%i\nGlobalArgs=--root /srv\n\
                PodmanArgs=--tls-verify=false --memory 1g --authfile /etc/%p.json\n";
    let pull = conversion("web@2.service", text).unwrap().pull.unwrap();
    assert_eq!(pull.image, "example.org/web:2");
    assert_eq!(pull.global_args, ["--root", "/srv"]);
    assert_eq!(
        pull.args,
        ["--tls-verify=false", "--authfile", "/etc/web.json"]
    );
    for line in ["Image=${IMAGE}", "Image=web:%H", "Rootfs=/srv/web"] {
        let text = format!("[Container]\n{line}\n");
        assert_eq!(conversion("web.service", &text).unwrap().pull, None);
    }
}

#[test]
fn what_cannot_work_in_a_cluster_is_refused() {
    for (line, words) in [
        ("ServiceName=other", "rename the file"),
        ("Image=web.build", "name the image itself"),
        ("Volume=./html:/html", "Config="),
        ("Mount=type=bind,source=../a,target=/a", "Config="),
        ("EnvironmentFile=web.env", "Config="),
        ("Pod=a.pod\n[X-Fleet]\nSecretEnvironment=A=a", "use Secret="),
    ] {
        let why = stored("web.service", &format!("{WEB}{line}\n")).unwrap_err();
        assert!(why.contains(words), "{why}");
    }
}

#[test]
fn only_a_volume_on_the_machine_is_local_data() {
    for (line, expected) in [
        ("Volume=data:/data", Some("data")),
        ("Mount=type=volume,src=a.volume,dst=/a", Some("a.volume")),
        ("Volume=nfs.volume:/data", None),
        ("Volume=/etc/ssl:/etc/ssl:ro", None),
        ("Volume=data:/data\nVolume=", None),
    ] {
        let (name, mut content) = stored("web.service", &format!("{WEB}{line}\n")).unwrap();
        let nfs = UnitText::stored("[Volume]\nType=nfs\nDevice=files:/a\n");
        content.extras.quadlets.insert("nfs.volume".into(), nfs);
        let found = quadlet::local_volume(&name, &content.file(), &content.extras);
        assert_eq!(found.as_deref(), expected, "{line}");
    }
}

#[test]
fn a_reload_is_enough_only_for_a_container_that_sees_the_new_file() {
    for (line, reloads) in [
        ("", true),
        ("Volume=./:/etc/a", true),
        ("Volume=./a.conf:/a", false),
    ] {
        let text = format!("{WEB}{line}\n[Service]\nExecReload=true\n[X-Fleet]\nConfig=a.conf\n");
        let (_, Content { text, mut extras }) = stored("web.service", &text).unwrap();
        let versions = [b"1", b"2"].map(|it| {
            extras
                .configs
                .insert("a.conf".into(), fleet_model::FileBytes::new(it));
            extras.process_version_over(&text)
        });
        assert_eq!(versions[0] == versions[1], reloads, "{line}");
    }
}
