//! P11: the previous release is upgraded in mid-rollout, and mixes with this one.
//!
//! `tests/run` builds that release for the scenarios with `previous_release` in their names.

mod estate;

use fleet_lab::{Cluster, Host, Image, Lab, previous_package, scenarios, secs};

use crate::cluster::engine;
use crate::cluster::evidence::{active, undisturbed, wait_running};
use estate::{Estate, INSTANCES, NEW, OLD};

scenarios![
    #[long]
    an_apply_through_the_previous_release_is_noticed_and_can_be_undone,
    #[long]
    a_machine_of_the_previous_release_is_upgraded_in_mid_rollout,
    #[long]
    a_cluster_of_the_previous_release_is_upgraded_machine_by_machine,
    #[long]
    beside_the_previous_release_either_engine_rolls_back_drains_and_fails_over,
    #[long]
    a_directory_of_the_previous_release_is_applied_again_with_nothing_restarted,
];

fn previous(lab: &Lab) -> Image {
    lab.image().with_package(&previous_package())
}

fn a_machine_of_the_previous_release_is_upgraded_in_mid_rollout(lab: &Lab) {
    let hosts = [lab.boot("a", &previous(lab))];
    let [a] = &hosts;
    let mut estate = Estate::fill(&hosts);
    estate.drive(a, NEW);
    estate.begin_rollout();
    estate.let_one_through();

    upgrade(&hosts, a);

    estate.drive(a, OLD);
    estate.finish_rollout();
    estate.assert_whole(a, NEW);
    estate.roll_back(a);
    // Each release takes the other's export.
    estate.assert_imports(&lab.host("new"), estate.first_export());
    let export = a.run("fleetctl export").stdout;
    estate.assert_imports(&lab.boot("old", &previous(lab)), &export);

    a.reboot();
    estate.wait_all_running();
}

fn a_cluster_of_the_previous_release_is_upgraded_machine_by_machine(lab: &Lab) {
    let conf = |_: &Host| "agent_ttl=30s".to_owned();
    let cluster = lab.cluster_of(&previous(lab), &lab.etcd(), 3, conf);
    let [a, b, c] = cluster.hosts();
    let mut estate = Estate::fill(&cluster.hosts);
    estate.begin_rollout();

    // Each release leads while instances change on machines of both.
    for (upgraded, leader) in [(a, a), (b, c)] {
        upgrade(&cluster.hosts, upgraded);
        make_leader(&cluster, leader);
        estate.drive(upgraded, OLD);
        estate.drive(c, NEW);
        for _ in 0..(INSTANCES - 1) / 2 {
            estate.let_one_through();
        }
    }
    estate.assert_whole(c, OLD);
    upgrade(&cluster.hosts, c);

    estate.finish_rollout();
    estate.assert_whole(b, NEW);
    estate.roll_back(b);
    b.wait_for("fleetctl health");
}

fn beside_the_previous_release_either_engine_rolls_back_drains_and_fails_over(lab: &Lab) {
    let conf = |_: &Host| "agent_ttl=10s".to_owned();
    let cluster = lab.cluster_of(&previous(lab), &lab.etcd(), 2, conf);
    let [new, old] = cluster.hosts();
    let web = |command: &str| {
        format!("[Service]\nExecStart=/bin/sh -c '{command}'\n[X-Fleet]\nInstances=2\nReadySec=2\n")
    };
    let apply = |host: &Host, command: &str| {
        host.put("app/app-web@.service", web(command))
            .try_run("fleetctl apply app")
    };
    apply(old, "sleep infinity").succeeded();
    upgrade(&cluster.hosts, new);
    new.put("shop/code", "code").put(
        "shop/shop.service",
        web("true").replace("Instances=2", "Artifact=code"),
    );
    new.fails("fleetctl apply shop")
        .says("Artifact= needs")
        .says(old.machine_id());

    for (leader, other) in [(new, old), (old, new)] {
        make_leader(&cluster, leader);
        // Both instances begin on the machine of the release that does not lead.
        other.run(format!(
            "fleetctl drain {0}; fleetctl undrain {0}",
            leader.machine_id()
        ));
        assert_eq!(other.active_units("app-*").len(), 2);

        apply(leader, "sleep 0.3; exit 1")
            .failed()
            .says("The new version failed");
        wait_running(&cluster, "app-*", 2);
        apply(other, &format!("sleep infinity; echo {}", leader.name())).succeeded();
        for host in [leader, other] {
            host.wait_for("fleetctl health");
        }

        other.power_cut();
        wait_running(&cluster, "app-*", 2);
        other.boot().wait_machines(2);
        leader.wait_for("fleetctl health");
        assert_eq!(other.active_units("app-*"), [""; 0]);
    }
}

