//! The parser, from text to settings.

use super::*;

const SERVERS: &str = "etcd_servers=http://10.0.0.1:2379\n";

fn parse_with(
    file: &[u8],
    env: &[(&str, &str)],
    credential: Option<&str>,
) -> Result<Loaded, String> {
    let environment: Vec<_> = env.iter().map(|(k, v)| (k.into(), v.into())).collect();
    Config::parse(Sources {
        path: Path::new("fleet.conf"),
        file,
        environment: &environment,
        password_credential: credential.map(str::as_bytes),
    })
    .map_err(|error| error.to_string())
}

fn parse(text: &str) -> Result<Loaded, String> {
    parse_with(text.as_bytes(), &[], None)
}

#[track_caller]
fn clean(text: &str) -> Config {
    let loaded = parse(text).unwrap();
    assert_eq!(loaded.warnings, [""; 0]);
    loaded.config
}

const EVERYTHING: &str = r#"verbosity=1
store = etcd
ETCD_SERVERS=["https://a:2379", \
              "https://[::1]:2379"]
etcd_key_prefix=/x/ # a note
etcd_request_timeout=2.5
etcd_username='me'
etcd_password="a#b;c'"
etcd_cafile=/ca
etcd_certfile=/cert
etcd_keyfile=/key

; another note
public_ip=10.0.0.1
public_ip=10.0.0.2
metadata="region = köln, role=db,role=web,url=a=b,empty="
agent_ttl=1m30s
fence_grace=1.5s
idle_timeout=0
units_directory=/old
token_limit=65535
disable_engine=T
api_allow_unauthenticated=1
api_cafile=/a
api_certfile=/b
api_keyfile=/c
systemd_user=false
"#;

#[test]
fn every_key_is_read() {
    let metadata = [
        ("region", "köln"),
        ("role", "web"),
        ("url", "a=b"),
        ("empty", ""),
    ];
    let expected = Config {
        cluster: None,
        verbosity: 1,
        capacity: Default::default(),
        etcd: Some(EtcdSettings {
            own: false,
            endpoints: vec!["https://a:2379".into(), "https://[::1]:2379".into()],
            prefix: "/x/".into(),
            timeout: Duration::from_millis(2500),
            username: Some("me".into()),
            password: Some("a#b;c'".into()),
            ca_file: Some("/ca".into()),
            cert_file: Some("/cert".into()),
            key_file: Some("/key".into()),
        }),
        embedded_chosen: false,
        public_ip: Some("10.0.0.2".into()),
        metadata: metadata.map(|(k, v)| (k.into(), v.into())).into(),
        agent_ttl: Duration::from_secs(90),
        fence_grace: Duration::from_millis(1500),
        idle_timeout: Duration::ZERO,
        units_directory: "/old".into(),
        token_limit: 65535,
        disable_engine: true,
        api_allow_unauthenticated: true,
        api_tls: Some(ApiTls {
            ca_file: "/a".into(),
            cert_file: "/b".into(),
            key_file: "/c".into(),
        }),
    };
    assert_eq!(clean(EVERYTHING), expected);
}

#[test]
fn how_the_file_was_saved_does_not_matter() {
    for saved in [
        format!("\u{feff}{}", EVERYTHING.replace('\n', "\r\n")),
        EVERYTHING.replace('\n', "\r"),
        EVERYTHING.replace('\n', " \t\n  ").trim_end().to_owned(),
    ] {
        assert_eq!(clean(&saved), clean(EVERYTHING));
    }
    assert!(parse_with(b"# K\xf6ln\n", &[], None).is_ok());
    let latin = parse_with(b"\nmetadata=city=K\xf6ln", &[], None).unwrap_err();
    assert!(latin.starts_with("fleet.conf:2: metadata: the value is not UTF-8"));
    for utf16 in [&b"\xff\xfea\0=\0"[..], b"\0a\0="] {
        assert!(parse_with(utf16, &[], None).unwrap_err().contains("UTF-16"));
    }
}

#[test]
fn no_servers_means_the_embedded_store() {
    for text in ["", "etcd_servers=", "etcd_servers=[]", "etcd_servers=\"\""] {
        assert_eq!(clean(text), Config::default());
    }
    assert!(clean("store=embedded").embedded_chosen);
}

#[test]
fn the_environment_wins_even_when_empty() {
    let file = format!("{SERVERS}agent_ttl=broken\ntoken_limit=5");
    let env = [
        ("FLEET_ETCD_SERVERS", ""),
        ("FLEET_AGENT_TTL", "5s"),
        ("FLEET_TOKEN_LIMIT", ""),
        ("FLEET_SOMETHING_ELSE", "1"),
    ];
    let loaded = parse_with(file.as_bytes(), &env, None).unwrap();
    let expected = Config {
        agent_ttl: Duration::from_secs(5),
        ..Config::default()
    };
    assert_eq!((loaded.config, loaded.warnings), (expected, vec![]));
    let error = parse_with(b"", &[("FLEET_AGENT_TTL", "5")], None).unwrap_err();
    assert!(error.starts_with("FLEET_AGENT_TTL: \"5\" is not a duration"));
}

