//! Units that need each other: loaded before any starts, and back after the other's restart.

use super::{Machine, SLEEPER, awake_host, careful, whole_life};
use fleet_lab::{Lab, holds_for, scenarios, secs, wait_eq};

scenarios![
    #[main]
    no_start_before_the_sidekick_is_loaded,
    #[main]
    dependents_come_back,
    an_admins_stop_stands_until_the_next_start,
];

fn no_start_before_the_sidekick_is_loaded(lab: &Lab) {
    let host = awake_host(lab);
    // At this level systemd logs each start that is asked for, even one that it refuses.
    host.run("systemctl log-level debug");
    host.put(
        "web@.service",
        format!("[Unit]\nRequires=side@%i.service\nAfter=side@%i.service\n{SLEEPER}"),
    );
    let sidekick = format!("{SLEEPER}[X-Fleet]\nMachineOf=web@%i.service\n");
    host.put("side@.service", &sidekick);

    host.run("fleetctl load --no-block side@1 side@2 side@3; fleetctl start web@1 web@2 web@3");

    assert_eq!(host.active_units("web@*").len(), 3);
    assert_eq!(host.active_units("side@*").len(), 3);
    let attempts = |unit: &str| {
        let attempt = format!("Trying to enqueue job {unit}/start");
        host.journal(unit).matches(&attempt).count()
    };
    for unit in ["web@1.service", "web@2.service", "web@3.service"] {
        assert_eq!(attempts(unit), 1, "starts of {unit}");
    }

    // This one does not require its sidekick, so only fleet can hold it back.
    host.put("web@4.service", SLEEPER);
    host.put("side@4.service", format!("{SLEEPER}{sidekick}"));
    host.fails("fleetctl load --no-block side@4 && fleetctl start web@4")
        .says("side@4.service, which is not loaded");
    assert_eq!(attempts("web@4.service"), 0);
    host.put("side@4.service", &sidekick);
    host.run("fleetctl load --replace side@4");
    host.wait_active("web@4.service");
}

fn dependents_come_back(lab: &Lab) {
    let host = awake_host(lab);
    let dependents = ["BindsTo", "Requires", "PartOf"];
    for setting in dependents {
        let text = format!("[Unit]\n{setting}=db.service\nAfter=db.service\n");
        host.put(&format!("{setting}.service"), text + &careful("1"));
    }
    host.put("db.service", careful("old"));
    host.run("fleetctl start *.service");

    let mut lives = String::new();
    let mut each_comes_back = || {
        lives += &(whole_life("1") + " ");
        for stem in dependents {
            wait_eq(stem, lives.clone() + "start-1", || host.diary(stem));
            host.wait_listed(&format!("{stem}.service"), "sub", "running");
        }
    };

    host.run("fleetctl restart db");
    each_comes_back();

    host.put("db.service", careful("new"));
    host.run("fleetctl start --replace db");
    each_comes_back();

    host.run("fleetctl stop db");
    host.kill_agent();
    for stem in dependents {
        let unit = format!("{stem}.service");
        host.wait_listed(&unit, "reason", "it stopped along with db.service");
    }
    assert!(!host.is_active("db.service"));
    host.run("fleetctl start db");
    each_comes_back();
}

fn an_admins_stop_stands_until_the_next_start(lab: &Lab) {
    let host = awake_host(lab);
    host.put("web.service", SLEEPER)
        .put("other.service", SLEEPER);
    host.run("fleetctl start web");

    host.run("systemctl stop web.service");
    host.wait_listed("web.service", "sub", "dead");
    host.kill_agent();
    host.run("systemctl daemon-reload; fleetctl start other");
    holds_for(secs(2), "it stays stopped", || {
        !host.is_active("web.service")
    });

    for verb in ["start", "restart"] {
        host.run(format!("fleetctl {verb} web"));
        assert!(host.is_active("web.service"), "after {verb}");
        host.run("systemctl stop web.service");
    }
}
