//! The drop-in of a unit that can move makes no ordering cycle, and its gate fails no other unit.

use fleet_lab::{Lab, scenarios, wait_eq};

scenarios![
    #[main]
    early_services_make_no_ordering_cycle,
    #[main]
    a_gate_does_not_fail_a_unit_of_the_machines_own,
    #[main]
    a_unit_of_the_machines_own_starts_when_the_gate_that_it_requires_opens,
    a_gate_runs_no_failure_handler,
];

const SLEEPER: &str = "[Service]\nExecStart=/bin/sleep infinity\n";
const ENABLED: &str = "[Install]\nWantedBy=multi-user.target\n";

fn early_services_make_no_ordering_cycle(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let net = "[Unit]\nWants=network.target\nBefore=network.target\nAfter=named.service\n";
    a.put(
        "/etc/systemd/system/net.service",
        format!("{net}{SLEEPER}{ENABLED}"),
    )
    .run("systemctl daemon-reload; systemctl enable --now net");
    let units = [
        ("vpn", "Before=network.target\nAfter=keys.service"),
        ("keys", ""),
        ("indirect", "Before=net.service"),
        ("named", ""),
        (
            "fenced",
            "Before=network-pre.target\n[X-Fleet]\nFailover=fenced",
        ),
        ("usual", "Before=multi-user.target"),
    ];
    for (stem, more) in units {
        let text = format!("{SLEEPER}ExecStop=/bin/touch /root/%N.stopped\n[Unit]\n{more}\n");
        a.put(&format!("{stem}.service"), text);
    }
    a.run("fleetctl start *.service");
    assert!(
        a.property("usual.service", "After")
            .contains("fleet.service")
    );

    a.reboot();

    for (stem, _) in units {
        assert!(a.exists(&format!("{stem}.stopped")), "{stem} lost its stop");
        a.wait_active(&format!("{stem}.service"));
    }
    assert_eq!(a.out("journalctl -o cat | grep 'ordering cycle'"), "");
}

fn a_gate_does_not_fail_a_unit_of_the_machines_own(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let needed = |version| {
        format!(
            "[Unit]\nBefore=own.service\n{SLEEPER}Environment=V={version}\n\
             [Install]\nRequiredBy=own.service\n"
        )
    };
    a.put(
        "/etc/systemd/system/own.service",
        format!("{SLEEPER}{ENABLED}"),
    )
    .put("needed.service", needed(1));
    a.run("systemctl enable --now own; fleetctl start needed");
    let is_required = || {
        a.property("own.service", "Requires")
            .contains("needed.service")
    };
    assert!(is_required());

    a.power_cut();
    cluster.etcd.freeze();
    a.boot().wait_active("own.service");
    let run = a.invocation_id("own.service");
    assert!(!a.is_active("needed.service"));

    cluster.etcd.thaw();
    a.wait_active("needed.service");
    wait_eq("that it is required", true, is_required);

    a.put("needed.service", needed(2));
    a.run("fleetctl start --replace needed; fleetctl destroy needed");
    a.wait_property("needed.service", "LoadState", "not-found");
    assert!(a.is_active("own.service"));
    assert_eq!(a.invocation_id("own.service"), run);
}

fn a_unit_of_the_machines_own_starts_when_the_gate_that_it_requires_opens(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let requiring = |unit| format!("[Unit]\nRequires={unit}\nAfter={unit}\n{SLEEPER}{ENABLED}");
    a.put("/etc/systemd/system/own.service", requiring("db.service"))
        .put("/etc/systemd/system/far.service", requiring("own.service"))
        .put(
            "/etc/systemd/system/disabled.service",
            requiring("db.service"),
        )
        .put("db.service", SLEEPER);
    a.run("fleetctl start db; systemctl enable --now own far");

    for is_away in [true, false] {
        a.power_cut();
        if is_away {
            cluster.etcd.freeze();
        }
        a.boot();
        if is_away {
            assert!(!a.is_active("own.service"));
            cluster.etcd.thaw();
        }
        a.wait_active("own.service");
        a.wait_active("far.service");
        assert!(!a.is_active("disabled.service"));
    }
}

fn a_gate_runs_no_failure_handler(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let part = |more| format!("[Unit]\n{more}\n{SLEEPER}[Install]\nWantedBy=app.target\n");
    let web = "Requires=db.service\nAfter=db.service\n[X-Fleet]\nMachineOf=db.service";
    let alert = "[Service]\nType=oneshot\nExecStart=/bin/touch /root/alerted\n";
    a.put("d/app.target", "[X-Fleet]\nGlobal=true\n")
        .put("d/db.service", part(""))
        .put("d/web.service", part(web))
        .put(
            "d/web.service.d/a.conf",
            "[Unit]\nOnFailure=alert.service\n",
        )
        .put("d/alert.service", alert)
        .run("fleetctl apply d");

    a.power_cut();
    cluster.etcd.freeze();
    a.boot().wait_active("app.target");
    a.run("journalctl -b -u web").says("Dependency failed");
    cluster.etcd.thaw();
    a.wait_active("web.service");
    assert!(!a.exists("alerted"));

    a.run("systemctl kill -s KILL web");
    a.wait_for("test -e alerted");
}