#[test]
fn a_bad_value_names_file_line_and_key() {
    for (line, problem) in [
        ("agent_ttl=30", "not a duration"),
        ("agent_ttl=-30s", "not a duration"),
        ("agent_ttl=1.2.3s", "not a duration"),
        ("agent_ttl=9999999999h", "not a duration"),
        ("agent_ttl=1999ms", "the least is 2s"),
        ("agent_ttl=\"5s\" # note", "move the comment"),
        ("verbosity=lots", "not a number"),
        ("token_limit=0", "from 1 to 65535"),
        ("token_limit=65536", "from 1 to 65535"),
        ("etcd_request_timeout=NaN", "seconds without a unit"),
        ("disable_engine=yes", "neither true nor false"),
        ("etcd_servers=10.0.0.1:2379", "http://HOST:PORT"),
        ("etcd_servers=http://a:99999", "http://HOST:PORT"),
        ("etcd_servers=http://a:1 http://b:1", "http://HOST:PORT"),
        ("etcd_servers=http://a:1/v2", "http://HOST:PORT"),
        ("etcd_keyfile=/key", "also needs etcd_certfile"),
        (
            "api_certfile=/cert",
            "also needs api_cafile and api_keyfile",
        ),
        ("store=etcd", "needs etcd_servers"),
        ("store=embedded\netcd_servers=http://a:1", "contradicts"),
        ("store=file", "neither embedded nor etcd"),
        ("etcd_username=me\netcd_servers=http://a:1", "no password"),
        ("systemd_user=true", "unsupported"),
    ] {
        let error = parse(&format!("# note\n{line}")).unwrap_err();
        let (key, _) = line.split_once('=').unwrap();
        let place = format!("fleet.conf:2: {key}: ");
        assert!(
            error.starts_with(&place) && error.contains(problem),
            "{error}"
        );
    }
}

#[test]
fn what_is_ignored_or_doubtful_gets_one_warning() {
    for (text, start) in [
        ("colour=red\ncolour=blue", "2: colour: ignored"),
        ("[fleet]\nagent_ttl=1", "2: agent_ttl: ignored"),
        ("# note \\\nagent_ttl=1", "2: ignored"),
        ("metadata=a=b,c", "1: metadata: \"c\" is ignored"),
        ("metadata=\"a=b\" # note", "1: metadata: the quotes"),
        ("metadata=a=b;c=d", "1: metadata: the value ends"),
        ("enable_grpc=true", "1: enable_grpc: ignored"),
        (
            "engine_reconcile_interval=2",
            "1: engine_reconcile_interval: ignored",
        ),
        ("etcd_key_prefix=/x", "1: etcd_key_prefix: ignored"),
        (
            "etcd_cafile=/ca\netcd_servers=http://a:1",
            "1: etcd_cafile: not used",
        ),
    ] {
        let warnings = parse(text).unwrap().warnings;
        let start = format!("fleet.conf:{start}");
        assert!(
            matches!(&warnings[..], [one] if one.starts_with(&start)),
            "{warnings:?}"
        );
    }
}

#[test]
fn the_password_is_never_shown() {
    for line in [
        "etcd_username=me\netcd_password=sesame",
        "etcd_password=sesame#sesame",
        "etcd_password sesame",
        "etcd_password: sesame==",
        "etcd_pasword=sesame",
        "[etcd]\netcd_password=sesame",
        "etcd_servers=http://me:sesame@a:2379",
        "etcd_servers=http://me:sesame,sesame@a:2379",
    ] {
        let shown = format!("{:?}", parse(&format!("{SERVERS}{line}")));
        assert!(!shown.contains("sesame"), "{shown}");
    }
}

#[test]
fn the_credential_stands_in_for_an_unset_password() {
    let password = |more: &str| {
        let file = format!("{SERVERS}etcd_username=me\n{more}");
        let loaded = parse_with(file.as_bytes(), &[], Some(" secret\r\n")).unwrap();
        loaded.config.etcd.unwrap().password.unwrap()
    };
    assert_eq!(password(""), " secret");
    assert_eq!(password("etcd_password=written"), "written");
}

#[test]
fn a_file_that_was_named_must_exist() {
    let dir = tempfile::tempdir().unwrap();
    let error = Config::load(Some(&dir.path().join("absent.conf"))).unwrap_err();
    assert!(
        error
            .to_string()
            .ends_with("absent.conf: there is no such file")
    );
}

#[test]
fn the_shipped_file_changes_nothing_and_its_examples_work() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../packaging/fleet.conf");
    let shipped = std::fs::read_to_string(path).unwrap();
    assert_eq!(clean(&shipped), Config::default());
    let examples = shipped.lines().filter_map(|line| line.strip_prefix('#'));
    let examples: Vec<_> = examples.filter(|line| !line.starts_with(' ')).collect();
    assert!(clean(&examples.join("\n")).etcd.is_some());
}
