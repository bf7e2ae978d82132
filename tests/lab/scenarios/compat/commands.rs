//! fleetctl's everyday commands, as scripts written for fleet 1.0 use them.

use fleet_lab::{Host, Lab, scenarios, wait_eq};

use super::{SLEEPER, add_socket, rows};

scenarios![
    #[main]
    scripts_for_fleet_1_work
];

const NOTHING: [&str; 0] = [];

fn scripts_for_fleet_1_work(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 1, |host| {
        add_socket(host, "fleet-tcp", "ListenStream=127.0.0.1:49153");
        "api_allow_unauthenticated=true\nagent_ttl=30s".into()
    });
    let [host] = cluster.hosts();
    for step in [
        version_and_help,
        endpoint_variable,
        come_go_and_come_again,
        replace,
        restart,
        cat_status_and_order,
        install_section,
    ] {
        step(host);
        host.run("fleetctl list-unit-files --no-legend --fields=unit | xargs fleetctl destroy");
    }
}

fn version_and_help(host: &Host) {
    let version = host.out("dpkg-query -W -f '${Version}' fleet-node");
    for asked in ["version", "--version", "-v"] {
        let printed = host.run(format!("fleetctl {asked}")).text();
        assert_eq!(printed, format!("fleetctl version {version}"));
    }
    let printed = host.run("fleetd -version").text();
    assert_eq!(printed, format!("fleetd version {version}"));
    for asked in ["help", "--help", "-h", ""] {
        let help = host.run(format!("fleetctl {asked}")).stdout;
        let complete = help.contains(&version) && help.contains("list-unit-files");
        assert!(complete, "{help}");
    }
}

fn endpoint_variable(host: &Host) {
    host.run("FLEETCTL_ENDPOINT=http://127.0.0.1:49153 fleetctl list-machines")
        .says(host.ip());
    host.fails("FLEETCTL_ENDPOINT=unix:///root/none.sock fleetctl list-machines")
        .says("/root/none.sock");
}

fn come_go_and_come_again(host: &Host) {
    host.put("hi@.service", SLEEPER);
    let units = ["hi@1.service", "hi@2.service"];
    let all = |state: &str| units.map(|unit| format!("{unit} {state}"));
    let files = || rows(host, "list-unit-files", "unit,state");
    for _ in 0..2 {
        let submitted = host.run("fleetctl submit hi@1 hi@2");
        submitted.says("Unit hi@1.service inactive");
        assert_eq!(files(), all("inactive"));
        host.run("fleetctl destroy hi@1 hi@2")
            .says("Destroyed hi@2.service");
        assert_eq!(files(), NOTHING);
    }
    for _ in 0..2 {
        host.run("fleetctl load hi@1 hi@2");
        assert_eq!(rows(host, "list-units", "unit,active"), all("inactive"));
        assert!(units.iter().all(|unit| host.is_loaded(unit)));
        host.run("fleetctl unload hi@1 hi@2");
        assert_eq!(rows(host, "list-units", "unit"), NOTHING);
        assert!(!units.iter().any(|unit| host.is_loaded(unit)));
    }
    for _ in 0..2 {
        let machine = format!("{}.../{}", &host.machine_id()[..8], host.ip());
        host.run("fleetctl start hi@1 hi@2")
            .says(&format!("Unit hi@1.service launched on {machine}"));
        assert_eq!(rows(host, "list-units", "unit,active"), all("active"));
        assert_eq!(host.active_units("hi@*"), units);
        host.run("fleetctl stop hi@1 hi@2");
        assert_eq!(files(), all("loaded"));
        assert_eq!(host.active_units("hi@*"), NOTHING);
    }
}

fn replace(host: &Host) {
    for verb in ["submit", "load", "start"] {
        let unit = format!("{verb}.service");
        let [old, new] = ["old", "new"].map(|age| format!("{SLEEPER}Environment=AGE={age}\n"));
        host.put(&unit, &old).run(format!("fleetctl {verb} {unit}"));
        host.put(&unit, &new)
            .run(format!("fleetctl {verb} {unit}"))
            .says("Add --replace to override");
        assert_eq!(host.run(format!("fleetctl cat {unit}")).stdout, old);

        host.run(format!("fleetctl {verb} --replace {unit}"));

        assert_eq!(host.run(format!("fleetctl cat {unit}")).stdout, new);
    }
    assert_eq!(host.property("load.service", "Environment"), "AGE=new");
    let pid = host.property("start.service", "MainPID");
    host.wait_for(format!("grep -qz AGE=new /proc/{pid}/environ"));
}

fn restart(host: &Host) {
    host.put("up.service", SLEEPER)
        .put("down.service", SLEEPER)
        .run("fleetctl start up down; fleetctl stop down");
    let before = host.invocation_id("up.service");

    host.run("fleetctl restart up down");

    assert!(host.is_active("up.service") && host.is_active("down.service"));
    assert_ne!(host.invocation_id("up.service"), before);
}

fn cat_status_and_order(host: &Host) {
    let text = format!("[Unit]\nDescription=Greets \"all\" & <more>\n\n{SLEEPER}");
    host.put("n@.service", &text)
        .run("fleetctl load n@2 n@10 n@b n@1 n@A");

    assert_eq!(host.run("fleetctl cat n@2").stdout, text);
    let status = host.try_run("fleetctl status n@2").says("Loaded: loaded");
    assert_eq!(status.code, 3);
    let sorted = ["1", "10", "2", "A", "b"].map(|n| format!("n@{n}.service"));
    assert_eq!(rows(host, "list-unit-files", "unit"), sorted);
}

fn install_section(host: &Host) {
    let bound = "[Unit]\nBindsTo=hello.service\n[Install]\nWantedBy=hello.service\n";
    host.put("hello.service", SLEEPER)
        .put("escort.service", format!("{bound}{SLEEPER}"))
        .run("fleetctl load hello escort");
    assert!(!host.is_active("escort.service"));

    for (verb, state) in [("start", "active"), ("stop", "inactive")] {
        host.run(format!("fleetctl {verb} hello"));
        host.wait_property("escort.service", "ActiveState", state);
        let both = ["escort", "hello"].map(|stem| format!("{stem}.service {state}"));
        wait_eq("list-units", both, || {
            rows(host, "list-units", "unit,active")
        });
    }
}
