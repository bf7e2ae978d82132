//! Answers another machine's agent, which has held the question to its own caller's role and units.

use super::LINE_LIMIT;
use crate::ask::{Answer, PATIENCE, Question, UNREADABLE};
use crate::cluster::{records, wire};
use crate::http::certificate::Subject;
use crate::http::server::{HEADER_TIME, Io, Server};
use crate::http::stream::HEARTBEAT;
use crate::shared::Shared;
use fleet_model::MachineId;
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use std::io;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;

/// Connections that are served at once, each with a thread. Each kind of question has a lower limit.
const AT_ONCE: usize = 128;

static SERVING: Semaphore = Semaphore::const_new(AT_ONCE);

/// Who holds a certificate that is verified.
pub enum Asker {
    /// By the operator's authority. It could ask the same through the API.
    Admin,
    /// By a cluster's own authority. Its certificate stays valid if it is removed.
    Machine { id: MachineId, key_info: Vec<u8> },
}

impl Asker {
    pub fn enrolled(certificate: &CertificateDer) -> Option<Self> {
        let parsed = webpki::EndEntityCert::try_from(certificate).ok()?;
        Some(Self::Machine {
            id: Subject::of(certificate).name().parse().ok()?,
            key_info: parsed.subject_public_key_info().to_vec(),
        })
    }

    /// The key is compared, since a machine with the same id may have joined in its place.
    fn check(&self, shared: &Shared) -> Result<(), String> {
        let Self::Machine { id, key_info } = self else {
            return Ok(());
        };
        let unknown = |error| format!("it cannot tell whether the asking machine belongs: {error}");
        let (enrolment, _) = records::enrolment(&*shared.store, id).map_err(unknown)?;
        match enrolment.and_then(|it| hex::decode(it.public_key).ok()) {
            Some(key) if !key.is_empty() && key_info.ends_with(&key) => Ok(()),
            _ => Err("the asking machine is not in its cluster; see `fleetctl machines`".into()),
        }
    }
}

pub async fn serve(server: &Server, stream: Box<dyn Io>, asker: Asker) {
    // An error here is the client's: it hung up, fell silent, or speaks something else.
    tokio::select! {
        _ = converse(server, BufReader::new(stream), asker) => {}
        () = server.stop.overdue() => {}
    }
}

async fn converse(
    server: &Server,
    mut stream: BufReader<Box<dyn Io>>,
    asker: Asker,
) -> io::Result<()> {
    let slot = SERVING.acquire().await;
    let question = timeout(HEADER_TIME, wire::receive(&mut stream, LINE_LIMIT)).await??;
    let (shared, (sender, mut answered)) = (server.shared.clone(), oneshot::channel());
    crate::thread::spawn("answer", move || {
        let _held = slot;
        let _ = sender.send(answer(&shared, &asker, question));
    })?;
    let answer = loop {
        stream.write_all(b"\n").await?;
        stream.flush().await?;
        if let Ok(answer) = timeout(HEARTBEAT, &mut answered).await {
            break answer.map_err(io::Error::other)?;
        }
    };
    timeout(PATIENCE, wire::send(&mut stream, &answer)).await??;
    timeout(PATIENCE, stream.shutdown()).await?
}

fn answer(shared: &Shared, asker: &Asker, question: Value) -> Answer {
    asker.check(shared)?;
    let question = serde_json::from_value(question).ok();
    let question = question.filter(Question::may_go_direct).ok_or(UNREADABLE)?;
    if *question.machine() != shared.id {
        return Err(format!(
            "its address leads to machine {}",
            shared.id.short()
        ));
    }
    let answer = question.answer(shared)?;
    // The asker may have been removed during the wait.
    if !question.wait().is_zero() {
        asker.check(shared)?;
    }
    Ok(answer)
}
