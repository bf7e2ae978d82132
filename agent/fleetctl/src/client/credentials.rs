//! The file that `access add` prints and `--credentials` reads. No error quotes it, for its key.

use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_model::access::IssuedCredential;
use fleet_model::bom;
use serde::{Deserialize, Serialize};
use std::io::Read;

const FORMAT: u64 = 1;
/// Hundreds of times its size, and keeps a wrong path from filling the memory.
const LARGEST: u64 = 1 << 20;
const ADVICE: &str = "it must be all that `fleetctl access add` printed";

#[derive(Serialize, Deserialize)]
pub struct CredentialsFile {
    format: u64,
    /// Only for people.
    #[serde(default)]
    name: String,
    pub(super) endpoints: Vec<String>,
    /// In PEM form, as the next two are.
    pub(super) authority: String,
    pub(super) certificate: String,
    pub(super) key: String,
}

impl CredentialsFile {
    pub fn new(name: &str, issued: IssuedCredential, key: String) -> Self {
        Self {
            format: FORMAT,
            name: name.to_owned(),
            endpoints: issued.endpoints,
            authority: issued.authority,
            certificate: issued.certificate,
            key,
        }
    }

    /// `given` is a path, or the text itself, as a CI system may put it in the variable.
    pub(super) fn load(given: &str) -> Result<Self> {
        if bom::strip(given).trim_start().starts_with('{') {
            return Self::parse(given.as_bytes()).context("cannot use the text of --credentials");
        }
        ensure!(
            !given.contains('\n') && !given.contains("PRIVATE KEY") && given.len() < 1024,
            "--credentials is neither a path nor the text of a credentials file; {ADVICE}"
        );
        let mut bytes = Vec::new();
        std::fs::File::open(given)
            .and_then(|file| file.take(LARGEST).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read the credentials {given}"))?;
        Self::parse(&bytes).with_context(|| format!("cannot use the credentials {given}"))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        // PowerShell's `>` writes UTF-16, with a mark that says so.
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let text = bom::strip(&text);
        ensure!(!text.trim().is_empty(), "it is empty; {ADVICE}");
        let value: serde_json::Value = serde_json::from_str(text).map_err(|error| {
            let fault = if error.is_eof() {
                "is cut short"
            } else {
                "is not JSON"
            };
            anyhow!("it {fault} at line {}; {ADVICE}", error.line())
        })?;
        match value["format"].as_u64() {
            Some(FORMAT) => {}
            Some(newer @ FORMAT..) => bail!("it has the newer format {newer}; upgrade fleetctl"),
            _ => bail!("it names no format; {ADVICE}"),
        }
        let lacking = ["authority", "certificate", "key"];
        if let Some(field) = lacking.iter().find(|it| !value[it].is_string()) {
            bail!("it has no {field}; {ADVICE}");
        }
        let file = Self::deserialize(value).ok();
        let file = file.filter(|it| !it.endpoints.is_empty());
        file.with_context(|| format!("it has no list of endpoints; {ADVICE}"))
    }
}
