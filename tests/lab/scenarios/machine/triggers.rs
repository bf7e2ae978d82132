//! A socket, path or timer and its service change as one.

use super::{Machine, awake_host};
use fleet_lab::{Host, Lab, scenarios, wait_eq, wait_until};

scenarios![
    #[main]
    a_busy_socket_loses_no_connection_to_an_update,
    #[main]
    a_socket_with_a_service_for_each_connection_refuses_none_in_an_update,
    #[main]
    a_busy_path_unit_outlives_updates,
    #[main]
    a_busy_timer_outlives_updates_of_a_plain_service_and_of_what_that_requires,
    #[main]
    a_changed_socket_takes_effect,
    a_changed_socket_stays_open_while_a_service_of_the_machines_own_runs,
    an_apply_after_a_restart_leaves_a_socket_and_its_service_up,
    a_renamed_service_and_socket_get_the_port_of_the_old_ones,
    a_version_whose_new_socket_cannot_listen_goes_back,
    a_socket_outlives_a_version_that_cannot_start,
    #[main]
    a_bad_version_of_a_sockets_service_goes_back,
    a_socket_that_came_before_its_service_starts_when_that_arrives,
    connections_wait_while_the_agent_dies_in_an_update,
];

/// Answers each connection with its version. Like any good server, it ends only between two.
const SERVER: &str = r#"
    $SIG{TERM} = sub { $end = 1 };
    open(S, "+<&=3") or die; vec($in, 3, 1) = 1;
    until ($end) {
        select($ready = $in, undef, undef, 0.05) > 0 and accept(C, S) or next;
        <C>; print C "HTTP/1.0 200 OK\r\n\r\n$ENV{V}\n"; 1 while <C> =~ /\S/; close C;
    }"#;
const SOCKET: &str = "[Socket]\nListenStream=127.0.0.1:7000\n";

fn server(version: u32, more: &str) -> String {
    format!(
        "[Service]\nEnvironment=V={version}\nExecStart=/usr/bin/perl /root/server.pl\n{more}\n\
         [X-Fleet]\nReadySec=0\n"
    )
}

fn host_with_socket(lab: &Lab, service: &str) -> Host {
    let host = awake_host(lab);
    host.put("server.pl", SERVER)
        .put("site/echo.socket", SOCKET)
        .put("site/echo.service", service);
    host.run("fleetctl apply site");
    host
}

/// Notes each answer, or `lost`, in the diary `traffic`.
fn begin_traffic(host: &Host) {
    host.run(
        "systemd-run -q --unit=traffic sh -c \
         'while :; do curl -fsm 50 127.0.0.1:7000 || echo lost; sleep 0.01; done >>/root/traffic.diary'",
    );
    wait_for_answer(host, 1);
}

fn wait_for_answer(host: &Host, version: u32) {
    wait_until(&format!("version {version} answers"), || {
        host.diary("traffic").ends_with(&version.to_string())
    });
}

fn answers(host: &Host) -> String {
    host.out("uniq traffic.diary | xargs")
}

fn a_busy_socket_loses_no_connection_to_an_update(lab: &Lab) {
    let needs_db = "ExecStopPost=/bin/sleep 0.2\n[Unit]\nRequires=db.service\nAfter=db.service";
    let db = |version| {
        format!(
            "{}Environment=V={version}\n[X-Fleet]\nReadySec=0\n",
            super::SLEEPER
        )
    };
    let host = awake_host(lab);
    host.put("server.pl", SERVER)
        .put("site/echo.socket", SOCKET)
        .put("site/db.service", db(1))
        .put("site/echo.service", server(1, needs_db));
    host.run("fleetctl apply site");
    let socket = host.invocation_id("echo.socket");
    begin_traffic(&host);

    // More updates than the service's start limit allows.
    for version in 2..=7 {
        host.put("site/echo.service", server(version, needs_db));
        host.run("fleetctl apply site");
        wait_for_answer(&host, version);
    }
    let run = host.invocation_id("echo.service");
    host.put("site/db.service", db(2))
        .run("fleetctl apply site");
    wait_until("the service is back after its dependency's update", || {
        host.is_active("echo.service") && host.invocation_id("echo.service") != run
    });
    host.put(
        "site/echo.socket",
        format!("[Unit]\nDescription=Echo\n{SOCKET}"),
    )
    .put("site/echo.service", server(8, needs_db));
    host.run("fleetctl apply site");
    wait_for_answer(&host, 8);

    assert_eq!(answers(&host), "1 2 3 4 5 6 7 8");
    assert_eq!(host.property("echo.socket", "Description"), "Echo");
    assert_eq!(host.invocation_id("echo.socket"), socket);
    wait_eq("what is left of the updates", "", || {
        host.out(
            "systemctl list-units --all --no-legend 'fleet-defer-*' 'fleet-lease*' | grep -v dead",
        )
    });
}

