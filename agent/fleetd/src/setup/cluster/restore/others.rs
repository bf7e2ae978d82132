//! What `restore` asks of the cluster's other machines, on their API's port.

use crate::cluster::authority::{Authority, new_key};
use crate::cluster::identity;
use crate::cluster::wire::{self, Opening};
use crate::setup::cluster::client;
use crate::setup::cluster::session::Session;
use anyhow::Result;
use fleet_model::cluster::API_PORT;
use futures_util::stream::{self, StreamExt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

/// For a machine to try its store, which may wait for an election.
const ANSWER_TIME: Duration = Duration::from_secs(15);
const AT_ONCE: usize = 128;

/// Those that answer, each with the generation of its store if that works.
pub fn ask(
    session: &Session,
    authority: &Authority,
    addresses: BTreeSet<IpAddr>,
    question: &Opening,
) -> Result<BTreeMap<IpAddr, Option<u64>>> {
    let key = new_key()?;
    let certificate = authority.issue_announcer(&identity::public_key(&key))?;
    let identity = (
        CertificateDer::from_pem_slice(certificate.as_bytes())?,
        PrivateKeyDer::Pkcs8(key.serialize_der().into()),
    );
    let connector = &client::connector(&authority.pin()?, Some(identity))?;
    let ask = |address| async move {
        let server = SocketAddr::new(address, API_PORT).to_string();
        let mut connection = client::connect(connector, &server).await.ok()?;
        wire::send(&mut connection, question).await.ok()?;
        let answer = wire::receive(&mut connection, wire::OPENING_LIMIT);
        Some((
            address,
            tokio::time::timeout(ANSWER_TIME, answer).await.ok()?.ok()?,
        ))
    };
    let answers = stream::iter(addresses).map(ask).buffer_unordered(AT_ONCE);
    let answers: Vec<_> = session.runtime.block_on(answers.collect());
    Ok(answers.into_iter().flatten().collect())
}
