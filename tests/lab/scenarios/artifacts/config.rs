//! `Config=` reloads where `File=` restarts.

use fleet_lab::{Lab, scenarios};

scenarios![
    #[main]
    new_settings_reload_one_instance_at_a_time_and_bad_ones_go_back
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
