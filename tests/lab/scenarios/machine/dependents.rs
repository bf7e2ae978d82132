//! What the agent's own stop takes down runs again, and a change that needs no stop makes none.

use super::{Machine, SLEEPER, awake_host};
use fleet_lab::{Host, Lab, holds_for, scenarios, secs, wait_eq, wait_until};

scenarios![
    #[main]
    a_slice_changes_and_leaves_under_its_running_units,
    #[main]
    all_that_falls_with_a_mount_comes_back,
    #[main]
    instances_that_a_target_requires_roll_one_at_a_time,
    #[main]
    a_sidekick_comes_back_with_its_crashed_peer_and_no_agent,
    #[main]
    refusing_a_manual_stop_binds_only_admins,
    going_back_from_the_update_of_a_busy_mount_brings_its_service_back,
    a_targets_part_follows_its_stop_and_outlives_its_removal,
];

fn runs(host: &Host, units: &[&str]) -> Vec<String> {
    Vec::from_iter(units.iter().map(|unit| host.invocation_id(unit)))
}

#[track_caller]
fn wait_for_new_runs(host: &Host, units: &[&str], old: &[String]) {
    for (unit, old) in units.iter().zip(old) {
        wait_until(&format!("{unit} runs again"), || {
            host.is_active(unit) && host.invocation_id(unit) != *old
        });
    }
}

fn a_slice_changes_and_leaves_under_its_running_units(lab: &Lab) {
    let host = awake_host(lab);
    let members = ["web.service", "own.service"];
    let member = format!("{SLEEPER}Slice=shop-front.slice\n");
    host.put("web.service", &member)
        .put("/run/systemd/system/own.service", &member);
    host.run("fleetctl start web; systemctl start own");
    let before = runs(&host, &members);

    // It arrives after its units.
    for limit in ["100", "200"] {
        host.put("shop.slice", format!("[Slice]\nTasksMax={limit}\n"));
        host.run("fleetctl start --replace shop.slice");
        assert_eq!(host.property("shop.slice", "TasksMax"), limit);
    }
    assert_eq!(runs(&host, &members), before);

    host.run("fleetctl restart shop.slice");
    wait_for_new_runs(&host, &members, &before);

    let before = runs(&host, &members);
    host.run("fleetctl destroy shop.slice");
    host.wait_property("shop.slice", "TasksMax", "infinity");
    assert!(members.iter().all(|unit| host.is_active(unit)));
    assert_eq!(runs(&host, &members), before);
}

fn all_that_falls_with_a_mount_comes_back(lab: &Lab) {
    let host = awake_host(lab);
    let mount = |more: &str| format!("[Mount]\nWhat=tmpfs\nWhere=/srv/data\nType=tmpfs\n{more}\n");
    let on_it = format!("{SLEEPER}WorkingDirectory=/srv/data\n");
    host.put("srv-data.mount", mount("Options=size=1m"))
        .put("launched.service", &on_it)
        .put("pulled.service", &on_it)
        .put("idle.service", &on_it)
        .put(
            "wanting.service",
            format!("[Unit]\nWants=pulled.service\n{SLEEPER}"),
        )
        .put(
            "chained.service",
            format!("[Unit]\nRequires=own.service\n{SLEEPER}"),
        )
        .put("/run/systemd/system/own.service", &on_it);
    host.run(
        "fleetctl start srv-data.mount; fleetctl load pulled idle
         fleetctl start launched wanting chained",
    );
    let fallers = [
        "launched.service",
        "pulled.service",
        "own.service",
        "chained.service",
    ];
    let before = runs(&host, &fallers);

    host.put(
        "srv-data.mount",
        mount("Options=size=1m\n[Unit]\nDescription=Data"),
    );
    host.run("fleetctl start --replace srv-data.mount");
    assert_eq!(host.property("srv-data.mount", "Description"), "Data");
    assert_eq!(runs(&host, &fallers), before);

    host.put("srv-data.mount", mount("Options=size=2m"));
    host.run("fleetctl start --replace srv-data.mount");
    wait_for_new_runs(&host, &fallers, &before);
    host.run("findmnt /srv/data | grep size=2048k");
    assert!(!host.is_active("idle.service"));

    // Nothing would pull it in a second time.
    let before = runs(&host, &["pulled.service"]);
    host.put("pulled.service", format!("{on_it}Nice=1\n"));
    host.run("fleetctl load --replace pulled");
    wait_for_new_runs(&host, &["pulled.service"], &before);
}

