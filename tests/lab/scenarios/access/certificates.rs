//! The operator's own certificates: their roles, their names, and those that cannot be used.

use super::SLEEPER;
use fleet_lab::{Host, Lab, scenarios};

scenarios![
    history_and_events_say_who_asked,
    a_certificate_that_cannot_be_used_is_explained,
];

const VERSION_1: &str = include_str!("../../../../agent/tls/samples/version-1.pem");

/// It serves TLS on a port, and `/root` has the certificates `server` and `ops`.
fn host_with_tls(lab: &Lab) -> Host {
    let (host, pki) = (lab.add_host("a", &lab.image().with_fleet()), lab.pki());
    pki.issue("server", &[host.ip()]);
    pki.issue_as("ops", "/CN=ops/OU=fleet-role:operate", &[]);
    for name in ["server", "ops"] {
        pki.install(&host, name, "/root");
    }
    let socket = "[Socket]\nListenStream=49153\n";
    host.put("/etc/systemd/system/fleet.socket.d/tcp.conf", socket);
    serve(&host, "server.pem", "server.key").boot();
    host
}

fn serve<'a>(host: &'a Host, certificate: &str, key: &str) -> &'a Host {
    let files = format!("api_certfile=/root/{certificate}\napi_keyfile=/root/{key}");
    host.put(
        "/etc/fleet/fleet.conf",
        format!("api_cafile=/root/ca.pem\n{files}\n"),
    )
}

fn fleetctl(host: &Host, name: &str) -> String {
    let identity = format!("--cert-file={name}.pem --key-file={name}.key");
    format!(
        "fleetctl --endpoint=https://{}:49153 --ca-file=ca.pem {identity}",
        host.ip()
    )
}

fn history_and_events_say_who_asked(lab: &Lab) {
    let host = host_with_tls(lab);
    host.put("/srv/web.service", SLEEPER);
    host.run("useradd -G fleet ann; runuser -u ann -- fleetctl start /srv/web.service");
    host.run("echo Nice=1 >>/srv/web.service; fleetctl start --replace /srv/web.service");
    host.run(format!("{} stop web", fleetctl(&host, "ops")));
    host.fails(format!("{} destroy web", fleetctl(&host, "ops")))
        .says("needs the role deploy");
    let authors = host.out("fleetctl history web | awk '{print $1, $NF}' | xargs");
    assert_eq!(authors, "VERSION BY 2 user:root 1 user:ann");

    // A new leader finds the last request in the store, and must not tell it again.
    host.run("systemctl restart fleet; fleetctl destroy web");
    host.wait_for("fleetctl events web | grep 'asked: destroy'");
    assert_eq!(
        host.out("fleetctl events web | awk '$3 == \"asked:\" {print $2, $4}' | xargs"),
        "user:ann start user:root start certificate:ops stop user:root destroy"
    );
}

fn a_certificate_that_cannot_be_used_is_explained(lab: &Lab) {
    lab.add_packages(&["openssl"]);
    let host = host_with_tls(lab);
    host.put("old.pem", VERSION_1).put("old.key", VERSION_1);
    let new = "openssl req -x509 -noenc -subj /CN=x -newkey ec -pkeyopt ec_paramgen_curve";
    host.run(format!("{new}:P-521 -keyout large.key -out large.pem"));
    host.run(format!("{new}:P-256 -keyout own.key -out own.pem"));

    for (name, words) in [
        ("old", "client's certificate is of X.509 version 1"),
        ("own", "client's certificate is that of an authority"),
        ("large", "has a P-521 key"),
    ] {
        let identity = format!("--cacert ca.pem --cert {name}.pem --key {name}.key");
        host.fails(format!(
            "curl -sS {identity} https://{}:49153/metrics",
            host.ip()
        ));
        host.wait_for(format!("journalctl -u fleet | grep \"refused.*{words}\""));
        host.fails(format!("{} list-units", fleetctl(&host, name)))
            .says(words.trim_start_matches("client's certificate"));
    }

    let check = |name: &str| {
        serve(&host, &format!("{name}.pem"), &format!("{name}.key")).try_run("fleetd check-config")
    };
    check("old").failed().says("old.pem is of X.509 version 1");
    check("large").failed().says("large.pem has a P-521 key");
    // curl takes this one, so it is only a warning.
    check("own")
        .succeeded()
        .says("own.pem is that of an authority");
    assert_eq!(check("server").succeeded().text().trim(), "");
}
