//! TLS settings from PEM files, or from credentials. The server is always verified.

use super::credentials::CredentialsFile;
use crate::args::Globals;
use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::sign::CertifiedKey;
use std::sync::Arc;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

struct Pem {
    /// For errors, such as `--ca-file ca.pem`.
    source: String,
    text: Vec<u8>,
}

pub fn config(globals: &Globals) -> Result<TlsConfig> {
    let files = [&globals.ca_file, &globals.cert_file, &globals.key_file];
    from_files("--", files)
}

/// `flags` is what the names of the three options begin with.
pub fn from_files(flags: &str, [ca, cert, key]: [&Option<String>; 3]) -> Result<TlsConfig> {
    let given = |flag: &Option<String>| flag.clone().filter(|path| !path.is_empty());
    let read = |flag: &str, path: String| Pem::read(&format!("{flags}{flag}"), &path);
    let roots = match given(ca) {
        Some(path) => read("ca-file", path)?.authorities()?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    ensure!(
        !roots.is_empty(),
        "this system trusts no certificate authority; give {flags}ca-file"
    );
    let identity = match (given(cert), given(key)) {
        (Some(cert), Some(key)) => Some(identity(
            &read("cert-file", cert)?,
            &read("key-file", key)?,
        )?),
        (None, None) => None,
        _ => bail!("{flags}cert-file and {flags}key-file must be given together"),
    };
    Ok(build(&roots, identity))
}

pub(super) fn from_credentials(file: &CredentialsFile) -> Result<TlsConfig> {
    let field = |name: &str, text: &str| Pem {
        source: format!("the field {name:?} of the credentials"),
        text: text.into(),
    };
    let roots = field("authority", &file.authority).authorities()?;
    let identity = identity(
        &field("certificate", &file.certificate),
        &field("key", &file.key),
    )?;
    Ok(build(&roots, Some(identity)))
}

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is our one provider"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn build(roots: &[CertificateDer<'_>], identity: Option<ClientCert>) -> TlsConfig {
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider())
        .root_certs(RootCerts::new_with_certs(&for_ureq(roots)))
        .client_cert(identity)
        .build()
}

fn identity(cert: &Pem, key: &Pem) -> Result<ClientCert> {
    let chain = cert.certificates()?;
    fleet_tls::check_own(&chain).map_err(|flaw| anyhow!("{} {flaw}", cert.source))?;
    // The parser's error may quote a line of the key.
    let der = PrivateKeyDer::from_pem_slice(&key.text).ok();
    let der = der.with_context(|| format!("{} holds no unencrypted PEM key", key.source))?;
    // ureq panics on a pair that rustls refuses.
    CertifiedKey::from_der(chain.clone(), der, &provider()).with_context(|| {
        format!(
            "cannot use the certificate in {} with the key in {}",
            cert.source, key.source
        )
    })?;
    Ok(ClientCert::new_with_certs(
        &for_ureq(&chain),
        PrivateKey::from_pem(&key.text)?,
    ))
}

impl Pem {
    fn read(flag: &str, path: &str) -> Result<Self> {
        let source = format!("{flag} {path}");
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {source}"))?;
        let text = fleet_model::bom::strip_bytes(&bytes).to_vec();
        Ok(Self { source, text })
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let found: Vec<_> = CertificateDer::pem_slice_iter(&self.text)
            .collect::<Result<_, _>>()
            .with_context(|| format!("{} is not valid PEM", self.source))?;
        ensure!(
            !found.is_empty(),
            "{} holds no PEM certificate",
            self.source
        );
        Ok(found)
    }

    fn authorities(&self) -> Result<Vec<CertificateDer<'static>>> {
        let found = self.certificates()?;
        fleet_tls::check_authorities(&found).map_err(|flaw| anyhow!("{} {flaw}", self.source))?;
        Ok(found)
    }
}

fn for_ureq(certificates: &[CertificateDer<'_>]) -> Vec<Certificate<'static>> {
    certificates
        .iter()
        .map(|der| Certificate::from_der(der).to_owned())
        .collect()
}
