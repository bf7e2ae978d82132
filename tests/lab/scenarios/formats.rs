//! Records that a later release wrote. The other stored formats have unit tests.

use fleet_lab::{AGENT_TTL, Lab, holds_for, scenarios, wait_until};

scenarios![records_of_a_newer_format_are_refused_and_left_alone];

fn records_of_a_newer_format_are_refused_and_left_alone(lab: &Lab) {
    let cluster = lab.cluster(1);
    let ([a], etcd) = (cluster.hosts(), &cluster.etcd);
    a.put("web@.service", "[Service]\nExecStart=/bin/sleep infinity\n");
    a.run("fleetctl start web@1; systemctl stop fleet.service");
    let running = a.invocation_id("web@1.service");
    wait_until("the agent's leased keys are gone", || {
        !etcd.keys().iter().any(|key| key.contains("/machines/"))
    });
    let keys = etcd.keys();
    let meta = keys.iter().find(|key| key.ends_with("/meta"));
    etcd.ctl(&["put", meta.expect("the agent wrote it"), r#"{"format":2}"#]);
    let revision = etcd.revision();

    a.run("systemctl start fleet.service");

    a.wait_for("systemctl status fleet.service | grep 'Status:.*newer format 2'");
    for command in ["start web@2", "destroy web@1", "list-units", "export"] {
        a.fails(format!("fleetctl {command}"))
            .says("newer format 2");
    }
    holds_for(AGENT_TTL, "etcd is unchanged", || {
        etcd.revision() == revision
    });
    assert!(a.is_active("web@1.service"));
    assert_eq!(a.invocation_id("web@1.service"), running);
}
