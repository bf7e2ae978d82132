//! The little of age that is used: X25519 keys, and one recipient for each message.

#![expect(
    deprecated,
    reason = "age prefers its post-quantum keys, which the distributions' age-keygen cannot make yet"
)]

use age::secrecy::ExposeSecret;
use age::x25519;
use fleet_model::FileBytes;

/// A private key. It has no `Debug`.
#[derive(Clone)]
pub struct Identity(x25519::Identity);

impl Identity {
    pub fn generate() -> Self {
        Self(x25519::Identity::generate())
    }

    /// The keys in a file of `age-keygen`.
    pub fn all_in(file: &[u8]) -> Vec<Self> {
        let text = String::from_utf8_lossy(fleet_model::bom::strip_bytes(file));
        let keys = text.lines().filter_map(|line| line.trim().parse().ok());
        keys.map(Self).collect()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.0.to_string().expose_secret().into()
    }

    pub fn recipient(&self) -> String {
        self.0.to_public().to_string()
    }

    /// `None` if it is damaged, or for another key.
    pub fn decrypt(&self, encrypted: &FileBytes) -> Option<Vec<u8>> {
        age::decrypt(&self.0, &encrypted.bytes()?).ok()
    }
}

/// The recipient as age writes it, if it is one that can be encrypted to.
pub fn recipient(text: &str) -> Option<String> {
    let recipient: x25519::Recipient = text.parse().ok()?;
    // age panics at a key of low order, with which every exchange gives zeroes.
    let (_, point) = bech32::decode(text).ok()?;
    let shared = x25519_dalek::x25519([1; 32], point.try_into().ok()?);
    (shared != [0; 32]).then(|| recipient.to_string())
}

/// `None` if that is no recipient.
pub fn encrypt(to: &str, plain: &[u8]) -> Option<FileBytes> {
    let recipient: x25519::Recipient = recipient(to)?.parse().ok()?;
    Some(FileBytes::new(&age::encrypt(&recipient, plain).ok()?))
}
