//! The units that run `fleet-helper`: what they take from their owners, and how they change and fail.

use super::{answers, cluster, cure, front, listed, machine, make_sick, server, wait_listed};
use fleet_lab::{Host, Job, Lab, holds_for, scenarios, secs, wait_until};

scenarios![
    #[main]
    a_command_leaves_the_units_state_as_it_is,
    #[main]
    a_command_has_the_units_network_and_credentials,
    a_stopping_forwarder_serves_new_connections,
    a_forwarder_that_keeps_exiting_is_a_problem,
    a_copy_with_no_address_is_a_problem,
    a_port_behind_address_translation_lingers,
    new_times_and_counts_restart_nothing,
];

fn a_command_leaves_the_units_state_as_it_is(lab: &Lab) {
    let host = machine(lab);
    let units = [
        ("my.app", ""),
        ("9lives@one", ""),
        ("a-name-that-is-too-long-for-any-user", ""),
        ("reset", "User=other\nUser="),
        ("named.app", "User=chosen"),
    ];
    let apply = |check: &str| {
        for (name, user) in units {
            let unit = format!(
                "[Service]\nDynamicUser=yes\n{user}\nStateDirectory=%p\nStateDirectoryMode=0700\n\
                 ExecStart=/bin/sleep infinity\n[X-Fleet]\nReadySec=0\n{check}\n"
            );
            host.put(&format!("app/{name}.service"), unit);
        }
        host.run("fleetctl apply app");
        let users = units.map(|(name, _)| host.property(&format!("{name}.service"), "User"));
        (users, host.out("stat -c '%n %u %g %a' /var/lib/private/*"))
    };
    let unchecked = apply("");
    let checked = apply("Check=exec /bin/touch ${STATE_DIRECTORY}/checked");
    assert_eq!(checked, unchecked);
}

fn a_command_has_the_units_network_and_credentials(lab: &Lab) {
    let host = machine(lab);
    let private = "ReadyTimeoutSec=10\nCheck=exec curl -sSf localhost:${PORT}\n\
                   [Service]\nPrivateNetwork=yes";
    let first = format!("{private}\nEnvironment=PORT=8000");
    let joined = format!(
        "MachineOf=first.service\n{private}\nEnvironment=PORT=8001\n\
         [Unit]\nJoinsNamespaceOf=first.service\nAfter=first.service"
    );
    host.put("app/first.service", server("v1", &first));
    host.put("app/joined.service", server("v1", &joined));
    host.put("/etc/keyed", "loaded").put(
        "app/keyed.service",
        "[Service]\nExecStart=/bin/sleep infinity\nLoadCredential=a:/etc/%N\nSetCredential=b:50%p\n\
         [X-Fleet]\nReadySec=0\nReadyTimeoutSec=10\n\
         Check=exec /bin/sh -c 'cat %d/a %d/b | grep -x loaded50%%p'\n",
    );
    host.run("fleetctl apply app");

    for (rules, why) in [
        ("Port=80\n[Service]\nPrivateNetwork=yes", "PrivateNetwork="),
        ("Check=exec true\n[Service]\nRootImage=/a", "RootImage="),
        ("Check=exec true\n[Service]\nRootDirectory=/a", "RootDir"),
    ] {
        host.put("bad.service", server("v1", rules));
        host.fails("fleetctl submit bad.service").says(why);
    }
}

/// A connection through port 80 that says nothing.
fn idle_connection(host: &Host) -> Job {
    let idle = host.spawn("exec bash -c 'cat </dev/tcp/127.0.0.1/80'");
    host.wait_for("ss -Htn state established dport = 8000 | grep .");
    idle
}

fn a_stopping_forwarder_serves_new_connections(lab: &Lab) {
    let host = machine(lab);
    let socket = front("ForwardTo=web.service\nLingerSec=5");
    host.put("app/web.service", server("v1", "Port=8000"));
    host.put("app/front.socket", &socket);
    host.run("fleetctl apply app");
    let is_served_while_stopping = || {
        host.wait_for("systemctl show -p StatusText fleet-forward@front | grep stopping");
        host.run("curl -sSf -m 2 localhost");
    };

    let _idle = idle_connection(&host);
    host.put("app/front.socket", socket + "[Socket]\nListenStream=81\n");
    let change = host.spawn("fleetctl apply app");
    is_served_while_stopping();
    change.wait().succeeded();
    host.run("curl -sSf localhost:81");

    let _idle = idle_connection(&host);
    let load = lab.load(&format!("http://{}/slow/0.3", host.ip()));
    let restart = host.spawn("systemctl restart fleet-forward@front");
    is_served_while_stopping();
    restart.wait().succeeded();
    // There is no moment without a connection, and yet it does not take the five seconds.
    host.run("curl -sSf localhost && timeout 4 systemctl restart fleet-forward@front");
    load.assert_none_lost();
}

