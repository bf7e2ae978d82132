//! Sees to it that an archive outlives the machine that it was sent to.

use super::{identity, layout, peer, records};
use crate::schema::{artifact_key, piece_key};
use crate::shared::Shared;
use crate::store::{self, Op, Txn};
use fleet_helper::artifact::peer::Question;
use fleet_model::artifact::{ArtifactRecord, Sha256};
use fleet_model::limits;
use fleet_planner::artifacts::{COPIES, Holdings};
use std::fs::File;
use std::io::{self, Read};

/// Machines that are asked to hold an archive, before it is given up.
const CANDIDATES: usize = 4;
/// Small enough that a write delays no lease.
const PIECE: usize = 256 * 1024;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("{0}")]
    Other(String),
}

/// For an archive that this machine, or else a present holder, has.
pub fn make_safe(shared: &Shared, sha256: Sha256) -> Result<(), Error> {
    let is_here = layout().archive(sha256).exists();
    if is_here {
        records::hold(shared, sha256)?;
    }
    let holdings = records::of(shared, [sha256])?;
    let gone = || Error::Other(format!("the store has lost {}", artifact_key(sha256)));
    let record = holdings.records.get(&sha256).ok_or_else(gone)?;
    if holdings.is_safe(record) {
        return Ok(());
    }
    holdings.check_size(record.size).map_err(Error::Other)?;
    let asked = match holdings.machine_without_tls() {
        None => ask_others(shared, &holdings, sha256, record),
        Some(_) => Err("send it again".into()),
    };
    // An operator's certificates may be good for servers only.
    let fits_store = shared.config().cluster.is_none() && record.size <= limits::ARCHIVE_IN_STORE;
    match asked {
        Err(_) if fits_store && is_here => store_pieces(shared, sha256),
        asked => asked.map_err(Error::Other),
    }
}

fn ask_others(
    shared: &Shared,
    holdings: &Holdings,
    sha256: Sha256,
    record: &ArtifactRecord,
) -> Result<(), String> {
    let own = identity(&shared.config()).ok_or("this machine has no TLS")?;
    let others = holdings.others(sha256).into_iter();
    let candidates = others.filter(|(id, _)| !record.holders.contains(id));
    let mut lacking = COPIES.saturating_sub(holdings.present_holders(record).count());
    let mut refusals = String::new();
    for peer in candidates.filter_map(|(_, it)| peer(it)).take(CANDIDATES) {
        match peer.ask(&own, Question::Hold(sha256)) {
            Ok(_) => lacking = lacking.saturating_sub(1),
            Err(error) => refusals += &format!("; {peer}: {error}"),
        }
        if lacking == 0 {
            return Ok(());
        }
    }
    Err(format!("no second machine can keep a copy{refusals}"))
}

/// The record counts the pieces only once all are stored.
fn store_pieces(shared: &Shared, sha256: Sha256) -> Result<(), Error> {
    let (store, path) = (&*shared.store, layout().archive(sha256));
    let unreadable = |error: io::Error| Error::Other(format!("{}: {error}", path.display()));
    let (file, mut pieces) = (File::open(&path).map_err(unreadable)?, 0);
    let size = PIECE.min(store.limits().bytes / 2) as u64;
    loop {
        let mut piece = Vec::new();
        (&file)
            .take(size)
            .read_to_end(&mut piece)
            .map_err(unreadable)?;
        if piece.is_empty() && pieces > 0 {
            let count = |old: Option<_>| Some(ArtifactRecord { pieces, ..old? });
            return Ok(records::update(store, sha256, &count)?);
        }
        let (guards, ops) = (Vec::new(), vec![Op::Put(piece_key(sha256, pieces), piece)]);
        store.commit(&Txn { guards, ops })?;
        pieces += 1;
    }
}
