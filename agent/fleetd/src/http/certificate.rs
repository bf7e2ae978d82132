//! What a client certificate, already verified, says about its holder.

use rustls::pki_types::CertificateDer;
use std::fmt::{self, Display, Write};
use x509_cert::der::oid::db::rfc4519;
use x509_cert::der::{self, Reader, SliceReader};
use x509_cert::name::RelativeDistinguishedName;

pub struct Subject {
    pub read_only: bool,
    names: Vec<(&'static str, String)>,
    fingerprint: ring::digest::Digest,
}

impl Subject {
    pub fn of(certificate: &CertificateDer<'_>) -> Self {
        let parsed = webpki::EndEntityCert::try_from(certificate).ok();
        let names = parsed.and_then(|parsed| names(parsed.subject()).ok());
        let marks = |(kind, value): &(_, String)| {
            *kind == "OU" && value.trim().eq_ignore_ascii_case("readonly")
        };
        Self {
            // A subject that cannot be read might carry the mark.
            read_only: names.as_ref().is_none_or(|names| names.iter().any(marks)),
            names: names.unwrap_or_default(),
            fingerprint: ring::digest::digest(&ring::digest::SHA256, certificate),
        }
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kind, value) in &self.names {
            write!(f, "{kind}={value:?}")?;
            f.write_char(' ')?;
        }
        f.write_str("sha256:")?;
        let mut bytes = self.fingerprint.as_ref().iter();
        bytes.try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// The CN, O and OU of a subject. Only the subject is parsed, since x509-cert refuses some
/// certificates that rustls has accepted, such as those with a long serial number.
fn names(subject: &[u8]) -> der::Result<Vec<(&'static str, String)>> {
    let (mut reader, mut names) = (SliceReader::new(subject)?, Vec::new());
    while !reader.is_finished() {
        for attribute in reader.decode::<RelativeDistinguishedName>()?.iter() {
            let kind = match attribute.oid {
                rfc4519::CN => "CN",
                rfc4519::O => "O",
                rfc4519::OU => "OU",
                _ => continue,
            };
            // The wide string types pad ASCII with zeros.
            let value = String::from_utf8_lossy(attribute.value.value()).replace('\0', "");
            names.push((kind, value));
        }
    }
    Ok(names)
}
