//! What a client certificate, already verified, says about its holder.

use super::access::{Access, Grant};
use super::reply::Failure;
use fleet_model::access::{Role, Scope};
use rustls::pki_types::CertificateDer;
use std::fmt::{self, Display, Write};
use x509_cert::der::oid::db::rfc4519;
use x509_cert::der::{self, Reader, SliceReader};
use x509_cert::name::RelativeDistinguishedName;

/// An `OU` that starts with this gives its certificate a role.
const ROLE_MARK: &str = "fleet-role:";
/// As X.509 limits it. Records quote it.
const NAME_CHARS: usize = 64;

pub struct Subject {
    read_only: bool,
    names: Vec<(&'static str, String)>,
    fingerprint: String,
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
            fingerprint: crate::cluster::authority::digest(certificate),
        }
    }

    fn values(&self, wanted: &str) -> impl Iterator<Item = &str> {
        let names = self.names.iter().filter(move |(kind, _)| *kind == wanted);
        names.map(|(_, value)| value.as_str())
    }

    /// Its CN, or else the start of its fingerprint.
    pub fn name(&self) -> String {
        match self.values("CN").last() {
            Some(name) => name.chars().take(NAME_CHARS).collect(),
            None => self.fingerprint().chars().take(16).collect(),
        }
    }

    /// Its SHA-256, in hexadecimal.
    pub fn fingerprint(&self) -> String {
        self.fingerprint.clone()
    }

    /// What a certificate of the operator's own authority may do. Of several marks, the lowest
    /// counts, and a mistyped one must not leave an admin.
    pub fn access(&self) -> Access {
        let marks = self.values("OU").map(|it| it.trim().to_ascii_lowercase());
        let roles = marks.filter_map(|it| Some(it.strip_prefix(ROLE_MARK)?.trim().parse()));
        let holder = format!("the certificate {:?}", self.name());
        match roles.collect::<Result<Vec<Role>, _>>() {
            _ if self.read_only => Access::ReadOnly("a certificate with OU=readonly"),
            Ok(roles) => roles.into_iter().min().map_or(Access::Full, |role| {
                let scope = Scope::default();
                Access::Limited(Box::new(Grant {
                    holder,
                    role,
                    scope,
                }))
            }),
            Err(why) => Access::Refused(Failure::forbidden(format!(
                "{holder} has in its OU={ROLE_MARK} an {why}"
            ))),
        }
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kind, value) in &self.names {
            write!(f, "{kind}={value:?}")?;
            f.write_char(' ')?;
        }
        write!(f, "sha256:{}", self.fingerprint())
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

#[cfg(test)]
mod tests {
    use super::names;

    fn element(tag: u8, content: &[u8]) -> Vec<u8> {
        [&[tag, content.len() as u8], content].concat()
    }

    /// `kind` is the last number of the identifier: 3 for CN, and 11 for OU.
    fn attribute(kind: u8, string_tag: u8, value: &[u8]) -> Vec<u8> {
        let (identifier, value) = (element(6, &[0x55, 4, kind]), element(string_tag, value));
        element(0x30, &[identifier, value].concat())
    }

    #[test]
    fn the_mark_is_found_in_each_type_of_string() {
        let wide: Vec<u8> = b"readonly".iter().flat_map(|&letter| [0, letter]).collect();
        let (utf8, printable, teletex, bmp) = (0x0c, 0x13, 0x14, 0x1e);
        for (tag, value) in [
            (utf8, &b"readonly"[..]),
            (printable, b"readonly"),
            (teletex, b"readonly"),
            (bmp, &wide),
        ] {
            // Two attributes in one set, and not in the order that DER asks for.
            let set = [attribute(11, tag, value), attribute(3, utf8, b"me")].concat();
            let names = names(&element(0x31, &set)).unwrap();
            assert!(names.contains(&("OU", "readonly".into())), "{names:?}");
            assert!(names.contains(&("CN", "me".into())), "{names:?}");
        }
    }

    #[test]
    fn a_subject_that_is_cut_short_is_not_half_read() {
        let subject = element(0x31, &attribute(3, 0x0c, b"me")).repeat(2);
        assert!(names(&subject[..subject.len() - 1]).is_err());
    }
}
