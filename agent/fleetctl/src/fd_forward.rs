//! The far end of `--tunnel`: joins standard input and output to a Unix socket.

use crate::client;
use anyhow::{Context, Result, bail};
use std::io::{self, ErrorKind, Read, Write};
use std::{net::Shutdown, path::PathBuf, sync::mpsc, thread, time::Duration};

/// `linger` is how long an answer may still take when the input has ended.
pub fn run(sockets: &[PathBuf], linger: Option<Duration>) -> Result<()> {
    let [path] = sockets else {
        bail!("Provide a single argument");
    };
    let socket =
        client::connect(&path.to_string_lossy()).context("Failed dialing remote address")?;
    let (ended, first_end) = mpsc::channel();
    let (upstream, input_ended) = (socket.try_clone()?, ended.clone());
    thread::spawn(move || {
        let copied = copy(io::stdin(), &upstream);
        if copied.is_ok() {
            // It fails only if the socket is closed, which the other thread sees too.
            let _ = upstream.shutdown(Shutdown::Write);
            thread::sleep(linger.unwrap_or(Duration::MAX));
        }
        input_ended.send(copied)
    });
    thread::spawn(move || ended.send(copy(&socket, io::stdout())));
    first_end.recv()?.context("Encountered error during copy")
}

/// Unlike `io::copy`, passes each piece on at once. A peer that has left is an ordinary end.
fn copy(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let moved = from.read(&mut buffer).and_then(|amount| {
            to.write_all(&buffer[..amount])?;
            to.flush().map(|()| amount)
        });
        match moved.as_ref().map_err(io::Error::kind) {
            Ok(0) | Err(ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => return Ok(()),
            Ok(_) | Err(ErrorKind::Interrupted) => {}
            Err(_) => return moved.map(drop),
        }
    }
}
