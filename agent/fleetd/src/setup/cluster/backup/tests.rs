//! Samples of format 1, from a cluster that was thrown away. Every release must read them whole.

use super::*;
use crate::cluster::authority::{Subject, new_key};
use crate::cluster::files::Enrolled;
use crate::cluster::identity::public_key;
use crate::schema::tests::keeps;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use std::time::Duration;

const BACKUP: &str = include_str!("format-1.json");
const ENROLLED: &str = include_str!("enrolled-1.json");

#[test]
fn a_backup_of_format_1_opens_whole() {
    let backup = Backup::decode(BACKUP.as_bytes()).unwrap();
    assert!(backup.contents.records.contains_key("units/app.service"));
    let again = encode(&backup.contents, &backup.seal, backup.made_at).unwrap();
    assert_eq!(String::from_utf8(again).unwrap(), BACKUP);
}

#[test]
fn its_authority_still_issues_what_only_its_machines_root_vouches_for() {
    let backup = Backup::decode(BACKUP.as_bytes()).unwrap();
    let authority = backup.authority().unwrap();
    let enrolled: Enrolled = serde_json::from_str(ENROLLED).unwrap();
    let [read, saved] = [
        serde_json::to_value(&enrolled),
        serde_json::from_str(ENROLLED),
    ];
    assert!(keeps(&read.unwrap(), &saved.unwrap()));
    let subject = Subject {
        id: &enrolled.machine,
        hostname: "a",
        addresses: &[enrolled.address],
        public_key: &public_key(&new_key().unwrap()),
    };
    let issued = authority
        .issue_machine(&subject, &enrolled.certificate)
        .unwrap();
    let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let is_vouched_for_by = |root| {
        let (issued, mut roots) = (der(&issued), rustls::RootCertStore::empty());
        roots.add(der(root)).unwrap();
        verify_server_cert_signed_by_trust_anchor(
            &ParsedCertificate::try_from(&issued).unwrap(),
            &roots,
            &[],
            UnixTime::since_unix_epoch(Duration::from_secs(backup.made_at)),
            crate::http::tls::provider()
                .signature_verification_algorithms
                .all,
        )
        .is_ok()
    };
    assert!(is_vouched_for_by(authority.machines_root()));
    assert!(!is_vouched_for_by(authority.clients_root()));
}

#[test]
fn a_file_that_is_damaged_newer_or_of_another_kind_is_named_so() {
    let seal = Backup::decode(BACKUP.as_bytes()).unwrap().seal;
    for (from, to, words) in [
        (
            "units/app.service",
            "units/apq.service",
            "checksum is wrong",
        ),
        ("\"format\": 1", "\"format\": 2", "newer format 2"),
        (KIND, fleet_model::backup::KIND, "fleetctl import"),
        ("\n}", "", "damaged"),
        (&seal, &"0".repeat(seal.len()), "sealed with another key"),
    ] {
        let opened =
            Backup::decode(BACKUP.replace(from, to).as_bytes()).and_then(|it| it.authority());
        let error = opened.err().unwrap().to_string();
        assert!(error.contains(words), "{error}");
    }
}