fn a_socket_with_a_service_for_each_connection_refuses_none_in_an_update(lab: &Lab) {
    let each = |version| {
        format!(
            "[Service]\nType=oneshot\nStandardInput=socket\nExecStart=/bin/sh -c \
             'sed \"/^.$/q\" >/dev/null; printf \"HTTP/1.0 200 OK\\\\n\\\\n{version}\\\\n\"'\n"
        )
    };
    let host = awake_host(lab);
    host.put("site/echo.socket", format!("{SOCKET}Accept=yes\n"))
        .put("site/echo@.service", each(1));
    host.run("fleetctl apply site");
    begin_traffic(&host);
    for version in 2..=4 {
        host.put("site/echo@.service", each(version));
        host.run("fleetctl apply site");
        wait_for_answer(&host, version);
    }
    assert_eq!(answers(&host), "1 2 3 4");
}

fn a_busy_path_unit_outlives_updates(lab: &Lab) {
    let job = |version| {
        format!(
            "[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=oneshot\nExecStart=/bin/sh -c \
             'echo begin{version} >>/root/spool.diary; sleep 0.3; echo end{version} >>/root/spool.diary'\n"
        )
    };
    let host = awake_host(lab);
    // Nothing empties it, so the path unit starts the job again as soon as that ends.
    host.put("/run/spool/work", "")
        .put("site/spool.path", "[Path]\nDirectoryNotEmpty=/run/spool\n")
        .put("site/spool.service", job(1));
    host.run("fleetctl apply site");
    let path = host.invocation_id("spool.path");
    for version in 2..=4 {
        host.put("site/spool.service", job(version));
        host.run("fleetctl apply site");
        wait_until("the new version has run", || {
            host.diary("spool").contains(&format!("end{version}"))
        });
    }
    assert_eq!(host.invocation_id("spool.path"), path);
    every_run_ended(&host.diary("spool"));
}

fn a_busy_timer_outlives_updates_of_a_plain_service_and_of_what_that_requires(lab: &Lab) {
    let job = |version| {
        format!(
            "[Unit]\nStartLimitIntervalSec=0\nRequires=db.service\nAfter=db.service\n\
             [Service]\nExecStart=/bin/sh -c \
             'echo begin{version} >>/root/sync.diary; sleep 0.5; echo end{version} >>/root/sync.diary'\n"
        )
    };
    let db = |version| {
        format!(
            "{}Environment=V={version}\n[X-Fleet]\nReadySec=0\n",
            super::SLEEPER
        )
    };
    let timer = "[Timer]\nOnActiveSec=1ms\nOnUnitInactiveSec=1ms\nAccuracySec=1ms\n";
    let host = awake_host(lab);
    host.put("site/sync.timer", timer)
        .put("site/db.service", db(1))
        .put("site/sync.service", job(1));
    host.run("fleetctl apply site");
    for version in 2..=3 {
        for (unit, text) in [
            ("site/sync.service", job(version)),
            ("site/db.service", db(version)),
        ] {
            host.put(unit, text).run("fleetctl apply site");
            let ends = || host.diary("sync").matches(&format!("end{version}")).count();
            let before = ends();
            wait_until("the timer goes on", || ends() >= before + 2);
        }
    }
    every_run_ended(&host.diary("sync"));
}

