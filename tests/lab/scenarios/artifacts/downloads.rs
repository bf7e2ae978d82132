//! `Artifact=URL sha256:HEX`.

use super::{build, unit, wait_runs};
use fleet_lab::{Host, Lab, scenarios, wait_eq};

scenarios![a_download_is_verified_while_the_old_version_serves];

const SERVER: &str = include_str!("files.py");

fn release(host: &Host, version: &str) -> String {
    build(host, "code", version, 10);
    let serve = "#!/bin/sh\necho \"runs $(cat \"$FLEET_ARTIFACT/version\")\"\n\
                 exec python3 -m http.server -d \"$FLEET_ARTIFACT\" $PORT >/dev/null 2>&1\n";
    host.put_executable("code/bin/run", serve);
    host.run(format!(
        "mkdir -p /srv; tar czf /srv/{version}.tar.gz -C code ."
    ));
    host.out(format!("sha256sum </srv/{version}.tar.gz | cut -c -64"))
}

fn a_download_is_verified_while_the_old_version_serves(lab: &Lab) {
    lab.add_packages(&["python3"]);
    let host = lab.host("a");
    let _server = host.put("files.py", SERVER).spawn("exec python3 files.py");
    let [first, second, third] = ["v1", "v2", "v3"].map(|it| release(&host, it));
    let write = |url: &str, sha256: &str| {
        let artifact = format!("http://{url} sha256:{sha256}");
        host.put("app/web.service", unit(&artifact, "Port=8080"))
    };
    host.wait_for("curl -sf -o /dev/null localhost:8000/v1.tar.gz");

    write("localhost:8000/flaky/v1.tar.gz", &first).run("fleetctl apply app");
    wait_runs(&host, "web.service", "v1");
    let run = host.invocation_id("web.service");

    let wrong = write("ci:hunter2@localhost:8000/v3.tar.gz", &second).fails("fleetctl apply app");
    assert!(!wrong.to_string().contains("hunter2"), "{wrong}");
    wrong.says(&format!("its SHA-256 is {third}"));
    (write("localhost:8000/absent.tar.gz", &second).fails("fleetctl apply app")).says("HTTP 404");
    (write("localhost:1/v2.tar.gz", &second).fails("fleetctl apply app")).says("refused");

    // A download that nothing waits for is stopped.
    write("localhost:8000/held/v3.tar.gz", &third).run("fleetctl apply --no-block app");
    let fetches = || host.out("systemctl list-units --no-legend 'fleet-fetch-*' | wc -l");
    wait_eq("the fetches", "1", fetches);
    write("localhost:8000/flaky/v1.tar.gz", &first).run("fleetctl apply app");
    wait_eq("the fetches", "0", fetches);

    // The agent may restart meanwhile, and the copy stays in traffic.
    let apply = write("localhost:8000/held/v2.tar.gz", &second).spawn("fleetctl apply app");
    host.wait_for("fleetctl explain web | grep 'to fetch its code'");
    host.run("systemctl restart fleet");
    host.wait_for("fleetctl explain web | grep 'to fetch its code'");
    host.run("systemctl stop 'fleet-fetch-*'");
    wait_eq("the fetches", "1", fetches);
    host.run("fleetctl endpoints web").says("8080");
    assert_eq!(host.invocation_id("web.service"), run);
    host.run("touch /srv/go");
    apply.wait().succeeded();
    wait_runs(&host, "web.service", "v2");

    host.put("/etc/environment", "http_proxy=\"http://localhost:8000\"\n");
    write("files.invalid/v3.tar.gz", &third).run("fleetctl apply app");
    wait_runs(&host, "web.service", "v3");
    host.run("rm /srv/*.gz; fleetctl rollback web");
    wait_runs(&host, "web.service", "v2");
}
