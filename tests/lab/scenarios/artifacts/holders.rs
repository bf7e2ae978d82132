//! A cluster of its own, whose machines fetch from one another.

use super::{build, count, unit, wait_runs};
use fleet_lab::{Host, Lab, scenarios, wait_until};

scenarios![
    #[main]
    an_artifact_outlives_each_machine_that_had_it,
    #[long]
    code_comes_along_into_a_cluster_and_waits_out_an_outage,
];

fn an_artifact_outlives_each_machine_that_had_it(lab: &Lab) {
    let hosts = lab.machines(4);
    for host in &hosts {
        host.put("/etc/fleet/fleet.conf", "agent_ttl=6s\n");
    }
    // The uploader has no seat, so two machines can go and leave a quorum.
    hosts[0].found_cluster("", &hosts[1..3]);
    let (seated, uploader) = (&hosts[..3], &hosts[3]);
    uploader.run(hosts[0].join_line("") + " --no-store");
    let holders = || {
        Vec::from_iter(
            seated
                .iter()
                .filter(|it| it.is_on() && count(it, "archives") > 0),
        )
    };

    build(uploader, "app/code", "v1", 20 << 20);
    uploader.put("app/web.service", unit("code", "MachineMetadata=role=web"));
    uploader.run("fleetctl apply --no-block app");
    uploader.power_cut();
    let [second] = holders()[..] else {
        panic!("apply has returned with the holders {:?}", holders());
    };
    wait_until("the uploader is replaced", || holders().len() == 2);
    second.power_cut();

    let last: &Host = (seated
        .iter()
        .find(|it| it.is_on() && count(it, "archives") == 0))
    .unwrap();
    last.wait_for(format!("fleetctl set-metadata {} role=web", last.name()));
    wait_runs(last, "web.service", "v1");
    let stored = last.out(format!("{} get --prefix '' | wc -c", last.etcdctl(last)));
    assert!(
        (1000..100_000).contains(&stored.parse().unwrap()),
        "{stored}"
    );
}

fn code_comes_along_into_a_cluster_and_waits_out_an_outage(lab: &Lab) {
    let hosts = lab.machines(2);
    let [a, b] = [&hosts[0], &hosts[1]];
    for host in [a, b] {
        build(host, "app/code", host.name(), 1000);
        let name = format!("app/of-{}.service", host.name());
        host.put(&name, unit("code", "")).run("fleetctl apply app");
    }
    let run = b.invocation_id("of-b.service");
    a.found_cluster("", &hosts[1..]);
    wait_until("each has both", || {
        hosts.iter().all(|it| count(it, "archives") == 2)
    });
    assert_eq!(b.invocation_id("of-b.service"), run);
    a.run("fleetctl drain b");
    wait_runs(a, "of-b.service", "b");

    // With no second copy, nothing is stored.
    b.close_port(7420);
    build(a, "app/code", "next", 1000);
    a.fails("fleetctl apply app")
        .says("no second machine can keep a copy");
    b.heal();
    a.run("fleetctl apply --no-block app && systemctl stop fleet-etcd && sleep 8");
    a.run("systemctl start fleet-etcd");
    wait_runs(a, "of-a.service", "next");
    a.wait_for("fleetctl health");
}