#[track_caller]
fn every_run_ended(diary: &str) {
    for run in Vec::from_iter(diary.split(' ')).chunks_exact(2) {
        assert_eq!(run[0].replace("begin", "end"), run[1], "{diary}");
    }
}

fn a_changed_socket_takes_effect(lab: &Lab) {
    let host = host_with_socket(lab, &server(1, ""));
    let answer_on = |port: u32| host.out(format!("curl -sm 30 127.0.0.1:{port}"));
    assert_eq!(answer_on(7000), "1");

    host.put("site/echo.socket", SOCKET.replace("7000", "7001"));
    host.run("fleetctl apply site");
    assert_eq!((answer_on(7000), answer_on(7001)), ("".into(), "1".into()));

    // Its other socket keeps the service busy, and it is launched.
    let second = |port| format!("[Socket]\nListenFIFO=/run/{port}\nService=echo.service\n");
    host.put("second.socket", second(1))
        .run("fleetctl start echo.service; fleetctl start second.socket");
    host.run("echo >/run/1");
    host.put("second.socket", second(2))
        .run("fleetctl start --replace second.socket");
    host.wait_active("echo.service");
    host.run("ls -l /proc/$(systemctl show -P MainPID echo.service)/fd | grep /run/2");
    assert!(host.is_active("echo.socket") && host.is_active("second.socket"));
}

fn a_changed_socket_stays_open_while_a_service_of_the_machines_own_runs(lab: &Lab) {
    let host = awake_host(lab);
    host.put("server.pl", SERVER)
        .put("/etc/systemd/system/echo.service", server(1, ""))
        .put("site/echo.socket", SOCKET)
        .run("fleetctl apply site; curl -fsm 50 127.0.0.1:7000");
    let described = format!("[Unit]\nDescription=Echo\n{SOCKET}");
    host.put("site/echo.socket", &described)
        .run("fleetctl apply site")
        .says("update   echo.socket");

    host.put("site/echo.socket", described.replace("7000", "7001"))
        .fails("fleetctl apply site")
        .says("the machine's own echo.service runs")
        .says("systemctl stop");
    assert!(host.is_active("echo.socket") && host.is_active("echo.service"));

    host.run("systemctl stop echo.socket echo.service");
    host.wait_for("curl -fsm 50 127.0.0.1:7001");
    host.wait_for("fleetctl health");

    // One that requires the socket falls with it, and comes back.
    let requiring = server(2, "[Unit]\nRequires=echo.socket");
    host.put("/etc/systemd/system/echo.service", requiring)
        .put("site/echo.socket", &described)
        .run("systemctl daemon-reload; fleetctl apply site");
    host.wait_active("echo.service");
    assert_eq!(host.out("curl -fsm 50 127.0.0.1:7000"), "2");
}

fn an_apply_after_a_restart_leaves_a_socket_and_its_service_up(lab: &Lab) {
    let host = host_with_socket(lab, &server(1, "[Unit]\nRequires=echo.socket"));
    host.put("site/echo.socket.d/a.conf", "[Unit]\nPartOf=echo.service\n")
        .run("fleetctl apply site; fleetctl restart echo.service");
    let run = host.invocation_id("echo.service");

    host.run("fleetctl apply site")
        .says("load     echo.service");
    assert_eq!(host.invocation_id("echo.service"), run);
    assert!(host.is_active("echo.socket") && host.is_active("echo.service"));

    host.put(
        "site/echo.service",
        server(2, "[Unit]\nRequires=echo.socket"),
    )
    .run("fleetctl restart echo.service; fleetctl apply site");
    host.wait_active("echo.socket");
    assert_eq!(host.out("curl -fsm 50 127.0.0.1:7000"), "2");
}

