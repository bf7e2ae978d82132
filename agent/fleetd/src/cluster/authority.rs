//! The cluster's authority, which issues its certificates.
//!
//! It has two roots. etcd trusts only the one for machines, so no credential of `fleetctl` opens
//! it. The keys of both are in the store, so that they outlive any machine. They are sealed with a
//! key that only machines have, so that reading etcd does not give them away.

use super::{files, now, records};
use crate::schema::AUTHORITY;
use crate::store::Store;
use anyhow::{Context, Result, anyhow};
use fleet_model::cluster::{FORMAT, Issued};
use fleet_model::{MachineId, UnknownFields};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationListParams, DistinguishedName,
    DnType, IsCa, Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
    PublicKeyData, RevokedCertParams, SanType, SerialNumber, SignatureAlgorithm,
};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use std::net::{IpAddr, Ipv4Addr};
use time::OffsetDateTime;

/// Every certificate is valid from this long before the authority was made. So none is refused for
/// being new, whatever the clock of its issuer said.
const BACKDATING: u64 = 24 * 3600;
/// The roots are never replaced, so they must outlast the cluster.
const ROOT_LIFETIME: u64 = 100 * 365 * 24 * 3600;

/// The name in the certificate with which `fleetd restore` leads machines to a new store. No
/// machine's has it, or one that was removed could do the same.
pub const ANNOUNCER: &str = "restore.fleet.invalid";
const ANNOUNCER_LIFETIME: u64 = 3600;

/// The record in the store.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sealed {
    format: u32,
    /// Tells its roots from those of other clusters, for people.
    name: String,
    valid_from: u64,
    machines_root: String,
    clients_root: String,
    /// Of a machine's certificate, in seconds.
    lifetime: u64,
    nonce: String,
    keys: String,
    #[serde(flatten)]
    unknown: UnknownFields,
}

pub struct Authority {
    sealed: Sealed,
    machines: Issuer<'static, KeyPair>,
    clients: Issuer<'static, KeyPair>,
}

/// Whom a machine's certificate is for.
pub struct Subject<'a> {
    pub id: &'a MachineId,
    pub hostname: &'a str,
    pub addresses: &'a [IpAddr],
    /// A P-256 point, in hex.
    pub public_key: &'a str,
}

impl Authority {
    /// A new authority, and the key that it is sealed with.
    pub fn create(lifetime: u64) -> Result<(Self, String)> {
        let (name, seal, nonce) = (random(4)?, random(32)?, random(NONCE_LEN)?);
        let (machines, clients) = (new_key()?, new_key()?);
        let valid_from = now().saturating_sub(BACKDATING);
        let root = |kind, key| -> Result<String> {
            let mut params = root(kind, &name);
            params.not_before = time(valid_from)?;
            params.not_after = time(now() + ROOT_LIFETIME)?;
            Ok(params.self_signed(key)?.pem())
        };
        let mut keys = serde_json::to_vec(&[machines.serialize_pem(), clients.serialize_pem()])?;
        let (cipher, once) = cipher(&seal, &nonce).context("cannot make a sealing key")?;
        (cipher.seal_in_place_append_tag(once, Aad::empty(), &mut keys))
            .map_err(|_| anyhow!("cannot seal the authority's keys"))?;
        let sealed = Sealed {
            format: FORMAT,
            machines_root: root("machines", &machines)?,
            clients_root: root("clients", &clients)?,
            name,
            valid_from,
            lifetime,
            nonce,
            keys: hex::encode(keys),
            unknown: UnknownFields::default(),
        };
        Ok((Self::open(sealed, &seal)?, seal))
    }

    /// The authority in the store, opened with this machine's key.
    pub fn read(store: &dyn Store) -> Result<Self> {
        let (sealed, _) = records::get(store, AUTHORITY)?;
        let missing = "the store has lost the cluster's authority; see `fleetd restore --help`";
        Self::open(sealed.context(missing)?, &files::text(files::SEAL)?)
    }

    pub fn open(sealed: Sealed, seal: &str) -> Result<Self> {
        let unseal = || {
            let (cipher, once) = cipher(seal, &sealed.nonce)?;
            let mut keys = hex::decode(&sealed.keys).ok()?;
            let keys = cipher.open_in_place(once, Aad::empty(), &mut keys).ok()?;
            serde_json::from_slice::<[String; 2]>(keys).ok()
        };
        let [machines, clients] =
            unseal().context("the cluster's authority is damaged, or sealed with another key")?;
        let issuer = |kind, key: &str| -> Result<_> {
            Ok(Issuer::new(
                root(kind, &sealed.name),
                KeyPair::from_pem(key)?,
            ))
        };
        Ok(Self {
            machines: issuer("machines", &machines)?,
            clients: issuer("clients", &clients)?,
            sealed,
        })
    }

    pub fn sealed(&self) -> &Sealed {
        &self.sealed
    }

    /// In PEM form. It vouches for every server of the cluster.
    pub fn machines_root(&self) -> &str {
        &self.sealed.machines_root
    }

    /// In PEM form. Only the API trusts it.
    pub fn clients_root(&self) -> &str {
        &self.sealed.clients_root
    }

    /// What a token carries, to tell this cluster from any other.
    pub fn pin(&self) -> Result<String> {
        pin_of(self.machines_root())
    }

