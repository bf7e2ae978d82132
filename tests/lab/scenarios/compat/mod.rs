//! What users of fleet 1.0 rely on: its tests' behaviours, its clients, its settings, and who may
//! reach the API. `tests/fleet-1.0.md` maps its functional tests to these scenarios.

mod access;
mod clients;
mod commands;
mod daemon;
mod scheduling;
mod settings;
mod ssh;

use fleet_lab::{Host, Lab, quote};

const SLEEPER: &str = "[Service]\nExecStart=/bin/sleep infinity\n";

/// A sleeper with these lines in `[X-Fleet]`.
fn placed(rules: &str) -> String {
    format!("{SLEEPER}\n[X-Fleet]\n{rules}\n")
}

/// Python and the libraries that PyPI's clients need, for all hosts made from now on.
fn add_python(lab: &Lab) {
    lab.add_packages(&["python3-googleapi", "python3-paramiko", "python3-requests"]);
}

/// Gives the agent one more socket from the next boot on. `lines` go into `[Socket]`.
#[track_caller]
fn add_socket(host: &Host, name: &str, lines: &str) {
    let file = format!("/etc/systemd/system/{name}.socket");
    let install = "[Install]\nWantedBy=sockets.target\n";
    host.put(
        &file,
        format!("[Socket]\n{lines}\nService=fleet.service\n{install}"),
    );
    host.on_disk(format!("systemctl -q enable {name}.socket"));
}

/// Adds lines to the `[Service]` section of the agent, from the next boot or daemon-reload on.
#[track_caller]
fn extend_service(host: &Host, lines: &str) {
    let file = "/etc/systemd/system/fleet.service.d/local.conf";
    host.put(file, format!("[Service]\n{lines}\n"));
}

/// The status and the body of curl's answer.
#[track_caller]
fn curl(host: &Host, arguments: &str) -> (u16, String) {
    let mut body = host
        .run(format!("curl -sS -w '%{{http_code}}' {arguments}"))
        .stdout;
    let status = body.split_off(body.len() - 3);
    (status.parse().expect("curl prints a status"), body)
}

/// [`curl`] on the local socket.
#[track_caller]
fn api(host: &Host, method: &str, path: &str, body: &str) -> (u16, String) {
    let (body, url) = (quote(body), quote(&format!("http://fleet{path}")));
    let json = "-H Content-Type:application/json";
    curl(
        host,
        &format!("--unix-socket /run/fleet.sock {json} -X {method} -d {body} {url}"),
    )
}

/// The rows of one of fleetctl's tables, with one blank between cells.
#[track_caller]
fn rows(host: &Host, command: &str, fields: &str) -> Vec<String> {
    let table = host.run(format!("fleetctl {command} --no-legend --fields={fields}"));
    let row = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    table.stdout.lines().map(row).collect()
}
