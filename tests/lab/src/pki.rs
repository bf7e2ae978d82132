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
        tool(&mut pki.request("ca", "/CN=ca"));
        pki
    }

    /// Issues a certificate, good for servers and clients, with the common name `name`.
    pub fn issue(&self, name: &str, ips: &[&str]) -> &Self {
        self.issue_as(name, &format!("/CN={name}"), ips)
    }

    /// [`issue`](Self::issue) with a whole subject, such as `/CN=monitor/OU=readonly`.
    pub fn issue_as(&self, name: &str, subject: &str, ips: &[&str]) -> &Self {
        let ips: String = ips.iter().map(|ip| format!(",IP:{ip}")).collect();
        let mut command = self.request(name, subject);
        command.args(["-CA", "ca.pem", "-CAkey", "ca.key"]);
        command.args(["-addext", "basicConstraints=critical,CA:FALSE"]);
        command.args(["-addext", "extendedKeyUsage=serverAuth,clientAuth"]);
        tool(command.args(["-addext", &format!("subjectAltName=DNS:{name}{ips}")]));
        self
    }

    /// Issues a client certificate whose only fault is that it ended long ago.
    pub fn issue_expired(&self, name: &str) -> &Self {
        // Only `openssl ca` takes dates in every release.
        const SCRIPT: &str = r#"
            printf '%s\n' '[ca]' default_ca=lab '[lab]' database=index new_certs_dir=. \
                rand_serial=yes default_md=sha256 policy=names x509_extensions=client \
                '[names]' commonName=supplied '[client]' extendedKeyUsage=clientAuth >ca.conf
            : >index
            openssl req -new -key "$0.key" -subj "/CN=$0" -out "$0.csr"
            openssl ca -batch -notext -config ca.conf -cert ca.pem -keyfile ca.key \
                -startdate 20200101000000Z -enddate 20200102000000Z -in "$0.csr" -out "$0.pem""#;
        self.issue(name, &[]);
        let mut shell = Command::new("sh");
        tool(shell.current_dir(&self.dir).args(["-ec", SCRIPT, name]));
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

    fn request(&self, name: &str, subject: &str) -> Command {
        let mut command = Command::new("openssl");
        command
            .current_dir(&self.dir)
            .args(["req", "-x509", "-noenc", "-days", "2"]);
        command.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]);
        command.args(["-subj", subject]);
        command.args([
            "-keyout",
            &format!("{name}.key"),
            "-out",
            &format!("{name}.pem"),
        ]);
        command
    }
}
