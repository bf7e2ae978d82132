//! Releases in a cluster.

use super::{document, running, service, verdicts};
use fleet_lab::{Lab, scenarios, wait_until};

scenarios![
    #[long]
    a_release_is_followed_through_an_outage_of_etcd,
    #[long]
    a_directory_of_the_largest_size_goes_back_in_etcd,
    a_drain_gives_its_verdict_as_json_and_outlasts_a_timeout,
];

fn a_release_is_followed_through_an_outage_of_etcd(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let write = |version| a.put("app/web.service", service(version, "Global=true"));
    write(1).run("fleetctl apply app");
    let on_both = |script| [a, b].map(|host| host.run(script));
    on_both("touch /run/slow");
    write(2).run("fleetctl apply app --no-block");
    let early = b.spawn("fleetctl wait --release app --timeout 5min");
    wait_until("it follows the rollout", || {
        early.stdout().contains("Updating")
    });

    cluster.etcd.freeze();
    let late = b.spawn("fleetctl wait --release app --timeout 5min");
    // Longer than a wait without `--timeout` bears.
    let timed = b.fails("fleetctl wait --release app --timeout 35 -o json");
    assert_eq!(document(&timed)["verdict"], "timed-out");
    a.fails("fleetctl rollback --release app");
    on_both("rm /run/slow");
    cluster.etcd.thaw();

    for wait in [early, late] {
        wait.wait().succeeded().says("Release 2 of app is done");
    }
    assert_eq!([a, b].map(|it| running(it, "web*")), ["web=2"; 2]);
    b.run("fleetctl rollback --release app");
    assert_eq!([a, b].map(|it| running(it, "web*")), ["web=1"; 2]);
    assert_eq!(verdicts(a), "done done done");
}

fn a_directory_of_the_largest_size_goes_back_in_etcd(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let filler = format!("Data={}\n", "x".repeat(1000)).repeat(250);
    let write = |stem: &str, version| {
        let text = service(version, &format!("[X-Filler]\n{filler}"));
        a.put(&format!("app/{stem}.service"), text)
    };
    for number in 0..64 {
        write(&format!("big{number}@"), 1);
    }
    let patient = "fleetctl --request-timeout 0";
    write("web", 1).run(format!("{patient} apply app"));
    write("web", 2).run(format!("{patient} apply app"));
    let is_kept = |key: &&String| key.contains("/releases/app/");
    assert_eq!(cluster.etcd.keys().iter().filter(is_kept).count(), 66);

    a.run(format!("rm app/big*; {patient} apply --prune app"));
    a.run(format!("{patient} rollback --release app --to 1"));
    assert_eq!(running(a, "web*"), "web=1");
    a.run("fleetctl start big63@1");
    assert_eq!(running(a, "big*"), "big63@1=1");
}

fn a_drain_gives_its_verdict_as_json_and_outlasts_a_timeout(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    a.put("web.service", service(1, ""));
    let started = document(&a.run("fleetctl start web -o json"));
    assert_eq!(started["units"][0]["verdict"], "reached");
    let (from, to) = if a.is_active("web.service") {
        (a, b)
    } else {
        (b, a)
    };

    to.run("touch /run/slow");
    let timed = a.fails(format!(
        "fleetctl drain {} --timeout 1 -o json",
        from.name()
    ));
    assert_eq!(document(&timed)["verdict"], "timed-out");
    to.run("rm /run/slow");
    to.wait_active("web.service");

    a.run(format!("fleetctl undrain {}", from.name()));
    let drained = document(&a.run(format!("fleetctl drain {} -o json", to.name())));
    assert_eq!(
        (&drained["verdict"], &drained["moves"][0]["stage"]),
        (&"done".into(), &"moved".into())
    );
    assert!(from.is_active("web.service"));
}
