use crate::mock::{Reply::*, *};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{
    RootCertStore, ServerConfig, ServerConnection, StreamOwned, server::WebPkiClientVerifier,
};
use std::{net::TcpListener, process::Command, sync::Arc, thread};

#[test]
fn a_missing_socket_says_what_to_try() {
    let agent = Agent::new([]);
    std::fs::remove_file(agent.path("sock")).unwrap();
    agent.run("list-units").says(
        1,
        &[
            "cannot reach the agent at /",
            "systemctl start fleet.socket",
        ],
    );
}

#[test]
fn a_silent_agent_times_out() {
    let agent = Agent::new([("/state", Silence)]);
    agent
        .run("list-units --request-timeout 0.2")
        .says(1, &["did not answer in time"]);
}

#[test]
fn a_read_outlives_an_agent_that_was_just_exiting() {
    let agent = Agent::new([("/lookup", HangUp), found(&[unit("a.service", "loaded")])]);
    agent.run("cat a").is(0, SERVICE, "");
}

/// Makes `NAME.pem` and `NAME.key`, signed by the authority `issuer`, or else as an authority.
pub fn certificate(agent: &Agent, name: &str, issuer: Option<&str>) {
    certificate_on("P-256", agent, name, issuer);
}

fn certificate_on(curve: &str, agent: &Agent, name: &str, issuer: Option<&str>) {
    let mut words = format!(
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:{curve} -subj /CN={name} -keyout {name}.key -out {name}.pem"
    );
    words.extend(issuer.map(|ca| {
        format!(" -CA {ca}.pem -CAkey {ca}.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1")
    }));
    run(
        Command::new("openssl")
            .args(words.split(' '))
            .current_dir(agent.path("")),
        "",
    )
    .says(0, &[]);
}

/// Serves the script over TLS to clients that `ca` has signed.
pub fn serve_tls(agent: &Agent) -> String {
    let read = |name| CertificateDer::from_pem_file(agent.path(name)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(read("ca.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(agent.path("server.key")).unwrap();
    #[allow(deprecated, reason = "ring is our one provider")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![read("server.pem")], key);
    let (config, server) = (Arc::new(config.unwrap()), agent.server.clone());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let (tls, server) = (
                ServerConnection::new(config.clone()).unwrap(),
                server.clone(),
            );
            thread::spawn(move || server.serve(StreamOwned::new(tls, stream)));
        }
    });
    url
}

#[test]
fn tls_always_verifies_the_server() {
    let agent = Agent::new([found(&[unit("a.service", "loaded")])]);
    for (name, issuer) in [
        ("ca", None),
        ("other", None),
        ("server", Some("ca")),
        ("client", Some("ca")),
    ] {
        certificate(&agent, name, issuer);
    }
    let url = serve_tls(&agent);
    let cat = |flags: &str| agent.run(&format!("--endpoint={url} {flags} cat a"));
    cat("--ca-file=other.pem").says(1, &["invalid peer certificate", "--ca-file"]);
    cat("--ca-file=ca.key").says(1, &["no PEM certificate"]);
    cat("--ca-file=ca.pem --cert-file=client.pem").says(1, &["together"]);
    cat("--ca-file=ca.pem --cert-file=client.pem --key-file=ca.key")
        .says(1, &["cannot use the certificate"]);
    assert!(agent.routes().is_empty());
    cat("--etcd-cafile=ca.pem --cert-file=client.pem --key-file=client.key").is(0, SERVICE, "");
}

#[test]
fn a_certificate_that_only_curl_takes_is_explained() {
    let agent = Agent::new([]);
    certificate(&agent, "ca", None);
    certificate(&agent, "client", Some("ca"));
    certificate_on("P-521", &agent, "large", None);
    agent.file(
        "old.pem",
        include_str!("../../../tls/samples/version-1.pem"),
    );
    // The authority's own certificate serves.
    for kind in ["pem", "key"] {
        agent.file(
            &format!("server.{kind}"),
            std::fs::read(agent.path(&format!("ca.{kind}"))).unwrap(),
        );
    }
    let url = serve_tls(&agent);
    for (flags, words) in [
        ("--ca-file=large.pem", "--ca-file large.pem has a P-521 key"),
        (
            "--cert-file=large.pem --key-file=large.key",
            "--cert-file large.pem has a P-521 key",
        ),
        (
            "--cert-file=old.pem --key-file=old.pem",
            "--cert-file old.pem is of X.509 version 1",
        ),
        (
            "--cert-file=client.pem --key-file=client.key",
            "the server's certificate is that of an authority",
        ),
    ] {
        let ran = agent.run(&format!("--endpoint={url} --ca-file=ca.pem {flags} cat a"));
        ran.says(1, &[words, "`openssl "]);
    }
}