fn a_renamed_service_and_socket_get_the_port_of_the_old_ones(lab: &Lab) {
    let host = host_with_socket(lab, &server(1, "ExecStop=/bin/sleep 1"));
    host.run("curl -fsm 50 127.0.0.1:7000");
    host.run("cd site; mv echo.socket new.socket; mv echo.service new.service");
    host.run("fleetctl apply --prune site; curl -fsm 50 127.0.0.1:7000");
    assert!(host.is_active("new.service") && !host.is_loaded("echo.socket"));

    let held = server(
        1,
        "ExecStop=/bin/sh -c 'until test -e /root/go; do sleep 0.1; done'",
    );
    host.put("site/new.service", held)
        .run("fleetctl apply site");
    host.run("cd site; mv new.socket last.socket; mv new.service last.service");
    host.run("fleetctl apply --prune --no-block site");
    host.wait_property("new.service", "ActiveState", "deactivating");
    host.wait_for("systemctl cat last.socket");
    host.put("other.service", super::SLEEPER)
        .run("systemctl restart fleet; fleetctl start other; touch go");
    host.wait_for("curl -fsm 50 127.0.0.1:7000");
}

fn a_version_whose_new_socket_cannot_listen_goes_back(lab: &Lab) {
    let needing = |name| format!("[Unit]\nRequires={name}.socket\nAfter={name}.socket");
    let host = host_with_socket(lab, &server(1, &needing("echo")));
    host.run("curl -fsm 50 127.0.0.1:7000; rm site/echo.socket");

    host.put("site/new.socket", format!("{SOCKET}Service=echo.service\n"))
        .put("site/echo.service", server(2, &needing("new")))
        .fails("fleetctl apply --prune site")
        .says("back on their earlier version");
    assert_eq!(host.out("curl -fsm 50 127.0.0.1:7000"), "1");
}

fn a_socket_outlives_a_version_that_cannot_start(lab: &Lab) {
    let host = host_with_socket(lab, &server(1, ""));
    begin_traffic(&host);

    host.put("echo.service", server(2, "ExecStartPre=/bin/false"));
    host.try_run("fleetctl load --replace echo.service");
    host.wait_property("echo.socket", "ActiveState", "failed");
    host.put("echo.service", server(3, ""));
    host.run("fleetctl load --replace echo.service");

    wait_for_answer(&host, 3);
}

fn connections_wait_while_the_agent_dies_in_an_update(lab: &Lab) {
    let slow_stop = format!("ExecStopPost=/bin/sh -c '{}'", super::WHILE_HELD);
    let host = host_with_socket(lab, &server(1, &slow_stop));
    begin_traffic(&host);

    host.hold("echo");
    host.put("echo.service", server(2, ""));
    host.run("fleetctl load --no-block --replace echo.service");
    host.wait_property("echo.service", "SubState", "stop-post");
    host.run("systemctl kill --signal=STOP fleet.service");
    host.release("echo");
    host.wait_inactive("echo.service");
    host.wait_for("systemctl list-jobs --no-legend echo.service | grep waiting");
    host.run("systemctl daemon-reload; systemctl kill --signal=KILL fleet.service");

    wait_for_answer(&host, 2);
    assert_eq!(answers(&host), "1 2");
}

fn a_socket_that_came_before_its_service_starts_when_that_arrives(lab: &Lab) {
    let host = awake_host(lab);
    host.put("echo.socket", SOCKET)
        .put("echo.service", server(1, ""));
    host.fails("fleetctl start echo.socket");
    host.run("fleetctl load echo.service");
    host.wait_active("echo.socket");
}

fn a_bad_version_of_a_sockets_service_goes_back(lab: &Lab) {
    let host = host_with_socket(lab, &server(1, ""));
    let answer = || host.out("curl -sm 30 127.0.0.1:7000");
    assert_eq!(answer(), "1");

    host.put(
        "site/echo.service",
        "[Service]\nExecStart=/bin/sh -c 'sleep 0.5; exit 1'\n",
    );
    host.fails("fleetctl apply site")
        .says("The new version failed");
    assert_eq!(answer(), "1");

    host.put("site/echo.service", server(2, "") + "ReadySec=1\n");
    host.run("fleetctl apply site; fleetctl health");
    assert!(host.is_active("echo.service"));
}
