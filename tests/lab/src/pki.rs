//! A throw-away certificate authority.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::tool;
use crate::{Host, Must};

/// A folder with `ca.pem`, and `NAME.pem` and `NAME.key` for each certificate issued.
#[derive(Clone)]
pub struct Pki {
    dir: PathBuf,
}

impl Pki {
    pub(crate) fn new(dir: PathBuf) -> Self {
        let pki = Self { dir };
        tool(&mut pki.request("ca"));
        pki
    }

    /// Issues a certificate, good for servers and clients, with the common name `name`.
    pub fn issue(&self, name: &str, ips: &[&str]) -> &Self {
        let ips: String = ips.iter().map(|ip| format!(",IP:{ip}")).collect();
        let mut command = self.request(name);
        command.args(["-CA", "ca.pem", "-CAkey", "ca.key"]);
        command.args(["-addext", "basicConstraints=critical,CA:FALSE"]);
        command.args(["-addext", "extendedKeyUsage=serverAuth,clientAuth"]);
        tool(command.args(["-addext", &format!("subjectAltName=DNS:{name}{ips}")]));
        self
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Copies `ca.pem`, `NAME.pem` and `NAME.key` into a folder of `host`.
    pub fn install(&self, host: &Host, name: &str, dir: &str) {
        for file in ["ca.pem", &format!("{name}.pem"), &format!("{name}.key")] {
            let content = fs::read(self.dir.join(file)).must(format_args!("read {file}"));
            host.put(&format!("{dir}/{file}"), content);
        }
    }

    fn request(&self, name: &str) -> Command {
        let mut command = Command::new("openssl");
        command
            .current_dir(&self.dir)
            .args(["req", "-x509", "-noenc", "-days", "2"]);
        command.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
        command.args(["-subj", &format!("/CN={name}")]);
        command.args([
            "-keyout",
            &format!("{name}.key"),
            "-out",
            &format!("{name}.pem"),
        ]);
        command
    }
}
