//! fleet 1.0 without its programs: its registry in a real etcd v2, and its files on each machine.

use super::service;
use fleet_lab::{Etcd, EtcdOptions, Host, Lab, quote};

pub const PREFIX: &str = "/_coreos.com/fleet";

/// As the old daemon did, it stops every unit when it is asked to end.
const DAEMON: &str = "\
#!/bin/sh
trap 'trap \"\" TERM; cd /run/fleet/units && systemctl stop -- *; exit' TERM
while :; do sleep 1 & wait; done
";

pub fn etcd_v2(lab: &Lab, tls: bool) -> Etcd {
    lab.etcd_with(EtcdOptions {
        tls,
        flags: vec!["--enable-v2".into()],
        ..EtcdOptions::default()
    })
}

/// Runs `daemon` as fleet.service, from unit files in `folder`, as the operating system did.
pub fn start_daemon(host: &Host, folder: &str, daemon: &str) {
    let service = format!(
        "[Unit]\nWants=fleet.socket\nAfter=fleet.socket\n\
         [Service]\nExecStart={daemon}\nRestart=always\nRestartSec=1s\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    let socket = "[Socket]\nListenStream=/var/run/fleet.sock\n";
    host.put(&format!("{folder}/fleet.service"), service)
        .put(&format!("{folder}/fleet.socket"), socket)
        .run("systemctl daemon-reload; systemctl enable --now fleet.service");
}

/// A booted host without our package, on which a stand-in runs as the old daemon.
pub fn old_host(lab: &Lab, name: &str, etcd: &Etcd, folder: &str) -> Host {
    let host = lab.bare_host(name);
    host.configure(etcd, "")
        .put_executable("/opt/bin/old-fleetd", DAEMON);
    start_daemon(&host, folder, "/opt/bin/old-fleetd");
    host
}

pub struct Registry<'a> {
    /// Where curl runs.
    host: &'a Host,
    pub url: String,
}

impl<'a> Registry<'a> {
    pub fn new(etcd: &Etcd, host: &'a Host) -> Self {
        let url = etcd.member(0).url();
        let registry = Self { host, url };
        registry.set("engine/version", "1");
        registry
    }

    pub fn curl(&self, path: &str, options: &str) -> String {
        let tls = "--cacert /etc/fleet/tls/ca.pem --cert /etc/fleet/tls/client.pem \
                   --key /etc/fleet/tls/client.key";
        let tls = if self.url.starts_with("https") {
            tls
        } else {
            ""
        };
        let url = quote(&format!("{}/v2{path}", self.url));
        self.host
            .run(format!("curl -sSf {tls} {url} {options}"))
            .stdout
    }

    pub fn set(&self, key: &str, value: &str) {
        let value = quote(&format!("value={value}"));
        let options = format!("-X PUT --data-urlencode {value}");
        self.curl(&format!("/keys{PREFIX}/{key}"), &options);
    }

    pub fn join(&self, host: &Host) {
        let id = host.machine_id();
        let object = format!(r#"{{"ID":"{id}","Metadata":null,"Version":"1.0.0"}}"#);
        self.set(&format!("machines/{id}/object"), &object);
    }

    pub fn submit(&self, name: &str, text: &str, state: &str, target: Option<&str>) {
        let hash = self
            .host
            .out(format!("printf %s {} | sha1sum", quote(text)));
        let byte = |at: usize| u8::from_str_radix(&hash[2 * at..][..2], 16).expect("hex digits");
        let bytes: Vec<u8> = (0..20).map(byte).collect();
        self.set(
            &format!("unit/{}", &hash[..40]),
            &format!(r#"{{"Raw":{}}}"#, serde_json::Value::from(text)),
        );
        let object = format!(r#"{{"Name":"{name}","UnitHash":{bytes:?}}}"#);
        self.set(&format!("job/{name}/object"), &object);
        self.set(&format!("job/{name}/target-state"), state);
        if let Some(id) = target {
            self.set(&format!("job/{name}/target"), id);
        }
    }

    /// A unit that is launched on `host`, and runs there.
    pub fn launch(&self, host: &Host, name: &str, rules: &str) {
        let text = service(rules);
        let target = Some(host.machine_id()).filter(|_| !rules.contains("Global"));
        self.submit(name, &text, "launched", target);
        run_unit(host, name, &text);
    }
}

pub fn run_unit(host: &Host, name: &str, text: &str) {
    let file = format!("/run/fleet/units/{name}");
    host.put(&file, text).run(format!(
        "systemctl link --runtime --force {file}; systemctl start {name}"
    ));
}