fn instances_that_a_target_requires_roll_one_at_a_time(lab: &Lab) {
    let host = awake_host(lab);
    let web = |version| {
        format!(
            "[Unit]\nPartOf=shop.target\n{SLEEPER}Environment=V={version}\n\
             ExecStartPost=/bin/sh -c 'echo up >>/root/web.diary'\n\
             ExecStop=/bin/sh -c 'echo down >>/root/web.diary'\n\
             [Install]\nRequiredBy=shop.target\n\
             [X-Fleet]\nInstances=3\nReadySec=0\nMachineOf=shop.target\n"
        )
    };
    let target = |more| format!("[Unit]\nDescription=Shop\n{more}\n[X-Fleet]\nReadySec=0\n");
    host.put("shop/shop.target", target(""))
        .put("shop/web@.service", web(1));
    host.run("fleetctl apply shop; rm web.diary");
    let run = host.invocation_id("shop.target");

    host.put("shop/web@.service", web(2))
        .run("fleetctl apply shop");
    assert_eq!(host.diary("web"), "down up down up down up");
    host.run("systemctl show -P Requires shop.target | grep web@1");

    // A new version of the target stops nothing, and starts what it now wants.
    host.put("/run/systemd/system/own.service", SLEEPER)
        .put("shop/shop.target", target("Wants=own.service"));
    host.run("fleetctl apply shop");
    host.wait_active("own.service");
    host.run("fleetctl scale web@ 2");
    wait_eq("the instances", 2, || host.active_units("web@*").len());
    assert_eq!(host.diary("web"), "down up down up down up down");
    assert_eq!(host.invocation_id("shop.target"), run);
}

fn a_sidekick_comes_back_with_its_crashed_peer_and_no_agent(lab: &Lab) {
    let host = awake_host(lab);
    let bound = format!("[Unit]\nBindsTo=db.service\nAfter=db.service\n{SLEEPER}");
    host.put(
        "db.service",
        format!("{SLEEPER}Restart=always\nRestartSec=300ms\n"),
    )
    .put("side.service", &bound)
    .put("stopped.service", &bound);
    host.run("fleetctl start db; fleetctl start side stopped; fleetctl stop stopped");
    host.run("systemctl stop fleet.socket fleet.service");

    let pair = ["db.service", "side.service"];
    let before = runs(&host, &pair);
    host.run("systemctl kill --signal=KILL db");

    wait_for_new_runs(&host, &pair, &before);
    holds_for(secs(1), "the one that was stopped stays so", || {
        !host.is_active("stopped.service")
    });
}

fn refusing_a_manual_stop_binds_only_admins(lab: &Lab) {
    let host = awake_host(lab);
    let odd = r"a\x2db.service";
    let refusing = |version| format!("[Unit]\nRefuseManualStop=yes\n{}", super::careful(version));
    host.put("web.service", refusing("1"))
        .put(odd, refusing("1"));
    host.run("fleetctl start *.service");

    host.fails("systemctl stop web").says("dependency only");
    host.put("web.service", refusing("2"));
    host.run(
        "fleetctl stop web; fleetctl start web; fleetctl start --replace web; fleetctl destroy web",
    );
    let lives = ["1", "1", "2"].map(super::whole_life).join(" ");
    wait_eq("its lives", lives, || host.diary("web"));

    host.run("dpkg -r fleet-node");
    assert!(!host.is_active(odd));
    assert_eq!(
        host.out("systemctl list-units --all --no-legend --state=active,failed 'fleet*'"),
        ""
    );
}

fn going_back_from_the_update_of_a_busy_mount_brings_its_service_back(lab: &Lab) {
    let host = awake_host(lab);
    let ready = "[X-Fleet]\nReadySec=0\n";
    let mount = |size| {
        format!("[Mount]\nWhat=tmpfs\nWhere=/srv/data\nType=tmpfs\nOptions=size={size}\n{ready}")
    };
    host.put("app/srv-data.mount", mount("1m")).put(
        "app/db.service",
        format!("{SLEEPER}WorkingDirectory=/srv/data\n{ready}"),
    );
    host.run("fleetctl apply app; systemd-run -q sh -c 'cd /srv/data; touch busy; sleep infinity'");
    host.wait_for("test -e /srv/data/busy");

    host.put("app/srv-data.mount", mount("2m"));
    host.fails("fleetctl apply app").says("keeps it busy");
    assert!(!host.is_active("db.service"));
    host.try_run("fleetctl rollback srv-data.mount");

    host.wait_active("db.service");
    host.wait_for("fleetctl health");
    assert!(host.exists("/srv/data/busy"));
}

fn a_targets_part_follows_its_stop_and_outlives_its_removal(lab: &Lab) {
    let host = awake_host(lab);
    host.put("app/shop.target", "[Unit]\nDescription=Shop\n")
        .put(
            "app/web.service",
            format!("[Unit]\nPartOf=shop.target\n{SLEEPER}"),
        );
    host.run("fleetctl apply app; fleetctl stop shop.target");
    host.wait_listed("web.service", "reason", "it stopped along with shop.target");

    host.run("fleetctl apply app");
    assert!(host.is_active("web.service"));

    let before = runs(&host, &["web.service"]);
    host.run("fleetctl destroy shop.target");
    wait_for_new_runs(&host, &["web.service"], &before);
}
