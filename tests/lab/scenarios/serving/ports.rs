//! `Port=`.

use super::{cluster, machine, server};
use fleet_lab::{Lab, scenarios};

scenarios![
    a_chosen_port_outlasts_updates_and_reboots,
    equal_ports_never_share_a_machine,
];

fn a_chosen_port_outlasts_updates_and_reboots(lab: &Lab) {
    let host = machine(lab);
    let apply = |version| {
        let unit = server(
            version,
            "Instances=2\nPort=auto\nPort=admin:auto\nPort=raw:900%i",
        );
        host.put("app/web@.service", unit).run("fleetctl apply app");
    };
    let environment = || host.property("web@1.service", "Environment");
    apply("v1");
    let (first, list) = (environment(), host.out("fleetctl endpoints web"));
    let ports = first.split(' ').filter_map(|it| it.split_once('='));
    let [
        ("PORT", default),
        ("PORT_ADMIN", admin),
        ("PORT_RAW", "9001"),
    ] = Vec::from_iter(ports)[..]
    else {
        panic!("{first}");
    };
    assert!(
        default != admin
            && [default, admin]
                .iter()
                .all(|it| it.parse::<u16>().unwrap() > 60999)
    );
    assert!(
        list.starts_with(&format!("127.0.0.1:{default} web@1.service\n")),
        "{list}"
    );
    assert_eq!(
        host.out("fleetctl endpoints web@1 admin"),
        format!("127.0.0.1:{admin} web@1.service")
    );
    host.fails("fleetctl endpoints web other")
        .says("no port named");

    let reloads = host.count_reloads();
    apply("v2");
    assert_eq!(host.out(format!("curl -s localhost:{default}")), "web@1 v2");
    assert_eq!(
        reloads(),
        0,
        "an update with a check needs no reload either"
    );
    host.run("systemctl mask fleet.service");
    host.reboot();
    host.wait_for(format!("curl -sf localhost:{default}"));
    assert_eq!(environment(), first);
    host.run("systemctl unmask fleet.service && systemctl restart fleet.socket");
    host.wait_for("fleetctl health");
    assert_eq!(host.out("fleetctl endpoints web"), list);

    host.run("fleetctl destroy web@1 web@2 web@");
    assert_eq!(
        host.out("systemctl list-units --all --no-legend 'fleet-check@*'"),
        ""
    );
    assert_eq!(
        host.out("find /run/systemd/generator.late /run/fleet/listed -name '*web*'"),
        ""
    );
}

fn equal_ports_never_share_a_machine(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, _] = cluster.hosts();
    a.put("web@.service", server("v1", "Port=8000"));
    a.run("fleetctl start web@1 web@2");
    assert!(cluster.host_of("web@1.service") != cluster.host_of("web@2.service"));
    a.fails("fleetctl start web@3")
        .says("sharing Port=8000 with web@1.service");
    a.run("fleetctl explain web@3")
        .says("sharing Port=8000 with web@2.service");

    let freed = cluster.host_of("web@1.service");
    a.run("fleetctl destroy web@1");
    freed.wait_for("curl -s localhost:8000 | grep web@3");
}
