//! Read-only sockets, and TCP with and without TLS. Certificates are made by `openssl`.

use super::rig::*;
use crate::config::ApiTls;
use crate::http::certificate::Subject;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;
use std::net::TcpStream;
use std::process::Command;

fn read() -> String {
    request("GET /units", "", "")
}

fn write() -> String {
    let body = json!({"options": options(SLEEP)});
    request("PUT /units/a.service", "", &body.to_string())
}

#[test]
fn the_readonly_socket_serves_only_reads() {
    let rig = Rig::new();
    let ask = |line, body| exchange(rig.connect("readonly"), &request(line, "", body)).unwrap();
    rig.put("a.service", "", SLEEP).is(201);
    for line in [
        "PUT /units/a.service",
        "DELETE /units/a.service",
        "PATCH /machines",
        "POST /batch",
        "POST /accept-store",
        "POST /forget-machines",
    ] {
        ask(line, "{}").fails(403, "read-only");
    }
    let found = ask("POST /lookup", r#"{"names":["b.service","a.service"]}"#);
    assert_eq!(found.ok(), rig.get("/units"));
}

#[test]
fn tcp_is_closed_until_a_reload_opens_it() {
    let rig = Rig::new();
    let ask = |request: String| exchange(TcpStream::connect(rig.tcp).unwrap(), &request).unwrap();
    ask(read()).fails(403, "api_allow_unauthenticated");
    rig.configure(|config| config.api_allow_unauthenticated = true);
    ask(write()).is(201);
}

pub fn openssl(rig: &Rig, arguments: &str) {
    let mut command = Command::new("openssl");
    command.args(arguments.split(' ')).current_dir(&rig.dir);
    let ran = command.output().expect("these tests need openssl");
    assert!(ran.status.success(), "{ran:?}");
}

pub fn issue(rig: &Rig, name: &str, subject: &str, signer: Option<&str>, days: i32) {
    let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
    let Some(ca) = signer else {
        return openssl(
            rig,
            &format!("req -x509 {key} -subj {subject} -out {name}.pem"),
        );
    };
    std::fs::write(rig.path("ext"), "subjectAltName=DNS:fleet.test").unwrap();
    openssl(rig, &format!("req {key} -subj {subject} -out csr"));
    let by = format!("-CA {ca}.pem -CAkey {ca}.key -set_serial 1");
    openssl(
        rig,
        &format!("x509 -req -in csr {by} -days {days} -extfile ext -out {name}.pem"),
    );
}

pub fn certificate(rig: &Rig, name: &str) -> CertificateDer<'static> {
    CertificateDer::from_pem_file(rig.path(&format!("{name}.pem"))).unwrap()
}

pub fn ask_as(rig: &Rig, client: Option<&str>, request: &str) -> std::io::Result<Answer> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate(rig, "ca")).unwrap();
    let provider = crate::http::tls::provider();
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots);
    let config = match client {
        None => config.with_no_client_auth(),
        Some(name) => {
            let key = PrivateKeyDer::from_pem_file(rig.path(&format!("{name}.key"))).unwrap();
            config
                .with_client_auth_cert(vec![certificate(rig, name)], key)
                .unwrap()
        }
    };
    let tls = rustls::ClientConnection::new(config.into(), "fleet.test".try_into().unwrap());
    let stream = rustls::StreamOwned::new(tls.unwrap(), TcpStream::connect(rig.tcp)?);
    exchange(stream, request)
}

#[test]
fn tls_admits_only_current_certificates_of_its_authority() {
    let rig = Rig::new();
    issue(&rig, "ca", "/CN=ca", None, 1);
    issue(&rig, "other", "/CN=ca", None, 1);
    issue(&rig, "server", "/CN=server", Some("ca"), 1);
    issue(&rig, "admin", "/OU=ops/CN=readonly", Some("ca"), 1);
    issue(
        &rig,
        "viewer",
        "/OU=ops/OU=readonly/CN=viewer",
        Some("ca"),
        1,
    );
    issue(&rig, "expired", "/CN=expired", Some("ca"), -1);
    issue(&rig, "foreign", "/CN=foreign", Some("other"), 1);
    rig.configure(|config| {
        config.api_allow_unauthenticated = true;
        config.api_tls = Some(ApiTls {
            ca_file: rig.path("ca.pem"),
            cert_file: rig.path("server.pem"),
            key_file: rig.path("server.key"),
        });
    });
    for client in [None, Some("expired"), Some("foreign")] {
        assert!(ask_as(&rig, client, &write()).is_err(), "{client:?} got in");
    }
    assert!(exchange(TcpStream::connect(rig.tcp).unwrap(), &write()).is_err());
    ask_as(&rig, Some("viewer"), &write())
        .unwrap()
        .fails(403, "OU=readonly");
    assert_eq!(ask_as(&rig, Some("viewer"), &read()).unwrap().body, "{}");
    ask_as(&rig, Some("admin"), &write()).unwrap().is(201);

    let logged = Subject::of(&certificate(&rig, "admin")).to_string();
    assert!(logged.starts_with(r#"OU="ops" CN="readonly" sha256:"#));
}
