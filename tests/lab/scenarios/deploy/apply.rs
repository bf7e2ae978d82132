//! What `apply` makes of a directory.

use super::sleeper;
use fleet_lab::{Host, Lab, scenarios, wait_until};

scenarios![
    #[main]
    a_directory_is_applied_once_and_pruned,
    instances_follow_the_count_and_soft_keys_restart_nothing,
    #[main]
    files_and_drop_ins_are_versions_and_stay_secret,
    #[main]
    triggers_bring_their_services_along,
];

fn invocations(host: &Host, glob: &str) -> Vec<(String, String)> {
    let units = host.active_units(glob).into_iter();
    units
        .map(|unit| (host.invocation_id(&unit), unit))
        .collect()
}

fn a_directory_is_applied_once_and_pruned(lab: &Lab) {
    let a = lab.host("a");
    a.put("app/one.service", sleeper(""));
    a.put("app/two.service", sleeper("[Install]\nWantedBy=app.target"));
    a.put("app/app.target", "[Unit]\nWants=one.service\n");
    a.put(
        "app/one.service.d/nice.conf",
        "\u{feff}[Service]\r\nNice = 5",
    );
    a.put("other/three.service", sleeper(""));
    a.put("hand.service", sleeper(""));

    a.run("fleetctl apply --dry-run app")
        .says("+Nice=5")
        .says(&format!("one.service on {}", &a.machine_id()[..8]));
    a.run("fleetctl apply --dry-run -o json app")
        .says(r#""action": "create""#);
    a.put("app/bad.service", "[Service]\nExecStart\n");
    a.fails("fleetctl apply app")
        .says("app/bad.service:2:")
        .says("Nothing was applied");
    assert_eq!(a.out("fleetctl list-unit-files --no-legend"), "");

    a.run("rm app/bad.service; fleetctl apply app && fleetctl apply other && fleetctl start hand");
    assert!(a.is_active("app.target"));
    assert_eq!(a.property("one.service", "Nice"), "5");
    let before = invocations(&a, "*.service");
    assert_eq!(a.out("cd app; fleetctl apply ."), "Nothing to change");
    a.fails("fleetctl apply --name thief app")
        .says("belongs to the directory \"app\"");

    a.run("rm app/two.service; fleetctl apply app");
    assert!(a.is_active("two.service"));
    a.run("fleetctl apply --prune app")
        .says("destroy  two.service");
    assert!(!a.is_loaded("two.service"));
    for (id, unit) in before.iter().filter(|(_, unit)| {
        ["one.", "three.", "hand."]
            .iter()
            .any(|kept| unit.starts_with(kept))
    }) {
        assert_eq!(a.invocation_id(unit), *id, "{unit}");
    }
}

fn instances_follow_the_count_and_soft_keys_restart_nothing(lab: &Lab) {
    let a = lab.host("a");
    let web = |keys: &str| a.put("app/web@.service", sleeper(&format!("[X-Fleet]\n{keys}")));
    web("Instances=2");
    a.put(
        "app/side@.service",
        sleeper("[X-Fleet]\nMachineOf=web@%i.service"),
    );
    a.put("app/web@3.service.d/nice.conf", "[Service]\nNice=3\n");
    a.run("fleetctl apply app && fleetctl start web@8080");
    let before = [invocations(&a, "web@*"), invocations(&a, "side@*")];
    assert_eq!(before.each_ref().map(Vec::len), [3, 2]);

    a.run("fleetctl scale web 4");
    assert_eq!(a.active_units("side@*").len(), 4);
    assert_eq!(
        ["web@3.service", "web@4.service"].map(|unit| a.property(unit, "Nice")),
        ["3", "0"]
    );

    web("Instances=2\nUpdateBatch=2\nReadySec=1\nSpread=rack");
    a.run("fleetctl apply app");
    assert_eq!(
        [invocations(&a, "web@*"), invocations(&a, "side@*")],
        before
    );
    a.run("systemctl cat web@1.service").says("UpdateBatch=2");
    let hash = |list| a.out(format!("fleetctl {list} --fields unit,hash | grep web@1"));
    assert_eq!(
        hash("list-units").split_whitespace().last(),
        hash("list-unit-files").split_whitespace().last()
    );
}

fn files_and_drop_ins_are_versions_and_stay_secret(lab: &Lab) {
    let a = lab.host("a");
    a.put(
        "app/db.service",
        "[Service]\nExecStart=/bin/sh -c 'cp $CREDENTIALS_DIRECTORY/key /root/got; exec sleep infinity'\n\
         ExecStop=/bin/cp %d/key /root/at-stop\n\
         [X-Fleet]\nFile=secrets/key\nReadySec=0\n",
    );
    let got = |key: &[u8]| {
        wait_until("it has the file", || {
            a.exists("got") && a.read_bytes("got") == key
        })
    };
    a.put("app/secrets/key", b"swordfish\0\xff%n\n");
    a.fails("fleetctl start app/db.service")
        .says("fleetctl apply");
    a.run("fleetctl apply app");
    got(b"swordfish\0\xff%n\n");
    let hash = a.out("fleetctl list-units --fields hash");

    a.put("app/secrets/key", "swordfish two");
    let shown = a
        .run("fleetctl apply --dry-run app")
        .says("restart  db.service")
        .says("file key")
        .text();
    a.run("fleetctl apply app");
    got(b"swordfish two");
    assert_eq!(a.read_bytes("at-stop"), b"swordfish\0\xff%n\n");
    let first = a.invocation_id("db.service");
    a.put("app/db.service.d/nice.conf", "[Service]\nNice=1\n");
    a.run("fleetctl apply app");
    assert_ne!(a.invocation_id("db.service"), first);
    assert_eq!(a.out("fleetctl list-units --fields hash"), hash);

    let said = a.out(
        "fleetctl history db; fleetctl cat db; fleetctl events; fleetctl explain db -o json; systemctl show db; journalctl -o verbose; \
         curl -s --unix-socket /run/fleet.sock http://a/fleet/v1/units; \
         setpriv --reuid nobody --regid nogroup --clear-groups grep -rsa -e swordfish -e c3dvcmRmaXNo /run /var/lib /etc",
    );
    // The second is the first in base64.
    assert!(
        !["swordfish", "c3dvcmRmaXNo"]
            .iter()
            .any(|secret| said.contains(secret) || shown.contains(secret))
    );

    a.run("rm got; systemctl mask fleet");
    a.power_cut().boot();
    got(b"swordfish two");
    a.run("systemctl unmask fleet; systemctl restart fleet.socket; fleetctl destroy db");
    assert_eq!(a.out("find /var/lib/fleet/credentials -type f"), "");
}

fn triggers_bring_their_services_along(lab: &Lab) {
    let cluster = lab.cluster(2);
    let [a, b] = cluster.hosts();
    let job = |mark: &str| format!("[Service]\nType=oneshot\nExecStart=/bin/touch /root/{mark}\n");
    let echo = |word: &str| {
        format!(
            "[Service]\nStandardInput=socket\nExecStart=/bin/sh -c 'echo {word}; cat'\nExecStopPost=/bin/touch /root/ended-{word}\n"
        )
    };
    a.put("app/yearly.timer", "[Timer]\nOnCalendar=2150-01-01\n");
    a.put("app/yearly.service", job("yearly"));
    a.put(
        "app/soon.timer",
        "[Timer]\nOnActiveSec=100ms\nAccuracySec=1ms\n[X-Fleet]\nGlobal=true\n",
    );
    a.put("app/soon.service", job("soon"));
    a.put(
        "app/inbox.path",
        format!(
            "[Path]\nPathChanged=/root/inbox\n[X-Fleet]\nMachineID={}\n",
            b.machine_id()
        ),
    );
    a.put("app/inbox.service", job("seen"));
    a.put(
        "app/echo.socket",
        "[Socket]\nListenStream=7000\nAccept=yes\n",
    );
    a.put("app/echo@.service", echo("one"));
    a.run("fleetctl apply app");

    assert!(cluster.host_of("yearly.timer").is_loaded("yearly.service"));
    assert!(cluster.hosts.iter().all(|host| !host.exists("yearly")));
    wait_until("the global timer fires on both", || {
        a.exists("soon") && b.exists("soon")
    });
    b.run("touch inbox");
    wait_until("the path unit fires", || b.exists("seen"));
    assert_eq!(a.out("fleetctl apply app"), "Nothing to change");

    a.fails("mv app/yearly.timer app/yearly.Timer; fleetctl apply --prune app")
        .says("yearly.timer would be destroyed");
    cluster.host_of("yearly.timer");
    a.run("rm app/yearly.Timer; fleetctl apply app; fleetctl apply --prune app");
    assert_eq!(a.out("fleetctl apply app"), "Nothing to change");
    assert!(cluster.running("yearly.timer").is_empty());
    assert!(cluster.hosts.iter().all(|host| !host.exists("yearly")));
    a.run("fleetctl explain -n 0 echo").says("echo@.service");

    let server = cluster.host_of("echo.socket");
    let connect = || server.spawn("bash -c 'cat </dev/tcp/127.0.0.1/7000'");
    let first = connect();
    wait_until("a connection is served", || first.stdout() == "one\n");
    a.put("app/echo@.service", echo("two"));
    a.run("fleetctl apply app");
    assert!(server.exists("ended-one"));
    let second = connect();
    wait_until("the new version serves", || second.stdout() == "two\n");
    a.fails("rm app/*; fleetctl apply --prune app")
        .says("--force");
    a.run("fleetctl apply --prune --force app");
    assert!(server.exists("ended-two"));
    assert_eq!(a.out("fleetctl list-unit-files --no-legend"), "");
}
