//! Shipping a unit's code.

use fleet_lab::{Host, secs};

use crate::rig::{Rig, lab, number, seconds};
use crate::table::{Row, medians, megabytes, time};

const ROUNDS: usize = 5;
const UNIT: &str =
    "[Service]\nExecStart=/bin/sleep infinity\n[X-Fleet]\nGlobal=true\nArtifact=code\n";
/// Notes the peak of each `fleet-helper`, which is gone by the time that anyone could ask.
const MEASURED_HELPER: &str = "#!/bin/sh\nexec time -a -o /var/lib/fleet-artifacts/.peaks -f %M /usr/bin/helper.real \"$@\"\n";

/// Fills the artifact with new files of noise.
fn build(host: &Host, files: usize, each: &str) {
    host.run(format!(
        "rm -rf app/code; mkdir -p app/code
         for n in $(seq {files}); do head -c {each} /dev/urandom >app/code/$n; done"
    ));
}

/// With nothing left for the disk to write from before.
fn timed(host: &Host, command: &str) -> f64 {
    seconds(host, "sync -f .", command)
}

pub fn artifacts() -> Vec<Row> {
    let lab = lab();
    lab.add_packages(&["openssh-server", "time"]);
    let rig = Rig::joined(lab.own_cluster(3));
    let (hosts, a) = (&rig.hosts, &rig.hosts[0]);
    lab.start_ssh(hosts);
    a.put("app/web.service", UNIT)
        .run("ssh-keyscan a b c >.ssh/known_hosts");

    let by_hand = "for to in a b c; do { scp -q code.tar $to:got.tar; ssh $to 'mkdir got; tar xf got.tar -C got'; } & done; wait";
    let [shipped, copied, unchanged, summed] = medians(ROUNDS, |_| {
        build(a, 100, "1000000");
        a.run("tar cf code.tar -C app/code .");
        let shipped = timed(a, "fleetctl apply app");
        let unchanged = timed(a, "fleetctl apply app");
        let summed = timed(a, "sha256sum app/code/*");
        let copied = timed(a, by_hand);
        for host in hosts {
            host.run("cmp got/100 /var/lib/fleet-artifacts/web.service/100; rm -r got got.tar");
        }
        a.run("mkdir -p none; fleetctl apply --name app --prune --force none");
        for host in hosts {
            host.wait_for("[ -z \"$(ls /var/lib/fleet-artifacts/.trees)\" ]");
        }
        [shipped, copied, unchanged, summed]
    });

    for host in hosts {
        host.run("mv /usr/bin/fleet-helper /usr/bin/helper.real");
        host.put_executable("/usr/bin/fleet-helper", MEASURED_HELPER);
    }
    build(a, 1024, "1M");
    a.run_within(secs(600), "command time -o peak -f %M fleetctl apply app");
    let peaks = |host: &Host| host.read("/var/lib/fleet-artifacts/.peaks");
    let helpers = String::from_iter(hosts.iter().map(peaks));
    let helper = helpers.lines().map(number).reduce(f64::max).unwrap();
    let peak = |whose: &str, bytes: f64| {
        let row = Row::new(
            format!("1 GiB to three hosts: peak memory of {whose}"),
            megabytes(bytes),
        );
        row.reach("≤ 32 MB", bytes <= 32e6)
    };
    vec![
        Row::over(
            "100 MB to three hosts, over `scp` and `tar x`",
            shipped,
            copied,
            time,
        )
        .ratio_at_most(1.0),
        Row::over(
            "`apply` of that with no change, over `sha256sum`",
            unchanged,
            summed,
            time,
        )
        .ratio_at_most(1.5),
        peak("`fleetctl`", 1024.0 * number(&a.read("peak"))),
        peak("the agent", rig.memory("VmHWM")),
        peak("the helper", 1024.0 * helper),
    ]
}
