//! What to tell a machine that its cluster's own etcd turns away. It has no settings to check.

use super::EtcdSettings;
use super::fault::Fault;
use fleet_planner::cluster::date;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::Certificate;
use x509_cert::der::Decode;

const JOIN_AGAIN: &str = "to join again, run `fleetctl token` on another machine of the cluster, and \
                          paste the line that it prints here";

/// The cause of a fault, without advice on `fleet.conf`.
pub fn cause(fault: &Fault) -> &str {
    match is_about_tls(fault) {
        true => fault.cause.split("; ").next().unwrap_or_default(),
        false => &fault.cause,
    }
}

/// The error for a machine that no member has served. `each` has the members' answers.
pub fn explain<'a>(
    settings: &EtcdSettings,
    mut faults: impl Iterator<Item = &'a Fault>,
    each: String,
) -> String {
    let now = crate::inbox::wall_clock().as_secs();
    match expiry(settings) {
        Some(expiry) if expiry < now => format!(
            "this machine's certificate expired at {}, and its clock says {}; if that is right, \
             {JOIN_AGAIN}",
            date(expiry),
            date(now)
        ),
        _ if faults.any(is_about_tls) => {
            format!("{each}; check the clocks, or if this machine was removed: {JOIN_AGAIN}")
        }
        _ => each,
    }
}

/// etcd just hangs up on a certificate that is revoked.
fn is_about_tls(fault: &Fault) -> bool {
    fault.cause.starts_with("TLS failed") || fault.cause.contains("check etcd_certfile")
}

fn expiry(settings: &EtcdSettings) -> Option<u64> {
    let der = CertificateDer::from_pem_file(settings.cert_file.as_ref()?).ok()?;
    let certificate = Certificate::from_der(&der).ok()?;
    let validity = certificate.tbs_certificate().validity();
    Some(validity.not_after.to_unix_duration().as_secs())
}
