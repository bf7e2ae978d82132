//! The machine's own key. It is made when the store first has secrets, and never leaves the machine.

use super::cipher::Identity;
use super::creds;
use crate::schema::{encode, format_of};
use crate::shared::lock;
use fleet_model::secret::SECRETS_DIR;
use fleet_model::{FileBytes, MachineId};
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

const FORMAT: u32 = 1;
const CREDENTIAL: &str = "fleet-machine-key";

#[derive(Serialize, Deserialize)]
pub struct OwnKey {
    format: u32,
    pub recipient: String,
    /// The private key, as `systemd-creds` has encrypted it.
    credential: FileBytes,
    #[serde(skip)]
    path: PathBuf,
}

impl OwnKey {
    /// A copy of this disk has another machine id, and so makes a key of its own.
    pub fn of(id: &MachineId) -> Result<Self, String> {
        static MAKING: Mutex<()> = Mutex::new(());
        let _turn = lock(&MAKING);
        let path = Path::new(SECRETS_DIR).join(format!("key-{id}.json"));
        match std::fs::read(&path) {
            Ok(bytes) => Self::decode(&bytes, path),
            Err(error) if error.kind() == ErrorKind::NotFound => Self::make(path),
            Err(error) => Err(format!("cannot read {}: {error}", path.display())),
        }
    }

    pub(super) fn decode(bytes: &[u8], path: PathBuf) -> Result<Self, String> {
        if let Some(format) = format_of(bytes).filter(|it| *it > FORMAT) {
            let path = path.display();
            return Err(format!(
                "{path} has the newer format {format}; upgrade fleet-node"
            ));
        }
        match serde_json::from_slice(bytes) {
            Ok(key) => Ok(Self { path, ..key }),
            Err(error) => Err(unusable(&path, &error.to_string())),
        }
    }

    fn make(path: PathBuf) -> Result<Self, String> {
        let identity = Identity::generate();
        let key = Self {
            format: FORMAT,
            recipient: identity.recipient(),
            credential: FileBytes::new(&creds::encrypt(CREDENTIAL, &identity.to_bytes())?),
            path,
        };
        creds::save(&key.path, &encode(&key)).map(|()| key)
    }

    pub fn open(&self) -> Result<Identity, String> {
        let plain = creds::decrypt(CREDENTIAL, &self.credential.bytes().unwrap_or_default());
        let plain = plain.map_err(|why| unusable(&self.path, &why))?;
        (Identity::all_in(&plain).pop()).ok_or_else(|| unusable(&self.path, "it holds no key"))
    }
}

/// It is never replaced unasked, since it may be the last way to the cluster's key.
fn unusable(path: &Path, why: &str) -> String {
    format!(
        "the machine's key {} cannot be used ({why}); if it is lost for good, remove \
         {SECRETS_DIR} and restart fleet.service there",
        path.display()
    )
}
