//! `Canary=`, `promote` and `restart --rolling`.

use super::{QUICK_CHECK, answers, cluster, cure, front, machine, make_sick, server, wait_answers};
use fleet_lab::{Lab, scenarios};

scenarios![
    a_pause_spreads_nothing_and_going_back_never_pauses,
    a_rolling_restart_stops_at_a_failure,
];

fn a_pause_spreads_nothing_and_going_back_never_pauses(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, b] = cluster.hosts();
    let apply = |version| {
        let unit = server(version, "Port=auto\nInstances=3\nCanary=1");
        a.put("app/web@.service", unit).run("fleetctl apply app")
    };
    a.put("app/front.socket", front("ForwardTo=web@.service"));
    apply("v1");
    a.fails("fleetctl promote web")
        .says("no rollout of web@.service waits");

    a.run("sed -i s/v1/v2/ app/web@.service && fleetctl apply --dry-run app")
        .says("pause    web@.service (after 1 of 3,");
    apply("v2")
        .says("Paused at the canaries: 1 of 3")
        .says("fleetctl promote web@.service");
    a.fails("fleetctl promote web@1")
        .says("`fleetctl promote web@.service`");
    let paused = "web@1 v2 web@2 v1 web@3 v1";
    wait_answers(a, paused);
    a.run("fleetctl health").says("paused until");
    let waiting = "the earlier one; the new one waits for `fleetctl promote web@.service`";
    assert_eq!(a.out("fleetctl explain web@").matches(waiting).count(), 2);
    a.fails("fleetctl restart --rolling web")
        .says("is under way");
    a.run("fleetctl drain b && fleetctl undrain b && fleetctl scale web 4");
    crate::cluster::engine(&cluster).run("systemctl restart fleet");
    wait_answers(b, &format!("{paused} web@4 v1"));

    // What was never promoted is nothing to go back to.
    apply("v2b").says("Paused");
    a.run("fleetctl rollback web");
    a.fails("fleetctl rollback web").says("no earlier version");
    assert_eq!(answers(a), "web@1 v1 web@2 v1 web@3 v1");

    apply("v3").says("Paused");
    a.run("fleetctl promote web").says("Rolled out");
    assert_eq!(answers(a), "web@1 v3 web@2 v3 web@3 v3");
    a.run("fleetctl rollback web --to 1")
        .says("Rolled out: 3 of 3");
}

fn a_rolling_restart_stops_at_a_failure(lab: &Lab) {
    let host = machine(lab);
    let rules =
        format!("{QUICK_CHECK}\nInstances=3\nCanary=1\nReadyTimeoutSec=3\nCheckFailures=1000");
    host.put("app/web@.service", server("v1", &rules))
        .run("fleetctl apply app");
    let runs = || ["web@1", "web@2", "web@3"].map(|it| host.invocation_id(it));
    let restarted = |before: &[String; 3]| {
        Vec::from_iter(before.iter().zip(runs()).map(|(old, new)| *old != new))
    };

    let before = runs();
    make_sick(&host, "web@2");
    host.fails("fleetctl restart --rolling web")
        .says("The restart waits for web@2.service");
    assert_eq!(restarted(&before), [true, true, false]);

    cure(&host, "web@2");
    host.wait_for(format!(
        "systemctl show -p InvocationID web@3 | grep -v {}",
        before[2]
    ));
    host.wait_for("fleetctl health");
    let before = runs();
    host.run("fleetctl restart --rolling web")
        .says("Restarted 3 of 3");
    assert_eq!(restarted(&before), [true; 3]);
}
