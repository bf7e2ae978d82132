//! The routes that take and give artifacts' archives, and the check before a unit may name one.

use super::context::{Api, Call};
use super::decode;
use crate::artifacts::{self, copies, fetch, layout, records, serve};
use crate::assets::Miss;
use crate::http::body::Upload;
use crate::http::reply::{self, Failure, Response, Result};
use crate::http::stream::{self, HEARTBEAT};
use crate::shared::Shared;
use bytes::{Buf, Bytes};
use fleet_model::artifact::{Artifact, Offer, OfferAnswer, Sha256};
use fleet_model::{Extras, Rules, RulesVersion, UnitName, UnitText, backup};
use fleet_planner::deploy::{Ask, Request};
use fleet_protocol::command::Planned;
use hyper::StatusCode;
use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

/// Uploads at once. Each holds a worker, and the rest of the API must keep some.
static LANES: Semaphore = Semaphore::const_new(4);
/// Artifacts in one offer.
const OFFERED: usize = 10_000;

/// `PUT /artifacts/SHA256`.
pub async fn put(api: Arc<Api>, call: Call, upload: Upload) -> Result<Response> {
    let sha256: Sha256 = call.name.parse().map_err(Failure::bad)?;
    let size = upload.size().ok_or_else(|| {
        Failure::new(
            StatusCode::LENGTH_REQUIRED,
            "send the archive with a Content-Length",
        )
    })?;
    let _lane = LANES.acquire().await;
    let (sender, chunks) = mpsc::channel(4);
    let mut body = Chunks(chunks, Bytes::new());
    let stored = api.work(move |api| receive(&api.shared, sha256, size, &mut body));
    let (stored, read) = tokio::join!(stored, upload.pass_on(sender));
    read.and(stored)?;
    call.caller
        .asked(format!("keep the artifact {sha256}"))
        .send();
    Ok(reply::empty(StatusCode::NO_CONTENT))
}

fn receive(shared: &Arc<Shared>, sha256: Sha256, size: u64, body: &mut Chunks) -> Result<()> {
    let too_large = |why| Failure::new(StatusCode::PAYLOAD_TOO_LARGE, about(sha256, why));
    records::of(shared, [])?
        .check_size(size)
        .map_err(too_large)?;
    // First, or the archive could be collected as it arrives.
    records::claim(&*shared.store, sha256, false)?;
    // A name of its own, so that a slow client holds up no fetch of the same archive.
    let name = format!("upload-{:?}", std::thread::current().id());
    let kept = layout().work(&name).and_then(|work| {
        layout().check_room(size)?;
        layout().keep(&work.receive(body, sha256)?.0, sha256)
    });
    artifacts::wake(shared);
    kept.map_err(|error| {
        let status = match error.kind() {
            ErrorKind::InvalidData => StatusCode::BAD_REQUEST,
            ErrorKind::StorageFull => StatusCode::INSUFFICIENT_STORAGE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Failure::new(status, about(sha256, error))
    })?;
    Ok(records::hold(shared, sha256)?)
}

struct Chunks(mpsc::Receiver<Bytes>, Bytes);

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.is_empty() {
            match self.0.blocking_recv() {
                Some(next) => self.1 = next,
                None => break,
            }
        }
        (&mut self.1).reader().read(buffer)
    }
}

/// `GET /artifacts/SHA256`.
pub async fn get(api: Arc<Api>, call: Call) -> Result<Response> {
    let sha256: Sha256 = call.name.parse().map_err(Failure::bad)?;
    let opened = api.work(move |api| {
        fetch::archive(&api.shared, sha256).map_err(|miss| match miss {
            Miss::Passing(why) => Failure::unavailable(why),
            Miss::Failed(why) => Failure::not_found(about(sha256, why)),
        })?;
        serve::open(sha256).map_err(|error| Failure::unavailable(about(sha256, error)))
    });
    let (size, chunks) = opened.await?;
    Ok(stream::octets(size, chunks, api.shared.activity.begin()))
}

