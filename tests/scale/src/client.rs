//! Just enough of a client: HTTP/1.0 needs no framing.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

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

    /// Waits until the API says that every receipt's goal is reached.
    pub fn wait(&self, receipts: &Value) -> Result<()> {
        let updates = self.ask("POST", "/wait", &json!({"goals": receipts}).to_string())?;
        let reached = updates.matches(r#""verdict":"reached""#).count();
        let goals = receipts.as_array().map_or(0, Vec::len);
        ensure!(reached == goals, "{reached} of {goals} goals were reached");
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
