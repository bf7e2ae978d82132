//! The machine's own units win, and fleet never touches them.

use super::{Machine, SLEEPER, awake_host, careful};
use fleet_lab::{Lab, scenarios, wait_until};

scenarios![
    #[main]
    a_name_of_the_machines_own_is_refused,
    shadowing_from_etc_is_reported,
];

fn a_name_of_the_machines_own_is_refused(lab: &Lab) {
    let host = awake_host(lab);
    let own = format!("[Unit]\nDescription=own\n{SLEEPER}");
    host.put("/etc/systemd/system/admin.service", &own)
        .put("/usr/lib/systemd/system/vendor.service", &own)
        .put("/usr/lib/systemd/system/tty@.service", &own)
        .put("/usr/lib/systemd/system/idle.service", &own);
    host.run(
        "systemctl daemon-reload
         systemctl start admin vendor tty@1
         systemd-run -q --unit=transient --description=own sleep infinity",
    );
    let stems = ["admin", "vendor", "tty@1", "idle", "transient"];
    let all = stems.join(" ");
    let state = format!("systemctl show -p Description,ActiveState,InvocationID,DropInPaths {all}");
    let before = host.run(&state).stdout;

    for stem in stems {
        host.put(&format!("{stem}.service"), careful("fleet"));
        host.fails(format!("fleetctl start {stem}"))
            .says("a unit of its own by that name")
            .says("another name");
    }
    host.run("systemctl daemon-reload");
    host.kill_agent();
    host.fails(format!("fleetctl restart {all}"));
    host.run(format!("fleetctl stop {all}; fleetctl destroy {all}"));
    assert_eq!(host.run(&state).stdout, before);

    host.fails("fleetctl start idle");
    host.run("rm /usr/lib/systemd/system/idle.service; systemctl daemon-reload");
    host.wait_active("idle.service");
    assert_eq!(host.diary("idle"), "start-fleet");
}

fn shadowing_from_etc_is_reported(lab: &Lab) {
    const SHADOW: &str = "/etc/systemd/system/web.service";
    let host = awake_host(lab);
    host.put("web.service", SLEEPER).run("fleetctl start web");
    let run = host.invocation_id("web.service");
    let shadow = || {
        host.put(SHADOW, SLEEPER).run("systemctl daemon-reload");
        wait_until("the reason names the file", || {
            host.listed("web.service", "reason").contains(SHADOW)
        });
    };

    shadow();
    host.fails("fleetctl start web").says("hides fleet's unit");
    host.run(format!("rm {SHADOW}; systemctl daemon-reload"));
    host.wait_listed("web.service", "reason", "-");

    shadow();
    host.fails("fleetctl stop web").says("hides fleet's unit");
    host.run("fleetctl destroy web");
    assert!(host.is_active("web.service"));
    assert_eq!(host.invocation_id("web.service"), run);
}