/// `POST /offer-artifacts`. A copy for a second machine may take long, so the answer is a stream.
pub async fn offer(api: Arc<Api>, call: Call) -> Result<Response> {
    let offer: Offer = api.work(move |_| decode::plain(&call.body)).await?;
    if offer.artifacts.len() > OFFERED {
        return Err(Failure::bad(format!(
            "offer at most {OFFERED} artifacts at a time"
        )));
    }
    Ok(api.clone().stream(|lines| async move {
        let mut answer = Box::pin(api.work(move |api| take(&api.shared, &offer)));
        loop {
            let line = match timeout(HEARTBEAT, &mut answer).await {
                Ok(Ok(missing)) => Some(OfferAnswer::Missing(missing)),
                Ok(Err(failure)) => Some(OfferAnswer::Refused(failure.message)),
                Err(_) => None,
            };
            lines.send(line.as_slice()).await?;
            if line.is_some() {
                return Ok(());
            }
        }
    }))
}

/// Makes those safe that the cluster has, and returns the others. If all are safe, it only reads.
fn take(shared: &Arc<Shared>, offer: &Offer) -> Result<Vec<Sha256>> {
    let holdings = records::of(shared, offer.artifacts.keys().copied())?;
    let mut missing = Vec::new();
    for (&sha256, &size) in &offer.artifacts {
        let record = holdings.records.get(&sha256).filter(|it| !it.is_download);
        if record.is_some_and(|it| holdings.is_safe(it)) {
            continue;
        }
        (holdings.check_size(size)).map_err(|why| Failure::bad(about(sha256, why)))?;
        if !layout().archive(sha256).exists() {
            missing.push(sha256);
            continue;
        }
        records::claim(&*shared.store, sha256, false)?;
        copies::make_safe(shared, sha256).map_err(|error| match error {
            copies::Error::Store(error) => error.into(),
            copies::Error::Other(why) => Failure::unavailable(about(sha256, why)),
        })?;
    }
    Ok(missing)
}

fn about(sha256: Sha256, why: impl std::fmt::Display) -> String {
    format!("the artifact {}: {why}", sha256.short())
}

/// The artifacts that a request gives to units. They cannot be collected until it has ended.
#[derive(Default)]
pub struct Claims(BTreeSet<Artifact>);

impl Claims {
    pub fn of_deployment(shared: &Shared, request: &Request, planned: &Planned) -> Result<Self> {
        let mut claims = Self::default();
        for change in &planned.report.changes {
            let unit = planned.units.get(&change.name).and_then(Option::as_ref);
            if let Some(unit) = unit.filter(|it| !it.book.derived) {
                claims.add(&change.name, &unit.text, &unit.extras);
            }
        }
        claims.begin(shared)?;
        // A rollback can do with one copy, and is needed most when machines are missing.
        if matches!(request.ask, Ask::Apply { .. }) && request.release.back.is_none() {
            claims.check(shared)?;
        }
        Ok(claims)
    }

    /// Machines that have the archives become their holders.
    pub fn of_import(shared: &Shared, units: &[backup::Unit]) -> Result<Self> {
        let mut claims = Self::default();
        for unit in units {
            claims.add(&unit.name, &unit.text, &unit.extras);
        }
        claims.begin(shared).map(|()| claims)
    }

    fn add(&mut self, name: &UnitName, text: &UnitText, extras: &Extras) {
        if extras.rules >= RulesVersion::ASSETS {
            let own = Rules::of(name, &extras.file_over(text))
                .assets
                .artifact(extras);
            let shipped = extras.artifacts.values().copied().map(Artifact::shipped);
            self.0.extend(shipped.chain(own));
        }
    }

    /// Refuses those of a directory that the loss of one machine could take with it.
    fn check(&self, shared: &Shared) -> Result<()> {
        let shipped = || {
            self.0
                .iter()
                .filter(|it| it.url.is_none())
                .map(|it| it.sha256)
        };
        if shipped().next().is_none() {
            return Ok(());
        }
        let holdings = records::of(shared, shipped())?;
        let is_safe = |it: &Sha256| {
            (holdings.records.get(it)).is_some_and(|it| !it.is_download && holdings.is_safe(it))
        };
        let why = "the cluster lacks it, or has it on one machine only; run `fleetctl apply` again";
        (shipped().find(|it| !is_safe(it)))
            .map_or(Ok(()), |it| Err(Failure::conflict(about(it, why))))
    }

    fn begin(&self, shared: &Shared) -> Result<()> {
        let claim = |it: &Artifact| records::claim(&*shared.store, it.sha256, it.url.is_some());
        Ok(self.0.iter().try_for_each(claim)?)
    }

    /// Once the units are stored.
    pub fn end(self, shared: &Shared) {
        (self.0.iter()).for_each(|it| records::end_claim(&*shared.store, it.sha256));
    }
}
