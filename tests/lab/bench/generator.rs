//! The installed generator, writing to a host's `/run`.

use fleet_generator::{Entry, snapshot};
use fleet_lab::quote;

use crate::rig::{Rig, lab, number, units};
use crate::table::{Row, medians, time};

const GENERATOR: &str = "/lib/systemd/system-generators/fleet-generator";
const SNAPSHOT: &str = "/var/lib/fleet/snapshot/units";

pub fn generator() -> Vec<Row> {
    let lab = lab();
    let rig = Rig::alone(&lab);
    let host = &rig.hosts[0];
    // The agent writes the pattern, so that it has whatever real entries have.
    let first = units("first", 0..1);
    rig.provide(&first).start(&first);
    host.run("systemctl stop fleet.socket fleet.service");
    let pattern = snapshot::decode(&host.read_bytes(SNAPSHOT))
        .entries
        .remove(0);

    let timed = |command: &str| {
        let script = format!("a=$EPOCHREALTIME; {command}; echo $a $EPOCHREALTIME");
        let times = host.run(format!("bash -ec {}", quote(&script))).text();
        let (began, ended) = times.split_once(' ').expect("two times");
        number(ended) - number(began)
    };
    let measure = |count: usize, rounds| {
        let entry = |name: String| Entry {
            text: format!("[Unit]\nDescription={name}\n\n{}", pattern.text).into(),
            name: name.parse().expect("a valid name"),
            ..pattern.clone()
        };
        let entries: Vec<Entry> = units("unit", 0..count).into_iter().map(entry).collect();
        host.put(SNAPSHOT, snapshot::encode(&entries));
        medians(rounds, |_| {
            host.run("rm -rf /run/out /run/copy; mkdir /run/out");
            let ours = timed(&format!("{GENERATOR} /run/out"));
            let written = host.out("ls /run/out | grep -c 'service$'");
            assert_eq!(written, count.to_string(), "the units written");
            [ours, timed("cp -r /run/out /run/copy")]
        })
    };
    let ([usual, usual_floor], [large, large_floor]) = (measure(1000, 9), measure(10_000, 5));
    vec![
        Row::over("generator, 1,000 units", usual, usual_floor, time)
            .reach("≤ 50 ms", usual <= 0.05),
        Row::over("generator, 10,000 units", large, large_floor, time)
            .reach("≤ 500 ms", large <= 0.5),
    ]
}