fn an_apply_through_the_previous_release_is_noticed_and_can_be_undone(lab: &Lab) {
    let conf = |_: &Host| "agent_ttl=30s".to_owned();
    let cluster = lab.cluster_of(&previous(lab), &lab.etcd(), 2, conf);
    let [new, old] = cluster.hosts();
    let apply = |host: &Host, seconds: u32| {
        let text = format!("[Service]\nExecStart=/bin/sleep {seconds}\n[X-Fleet]\nReadySec=0\n");
        host.put("app/app-web.service", text)
            .run("fleetctl apply app");
    };
    apply(old, 1000);
    upgrade(&cluster.hosts, new);
    make_leader(&cluster, old);
    apply(new, 1001);
    apply(new, 1002);
    apply(old, 1003);

    new.run("fleetctl releases app")
        .says("since release 2: app-web.service");
    new.run("fleetctl wait --release app")
        .says("Release 2 of app is done");
    new.run("fleetctl rollback --release app")
        .says("back to release 2");
    let host = cluster.host_of("app-web.service");
    assert!(
        host.property("app-web.service", "ExecStart")
            .contains("sleep 1002")
    );
    old.wait_for("fleetctl health");
}

fn a_directory_of_the_previous_release_is_applied_again_with_nothing_restarted(lab: &Lab) {
    let conf = |_: &Host| "agent_ttl=30s".to_owned();
    let cluster = lab.cluster_of(&previous(lab), &lab.etcd(), 2, conf);
    let [a, b] = cluster.hosts();
    let job = "[Service]\nType=oneshot\nExecStart=/bin/sh -c 'echo %n >>/root/ran'\n";
    let daemon = |unit: &str, rules: &str| {
        format!(
            "[Unit]\n{unit}\n[Service]\nExecStart=/bin/sleep infinity\nSlice=app.slice\n\
             [X-Fleet]\nReadySec=0\n{rules}\n"
        )
    };
    let handlers = "OnFailure=app-alert@%N.service app-setup.service";
    let bound = "BindsTo=app-web@%i.service\nAfter=app-web@%i.service";
    let setup = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\n";
    let timer = "[Timer]\nOnCalendar=2001-01-01\nOnCalendar=2099-01-01\nPersistent=true\n";
    // The lab has no autofs, so the automount is skipped.
    let automount = "[Unit]\nConditionPathExists=/nowhere\n[Automount]\nWhere=/app/data\n";
    let mount = "[Mount]\nWhat=tmpfs\nWhere=/app/data\nType=tmpfs\n[X-Fleet]\nReadySec=0\n";
    a.put("app/app.slice", "[Slice]\nTasksMax=100\n")
        .put("app/app-alert@.service", job)
        .put("app/app-setup.service", setup)
        .put("app/app-web@.service", daemon(handlers, "Instances=2"))
        .put(
            "app/app-side@.service",
            daemon(bound, "MachineOf=app-web@%i.service"),
        )
        .put("app/app-job.timer", timer)
        .put("app/app-job.service", job)
        .put("app/app-data.automount", automount)
        .put("app/app-data.mount", mount);
    a.run("fleetctl apply app");
    wait_running(&cluster, "app-*", 7);
    let before = active(&cluster.hosts, "app-*");

    for host in [a, b] {
        upgrade(&cluster.hosts, host);
        a.run("fleetctl apply app")
            .says("fleetctl stop app-setup.service")
            .says("fleetctl stop app-data.mount");
        undisturbed(&cluster.hosts, "app-*", &before, secs(2));
    }
    // The previous release kept no note that it was skipped.
    a.run("fleetctl start app-data.automount");
    a.wait_for("fleetctl health");

    for (from, to) in [(a, b), (b, a)] {
        let id = from.machine_id();
        a.run(format!(
            "timeout 60 fleetctl drain {id} && fleetctl undrain {id}"
        ));
        assert_eq!(from.active_units("app-*"), [""; 0]);
        assert_eq!(to.active_units("app-*").len(), 7);
        assert_eq!(to.property("app.slice", "TasksMax"), "100");
    }
    a.wait_for("fleetctl health");
    for host in [a, b] {
        assert!(!host.exists("/root/ran"), "a job or a handler has run");
        let failed = "systemctl list-units --state=failed --no-legend 'fleet*' 'app*'";
        assert_eq!(host.out(failed), "");
    }
}

/// Installs this release on `host`, which must restart the agent and nothing else.
#[track_caller]
fn upgrade(hosts: &[Host], host: &Host) {
    let before = active(&hosts, "app-*");
    let program = "cksum </proc/$(systemctl show --value -p MainPID fleet.service)/exe";
    let old = host.run(program).text();
    host.install_fleet();
    assert_ne!(host.wait_for(program).text(), old, "the old agent runs");
    undisturbed(&hosts, "app-*", &before, secs(3));
}

/// The other agents pause for a moment, which is too short for a lease to lapse.
fn make_leader(cluster: &Cluster, leader: &Host) {
    let others = || cluster.hosts.iter().filter(|host| *host != leader);
    for host in others() {
        host.run("systemctl stop fleet.socket fleet.service");
    }
    assert_eq!(engine(cluster), leader);
    for host in others() {
        host.run("systemctl start fleet.socket fleet.service");
    }
}
