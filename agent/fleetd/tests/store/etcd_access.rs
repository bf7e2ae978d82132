//! TLS, and users with passwords.

use crate::server::{Member, RUNTIME, connect, free_address, settings};
use crate::*;
use etcd_client::Permission;
use fleetd::store::{Etcd, EtcdSettings};
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

/// The authorities `ca` and `foreign`, and certificates that they sign.
struct Pki(TempDir);

impl Pki {
    fn new(server: IpAddr) -> Self {
        let pki = Self(tempfile::tempdir().unwrap());
        pki.make("ca", "");
        pki.make("foreign", "");
        for (name, ca) in [("server", "ca"), ("client", "ca"), ("stranger", "foreign")] {
            let signed = format!(
                "-CA {ca}.crt -CAkey {ca}.key -addext basicConstraints=CA:FALSE \
                 -addext subjectAltName=IP:{server}"
            );
            pki.make(name, &signed);
        }
        pki
    }

    fn make(&self, name: &str, more: &str) {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
             -subj /CN={name} -keyout {name}.key -out {name}.crt {more}"
        );
        let output = Command::new("openssl")
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .output()
            .expect("this test needs the openssl command");
        assert!(output.status.success(), "{output:?}");
    }

    fn file(&self, name: &str) -> Option<PathBuf> {
        Some(self.0.path().join(name))
    }

    fn settings(&self, url: &str, ca: &str, identity: Option<&str>) -> EtcdSettings {
        EtcdSettings {
            ca_file: self.file(&format!("{ca}.crt")),
            cert_file: identity.and_then(|name| self.file(&format!("{name}.crt"))),
            key_file: identity.and_then(|name| self.file(&format!("{name}.key"))),
            ..settings(&[url])
        }
    }

    fn serve(&self, address: std::net::SocketAddr, client_certificates: bool) -> Member {
        let dir = self.0.path().display();
        let flags = [
            &format!("--cert-file={dir}/server.crt"),
            &format!("--key-file={dir}/server.key"),
            &format!("--trusted-ca-file={dir}/ca.crt"),
            "--client-cert-auth",
        ];
        let flags = &flags[..if client_certificates { 4 } else { 2 }];
        let member = Member::launch_alone("https", address, flags);
        member.wait_for(&connect(self.settings(&member.url, "ca", Some("client"))));
        member
    }
}

#[test]
fn the_server_is_always_verified() {
    let address = free_address();
    let pki = Pki::new(address.ip());
    let member = pki.serve(address, false);
    let url = &member.url;
    write(&connect(pki.settings(url, "ca", None)), [put("a", "1")]);

    let foreign = connect(pki.settings(url, "foreign", None));
    assert_fails!(
        foreign.read(&[]),
        Refused,
        url,
        "certificate",
        "etcd_cafile"
    );
    let system_roots = Etcd::connect(settings(&[url]), RUNTIME.clone());
    assert_fails!(
        system_roots.and_then(|s| s.read(&[])),
        Refused,
        "etcd_cafile"
    );

    let relay = crate::relay::Relay::to(&member);
    let other_name = connect(pki.settings(&relay.url.replace("http", "https"), "ca", None));
    assert_fails!(other_name.read(&[]), Refused, "not valid for name");
    let plain = connect(settings(&[&url.replace("https", "http")]));
    assert_fails!(plain.read(&[]), Unavailable, "use an https:// URL");
}

#[test]
fn a_client_certificate_opens_a_server_that_asks_for_one() {
    let address = free_address();
    let pki = Pki::new(address.ip());
    let member = pki.serve(address, true);
    let store = |identity| connect(pki.settings(&member.url, "ca", identity));
    write(&store(Some("client")), [put("a", "1")]);
    for identity in [None, Some("stranger")] {
        let result = try_write(&store(identity), [put("a", "2")]);
        assert_fails!(result, Unavailable, &member.url, "etcd_certfile");
    }

    let renewed = store(Some("stranger"));
    for kind in ["crt", "key"] {
        let [from, to] = ["client", "stranger"].map(|name| pki.file(&format!("{name}.{kind}")));
        std::fs::copy(from.unwrap(), to.unwrap()).unwrap();
    }
    assert_eq!(show(&everything(&renewed)), "a=1");
}

#[test]
fn unusable_files_are_named_before_any_connection() {
    let address = free_address();
    let pki = Pki::new(address.ip());
    let good = pki.settings(&format!("https://{address}"), "ca", Some("client"));
    let with = |ca: &str, key: &str| {
        let settings = EtcdSettings {
            ca_file: pki.file(ca),
            key_file: pki.file(key),
            ..good.clone()
        };
        Etcd::connect(settings, RUNTIME.clone())
    };
    assert!(with("ca.crt", "client.key").is_ok());
    assert_fails!(
        with("absent", "client.key"),
        Refused,
        "etcd_cafile",
        "absent"
    );
    assert_fails!(
        with("ca.key", "client.key"),
        Refused,
        "holds no certificate"
    );
    assert_fails!(
        with("ca.crt", "client.crt"),
        Refused,
        "etcd_keyfile",
        "client.crt"
    );
    assert_fails!(with("ca.crt", "server.key"), Refused, "etcd_keyfile");
}

pub fn as_user(member: &Member, password: &str, prefix: &str) -> Etcd {
    connect(EtcdSettings {
        username: Some("fleet".into()),
        password: Some(password.into()),
        prefix: prefix.into(),
        ..settings(&[&member.url])
    })
}

