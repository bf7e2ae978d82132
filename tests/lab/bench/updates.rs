//! Changing one unit beside many that run.

use std::thread::sleep;

use fleet_lab::{Host, secs};

use crate::rig::{Rig, lab, seconds, units};
use crate::table::{Row, medians, time};

const NEIGHBOURS: usize = 500;
const ROUNDS: usize = 7;
const INSTANCES: usize = 50;

fn text(version: usize) -> String {
    format!("[Service]\nEnvironment=V={version}\nExecStart=/bin/sleep infinity\n")
}

/// The seconds that a command takes, straight after somebody else's reload.
fn timed(host: &Host, command: &str) -> f64 {
    sleep(secs(1));
    seconds(host, "systemctl daemon-reload", command)
}

pub fn update() -> Vec<Row> {
    let lab = lab();
    let (fleet, plain) = (Rig::alone(&lab), Rig::plain(&lab, 1));
    let neighbours = units("many", 0..NEIGHBOURS);
    fleet.provide(&neighbours).start(&neighbours);
    plain.provide(&neighbours).start(&neighbours);
    let (ours, theirs) = (&fleet.hosts[0], &plain.hosts[0]);

    let [update, updated_by_hand, removal, removed_by_hand] = medians(ROUNDS, |_| {
        let own = "/run/systemd/system/x.service";
        ours.put("x.service", text(1)).run("fleetctl start x");
        theirs.put(own, text(1)).run("systemctl start x");
        ours.put("x.service", text(2));
        theirs.put("x.service", text(2));
        let by_hand = format!("cp x.service {own}; systemctl daemon-reload; systemctl restart x");
        let update = [
            timed(ours, "fleetctl start --replace x"),
            timed(theirs, &by_hand),
        ];
        assert_eq!(ours.property("x.service", "Environment"), "V=2");
        let by_hand = format!("systemctl stop x; rm {own}; systemctl daemon-reload");
        let removal = [timed(ours, "fleetctl destroy x"), timed(theirs, &by_hand)];
        assert!(!ours.is_loaded("x.service"));
        [update[0], update[1], removal[0], removal[1]]
    });
    let reloads = reloads_in_a_rollout(ours);
    let row = |what, ours, by_hand| Row::over(what, ours, by_hand, time).ratio_at_most(0.2);
    vec![
        row(
            "update a unit beside 500, after a reload",
            update,
            updated_by_hand,
        ),
        row(
            "remove a unit beside 500, after a reload",
            removal,
            removed_by_hand,
        ),
        Row::new("reloads in a rollout of 50 instances", reloads.to_string())
            .reach("≤ 1", reloads <= 1),
    ]
}

fn reloads_in_a_rollout(host: &Host) -> usize {
    let template =
        |version| text(version) + &format!("[X-Fleet]\nInstances={INSTANCES}\nReadySec=0\n");
    host.put("app/web@.service", template(1));
    host.run("fleetctl apply app; systemctl daemon-reload");
    let reloads = host.count_reloads();
    host.put("app/web@.service", template(2))
        .run("fleetctl apply app");
    let updated = host.out("systemctl show -P Environment 'web@*' | grep -c V=2");
    assert_eq!(updated, INSTANCES.to_string());
    reloads()
}
