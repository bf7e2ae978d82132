//! All planned changes share one budget.

use super::{cluster, fewest_serving, notes, service, wait_serving};
use fleet_lab::{Lab, scenarios, wait_eq, wait_until};

scenarios![
    #[main]
    one_instance_serves_through_a_rollback_in_mid_rollout,
    a_rollback_in_mid_rollout_names_only_the_restarts_that_it_makes,
    one_instance_serves_through_an_apply_in_mid_drain,
    one_instance_serves_through_an_update_that_lowers_the_count_to_one,
    one_instance_serves_through_a_scale_to_one_in_mid_rollout,
    a_change_of_metadata_moves_one_instance_at_a_time,
];

fn one_instance_serves_through_a_rollback_in_mid_rollout(lab: &Lab) {
    let cluster = cluster(lab, 1);
    let [a] = cluster.hosts();
    a.put("site/web@.service", service(1, "Instances=2"));
    a.run("fleetctl apply site");
    a.put("site/web@.service", service(2, "Instances=2"));
    a.run("touch slow-2-2; fleetctl apply --no-block site");
    a.wait_property("web@2.service", "ActiveState", "activating");
    wait_until("only web@1 serves", || notes(&cluster).len() == 5);

    a.run("fleetctl rollback web@");

    wait_serving(&cluster, 2, 1);
    assert_eq!(fewest_serving(&cluster, 2), 1, "{:#?}", notes(&cluster));
}

fn a_rollback_in_mid_rollout_names_only_the_restarts_that_it_makes(lab: &Lab) {
    let cluster = cluster(lab, 1);
    let [a] = cluster.hosts();
    a.put("site/web@.service", service(1, "Instances=3"));
    a.run("fleetctl apply site");
    wait_serving(&cluster, 3, 1);
    let untouched = a.invocation_id("web@3.service");
    a.put("site/web@.service", service(2, "Instances=3"));
    a.run("touch slow-2-2; fleetctl apply --no-block site");
    a.wait_property("web@2.service", "ActiveState", "activating");

    for command in ["fleetctl rollback --dry-run web@", "fleetctl rollback web@"] {
        a.run(command)
            .says("restart  web@1.service")
            .says("restart  web@2.service")
            .says("update   web@3.service");
    }

    wait_serving(&cluster, 3, 1);
    assert_eq!(a.invocation_id("web@3.service"), untouched);
}

fn one_instance_serves_through_an_apply_in_mid_drain(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let a = &cluster.hosts[0];
    a.put("site/web@.service", service(1, "Instances=2"));
    a.run("fleetctl apply site");
    let [kept, drained] = ["web@1.service", "web@2.service"].map(|it| cluster.host_of(it));
    kept.run(format!(
        "touch slow-2-1; fleetctl drain --no-block {}",
        drained.name()
    ));
    kept.wait_property("web@2.service", "ActiveState", "activating");

    a.put("site/web@.service", service(2, "Instances=2"));
    a.run("fleetctl apply site");

    wait_serving(&cluster, 2, 2);
    assert_eq!(fewest_serving(&cluster, 2), 1, "{:#?}", notes(&cluster));
}

fn one_instance_serves_through_an_update_that_lowers_the_count_to_one(lab: &Lab) {
    let cluster = cluster(lab, 1);
    let [a] = cluster.hosts();
    let helper = "[Service]\nExecStart=/bin/sleep infinity\n\
                  [X-Fleet]\nMachineOf=web@%i.service\nReadySec=1\n";
    a.put("site/web@.service", service(1, "Instances=3"))
        .put("site/helper@.service", helper)
        .run("fleetctl apply site");
    wait_serving(&cluster, 3, 1);
    let broken = "[Service]\nExecStart=/bin/false\n[X-Fleet]\nInstances=1\n";

    a.put("site/web@.service", broken)
        .fails("fleetctl apply site")
        .says("keep     web@2.service");
    wait_serving(&cluster, 2, 1);
    a.put("site/web@.service", service(2, "Instances=1"))
        .run("fleetctl apply site");

    wait_serving(&cluster, 1, 2);
    assert_eq!(a.active_units("web@*"), ["web@1.service"]);
    assert_eq!(a.active_units("helper@*"), ["helper@1.service"]);
    assert_eq!(fewest_serving(&cluster, 3), 1, "{:#?}", notes(&cluster));
}

fn one_instance_serves_through_a_scale_to_one_in_mid_rollout(lab: &Lab) {
    let cluster = cluster(lab, 1);
    let [a] = cluster.hosts();
    a.put("site/web@.service", service(1, "Instances=3"));
    a.run("fleetctl apply site");
    wait_serving(&cluster, 3, 1);
    a.put("site/web@.service", service(2, "Instances=3"));
    a.run("touch slow-1-2; fleetctl apply --no-block site");
    a.wait_property("web@1.service", "ActiveState", "activating");

    let scale = a.spawn("fleetctl scale web@ 1");
    wait_until("web@3 is gone", || !a.is_loaded("web@3.service"));
    a.run("rm slow-1-2");

    assert!(scale.wait().ok());
    assert_eq!(a.active_units("web@*"), ["web@1.service"]);
    wait_serving(&cluster, 1, 2);
    assert_eq!(fewest_serving(&cluster, 3), 1, "{:#?}", notes(&cluster));
}

fn a_change_of_metadata_moves_one_instance_at_a_time(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let [a, b] = cluster.hosts();
    a.put(
        "site/web@.service",
        service(1, "Instances=3\nMachineMetadata=role=web"),
    );
    a.run("fleetctl drain b; fleetctl apply site; fleetctl undrain b");
    wait_serving(&cluster, 3, 1);

    a.run("fleetctl set-metadata a role=db");

    wait_eq("the instances on b", 3, || b.active_units("web@*").len());
    assert_eq!(fewest_serving(&cluster, 3), 2, "{:#?}", notes(&cluster));
}
