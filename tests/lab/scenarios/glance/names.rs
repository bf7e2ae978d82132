//! Machines and units by their names: in `MachineID=`, and at a shell's Tab.

use super::{READY_AT_ONCE, columns};
use fleet_lab::{AGENT_TTL, Host, Lab, holds_for, previous_package, quote, scenarios, wait_eq};

scenarios![
    a_hostname_chooses_a_machine_and_the_unit_then_stays_there,
    #[long]
    a_hostname_means_nothing_until_the_previous_release_is_gone,
    #[long]
    each_shell_completes_units_and_machines,
];

fn on(machine: &str) -> String {
    format!("{READY_AT_ONCE}MachineID={machine}\n")
}

fn rename(host: &Host, name: &str) {
    // The lab keeps /proc/sys read-only, and this takes the system call.
    host.run(format!("hostname {name}"));
}

fn a_hostname_chooses_a_machine_and_the_unit_then_stays_there(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.run("mkdir site; ln -s on@.service site/on@b.service");
    a.put("site/db.service", on("B"))
        .put("site/on@.service", on("%i"))
        .put("later.service", on("c"));
    a.run("fleetctl apply site; fleetctl start on@a");
    for (unit, host) in [("db", b), ("on@b", b), ("on@a", a)] {
        assert_eq!(cluster.running(&format!("{unit}.service")), [host]);
    }
    a.fails("fleetctl start later").says("fleetctl machines");
    let run = b.invocation_id("db.service");

    rename(b, "c.example.org");
    rename(a, "b");
    b.wait_active("later.service");
    wait_eq("the names", "b; c.example.org", || {
        columns(a, "machines", &[1])
    });
    a.run("fleetctl apply site; fleetctl health");
    assert_eq!(b.invocation_id("db.service"), run);

    b.power_cut();
    a.wait_machines(1);
    holds_for(AGENT_TTL, "it waits for its machine", || {
        !a.is_active("db.service")
    });
    a.run("fleetctl forget-machine c");
    a.wait_active("db.service");
}

fn a_hostname_means_nothing_until_the_previous_release_is_gone(lab: &Lab) {
    let (etcd, image) = (lab.etcd(), lab.image().with_package(&previous_package()));
    let cluster = lab.cluster_of(&image, &etcd, 2, |_| "agent_ttl=20s".into());
    let [a, b] = cluster.hosts();
    a.put("old.service", on("a"))
        .put("new.service", on("a"))
        .put("by@.service", on("%i"))
        .put(
            "tick.timer",
            format!(
                "[Timer]\nOnCalendar=daily\nUnit=basic.target\n[X-Fleet]\nMachineID={}",
                b.machine_id()
            ),
        );
    a.run("fleetctl start --no-block old; fleetctl start tick.timer");

    a.install_fleet().succeeded();
    a.fails("fleetctl start new")
        .says("hostname in MachineID=")
        .says(b.machine_id());
    a.run(format!("fleetctl start by@{}", b.machine_id()));
    wait_eq("ps", "b ready -", || columns(a, "ps by", &[2, 3, 4]));
    for command in ["top", "timers"] {
        a.fails(format!("fleetctl {command}"))
            .says("upgrade fleet-node there");
    }

    b.install_fleet().succeeded();
    a.wait_for("fleetctl start new && fleetctl top && fleetctl timers");
    assert!(!a.is_loaded("old.service"));
    a.run("fleetctl start --replace old");
    assert!(a.is_active("old.service"));
}

fn each_shell_completes_units_and_machines(lab: &Lab) {
    lab.add_packages(&["bash-completion", "zsh", "fish", "tmux", "python3"]);
    let host = lab.host("alpha");
    host.put("web@.service", READY_AT_ONCE)
        .run("fleetctl start web@17; rm web@.service");
    host.put(".bashrc", ". /usr/share/bash-completion/bash_completion\n")
        .put(".zshrc", "autoload compinit; compinit -u\n");
    for shell in ["bash", "zsh", "fish"] {
        for (typed, completed) in [
            ("explain web@1", "explain web@17.service"),
            ("--endpoint=unix:///run/fleet.sock drain al", "drain alpha"),
            ("ps --mach", "ps --machine"),
        ] {
            let keys = quote(&format!("fleetctl {typed}"));
            host.run(format!(
                "tmux new -d -x 150 -s {shell} {shell} >/dev/null 2>&1"
            ));
            host.wait_for(format!("tmux capture-pane -p -t {shell} | grep alpha"));
            host.run(format!("tmux send -t {shell} {keys} Tab"));
            host.wait_for(format!(
                "tmux capture-pane -p -t {shell} | grep -F '{completed}'"
            ));
            host.run(format!("tmux rename -t {shell} done-$$"));
        }
    }
    let offered = "FLEETCTL_COMPLETE=fish fleetctl -- fleetctl";
    assert_eq!(host.out(format!("{offered} drain a")), "alpha");
    host.put("shop/shelf.service", READY_AT_ONCE)
        .run("fleetctl apply shop");
    assert_eq!(host.out(format!("{offered} ps --owner sh")), "shop");
    assert_eq!(
        host.out(format!("{offered} --endpoint unix:///none drain a 2>&1")),
        ""
    );
    // No tool sets such a name, but the kernel takes it.
    host.run(r#"python3 -c 'import socket; socket.sethostname("a$(id)")'"#);
    host.wait_for("fleetctl machines | grep -F '$(id)'");
    assert_eq!(host.out(format!("{offered} drain a")), "");
}
