//! What a client certificate, already verified, says about its holder.

use rustls::pki_types::CertificateDer;
use std::fmt::{self, Display, Write};

pub struct Subject {
    pub read_only: bool,
    names: Vec<(&'static str, String)>,
    fingerprint: ring::digest::Digest,
}

impl Subject {
    pub fn of(certificate: &CertificateDer<'_>) -> Self {
        let parsed = webpki::EndEntityCert::try_from(certificate).ok();
        let names = parsed.and_then(|parsed| names(parsed.subject()));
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

/// The CN, O and OU of an X.501 name, which is a row of sets of (identifier, string) pairs.
fn names(mut subject: &[u8]) -> Option<Vec<(&'static str, String)>> {
    let mut names = Vec::new();
    while !subject.is_empty() {
        let mut set = element(&mut subject)?;
        while !set.is_empty() {
            let mut pair = element(&mut set)?;
            let kind = match element(&mut pair)? {
                [0x55, 4, 3] => "CN",
                [0x55, 4, 10] => "O",
                [0x55, 4, 11] => "OU",
                _ => continue,
            };
            // The wide string types pad ASCII with zeros.
            let value = String::from_utf8_lossy(element(&mut pair)?).replace('\0', "");
            names.push((kind, value));
        }
    }
    Some(names)
}

/// Takes one DER element off `input`, and returns its content.
fn element<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = match *input {
        [_, short @ ..=0x7f, rest @ ..] => (u16::from(*short), rest),
        [_, 0x81, low, rest @ ..] => (u16::from(*low), rest),
        [_, 0x82, high, low, rest @ ..] => (u16::from_be_bytes([*high, *low]), rest),
        _ => return None,
    };
    let (content, rest) = rest.split_at_checked(length.into())?;
    *input = rest;
    Some(content)
}
