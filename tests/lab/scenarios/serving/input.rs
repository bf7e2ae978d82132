//! Keys that are wrong, and keys that the previous release took for unknown ones.

use super::{front, machine, prepare, server, wait_listed};
use fleet_lab::{Lab, holds_for, previous_package, scenarios, secs, wait_until};

scenarios![
    a_mistake_is_refused_at_its_line_or_pending_with_its_reason,
    #[long]
    the_previous_release_neither_restarts_for_the_keys_nor_gets_them,
];

fn a_mistake_is_refused_at_its_line_or_pending_with_its_reason(lab: &Lab) {
    let host = machine(lab);
    host.put(
        "app/web.service",
        server("v1", "Port=80\nPort=http\nPort=81"),
    );
    for command in ["submit app/web.service", "apply app", "lint app"] {
        host.fails(format!("fleetctl {command}"))
            .says("app/web.service:6: invalid Port value");
    }
    host.put("app/web.service", server("v1", ""));
    host.put("app/web.service.d/check.conf", "[X-Fleet]\nCheck=tcp\n");
    host.fails("fleetctl apply app")
        .says("web.service.d/check.conf:2: Check= needs a port");

    host.put("a.service", server("v1", "StartAfter=b.service"))
        .run("fleetctl submit a");
    host.put("b.service", server("v1", "StartAfter=a.service"));
    host.fails("fleetctl submit b")
        .says("b.service -> a.service -> b.service");

    host.put("front.socket", front("ForwardTo=a.service"));
    host.fails("fleetctl start front.socket")
        .says("ForwardTo=a.service names a unit without that Port=");
    assert!(!host.is_active("front.socket"));
    host.put("a.service", server("v1", "Port=auto"))
        .run("fleetctl start --replace a");
    host.wait_for("curl -sf localhost");
    host.run("fleetctl destroy a");
    host.wait_for("fleetctl health | grep 'ForwardTo=a.service names no unit that exists'");
    assert!(host.is_active("front.socket"));
}

fn the_previous_release_neither_restarts_for_the_keys_nor_gets_them(lab: &Lab) {
    lab.add_packages(&["python3"]);
    let (etcd, image) = (lab.etcd(), lab.image().with_package(&previous_package()));
    let cluster = lab.cluster_of(&image, &etcd, 2, |host| {
        prepare(host);
        "agent_ttl=20s".into()
    });
    let [a, b] = cluster.hosts();
    let rules = format!(
        "MachineID={}\nPort=auto\nCheck=tcp\n[Service]\nEnvironment=PORT=8000",
        a.machine_id()
    );
    a.put("old.service", server("v1", &rules))
        .run("fleetctl start old");
    let run = a.invocation_id("old.service");
    a.install_fleet().succeeded();
    a.wait_for("fleetctl health");
    assert_eq!(a.invocation_id("old.service"), run);
    assert!(!a.is_loaded("fleet-check@old.service"));

    a.put("web@.service", server("v1", "Port=8001"));
    a.fails("fleetctl start web@1")
        .says(b.machine_id())
        .says("upgrade fleet-node there");

    // It was away when the units came, and has the room that one of them waits for.
    b.shut_down();
    a.wait_machines(1);
    a.run("fleetctl start web@1");
    a.fails("fleetctl start web@2");
    b.boot();
    a.wait_for("fleetctl explain web@2 | grep 'running an older release'");

    // Nor does it lead, even if nobody else does.
    a.run("systemctl stop fleet.socket fleet.service");
    holds_for(secs(2), "the older machine does not lead", || {
        !b.out("journalctl -b -u fleet").contains("now leads")
    });
    a.run("systemctl start fleet.socket fleet.service");
    b.install_fleet().succeeded();
    wait_listed(a, "web@", "web@1 web@2");
    assert_eq!(a.invocation_id("old.service"), run);

    a.run("fleetctl destroy web@1 web@2");
    wait_until("any release may lead again", || {
        !etcd.keys().iter().any(|it| it.ends_with("/leader/serving"))
    });
}
