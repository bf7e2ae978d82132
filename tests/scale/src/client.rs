//! Just enough of a client: HTTP/1.0 needs no framing.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::collections::HashSet;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Instant;

pub struct Client(pub PathBuf);

impl Client {
    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.ask("GET", path, "")?)?)
    }

    /// Sends one batch, and returns its receipts.
    pub fn batch(&self, changes: &[Value]) -> Result<Value> {
        let answer = self.ask("POST", "/batch", &json!({"changes": changes}).to_string())?;
        Ok(serde_json::from_str::<Value>(&answer)?["receipts"].take())
    }

    /// Waits until the API says that every receipt's goal is reached. Like fleetctl, it sends the
    /// remaining goals again when a stream ends early.
    pub fn wait(&self, receipts: &Value) -> Result<()> {
        let mut goals = receipts.as_array().context("no receipts")?.clone();
        let began = Instant::now();
        while !goals.is_empty() {
            let left = goals.len();
            ensure!(began.elapsed() < crate::PATIENCE, "{left} goals remain");
            let updates = self.ask("POST", "/wait", &json!({"goals": goals}).to_string())?;
            let mut reached = HashSet::new();
            for line in updates.lines().filter(|line| !line.is_empty()) {
                let update: Value = serde_json::from_str(line)?;
                match update["verdict"].as_str() {
                    Some("waiting") => {}
                    Some("reached") => drop(reached.insert(update["name"].to_string())),
                    _ => bail!("a goal cannot be reached: {line}"),
                }
            }
            goals.retain(|goal| !reached.contains(&goal["name"].to_string()));
        }
        Ok(())
    }

    fn ask(&self, method: &str, path: &str, body: &str) -> Result<String> {
        let mut stream = UnixStream::connect(&self.0)?;
        stream.set_read_timeout(Some(crate::PATIENCE))?;
        let request = format!(
            "{method} /fleet/v1{path} HTTP/1.0\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes())?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer)?;
        let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "{path}: {body}");
        Ok(body.to_owned())
    }
}