pub fn enable_passwords(member: &Member) {
    member.admin(async |client| {
        for name in ["root", "fleet"] {
            client.user_add(name, "sesame", None).await?;
            client.role_add(name).await?;
            client.user_grant_role(name, name).await?;
        }
        let permission = Permission::read_write("/fleet/").with_prefix();
        client.role_grant_permission("fleet", permission).await?;
        let permission = Permission::read("/public/").with_prefix();
        client.role_grant_permission("fleet", permission).await?;
        client.auth_enable().await
    });
}

#[test]
fn a_password_works_before_and_after_etcd_asks_for_it() {
    let member = Member::alone(&["--bcrypt-cost=4"]);
    let store = as_user(&member, "sesame", "/fleet");
    write(&store, [put("a", "1")]);
    enable_passwords(&member);
    write(&store, [put("a", "2")]);

    let wrong = as_user(&member, "barley", "/fleet").read(&[]);
    assert!(!format!("{wrong:?}").contains("barley"));
    assert_fails!(wrong, Refused, &member.url, "etcd_password");
    assert_fails!(member.store().read(&[]), Refused, "etcd_username");
    let elsewhere = as_user(&member, "sesame", "/other");
    assert_fails!(elsewhere.read(&[]), Refused, "etcd_key_prefix");
}

#[test]
fn every_call_gets_over_a_lapsed_token() {
    let member = Member::alone(&["--bcrypt-cost=4", "--auth-token-ttl=2"]);
    enable_passwords(&member);
    let stores = [(); 6].map(|()| as_user(&member, "sesame", "/fleet"));
    let leases = stores.each_ref().map(|store| store.grant(FOREVER).unwrap());
    let early = Watcher::on(&stores[0], "");

    // Using a token keeps it alive, so each look at the clock needs one of its own.
    until("a younger token has lapsed", || {
        member.admin(async |client| {
            let user = ("fleet".into(), "sesame".into());
            client.update_user(Some(user)).await?;
            tokio::time::sleep(Duration::from_millis(3200)).await;
            Ok(client.get("/fleet/a", None).await.is_err())
        })
    });

    let late = Watcher::on(&stores[0], "");
    let revision = write(&stores[1], [put("a", "1")]);
    assert_eq!(show(&everything(&stores[2])), "a=1");
    stores[3].grant(FOREVER).unwrap();
    stores[4].renew(leases[4]).unwrap();
    stores[5].revoke(leases[5]).unwrap();
    assert_eq!(early.through(revision), late.through(revision));
}

/// X.509 version 1. With its key, and kept, since what `openssl` makes by default differs by release.
const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tls/samples/version-1.pem");

#[test]
fn files_that_only_etcdctl_takes_are_explained() {
    let pki = Pki::new(free_address().ip());
    pki.make("large", "-pkeyopt ec_paramgen_curve:P-521");
    for file in ["old.crt", "old.key"] {
        std::fs::copy(VERSION_1, pki.file(file).unwrap()).unwrap();
    }
    let open = |ca, own| Etcd::connect(pki.settings("https://etcd.test", ca, own), RUNTIME.clone());
    assert_fails!(open("large", None), Refused, "etcd_cafile", "P-521 key");
    assert_fails!(
        open("ca", Some("large")),
        Refused,
        "etcd_certfile",
        "P-521 key"
    );
    assert_fails!(
        open("ca", Some("old")),
        Refused,
        "etcd_certfile",
        "version 1"
    );
    // etcd takes these two, and rustls does not look.
    assert!(open("old", Some("ca")).is_ok());
}

#[test]
fn a_server_that_only_etcdctl_takes_is_explained() {
    let p521 = "-pkeyopt ec_paramgen_curve:P-521";
    let pki = Pki::new(free_address().ip());
    pki.make("large", p521);
    let signed = |ca| format!("-CA {ca}.crt -CAkey {ca}.key -addext basicConstraints=CA:FALSE");
    pki.make("large-key", &format!("{} {p521}", signed("ca")));
    pki.make("large-signer", &signed("large"));
    let read = |name: &str| std::fs::read_to_string(pki.file(name).unwrap()).unwrap();
    std::fs::write(
        pki.file("both.crt").unwrap(),
        read("ca.crt") + &read("large.crt"),
    )
    .unwrap();
    for file in ["old.crt", "old.key"] {
        std::fs::copy(VERSION_1, pki.file(file).unwrap()).unwrap();
    }
    for (name, words) in [
        ("old", "the server's certificate is of X.509 version 1"),
        ("ca", "the server's certificate is that of an authority"),
        ("large-key", "the server's certificate has a P-521 key"),
        ("large-signer", "its authority has a P-521 key"),
    ] {
        let dir = pki.0.path().display();
        let flags = ["cert", "key"]
            .map(|it| format!("--{it}-file={dir}/{name}.{}", it.replace("cert", "crt")));
        let member = Member::launch_alone("https", free_address(), &[&flags[0], &flags[1]]);
        let store = connect(pki.settings(&member.url, "both", None));
        until("etcd answers", || {
            matches!(store.read(&[]), Err(fleetd::store::Error::Refused(_)))
        });
        assert_fails!(store.read(&[]), Refused, words, "`openssl ");
    }
}