fn a_forwarder_that_keeps_exiting_is_a_problem(lab: &Lab) {
    let host = machine(lab);
    host.put("app/web.service", server("v1", "Port=auto"));
    host.put("app/front.socket", front("ForwardTo=web.service"));
    host.run("fleetctl apply app && fleetctl health");
    assert!(!host.is_active("fleet-forward@front.service"));

    let drop_in = "/run/systemd/system/fleet-forward@front.service.d/broken.conf";
    for program in ["/missing", "/bin/sleep 0.3"] {
        host.put(
            drop_in,
            format!("[Service]\nExecStart=\nExecStart={program}\n"),
        );
        host.run("systemctl daemon-reload && systemctl stop fleet-forward@front");
        host.fails("curl -s -m 1 localhost");
        let is_told = || {
            let health = host.try_run("fleetctl health").stdout;
            health.contains("fleet-forward@front.service")
        };
        wait_until("health names the forwarder", is_told);
        holds_for(secs(1), "health names the forwarder", is_told);
    }
    host.run(format!("rm {drop_in} && systemctl daemon-reload"));
    host.wait_for("fleetctl health");
    assert_eq!(answers(&host), "web v1");
}

fn a_copy_with_no_address_is_a_problem(lab: &Lab) {
    let cluster = cluster(lab, 1);
    let [host] = cluster.hosts();
    host.run("sed -i /public_ip/d /etc/fleet/fleet.conf; ip route flush exact 0/0");
    host.run("systemctl restart fleet");
    host.put("app/web.service", server("v1", "Port=auto"));
    host.fails("fleetctl apply app").says("public_ip");
    host.fails("fleetctl health").says("public_ip");

    let setting = format!("public_ip={}", host.ip());
    host.run(format!(
        "echo {setting} >>/etc/fleet/fleet.conf; systemctl reload fleet"
    ));
    wait_listed(host, "web", "web");
    host.wait_for("fleetctl health");
}

fn a_port_behind_address_translation_lingers(lab: &Lab) {
    lab.add_packages(&["nftables"]);
    let cluster = cluster(lab, 1);
    let [host] = cluster.hosts();
    host.run(
        "ip netns add box && ip link add out type veth peer name in netns box
         ip address add 10.88.0.1/24 dev out && ip link set out up
         ip -n box address add 10.88.0.2/24 dev in && ip -n box link set in up
         ip -n box route add default via 10.88.0.1
         nft 'add table ip box; add chain ip box out { type nat hook output priority -100; }'
         nft add rule ip box out tcp dport 8000 dnat to 10.88.0.2",
    );
    let rules = "Port=8000\nLingerSec=4\n[Service]\nNetworkNamespacePath=/run/netns/box";
    host.put("web.service", server("v1", rules));
    let stop_during_a_request = || {
        host.run("fleetctl start web");
        let request = host.spawn(format!("curl -sS {}:8000/slow/3", host.ip()));
        host.wait_for("ss -N box -Htn state established sport = 8000 | grep .");
        host.run("fleetctl stop web");
        assert_eq!(request.wait().text(), "web v1");
    };
    stop_during_a_request();

    // Docker and Podman also keep a listener on the machine, which these connections pass by.
    let _placeholder = host.spawn("PORT=8000 serve placeholder v1");
    host.wait_for("ss -Htln sport = 8000 | grep .");
    stop_during_a_request();
}

fn new_times_and_counts_restart_nothing(lab: &Lab) {
    let host = machine(lab);
    let apply = |rules: &str, timeout: u32| {
        let rules = format!("Port=8000\nCheck=http /health\n{rules}\nReadyTimeoutSec={timeout}");
        let job = format!(
            "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo ran >>/run/runs'\n\
             [X-Fleet]\nRunOnce=yes\nReadyTimeoutSec={timeout}\n"
        );
        host.put("app/web.service", server("v1", &rules));
        host.put("app/job.service", job).run("fleetctl apply app");
        host.wait_for(format!(
            "systemctl cat fleet-check@web | grep 'ready-timeout {timeout}000'"
        ));
    };
    let runs = || ["web", "fleet-check@web"].map(|it| host.invocation_id(&format!("{it}.service")));
    apply("CheckSec=1h\nCheckFailures=1000\nLingerSec=1h", 60);
    let first = runs();

    let quick = "CheckSec=200ms\nCheckTimeoutSec=1\nCheckFailures=2\nLingerSec=1";
    apply(quick, 70);
    assert_eq!(listed(&host, "web"), "web");
    make_sick(&host, "web");
    wait_listed(&host, "web", "");
    cure(&host, "web");
    wait_listed(&host, "web", "web");

    apply(&format!("{quick}\nCheckRestart=yes"), 80);
    assert_eq!(runs(), first);
    assert_eq!(host.out("cat /run/runs"), "ran");
    make_sick(&host, "web");
    wait_until("the check restarts it", || runs()[0] != first[0]);
    cure(&host, "web");
    wait_listed(&host, "web", "web");

    apply("LingerSec=1h", 90);
    host.run("systemctl restart web");
    wait_listed(&host, "web", "web");
    let _open = host.spawn("curl -s localhost:8000/slow/3600");
    apply("LingerSec=1", 100);
    host.run("timeout 9 systemctl stop web");
}
