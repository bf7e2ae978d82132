//! The machine's own units win, and fleet never touches them.

use super::{Machine, SLEEPER, awake_host, careful};
use fleet_lab::{Host, Lab, scenarios, wait_eq, wait_until};

scenarios![
    #[main]
    a_name_of_the_machines_own_is_refused,
    shadowing_from_etc_is_reported,
    what_is_asked_of_a_hidden_unit_happens_once_it_shows_again,
    a_hidden_unit_that_runs_is_not_moved,
    a_stop_does_not_hand_on_a_job_that_was_hidden_in_mid_move,
    a_rebalance_moves_others_than_the_hidden,
    a_hidden_instance_holds_a_rollout_up_and_is_not_blamed,
    a_socket_says_that_its_hidden_service_is_in_its_way,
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
    host.run("fleetctl destroy web")
        .says("fleet does not stop it");
    assert!(host.is_active("web.service"));
    assert_eq!(host.invocation_id("web.service"), run);

    host.run("rm /etc/systemd/system/web.service; systemctl daemon-reload");
    host.fails("fleetctl start web")
        .says("systemctl stop web.service");
}

fn hide(host: &Host, unit: &str) {
    host.run(format!("systemctl mask {unit}"));
    wait_until("it is hidden", || {
        host.listed(unit, "reason").contains("hides")
    });
}

fn what_is_asked_of_a_hidden_unit_happens_once_it_shows_again(lab: &Lab) {
    let host = awake_host(lab);
    let user = format!("[Unit]\nRequires=web.service\n{SLEEPER}");
    host.put("web.service", careful("1"))
        .put("user.service", user);
    host.run("fleetctl start web user");
    host.put("web.service", careful("2"));
    let mut diary = host.diary("web");
    for (command, entries, state) in [
        (
            "start --replace web",
            "first-1 second-1 last-1 start-2",
            "active",
        ),
        ("restart web", "first-2 second-2 last-2 start-2", "active"),
        ("stop web", "first-2 second-2 last-2", "inactive"),
    ] {
        hide(&host, "web.service");
        host.fails(format!("fleetctl {command}"))
            .says("hides fleet's unit");
        assert_eq!(host.diary("web"), diary);
        assert!(host.is_active("user.service"));

        host.run("systemctl unmask web");
        diary += &format!(" {entries}");
        wait_eq(command, diary.clone(), || host.diary("web"));
        for unit in ["web.service", "user.service"] {
            wait_eq(unit, state.to_owned(), || {
                host.property(unit, "ActiveState")
            });
        }
    }
}

fn a_hidden_unit_that_runs_is_not_moved(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 2, |_| String::new());
    let hosts = &cluster.hosts;
    let side = format!("{SLEEPER}[X-Fleet]\nMachineOf=web.service\n");
    hosts[0].put("web.service", SLEEPER);
    hosts[0]
        .put("side.service", side)
        .run("fleetctl start web side");
    let home = usize::from(hosts[1].is_active("web.service"));
    let (home, other) = (&hosts[home], &hosts[1 - home]);
    hide(home, "web.service");

    // The second finds the drain under way.
    for _ in 0..2 {
        home.fails("fleetctl drain $(cat /etc/machine-id)")
            .says("hides fleet's unit");
    }
    for unit in ["web.service", "side.service"] {
        assert!(home.is_active(unit) && !other.is_active(unit), "{unit}");
    }
    home.fails("fleetctl stop web").says("hides fleet's unit");
    home.fails("fleetctl start web").says("hides fleet's unit");
    assert!(!other.is_loaded("web.service"));

    home.run("systemctl unmask web");
    other.wait_active("web.service");
    other.wait_active("side.service");
    assert!(!home.is_active("web.service"));
}

fn a_stop_does_not_hand_on_a_job_that_was_hidden_in_mid_move(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 2, |_| String::new());
    let hosts = &cluster.hosts;
    let job = "[Service]\nType=oneshot\nExecStart=/bin/sleep infinity\n";
    hosts[0]
        .put("job.service", job)
        .run("fleetctl start --no-block job");
    let runs = |host: &Host| host.property("job.service", "ActiveState") == "activating";
    wait_until("it runs", || hosts.iter().any(runs));
    let home = usize::from(runs(&hosts[1]));
    let (home, other) = (&hosts[home], &hosts[1 - home]);
    home.run("fleetctl drain --no-block $(cat /etc/machine-id)");
    wait_until("the move waits for it", || {
        home.out("fleetctl explain job").contains("finish")
    });
    home.run("systemctl mask job");
    wait_until("it is hidden", || {
        home.out("fleetctl explain job").contains("hides")
    });

    for command in [
        "fleetctl restart job",
        "fleetctl stop job",
        "fleetctl health",
    ] {
        home.fails(command).says("hides fleet's unit");
    }
    assert!(runs(home) && !other.is_loaded("job.service"));
    home.run("systemctl unmask job");
    wait_until("it has moved", || other.is_loaded("job.service"));
    assert!(!runs(home) && !runs(other));
}

fn a_rebalance_moves_others_than_the_hidden(lab: &Lab) {
    let cluster = lab.cluster_with(&lab.etcd(), 2, |_| String::new());
    let (home, other) = (&cluster.hosts[0], &cluster.hosts[1]);
    other.run("fleetctl drain $(cat /etc/machine-id)");
    home.put("web@.service", format!("{SLEEPER}[X-Fleet]\nReadySec=0\n"));
    home.run("fleetctl start web@1 web@2");
    other.run("fleetctl undrain $(cat /etc/machine-id)");
    hide(home, "web@1.service");
    home.run("fleetctl explain web@1").says("it may run");

    home.run("fleetctl rebalance");
    assert!(home.is_active("web@1.service") && other.is_active("web@2.service"));
}

fn a_hidden_instance_holds_a_rollout_up_and_is_not_blamed(lab: &Lab) {
    let host = awake_host(lab);
    let web =
        |version| format!("{SLEEPER}Environment=V={version}\n[X-Fleet]\nInstances=2\nReadySec=0\n");
    host.put("app/web@.service", web(1))
        .run("fleetctl apply app");
    hide(&host, "web@1.service");
    host.put("app/web@.service", web(2));
    host.fails("fleetctl apply app").says("hides fleet's unit");

    host.run("systemctl unmask web@1");
    for unit in ["web@1.service", "web@2.service"] {
        wait_eq(unit, "V=2".to_owned(), || {
            host.property(unit, "Environment")
        });
    }
    host.run("fleetctl apply app");

    hide(&host, "web@2.service");
    host.run("fleetctl scale web@ 1")
        .says("fleet does not stop it");
}

fn a_socket_says_that_its_hidden_service_is_in_its_way(lab: &Lab) {
    let host = awake_host(lab);
    host.put("web.socket", "[Socket]\nListenStream=8080\n");
    host.put("web.service", SLEEPER);
    host.run("fleetctl start web.socket web.service");
    hide(&host, "web.service");
    host.fails("fleetctl restart web.socket")
        .says("it starts only with web.service");

    host.run("systemctl unmask web");
    host.wait_active("web.socket");
    host.wait_active("web.service");
}
