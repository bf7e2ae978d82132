//! How soon a check's pass takes effect, and what checks cost while nothing happens.

use std::thread::sleep;
use std::time::Instant;

use fleet_lab::{Cluster, Lab, secs};

use super::{FRONT, cpu, memory, number_before, peek, server};
use crate::table::{Row, median, time};

const CHECKED: &str = "Port=auto\nCheck=http /health";
const ROUNDS: usize = 15;
const UNITS: usize = 100;

/// The server's own log has both times: its first good answer to the check, and the request that
/// was waiting at the forwarder.
pub fn first_use(_: &Lab, cluster: &Cluster) -> Vec<Row> {
    let [a, b] = cluster.hosts();
    a.put("app/web.service", server(CHECKED))
        .put("app/front.socket", FRONT)
        .run("fleetctl apply app");
    let round = |_| {
        // A new start each time, since a check that flaps is made to wait.
        a.run("fleetctl stop web");
        b.run("rm /run/web.log; touch /run/sick");
        a.run("fleetctl start --no-block web");
        let request = a.spawn("curl -sf localhost/noted");
        a.wait_for("ss -Htn state established sport 80 | grep .");
        b.wait_for("grep '/health 500' /run/web.log");
        b.run("rm /run/sick");
        request.wait().succeeded();
        let log = b
            .wait_for("grep -q /noted /run/web.log && cat /run/web.log")
            .stdout;
        number_before(&log, "/noted 200") - number_before(&log, "/health 200")
    };
    let samples: Vec<f64> = (0..ROUNDS).map(round).collect();
    let slowest = samples.iter().copied().fold(0.0, f64::max);
    let usual = median(samples);
    let what = "a copy turns ready, until another machine's forwarder uses it";
    let figure = format!("{}; slowest {}", time(usual), time(slowest));
    vec![Row::new(what, figure).reach("≤ 100 ms", usual <= 0.1)]
}

pub fn at_rest(_: &Lab, cluster: &Cluster) -> Vec<Row> {
    let [_, host] = cluster.hosts();
    let agent = host.property("fleet.service", "MainPID");
    let managers = || memory(host, "1", "Pss") + memory(host, &agent, "Pss");
    let empty = managers();
    let rules = format!("{CHECKED}\nInstances={UNITS}");
    host.put("app/web@.service", server(&rules))
        .run_within(secs(300), "fleetctl apply app");
    let helpers = host.out("systemctl show -P MainPID 'fleet-check@*'");
    let helpers: Vec<&str> = helpers.split_whitespace().collect();
    assert_eq!(helpers.len(), UNITS, "each unit has a check");
    let slice = host.out("systemctl show -P ControlGroup 'system-fleet*check.slice'");
    let cgroups = [&slice, "/system.slice/fleet.service", "/init.scope"];
    let used = || cgroups.map(|cgroup| cpu(host, cgroup));
    let checks = || peek(host, "/run/web@1.log").lines().count();
    sleep(secs(5));

    let (revision, checked) = (cluster.etcd.revision(), checks());
    let (began, before) = (Instant::now(), used());
    // A whole TTL has every timer of the agent in it.
    sleep(secs(30));
    let seconds = used().iter().sum::<f64>() - before.iter().sum::<f64>();
    let cores = seconds / began.elapsed().as_secs_f64();
    let writes = cluster.etcd.revision() - revision;
    assert!(checks() >= checked + 5, "the checks have stopped");
    let helpers: f64 = helpers.iter().map(|pid| memory(host, pid, "Pss")).sum();
    let each = (helpers + managers() - empty) / UNITS as f64;
    vec![
        Row::new("100 checked units at rest: etcd writes", writes.to_string())
            .reach("0", writes == 0),
        Row::new(
            "the same: CPU of the checks, the agent and systemd",
            format!("{:.2}% of a core", cores * 100.0),
        )
        .reach("≤ 1%", cores <= 0.01),
        Row::new(
            "the same: their memory (PSS) for each unit",
            format!("{:.2} MB", each / 1e6),
        )
        .reach("≤ 0.5 MB", each <= 0.5e6),
    ]
}