    /// The terms of a machine's certificate that is issued now.
    pub fn terms(&self, serial: String) -> Issued {
        let issued_at = now();
        Issued {
            serial,
            issued_at,
            expires_at: issued_at + self.sealed.lifetime,
            unknown: UnknownFields::default(),
        }
    }

    /// In PEM form. etcd's members use it towards each other, so it is for both ends of a connection.
    pub fn issue_machine(&self, subject: &Subject, terms: &Issued) -> Result<String> {
        let mut params = leaf(subject.id.as_str(), self.sealed.valid_from, terms)?;
        params.extended_key_usages = vec![ServerAuth, ClientAuth];
        let addresses = subject.addresses.iter().copied();
        let addresses = addresses.chain([Ipv4Addr::LOCALHOST.into()]);
        params.subject_alt_names = addresses.map(SanType::IpAddress).collect();
        let is_name = rustls::pki_types::DnsName::try_from(subject.hostname).is_ok();
        if is_name && !subject.hostname.to_ascii_lowercase().contains(".invalid") {
            (params.subject_alt_names).push(SanType::DnsName(subject.hostname.try_into()?));
        }
        let key = PublicKey::from_hex(subject.public_key)?;
        Ok(params.signed_by(&key, &self.machines)?.pem())
    }

    /// In PEM form, with the name [`ANNOUNCER`].
    pub fn issue_announcer(&self, public_key: &str) -> Result<String> {
        let terms = Issued {
            expires_at: now() + ANNOUNCER_LIFETIME,
            ..self.terms(new_serial()?)
        };
        let mut params = leaf(ANNOUNCER, self.sealed.valid_from, &terms)?;
        params.extended_key_usages = vec![ClientAuth];
        params.subject_alt_names = vec![SanType::DnsName(ANNOUNCER.try_into()?)];
        let key = PublicKey::from_hex(public_key)?;
        Ok(params.signed_by(&key, &self.machines)?.pem())
    }

    /// In PEM form, with `name` as its CN. `public_key` is a P-256 point, in hex.
    pub fn issue_client(&self, name: &str, public_key: &str, terms: &Issued) -> Result<String> {
        let mut params = leaf(name, self.sealed.valid_from, terms)?;
        params.extended_key_usages = vec![ClientAuth];
        let key = PublicKey::from_hex(public_key)?;
        Ok(params.signed_by(&key, &self.clients)?.pem())
    }

    /// The list of machines' certificates that etcd must refuse, in DER form.
    pub fn revocation_list(&self, serials: &[String]) -> Result<Vec<u8>> {
        let this_update = time(now())?;
        let revoked = |serial: &String| -> Result<_> {
            Ok(RevokedCertParams {
                serial_number: hex::decode(serial)?.into(),
                revocation_time: this_update,
                reason_code: None,
                invalidity_date: None,
            })
        };
        let list = CertificateRevocationListParams {
            this_update,
            next_update: time(now() + ROOT_LIFETIME)?,
            crl_number: now().into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoked).collect::<Result<_>>()?,
            key_identifier_method: KeyIdMethod::Sha256,
        };
        Ok(list.signed_by(&self.machines)?.der().to_vec())
    }
}

pub fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

pub fn pin_of(root: &str) -> Result<String> {
    Ok(digest(&CertificateDer::from_pem_slice(root.as_bytes())?))
}

/// This many random bytes, in hex.
pub fn random(bytes: usize) -> Result<String> {
    let mut drawn = vec![0; bytes];
    (SystemRandom::new().fill(&mut drawn))
        .map_err(|_| anyhow!("the kernel gives no random bytes"))?;
    Ok(hex::encode(drawn))
}

/// Its first byte keeps it positive, and of one length.
pub fn new_serial() -> Result<String> {
    Ok(format!("01{}", random(15)?))
}

/// The SHA-256, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

fn cipher(seal: &str, nonce: &str) -> Option<(LessSafeKey, Nonce)> {
    let key = UnboundKey::new(&CHACHA20_POLY1305, &hex::decode(seal.trim()).ok()?).ok()?;
    let nonce = Nonce::try_assume_unique_for_key(&hex::decode(nonce).ok()?).ok()?;
    Some((LessSafeKey::new(key), nonce))
}

/// Certificates name their issuer by this, so it must never change.
fn root(kind: &str, name: &str) -> CertificateParams {
    let mut params = named(&format!("fleet {kind} {name}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn leaf(name: &str, valid_from: u64, terms: &Issued) -> Result<CertificateParams> {
    let mut params = named(name);
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.use_authority_key_identifier_extension = true;
    params.serial_number = Some(SerialNumber::from(hex::decode(&terms.serial)?));
    params.not_before = time(valid_from)?;
    params.not_after = time(terms.expires_at)?;
    Ok(params)
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn time(seconds: u64) -> Result<OffsetDateTime> {
    OffsetDateTime::from_unix_timestamp(seconds.try_into()?).context("that is past the year 9999")
}

struct PublicKey([u8; 65]);

impl PublicKey {
    fn from_hex(text: &str) -> Result<Self> {
        let point = hex::FromHex::from_hex(text);
        point
            .map(Self)
            .context("the public key is not a P-256 point")
    }
}

impl PublicKeyData for PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}
