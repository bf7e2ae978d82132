//! Three kinds of certificate work with etcdctl and curl, and not with rustls. This tells them
//! apart, in a file or from a failed handshake, and says how to make a good one.

use rustls::pki_types::{CertificateDer, UnixTime, alg_id};
use rustls::{AlertDescription, CertificateError, Error, OtherError};
use std::fmt;

/// In words, each goes after the name of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Version1,
    /// An authority's certificate is used as a server's or a client's own.
    Authority,
    P521,
}

/// The other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Server,
    Client,
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Version1 => {
                "is of X.509 version 1, as `openssl x509 -req` makes it when it is given no \
                 extension, and fleet needs version 3; sign it again, with `-extfile` naming a \
                 file that has `subjectAltName=IP:ADDRESS` for a server, or \
                 `extendedKeyUsage=clientAuth` for a client"
            }
            Self::Authority => {
                "is that of an authority (CA:TRUE), as a plain `openssl req -x509` makes it, and \
                 fleet takes none as a server's or a client's own; keep it as the authority, and \
                 sign another by adding `-CA ca.pem -CAkey ca.key -addext \
                 basicConstraints=critical,CA:FALSE` to that command"
            }
            Self::P521 => {
                "has a P-521 key, and fleet takes only P-256, P-384, Ed25519 and RSA; make it \
                 anew, with `openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256`"
            }
        })
    }
}

/// Whether rustls can present the first of `chain` as its own.
pub fn check_own(chain: &[CertificateDer<'_>]) -> Result<(), Flaw> {
    let Some(own) = chain.first() else {
        return Ok(());
    };
    match webpki::EndEntityCert::try_from(own) {
        _ if has_p521_key(own) => Err(Flaw::P521),
        Err(error) => flaw_in(&error).map_or(Ok(()), Err),
        Ok(_) => Ok(()),
    }
}

/// Whether rustls would take the first of `chain` from a peer, whoever has signed it.
pub fn check_as_peer(chain: &[CertificateDer<'_>]) -> Result<(), Flaw> {
    check_own(chain)?;
    let Some(Ok(own)) = chain.first().map(webpki::EndEntityCert::try_from) else {
        return Ok(());
    };
    // With no authority this always fails, but it looks at the certificate itself first.
    let (now, usage) = (UnixTime::now(), webpki::KeyUsage::server_auth());
    let verified = own.verify_for_usage(&[], &[], &[], now, usage, None, None);
    verified
        .err()
        .as_ref()
        .and_then(flaw_in)
        .map_or(Ok(()), Err)
}

/// Whether any of these can vouch for a peer. A bundle may have some that cannot.
pub fn check_authorities(all: &[CertificateDer<'_>]) -> Result<(), Flaw> {
    match !all.is_empty() && all.iter().all(has_p521_key) {
        true => Err(Flaw::P521),
        false => Ok(()),
    }
}

/// Words for a handshake's error, if one of the flaws is behind it or may be.
pub fn explain(error: &Error, peer: Peer) -> Option<String> {
    let whose = match peer {
        Peer::Server => "the server's certificate",
        Peer::Client => "the client's certificate",
    };
    let p521 = Flaw::P521;
    Some(match error {
        Error::InvalidCertificate(CertificateError::Other(OtherError(inner))) => {
            format!("{whose} {}", flaw_in(inner.downcast_ref()?)?)
        }
        Error::InvalidCertificate(
            CertificateError::UnsupportedSignatureAlgorithmContext { .. }
            | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => format!(
            "{whose} is signed in a way that fleet cannot verify, such as with SHA-1, or ECDSA \
             with SHA-512; sign it with `-sha256`. Or its authority {p521}"
        ),
        // A peer with such a key has no way to sign that was offered, so it never shows it.
        Error::AlertReceived(AlertDescription::HandshakeFailure) if peer == Peer::Server => {
            format!("{error}; most likely {whose} {p521}")
        }
        Error::NoCertificatesPresented if peer == Peer::Client => {
            format!("{error}; if it was given one, most likely that {p521}")
        }
        // All that an agent tells its client of that flaw.
        Error::AlertReceived(AlertDescription::CertificateUnknown) if peer == Peer::Server => {
            let flaw = Flaw::Authority;
            format!(
                "{error}; the server's log says why. Most likely the client's certificate {flaw}"
            )
        }
        _ => return None,
    })
}

fn flaw_in(error: &webpki::Error) -> Option<Flaw> {
    match error {
        webpki::Error::UnsupportedCertVersion => Some(Flaw::Version1),
        webpki::Error::CaUsedAsEndEntity => Some(Flaw::Authority),
        _ => None,
    }
}

fn has_p521_key(certificate: &CertificateDer<'_>) -> bool {
    // As an anchor, webpki reads version 1 too.
    webpki::anchor_from_trusted_cert(certificate).is_ok_and(|anchor| {
        let (key, curve) = (anchor.subject_public_key_info, alg_id::ECDSA_P521);
        key.windows(curve.len()).any(|it| it == &*curve)
    })
}
