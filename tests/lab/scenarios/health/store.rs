//! What the commands say of a store that is sick, full or damaged.

use super::{READY_AT_ONCE, SLEEPER};
use fleet_lab::{EtcdOptions, Lab, previous_package, scenarios};

scenarios![
    #[main]
    health_names_an_etcd_member_that_is_down_or_stalled,
    #[main]
    every_command_says_that_etcd_is_full_and_none_hangs,
    reads_go_on_past_an_unreadable_record_and_name_it,
    #[long]
    the_previous_releases_fleetctl_reads_the_new_answers,
];

fn health_names_an_etcd_member_that_is_down_or_stalled(lab: &Lab) {
    let etcd = lab.etcd_with(EtcdOptions::three_small());
    let cluster = lab.cluster_with(&etcd, 1, |_| String::new());
    let [a] = cluster.hosts();
    a.wait_for("fleetctl health");

    let leader = etcd.leader().url();
    let mut members = etcd.members().iter();
    let follower = members.rfind(|it| it.url() != leader).expect("a follower");
    let is_named = format!(
        "! fleetctl health >said && grep '{}) does not serve' said",
        follower.url()
    );
    follower.kill();
    a.wait_for(&is_named);
    follower.start();
    a.wait_for("fleetctl health");

    etcd.stall(follower);
    a.wait_for(&is_named);
    follower.resume_disk();
    a.wait_for("fleetctl health");

    etcd.members().iter().for_each(|member| member.kill());
    a.fails("fleetctl health")
        .says("check that most members of etcd run");
}

fn every_command_says_that_etcd_is_full_and_none_hangs(lab: &Lab) {
    let etcd = lab.etcd_with(EtcdOptions {
        members: 1,
        ..EtcdOptions::three_small()
    });
    let cluster = lab.cluster_with(&etcd, 1, |_| String::new());
    let [a] = cluster.hosts();
    let slow_to_roll = READY_AT_ONCE.replace("ReadySec=0", "ReadySec=1h");
    a.run("mkdir site");
    a.put("old.service", READY_AT_ONCE)
        .put("site/web.service", &slow_to_roll);
    a.run("fleetctl start old; fleetctl apply site");
    a.put("site/web.service", slow_to_roll.replace("infinity", "9999"));
    let applying = a.spawn("fleetctl apply site");
    a.wait_for("systemctl cat web.service | grep 9999");

    etcd.fill();

    a.fails("fleetctl health")
        .says("etcd is full")
        .says("defrag --cluster");
    let listed = a.run("fleetctl list-units");
    assert!(listed.stdout.contains("old.service") && listed.stderr.contains("may be out of date"));
    listed.says("etcd is full").says("defrag --cluster");
    a.fails("fleetctl destroy old")
        .says("etcd is full")
        .says("defrag --cluster");
    applying.wait().failed().says("etcd is full");

    etcd.make_room(etcd.revision());
    a.wait_inactive("old.service");
    a.run("fleetctl destroy web");
    assert!(a.run("fleetctl list-units").stderr.is_empty());
    a.wait_for("fleetctl health");
}

fn reads_go_on_past_an_unreadable_record_and_name_it(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    a.put("db.service", READY_AT_ONCE)
        .put("web.service", READY_AT_ONCE);
    a.run("fleetctl start db web");
    let key = "/_coreos.com/fleet/units/db.service";
    let sound = cluster.etcd.ctl(&["get", "--print-value-only", key]).stdout;

    cluster
        .etcd
        .ctl(&["put", key, &sound.trim().replace("launched", "paused")]);

    a.fails("fleetctl health")
        .says("1 thing")
        .says("the record units/db.service cannot be read")
        .says("restore or delete that key");
    for command in ["list-unit-files", "explain web", "export"] {
        let read = a.try_run(format!("fleetctl {command}"));
        assert!(read.stdout.contains("web.service"), "{}", read.text());
        read.says("set aside: units/db.service");
    }
    a.fails("fleetctl explain db")
        .says("units/db.service cannot be read");
    a.run("fleetctl list-units; fleetctl restart web; fleetctl rebalance --dry-run");

    cluster.etcd.ctl(&["put", key, sound.trim()]);
    a.wait_for("fleetctl health");
}

fn the_previous_releases_fleetctl_reads_the_new_answers(lab: &Lab) {
    let etcd = lab.etcd_with(EtcdOptions {
        members: 1,
        ..EtcdOptions::three_small()
    });
    let cluster = lab.cluster_with(&etcd, 1, |_| String::new());
    let [a] = cluster.hosts();
    a.upload(previous_package(), "previous.deb");
    a.run("dpkg-deb --fsys-tarfile previous.deb | tar -xO ./usr/bin/fleetctl >old; chmod +x old");
    let stuck = format!("{SLEEPER}ExecStop=/bin/sleep infinity\nTimeoutStopSec=infinity\n");
    a.put("web.service", SLEEPER).put("stuck.service", stuck);

    a.run("./old start web stuck && ./old health && ./old destroy --no-block stuck");
    a.wait_property("stuck.service", "SubState", "stop");
    a.run("./old explain stuck")
        .says("Leaving: it was destroyed");

    etcd.fill();
    a.fails("./old health")
        .says("etcd is full")
        .says("it is still stopping");
    a.fails("./old destroy web").says("etcd is full");
    a.run("./old list-units").says("web.service");
}
