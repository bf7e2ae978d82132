//! Finds the store that a restore has put in place of the one that this machine knows.
//!
//! It asks other machines, and not their etcd, which turns away a machine that has been forgotten.
//! Such machines above all must not go on with the old store.

use super::authority::pin_of;
use super::client;
use super::files::{self, Enrolled};
use super::wire::{Opening, Whereabouts};
use crate::http::tls::{certificates, private_key};
use anyhow::{Context, Result};
use std::path::Path;
use tokio::runtime::Handle;

/// The latest store that any of the servers knows, if it is later than this machine's. It blocks.
pub fn look(
    runtime: &Handle,
    enrolled: &Enrolled,
    servers: Vec<String>,
) -> Result<Option<Whereabouts>> {
    if servers.is_empty() {
        return Ok(None);
    }
    let certificate = certificates(Path::new(files::CERTIFICATE))?.pop();
    let identity = (
        certificate.context(files::CERTIFICATE)?,
        private_key(Path::new(files::KEY))?,
    );
    let pin = pin_of(&files::text(files::MACHINES_ROOT)?)?;
    let connector = client::connector(&pin, Some(identity))?;
    let answers =
        client::ask_all::<Option<Whereabouts>>(&connector, servers, &Opening::Whereabouts);
    let known = runtime.block_on(answers).into_iter().filter_map(|it| it.1);
    let later = known.filter(|it| it.generation > enrolled.generation && !it.members.is_empty());
    Ok(later.max_by_key(|it| it.generation))
}
