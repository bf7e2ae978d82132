//! fleetctl's commands and tables, against the real agent.

use super::{Machine, SLEEPER, host_with};
use fleet_lab::{Lab, scenarios};

scenarios![
    #[main]
    a_unit_goes_through_every_state,
    instances_hold_their_own_text,
];

fn a_unit_goes_through_every_state(lab: &Lab) {
    let host = host_with(lab, "metadata=role=web,az=b\n");
    let text = "[Service]\nExecStart=/bin/sh -c 'echo greetings; exec sleep infinity'\n";
    host.put("web.service", text);
    let id = &host.machine_id()[..8];
    let here = format!("{id}.../{}", host.ip());
    let hash = host.run("sha1sum web.service | cut -c -7").text();
    let prints = |command: &str, expected: &str| {
        assert_eq!(
            host.run(format!("fleetctl {command}")).stdout,
            expected,
            "{command}"
        );
    };
    let systemd_has = |states: &str| {
        let show = "systemctl show --value -p LoadState,ActiveState web.service | xargs";
        assert_eq!(host.out(show), states);
    };

    host.run("fleetctl version").says(env!("CARGO_PKG_VERSION"));
    prints(
        "list-machines",
        &format!(
            "MACHINE\t\tIP\t\tMETADATA\n{id}...\t{}\taz=b,role=web\n",
            host.ip()
        ),
    );
    prints("submit web", "Unit web.service inactive\n");
    prints("cat web", text);
    systemd_has("not-found inactive");
    prints("load web", &format!("Unit web.service loaded on {here}\n"));
    systemd_has("loaded inactive");
    assert_eq!(host.try_run("fleetctl status web").code, 3);

    prints(
        "start web",
        &format!("Unit web.service launched on {here}\n"),
    );
    systemd_has("loaded active");
    prints(
        "list-units",
        &format!("UNIT\t\tMACHINE\t\t\tACTIVE\tSUB\nweb.service\t{here}\tactive\trunning\n"),
    );
    prints(
        "list-unit-files",
        &format!(
            "UNIT\t\tHASH\tDSTATE\t\tSTATE\t\tTARGET\n\
             web.service\t{hash}\tlaunched\tlaunched\t{here}\n"
        ),
    );
    prints(
        "list-units --full --no-legend --fields=machine,load",
        &format!("{}/{}\tloaded\n", host.machine_id(), host.ip()),
    );
    host.run("fleetctl status web").says("active (running)");
    host.wait_for("fleetctl journal web | grep ': greetings'");

    host.run("fleetctl stop web")
        .says(&format!("Unit web.service loaded on {here}\n"));
    systemd_has("loaded inactive");
    host.run("fleetctl unload web")
        .says("Unit web.service inactive\n");
    systemd_has("not-found inactive");
    prints("list-units", "UNIT\tMACHINE\tACTIVE\tSUB\n");
    prints("destroy web", "Destroyed web.service\n");
    prints("list-unit-files --no-legend", "");
    host.fails("fleetctl status web").says("does not exist");
}

fn instances_hold_their_own_text(lab: &Lab) {
    let host = lab.host("a");
    let version = |version: &str| format!("[Unit]\nDescription={version} %i\n\n{SLEEPER}");
    let description = |unit: &str| host.property(unit, "Description");
    host.put("web@.service", version("old"));
    host.run("fleetctl submit web@; rm web@.service; fleetctl start web@1 web@2");
    let run = host.invocation_id("web@1.service");
    assert!(!host.is_loaded("web@9.service"));

    host.put("web@.service", version("new"));
    host.run(
        "fleetctl submit --replace web@; fleetctl start web@3; fleetctl start --replace web@2",
    );
    host.run("fleetctl destroy web@; systemctl daemon-reload");

    assert_eq!(description("web@1.service"), "old 1");
    assert_eq!(description("web@2.service"), "new 2");
    assert_eq!(description("web@3.service"), "new 3");
    assert_eq!(host.active_units("web@*").len(), 3);
    assert_eq!(host.invocation_id("web@1.service"), run);
    assert_eq!(
        host.listed("web@2.service", "hash"),
        host.listed("web@3.service", "hash")
    );
}
