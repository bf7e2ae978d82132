//! A unit as large as etcd takes.

use fleet_lab::{Lab, scenarios};

scenarios![the_largest_unit_is_updated_and_goes_back];

/// Just under 256 KiB. `controls` of its bytes take six in JSON, and nearly all others two.
fn large(command: &str, controls: usize) -> String {
    let filler = "\u{1}".repeat(controls) + &"\"".repeat(262_000 - controls);
    format!("[Service]\nExecStart={command}\n[X-Fleet]\nReadySec=1\n[X-Data]\nFiller={filler}\n")
}

fn the_largest_unit_is_updated_and_goes_back(lab: &Lab) {
    let cluster = lab.cluster(1);
    let [a] = cluster.hosts();
    let drop_in = format!("[X-Data]\nMore={}\n", "\"".repeat(196_000));
    a.put("app/big.service.d/data.conf", drop_in);
    let write = |command, controls| a.put("app/big.service", large(command, controls));
    let runs = |command| {
        a.wait_active("big.service");
        let pid = a.property("big.service", "MainPID");
        assert_eq!(a.out(format!("tr '\\0' ' ' </proc/{pid}/cmdline")), command);
    };

    write("/bin/sleep 1001", 147_000);
    a.fails("fleetctl apply app").says("the store's limit");
    write("/bin/sleep 1001", 146_000);
    a.run("fleetctl apply app");
    write("/bin/sleep 1002", 146_000);
    a.run("fleetctl apply app");
    runs("/bin/sleep 1002");

    write("/bin/false", 146_000);
    a.fails("fleetctl apply app");
    runs("/bin/sleep 1002");
    a.run("fleetctl rollback big");
    runs("/bin/sleep 1001");

    a.run("fleetctl export all.json && fleetctl destroy big");
    let keys = cluster.etcd.keys();
    assert!(
        !keys.iter().any(|key| key.contains("previous/")),
        "{keys:?}"
    );
    a.run("fleetctl import all.json");
    runs("/bin/sleep 1001");
}
