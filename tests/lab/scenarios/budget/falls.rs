//! What a planned stop takes down with it counts against the budget.

use super::{cluster, fewest_serving, notes, service};
use fleet_lab::{Lab, scenarios};

scenarios![instances_that_fall_with_a_mount_go_machine_by_machine];

fn instances_that_fall_with_a_mount_go_machine_by_machine(lab: &Lab) {
    let cluster = cluster(lab, 2);
    let a = &cluster.hosts[0];
    let mount = |size| {
        format!(
            "[Mount]\nWhat=tmpfs\nWhere=/srv/shop\nType=tmpfs\nOptions=size={size}M\n\
             [X-Fleet]\nGlobal=true\nReadySec=0\nUpdateBatch=2\n"
        )
    };
    let web = service(1, "Instances=4\n[Service]\nWorkingDirectory=/srv/shop");
    a.put("site/srv-shop.mount", mount(1))
        .run("fleetctl apply site");
    a.put("site/web@.service", web)
        .run("fleetctl apply site && fleetctl health");

    a.put("site/srv-shop.mount", mount(2))
        .run("fleetctl apply site");

    let notes = notes(&cluster);
    assert_eq!(notes.len(), 12, "each came up twice: {notes:#?}");
    assert_eq!(fewest_serving(&cluster, 4), 2, "{notes:#?}");
}
