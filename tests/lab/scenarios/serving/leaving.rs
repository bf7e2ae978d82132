//! A copy is out of traffic, and its connections have had `LingerSec=`, before it stops.

use super::{answers, cluster, front, machine, server, wait_listed};
use fleet_lab::{AGENT_TTL, Lab, scenarios};

scenarios![
    a_stop_waits_for_requests_and_for_nothing_else,
    a_fenced_unit_has_its_whole_grace,
];

fn a_stop_waits_for_requests_and_for_nothing_else(lab: &Lab) {
    let host = machine(lab);
    host.put(
        "app/db.service",
        "[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\nReadySec=0\n",
    );
    let rules = "Port=8000\nLingerSec=1h\nMachineOf=db.service\n[Unit]\nRequires=db.service";
    host.put("app/web.service", server("v1", rules));
    host.put("app/brief.service", server("v1", "Port=8001\nLingerSec=1"));
    host.put("app/front.socket", front("ForwardTo=web.service"));
    host.run("fleetctl apply app");

    // It also waits when it only falls with another unit.
    for stop in ["fleetctl restart web", "fleetctl restart db"] {
        wait_listed(&host, "web", "web");
        let request = host.spawn("curl -s localhost/slow/3");
        host.wait_for("ss -Htn state established sport = 8000 | grep .");
        let stopping = host.spawn(stop);
        wait_listed(&host, "web", "");
        assert_eq!(request.wait().text(), "web v1");
        stopping.wait().succeeded();
        assert_eq!(answers(&host), "web v1");
    }
    // With no connection it does not take the hour.
    host.run("fleetctl stop web");

    let request = host.spawn("curl -s localhost:8001/slow/3600");
    host.wait_for("ss -Htn state established sport = 8001 | grep .");
    host.run("fleetctl stop brief");
    request.wait().failed();
}

fn a_fenced_unit_has_its_whole_grace(lab: &Lab) {
    let cluster = cluster(lab, 1);
    let [host] = cluster.hosts();
    let rules =
        "Port=8000\nLingerSec=1h\nFailover=fenced\n[Service]\nExecStop=/bin/touch /run/stopped";
    host.put("db.service", server("v1", rules))
        .run("fleetctl start db");
    let _open = host.spawn("curl -s localhost:8000/slow/3600");
    host.wait_for("ss -Htn state established sport = 8000 | grep .");

    cluster.etcd.freeze();
    host.wait_inactive("db.service");
    assert!(
        host.exists("/run/stopped"),
        "it was killed after {AGENT_TTL:?} and its grace"
    );
    cluster.etcd.thaw();
    host.wait_machines(1);
    wait_listed(host, "db", "db");
}
