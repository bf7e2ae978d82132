//! Answers another machine's question about an archive.

use super::{fetch, layout, records};
use crate::assets::Miss;
use crate::cluster::wire;
use crate::http::server::{HEADER_TIME, Io};
use crate::http::stream::HEARTBEAT;
use crate::shared::Shared;
use bytes::Bytes;
use fleet_helper::artifact::peer::{Answer, LINE_LIMIT, Question};
use fleet_model::artifact::Sha256;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;

/// Bytes that one transfer has in memory, a few times over.
const CHUNK: usize = 128 * 1024;
/// For the other machine to take a chunk.
const STALL_TIME: Duration = Duration::from_secs(30);
/// Transfers at once. When a global unit gets new code, the rest of the cluster waits its turn.
static LANES: Semaphore = Semaphore::const_new(8);

/// The client has shown a machine's certificate.
pub async fn serve(shared: Arc<Shared>, stream: Box<dyn Io>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    match timeout(HEADER_TIME, wire::receive(&mut stream, LINE_LIMIT)).await?? {
        Question::Hold(sha256) => {
            let held = tokio::task::spawn_blocking(move || hold(&shared, sha256));
            let answer = with_heartbeats(&mut stream, held).await??;
            wire::send(&mut stream, &answer).await?;
        }
        Question::Send(sha256) => {
            let _lane = with_heartbeats(&mut stream, LANES.acquire()).await?;
            let opened = open(sha256).map_err(|_| "it has no copy".to_owned());
            wire::send(&mut stream, &opened.as_ref().map(|it| it.0)).await?;
            if let Ok((_, mut chunks)) = opened {
                while let Some(chunk) = chunks.recv().await {
                    timeout(STALL_TIME, stream.write_all(&chunk)).await??;
                }
            }
        }
    }
    timeout(STALL_TIME, stream.shutdown()).await?
}

async fn with_heartbeats<T>(stream: &mut impl Io, work: impl Future<Output = T>) -> io::Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(outcome) = timeout(HEARTBEAT, &mut work).await {
            return Ok(outcome);
        }
        stream.write_all(b"\n").await?;
        stream.flush().await?;
    }
}

fn hold(shared: &Arc<Shared>, sha256: Sha256) -> Answer {
    fetch::archive(shared, sha256).map_err(|(Miss::Passing(why) | Miss::Failed(why))| why)?;
    records::hold(shared, sha256).map_err(|error| error.to_string())?;
    let file = layout().archive(sha256).metadata();
    file.map(|it| it.len()).map_err(|error| error.to_string())
}

/// An archive's size and bytes. A thread reads them, since a slow disk must not stall the runtime.
/// After an error they end early, which whoever verifies them will notice.
pub fn open(sha256: Sha256) -> io::Result<(u64, mpsc::Receiver<Bytes>)> {
    let file = File::open(layout().archive(sha256))?;
    let (size, (sender, chunks)) = (file.metadata()?.len(), mpsc::channel(2));
    crate::thread::spawn("archive", move || {
        loop {
            let mut chunk = Vec::with_capacity(CHUNK);
            let read = (&file).take(CHUNK as u64).read_to_end(&mut chunk);
            if !matches!(read, Ok(1..)) || sender.blocking_send(chunk.into()).is_err() {
                return;
            }
        }
    })?;
    Ok((size, chunks))
}
