//! `Config=` reloads where `File=` restarts.

use fleet_lab::{Lab, scenarios};

scenarios![
    #[main]
    new_settings_reload_one_instance_at_a_time_and_bad_ones_go_back,
    an_old_crash_or_a_reload_that_never_works_holds_no_rollout_up,
    a_canary_that_its_new_settings_bring_down_goes_back,
    settings_that_only_a_check_finds_fault_with_reach_one_copy,
];

/// Logs its settings at each reload. It refuses those that are "bad", and dies of "fatal" ones.
const WEB: &str = r#"[Service]
DynamicUser=yes
ExecStart=python3 -m http.server -d ${FLEET_CONFIG} ${PORT}
ExecReload=sh -c 'v=$(cat $FLEET_CONFIG/app.conf); echo "read $v"; [ $v != fatal ] || kill $MAINPID; [ $v != bad ]'
[X-Fleet]
Instances=2
Port=auto
ReadySec=1
Config=conf/app.conf
"#;
const PLAIN: &str = "[Service]\nExecStart=sleep 1d\n[X-Fleet]\nReadySec=0\nConfig=plain.conf\n";

fn new_settings_reload_one_instance_at_a_time_and_bad_ones_go_back(lab: &Lab) {
    lab.add_packages(&["python3"]);
    let host = lab.host("a");
    let front = "[Socket]\nListenStream=80\n[X-Fleet]\nForwardTo=web@.service\n";
    host.put("app/web@.service", WEB)
        .put("app/front.socket", front);
    host.put("app/plain.service", PLAIN)
        .put("app/plain.conf", "1");
    let apply = |settings: &str| {
        host.put("app/conf/app.conf", settings)
            .try_run("fleetctl apply app")
    };
    let runs =
        || ["web@1", "web@2", "plain"].map(|it| host.invocation_id(&format!("{it}.service")));
    let reads = |format: &str| {
        host.out(format!(
            "journalctl -o {format} -u 'web@*' | grep ' \\?read '"
        ))
    };
    apply("one").succeeded();
    host.run("fleetctl health");
    let before = runs();

    let unlisted = host.spawn(
        "while [ $(fleetctl endpoints web | wc -l) = 2 ]; do sleep 0.1; done; echo unlisted",
    );
    apply("two").succeeded().says("Rolled out: 2 of 2");
    assert_eq!(host.out("curl -s localhost/app.conf"), "two");
    let times = reads("short-unix");
    let times = Vec::from_iter(
        times
            .lines()
            .map(|it| it.split(' ').next().unwrap().parse::<f64>().unwrap()),
    );
    assert!(times.len() == 2 && times[1] - times[0] >= 1.0, "{times:?}");

    apply("bad")
        .failed()
        .says("its settings have changed, and its reload ended");
    assert_eq!(
        host.out("cat /var/lib/fleet-artifacts/.config/web@*/app.conf"),
        "twotwo"
    );
    assert!(
        reads("cat").ends_with("read bad\nread two"),
        "{}",
        reads("cat")
    );
    assert_eq!(runs(), before);
    assert_eq!(unlisted.kill().stdout, "");

    apply("fatal").failed();
    host.put("app/plain.conf", "2");
    apply("two").succeeded();
    host.run("fleetctl health");
    let same = Vec::from_iter(
        runs()
            .into_iter()
            .zip(before)
            .map(|(now, then)| now == then),
    );
    assert_eq!(same, [false, true, false]);

    host.run("systemctl mask fleet.service");
    host.power_cut().boot();
    assert_eq!(host.wait_for("curl -sf localhost/app.conf").text(), "two");
}

fn reloadable(reload: &str, rules: &str) -> String {
    format!(
        "[Service]\nExecStart=sleep 1d\nRestart=on-failure\nExecReload={reload}\n\
         [X-Fleet]\nReadySec=200ms\nConfig=app.conf\n{rules}\n"
    )
}

fn an_old_crash_or_a_reload_that_never_works_holds_no_rollout_up(lab: &Lab) {
    let host = lab.host("a");
    host.put("app/web.service", reloadable("test ! -e /broken", ""));
    let apply = |settings: &str| {
        host.put("app/app.conf", settings)
            .try_run("fleetctl apply app")
    };
    apply("1").succeeded();
    host.run("systemctl kill -s KILL web");
    host.wait_property("web.service", "NRestarts", "1");
    host.wait_for("fleetctl health");
    let run = host.invocation_id("web.service");
    apply("2").succeeded();

    host.run("touch /broken");
    apply("3").failed().says("back on their earlier version");
    apply("2").succeeded();
    host.run("fleetctl health");
    assert_eq!(host.invocation_id("web.service"), run);
}

fn a_canary_that_its_new_settings_bring_down_goes_back(lab: &Lab) {
    let host = lab.host("a");
    host.put(
        "app/web@.service",
        reloadable("true", "Instances=2\nCanary=1"),
    );
    host.put("app/app.conf", "1").run("fleetctl apply app");
    host.put("app/app.conf", "2")
        .run("fleetctl apply app")
        .says("Paused");
    host.run("systemctl kill -s KILL web@1");
    host.wait_for("[ $(cat /var/lib/fleet-artifacts/.config/web@*/app.conf) = 11 ]");
}

fn settings_that_only_a_check_finds_fault_with_reach_one_copy(lab: &Lab) {
    let host = lab.host("a");
    let check = "Instances=2\nCheck=exec sh -c 'grep -q good $FLEET_CONFIG/app.conf && ! grep -q $(cat /sick) $FLEET_CONFIG/app.conf'\n\
                 CheckSec=400ms\nCheckTimeoutSec=1\nCheckFailures=2";
    host.put("app/web@.service", reloadable("true", check))
        .put("/sick", "none");
    let apply = |settings: &str| {
        host.put("app/app.conf", settings)
            .try_run("fleetctl apply app")
    };
    apply("good 1").succeeded();
    apply("bad").failed().says("fails its check");
    assert!(!host.journal("web@2.service").contains("Reload"));

    // Settings that turn out bad later can still be replaced.
    host.put("/sick", "1")
        .wait_for("fleetctl explain web@2 | grep 'fails its check'");
    apply("good 2").succeeded();
    host.run("fleetctl health");
}
