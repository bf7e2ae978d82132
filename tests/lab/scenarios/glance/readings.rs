//! `top` and `timers`, which ask each machine's systemd.

use super::{READY_AT_ONCE, columns};
use fleet_lab::{Lab, scenarios, wait_eq};
use serde_json::Value;

scenarios![
    #[main]
    top_and_timers_ask_each_machines_systemd,
];

fn top_and_timers_ask_each_machines_systemd(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let on_b = "[X-Fleet]\nMachineMetadata=name=b\nFailover=no\nReadySec=0\n";
    // It holds 30 MB in a variable, and then keeps a core busy.
    let hog = "x=$$(head -c 30000000 /dev/zero | tr -c x x); sleep 999 & while :; do :; done";
    let job = |program| format!("[Service]\nType=oneshot\nExecStart={program}\n{on_b}");
    let timer = |when| format!("[Timer]\n{when}\nAccuracySec=1ms\n{on_b}");
    a.run("mkdir site");
    a.put(
        "site/hog.service",
        format!("[Service]\nExecStart=/bin/sh -c '{hog}'\n{on_b}"),
    )
    .put(
        "site/idle.service",
        format!("{READY_AT_ONCE}MachineMetadata=name=a\n"),
    )
    .put("site/good.service", job("/bin/true"))
    .put(
        "site/good.timer",
        timer("OnActiveSec=1ms\nOnUnitInactiveSec=2h"),
    )
    .put("site/bad.service", job("/bin/sh -c 'exit 3'"))
    .put("site/bad.timer", timer("OnActiveSec=1ms"))
    .put("site/never.service", job("/bin/true"))
    .put("site/never.timer", timer("OnCalendar=2099-01-01"));
    a.run("fleetctl apply --no-block site");

    b.wait_for("pgrep -fx 'sleep 999'");
    a.wait_for("fleetctl ps idle | grep ready");
    let top: Value = serde_json::from_str(&a.out("fleetctl top -o json")).expect("JSON");
    let [hog, idle] = [0, 1].map(|at| &top["units"][at]);
    assert_eq!(
        [&hog["unit"], &hog["machine"]["hostname"]],
        ["hog.service", "b"]
    );
    assert!(hog["cpu"].as_u64() > Some(0) && idle["cpu"] == 0, "{top}");
    assert!(hog["memory"].as_u64() > Some(30_000_000), "{top}");
    assert!(hog["tasks"] == 2 && idle["tasks"] == 1, "{top}");
    let on_b = &top["machines"][1];
    assert!(on_b["tasks"].as_u64() > Some(2), "{top}");
    assert!(on_b["cpu"].as_u64() > Some(0), "{top}");
    assert!(on_b["memory"].as_u64() > Some(30_000_000), "{top}");
    b.run("systemctl stop hog");

    let results = "good.timer success; never.timer -; bad.timer failed";
    wait_eq("the timers", results, || columns(a, "timers", &[1, 7]));
    assert!(columns(a, "timers good", &[5]).starts_with("1h59m"));
    let timers: Value = serde_json::from_str(&a.out("fleetctl timers good -o json")).expect("JSON");
    let fired = b.out("date +%s -d \"$(systemctl show -P LastTriggerUSec good.timer)\"");
    assert_eq!(timers["timers"][0]["lastRun"].to_string(), fired);
    assert_eq!(columns(a, "timers never", &[4, 6]), "- never.service");
    a.run("fleetctl timers bad").says("exit-code, status 3");
    a.wait_for("fleetctl events bad | grep 'bad.service failed on b'");
    let explained = a.try_run("fleetctl explain bad").says("fleetctl journal");
    assert!(!explained.stdout.contains("fleetctl start"));
    assert!(
        cluster
            .etcd
            .keys()
            .iter()
            .all(|it| !it.contains("/answers/"))
    );

    b.power_cut();
    a.wait_machines(1);
    a.fails("fleetctl top")
        .says("No answer from b")
        .says("idle.service");
    a.fails("fleetctl timers")
        .says("No answer from b")
        .says("good.timer");
}
