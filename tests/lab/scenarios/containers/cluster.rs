//! Placement, and rollouts.

use super::{GENERATOR, IMAGE, add_host, container, publish};
use fleet_lab::{Host, Lab, scenarios, wait_eq};

scenarios![
    #[long]
    containers_go_only_where_podman_is,
    #[long]
    containers_roll_out_under_load_and_a_bad_one_stops_nothing,
];

#[track_caller]
fn join(lab: &Lab, hosts: &[&Host]) {
    let etcd = lab.etcd();
    for host in hosts {
        host.configure(&etcd, "").power_on();
    }
    for host in hosts {
        host.wait_booted();
        host.wait_machines(hosts.len());
    }
}

fn containers_go_only_where_podman_is(lab: &Lab) {
    let (a, b) = (add_host(lab, "a"), add_host(lab, "b"));
    let c = lab.add_host("c", &lab.image().with_fleet());
    b.on_disk(format!("mv {GENERATOR} {GENERATOR}-"));
    join(lab, &[&a, &b, &c]);
    publish(&a, "v1");
    let rules = "Volume=data.volume:/data\n[X-Fleet]\nInstances=2\nPort=auto\nReadySec=0";
    c.put("app/web@.container", container("v1", rules));
    c.put("app/data.volume", "[Volume]\nLabel=kept=yes\n");

    c.run("fleetctl apply app")
        .says("the volume data.volume keeps data on one machine");
    assert_eq!(a.active_units("web@*"), ["web@1.service", "web@2.service"]);
    assert_eq!(
        c.out("fleetctl cat web@1").lines().next(),
        Some("[Container]")
    );
    let pinned = "[X-Fleet]\nMachineMetadata=name=b";
    c.put("late/late.container", container("v1", pinned));
    c.fails("fleetctl apply late")
        .says("having no Podman with Quadlet");

    b.run(format!("mv {GENERATOR}- {GENERATOR}"));
    b.wait_active("late.service");

    c.run(format!(
        "fleetctl drain {}",
        a.read("/etc/machine-id").trim()
    ))
    .says("web@1.service, web@2.service have a volume, which does not move");
    assert_eq!(b.active_units("web@*"), ["web@1.service", "web@2.service"]);
    assert_eq!(
        b.out("podman volume ls -q -f label=kept=yes"),
        "systemd-data"
    );
    assert_eq!(a.out("podman ps -aq"), "");
    a.wait_inactive("data-volume.service");
    assert!(!a.is_loaded("data-volume.service"));
}

fn containers_roll_out_under_load_and_a_bad_one_stops_nothing(lab: &Lab) {
    let (a, b) = (add_host(lab, "a"), add_host(lab, "b"));
    join(lab, &[&a, &b]);
    publish(&a, "v1 v2");
    let apply = |version, more: &str| {
        let rules = "Instances=2\nPort=auto\nCheck=http /\nCheckSec=200ms\nReadySec=1";
        let text = container(version, &format!("{more}\n[X-Fleet]\n{rules}"));
        a.put("app/web@.container", text)
            .try_run("fleetctl apply app")
    };
    let answers = || a.out("for _ in 1 2 3 4 5 6; do curl -s localhost; done | sort -u | xargs");
    let runs = || [&a, &b].map(|it| it.invocation_id(&it.active_units("web@*")[0]));
    a.put(
        "app/front.socket",
        "[Socket]\nListenStream=80\n[X-Fleet]\nGlobal=true\nForwardTo=web@.service\n",
    );
    apply("v1", "").succeeded();
    wait_eq("the answers", "v1", answers);
    let load = lab.load(&format!("http://{}/", a.ip()));

    apply("v2", "").succeeded();
    assert_eq!(answers(), "v2");
    b.run(format!("podman image exists {IMAGE}:v2"));

    let before = runs();
    apply("v3", "").failed().says("manifest unknown");
    (apply("v1", "Colour=red").failed()).says("unsupported key 'Colour' in group 'Container'");
    assert_eq!(runs(), before);

    // It converts and pulls, and fails only once it runs.
    apply("v1", "Exec=false").failed();
    wait_eq("the answers", "v2", answers);
    a.wait_for("test $(fleetctl endpoints web@.service | wc -l) = 2");
    load.assert_none_lost();
}
