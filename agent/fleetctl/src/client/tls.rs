//! TLS settings from PEM files. The server is always verified.

use crate::args::Globals;
use anyhow::{Context, Result, bail, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::CertifiedKey;
use std::sync::Arc;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

pub fn config(globals: &Globals) -> Result<TlsConfig> {
    let files = [&globals.ca_file, &globals.cert_file, &globals.key_file];
    from_files("--", files)
}

/// `flags` is what the names of the three options begin with.
pub fn from_files(flags: &str, [ca, cert, key]: [&Option<String>; 3]) -> Result<TlsConfig> {
    let given = |flag: &Option<String>| flag.clone().filter(|path| !path.is_empty());
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is our one provider"
    )]
    let provider = Arc::new(ring::default_provider());
    let roots = match given(ca) {
        Some(path) => certificates(&format!("{flags}ca-file"), &path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    ensure!(
        !roots.is_empty(),
        "this system trusts no certificate authority; give {flags}ca-file"
    );
    let identity = match (given(cert), given(key)) {
        (Some(cert), Some(key)) => Some(identity(flags, &cert, &key, &provider)?),
        (None, None) => None,
        _ => bail!("{flags}cert-file and {flags}key-file must be given together"),
    };
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .root_certs(RootCerts::new_with_certs(&for_ureq(&roots)))
        .client_cert(identity)
        .build())
}

fn identity(
    flags: &str,
    cert_path: &str,
    key_path: &str,
    provider: &CryptoProvider,
) -> Result<ClientCert> {
    let chain = certificates(&format!("{flags}cert-file"), cert_path)?;
    let pem = read(&format!("{flags}key-file"), key_path)?;
    let key = PrivateKeyDer::from_pem_slice(&pem)
        .with_context(|| format!("{flags}key-file {key_path} holds no unencrypted PEM key"))?;
    // ureq panics on a pair that rustls refuses.
    CertifiedKey::from_der(chain.clone(), key, provider).with_context(|| {
        format!("cannot use the certificate {cert_path} with the key {key_path}")
    })?;
    Ok(ClientCert::new_with_certs(
        &for_ureq(&chain),
        PrivateKey::from_pem(&pem)?,
    ))
}

fn certificates(flag: &str, path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(&read(flag, path)?)
        .collect::<Result<_, _>>()
        .with_context(|| format!("{flag} {path} is not valid PEM"))?;
    ensure!(!found.is_empty(), "{flag} {path} holds no PEM certificate");
    Ok(found)
}

fn read(flag: &str, path: &str) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {flag} {path}"))?;
    Ok(fleet_model::bom::strip_bytes(&bytes).to_vec())
}

fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates
        .iter()
        .map(|der| Certificate::from_der(der).to_owned())
        .collect()
}
