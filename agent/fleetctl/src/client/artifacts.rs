//! The calls that send and fetch artifacts' archives.

use super::error::Error;
use super::http::{Client, Result, json};
use fleet_archive::Digest;
use fleet_model::artifact::{Offer, OfferAnswer, Sha256};
use std::io::Read;
use std::time::Duration;

/// The agent may have to write a gigabyte to its disk, or fetch one, before it says anything.
const DISK_TIME: Duration = Duration::from_secs(300);

impl Client {
    /// Returns those that must be sent. Any other is then on two machines, or in the store.
    pub fn offer_artifacts(&self, digests: impl Iterator<Item = Digest>) -> Result<Vec<Sha256>> {
        let artifacts = digests.map(|it| (it.sha256, it.size)).collect();
        let silence = self.timeout.map(|it| it + super::http::HEARTBEAT);
        let answer = self.send(
            "/offer-artifacts",
            Some(&json(&Offer { artifacts })?),
            silence,
        )?;
        match self
            .json_lines(answer)
            .find_map(Result::transpose)
            .transpose()?
        {
            Some(OfferAnswer::Missing(missing)) => Ok(missing),
            Some(OfferAnswer::Refused(why)) => Err(Error::Unreachable(why)),
            None => Err(Error::Broken("the answer ended early".into())),
        }
    }

    pub fn send_artifact(&self, digest: Digest, archive: &mut dyn Read) -> Result<()> {
        let route = format!("/artifacts/{}", digest.sha256);
        self.put(
            &route,
            digest.size,
            archive,
            self.timeout.map(|it| it + DISK_TIME),
        )
    }

    pub fn artifact(&self, sha256: Sha256) -> Result<(Digest, impl Read + use<>)> {
        let silence = self.timeout.map(|it| it + DISK_TIME);
        let body = (self.send(&format!("/artifacts/{sha256}"), None, silence)?).into_body();
        let size = (body.content_length()).ok_or(Error::Garbled("it has no length".into()))?;
        Ok((Digest { sha256, size }, body.into_reader()))
    }
}
