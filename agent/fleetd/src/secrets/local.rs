//! The credentials on this machine's disk, which its units load.

use super::keys::{others_with, own_ranges};
use super::own_key::OwnKey;
use super::ring::{self, Ring};
use super::{creds, keeper, read};
use crate::assets::Miss;
use crate::shared::Shared;
use crate::store::Range;
use fleet_model::assets::Asset;
use fleet_model::secret::records::Value;
use fleet_model::secret::{Generation, SECRETS_DIR, SecretName, SecretUse};
use fleet_protocol::secrets::{get, value_key};
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// For another machine to pass the cluster key on.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(500);

pub fn is_here(secret: &SecretUse, generation: Option<Generation>) -> bool {
    generation.is_some_and(|it| Path::new(SECRETS_DIR).join(secret.file(it)).is_file())
}

pub fn fetch(
    shared: &Arc<Shared>,
    secret: &SecretUse,
    generation: Option<Generation>,
) -> Result<(), Miss> {
    let name = &secret.name;
    let set_again = |why| Miss::Failed(format!("{why}; run `fleetctl secret set {name}`"));
    let generation = generation.ok_or_else(|| set_again("it is not set"))?;
    let (key, mut ranges) = (value_key(name, generation), own_ranges(&shared.id));
    ranges.push(Range::Key(key.clone()));
    let view = read(&*shared.store, ranges)?;
    let unreadable = |error: crate::store::Error| Miss::Failed(error.to_string());
    let value = get::<Value>(&view, &key).map_err(unreadable)?;
    let value = value.ok_or_else(|| set_again("the store no longer has this value"))?;
    let (ring, own) = (Ring::of(&view).map_err(unreadable)?, OwnKey::of(&shared.id));
    let own = own.map_err(Miss::Failed)?;
    let holder = ring.holder(&shared.id, &own.recipient);
    if !holder.is_some_and(|it| it.keys.contains_key(&value.key)) {
        return await_key(shared, name, &value.key, &own.recipient);
    }
    let keys = ring.open(&own.open().map_err(Miss::Failed)?);
    let plain = ring::decrypt(&keys, &value).ok_or_else(|| set_again("it is damaged"))?;
    let contents = secret.contents(&plain).ok_or_else(|| {
        Miss::Failed("it is not text, and so fits no variable; use Secret=, or encode it".into())
    })?;
    let path = Path::new(SECRETS_DIR).join(secret.file(generation));
    creds::encrypt(&secret.credential(), &contents)
        .and_then(|credential| creds::save(&path, &credential))
        .map_err(Miss::Failed)
}

/// Never `Ok`: once the machine has the key, the fetch begins again.
fn await_key(shared: &Arc<Shared>, name: &SecretName, key: &str, own: &str) -> Result<(), Miss> {
    let cure = format!("run `fleetctl secret recover`, or `fleetctl secret set {name}`");
    let Some(giver) = others_with(shared, key)?.pop() else {
        return Err(Miss::Failed(format!(
            "no machine that is present has its key; bring one back, or {cure}"
        )));
    };
    keeper::wake(shared);
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        std::thread::sleep(PAUSE);
        let ring = Ring::of(&read(&*shared.store, own_ranges(&shared.id))?)?;
        if ring
            .holder(&shared.id, own)
            .is_some_and(|it| it.keys.contains_key(key) || ring.has_current(it))
        {
            return Err(Miss::Passing("it has only just got the key".into()));
        }
    }
    Err(Miss::Failed(format!(
        "machine {} does not pass its key on; see `journalctl -u fleet` there, or {cure}",
        giver.short()
    )))
}

/// Removes the credentials that are not `needed`.
pub fn collect(needed: &BTreeSet<Asset>) {
    let needed = BTreeSet::from_iter(needed.iter().filter_map(|asset| match asset {
        Asset::Secret { secret, generation } => generation.map(|it| secret.file(it)),
        _ => None,
    }));
    for file in fs::read_dir(SECRETS_DIR).into_iter().flatten().flatten() {
        let name = file.file_name().to_string_lossy().into_owned();
        if name.contains('@') && !needed.contains(&name) {
            let _ = fs::remove_file(file.path());
        }
    }
}
