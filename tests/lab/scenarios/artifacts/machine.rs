//! One machine, with the embedded store.

use super::{ROOT, build, count, unit, wait_runs};
use fleet_lab::{Lab, scenarios, wait_eq};

scenarios![
    #[main]
    code_is_shipped_once_and_is_there_at_a_boot_with_no_agent,
    what_history_cannot_reach_is_collected,
];

fn code_is_shipped_once_and_is_there_at_a_boot_with_no_agent(lab: &Lab) {
    let host = lab.host("a");
    build(&host, "app/code", "v1", 3 << 20);
    host.put("app/web.service", unit("code", ""));
    host.run("fleetctl apply app").says("Sending code (3.0");
    wait_runs(&host, "web.service", "v1");
    let run = host.invocation_id("web.service");

    // As a fresh checkout would have it.
    host.run("umask 077; cp -r app other; touch -d 2001-01-01 other/code/*; chown -R 7:7 other");
    let again = host.run("fleetctl apply --name app other");
    assert!(!again.stderr.contains("Sending"), "{again}");
    assert_eq!(host.invocation_id("web.service"), run);

    // Not even root's service can spoil the tree that it shares.
    let writer =
        "[Service]\nType=oneshot\nExecStart=touch ${FLEET_ARTIFACT}/x\n[X-Fleet]\nArtifact=code";
    host.put("other/writer.service", writer)
        .run("rm other/web.service");
    host.fails("fleetctl apply other");
    assert!(
        host.journal("writer.service")
            .contains("Read-only file system")
    );

    build(&host, "app/code", "v2", 10);
    host.run("fleetctl apply --dry-run app").says("code");
    assert_eq!(count(&host, "archives"), 1);
    host.run("fleetctl apply app");
    wait_runs(&host, "web.service", "v2");
    host.run("rm -r app other; fleetctl rollback web");
    wait_runs(&host, "web.service", "v1");

    host.run(format!(
        "rm -r {ROOT}/.trees/* {ROOT}/web.service; fleetctl restart web"
    ));
    wait_runs(&host, "web.service", "v1");
    host.run("systemctl mask fleet.service");
    host.power_cut().boot();
    wait_runs(&host, "web.service", "v1");
}

fn what_history_cannot_reach_is_collected(lab: &Lab) {
    let host = lab.host("a");
    host.put("app/web.service", unit("code", ""));
    for version in 1..=12 {
        build(&host, "app/code", &format!("v{version}"), 10);
        host.run("fleetctl apply app");
    }
    let kept = || [count(&host, "archives"), count(&host, "trees")];
    wait_eq("the archives and trees", [10, 10], kept);
    host.run("fleetctl rollback web --to 3");
    wait_runs(&host, "web.service", "v3");

    host.run("fleetctl destroy web");
    wait_eq("the archives and trees", [0, 0], kept);
    assert_eq!(host.out(format!("ls {ROOT}")), "");
}
