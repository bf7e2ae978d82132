//! What one machine can tell about the others.

use super::{SLEEPER, events, json};
use fleet_lab::{Lab, holds_for, scenarios, secs, wait_eq, wait_until};

scenarios![
    #[main]
    explain_gives_each_machines_rule_and_another_machines_failure,
    events_and_health_follow_the_loss_of_the_leader,
    #[main]
    journal_merges_machines_by_time,
];

fn explain_gives_each_machines_rule_and_another_machines_failure(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let on_b = "[X-Fleet]\nMachineMetadata=name=b\n";
    let dies = "[Service]\nExecStart=/bin/sh -c 'echo no database; sleep 0.3; exit 7'\n";
    // Becoming ready later would be a write, and the end of this scenario expects none.
    a.put("db.service", format!("{SLEEPER}{on_b}ReadySec=0\n"));
    a.put(
        "web.service",
        format!("{SLEEPER}{on_b}Conflicts=db.service\n"),
    );
    a.put("app.service", format!("{dies}{on_b}"));
    a.run("fleetctl start db; fleetctl start --no-block web app");
    b.wait_property("app.service", "ActiveState", "failed");

    let [at_a, at_b] = [a, b].map(|host| format!("{} ({})", host.name(), &host.machine_id()[..8]));
    a.run("fleetctl explain web")
        .says(&format!("{at_a}  excluded by MachineMetadata=name=b"))
        .says(&format!("{at_b}  excluded by Conflicts= with db.service"));
    a.run("fleetctl explain db")
        .says(&format!("On: {at_b}"))
        .says("no other machine is eligible");
    a.wait_for("fleetctl explain app | grep 'Exit code: 7'");
    a.run("fleetctl explain app")
        .says("Result: exit-code")
        .says(": no database");
    let app = &json(a, "explain app")["copies"][0];
    assert_eq!(
        (&app["exit"]["code"], &app["machine"]["hostname"]),
        (&7.into(), &"b".into())
    );
    a.fails("fleetctl health")
        .says("web.service: no machine is eligible")
        .says(&format!("app.service on {at_b}: it failed"));

    let asking = |key: &String| key.contains("/asks/") || key.contains("/answers/");
    assert!(!cluster.etcd.keys().iter().any(asking));
    // The copy that runs has yet to be published as ready, after ReadySec=.
    cluster.etcd.wait_quiet(secs(6));
    let revision = cluster.etcd.revision();
    let _follower = a.spawn("fleetctl events -f");
    a.run("fleetctl events; fleetctl explain -n 0 app; fleetctl health || true");
    holds_for(secs(2), "etcd is not written", || {
        cluster.etcd.revision() == revision
    });
}

fn events_and_health_follow_the_loss_of_the_leader(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let led_by_a = json(a, "health")["engine"]["hostname"] == "a";
    let (leader, other) = if led_by_a { (a, b) } else { (b, a) };
    let (from, to) = (leader.name(), other.name());
    other.put("web@.service", SLEEPER);
    other.put(
        "db.service",
        format!("{SLEEPER}[X-Fleet]\nMachineID={}\n", leader.machine_id()),
    );
    other
        .run("fleetctl start web@1 web@2; fleetctl start db; fleetctl health")
        .says("all is well");
    let moving = leader.active_units("web@*").remove(0);
    let follower = other.spawn("fleetctl events -f -n 1");
    wait_until("it follows", || {
        follower.stdout().contains("db.service placed")
    });

    leader.power_cut();

    other.wait_active(&moving);
    wait_until("it shows the move", || {
        follower
            .stdout()
            .contains(&format!("{moving} moved from {from} ("))
    });
    let [moved] = &events(other, "moved")[..] else {
        panic!("not one move")
    };
    assert!(
        moved.contains(&format!(" to {to} (")) && moved.ends_with("is lost"),
        "{moved}"
    );
    assert_eq!(
        (
            events(other, "machine-joined").len(),
            events(other, "machine-left").len()
        ),
        (2, 1)
    );
    other
        .fails("fleetctl health")
        .says("is absent, and holds 1 unit");
    assert_eq!(other.fails("fleetctl status -o json db").code, 3);

    other
        .run(format!(
            "fleetctl destroy db; fleetctl forget-machine {from}"
        ))
        .says(leader.machine_id());
    other.run("fleetctl health");
    other
        .configure(&cluster.etcd, "disable_engine=true")
        .run("systemctl restart fleet");
    other
        .fails("fleetctl health")
        .says("no machine runs the engine");
}

fn journal_merges_machines_by_time(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let echoes = "[Service]\nExecStartPre=/usr/bin/mkfifo /run/%p\nExecStart=/bin/sh -c 'exec cat 0<>/run/%p'\n";
    a.put("web@.service", echoes)
        .put("all.service", format!("{echoes}[X-Fleet]\nGlobal=true\n"));
    a.run("fleetctl start web@1 web@2 all");
    let say = |host: &fleet_lab::Host, unit: &str, word: &str| {
        host.run(format!("echo {word} >/run/{unit}"));
        host.wait_for(format!("journalctl -o cat | grep -x {word}"));
    };
    for (host, word) in [(b, "one"), (a, "two"), (b, "three")] {
        say(host, "web", word);
        say(host, "all", &format!("all-{word}"));
    }

    assert_eq!(
        a.out("fleetctl journal --lines 3 -o cat web@"),
        "one\ntwo\nthree"
    );
    assert_eq!(
        a.out("fleetctl journal --lines 2 -o cat all"),
        "all-two\nall-three"
    );
    a.run("fleetctl journal --lines 1 web@")
        .says(&format!(" b {} sh[", b.active_units("web@*")[0]));

    let follower = a.spawn("fleetctl journal -f --lines 3 -o cat web@");
    wait_eq("what it has shown", "one\ntwo\nthree\n", || {
        follower.stdout()
    });
    say(b, "web", "four");
    wait_eq("what it has shown", "one\ntwo\nthree\nfour\n", || {
        follower.stdout()
    });
    say(a, "web", "five");
    wait_eq("what it has shown", "one\ntwo\nthree\nfour\nfive\n", || {
        follower.stdout()
    });
}
