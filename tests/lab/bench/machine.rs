//! One machine, on the embedded store.

use std::thread::sleep;

use fleet_lab::secs;

use crate::rig::{Rig, lab, units};
use crate::table::{Row, medians, megabytes, time};

/// The kernel takes 12 to 20 ms, in whole ticks, to move a new process into its cgroup.
const ROUNDS: usize = 45;

/// The median start of a new unit, of a loaded one, and of the floor's.
pub fn single_starts(fleet: &Rig, plain: &Rig) -> [f64; 3] {
    let (new, loaded) = (units("new", 0..ROUNDS), units("loaded", 0..ROUNDS));
    fleet.provide(&new).provide(&loaded).run("load", &loaded);
    plain.provide(&new);
    medians(ROUNDS, |n| {
        [
            fleet.start(&new[n..=n]),
            fleet.start(&loaded[n..=n]),
            plain.start(&new[n..=n]),
        ]
    })
}

pub fn start() -> Vec<Row> {
    let lab = lab();
    let [new, loaded, floor] = single_starts(&Rig::alone(&lab), &Rig::plain(&lab, 1));
    let row = |what, ours| Row::over(what, ours, floor, time).ratio_at_most(4.0);
    vec![
        row("one machine: start a loaded unit", loaded),
        row("one machine: start a new unit", new),
    ]
}

/// Each size has fresh hosts, so that none inherits the memory of another.
pub fn size() -> Vec<Row> {
    struct Size {
        ours: f64,
        floor: f64,
        memory: f64,
    }
    let measure = |count| {
        let lab = lab();
        let (fleet, plain) = (Rig::alone(&lab), Rig::plain(&lab, 1));
        let units = units("many", 0..count);
        let floor = plain.provide(&units).start(&units);
        let ours = fleet.provide(&units).start(&units);
        sleep(secs(3));
        let memory = fleet.memory("VmRSS");
        Size {
            ours,
            floor,
            memory,
        }
    };
    let [small, usual, large] = [100, 300, 1000].map(measure);
    let (growth, floor_growth) = (large.ours / small.ours, large.floor / small.floor);
    vec![
        Row::new(
            "one machine: agent's resident memory, 300 units",
            megabytes(usual.memory),
        )
        .reach("≤ 10 MB", usual.memory <= 10e6),
        Row::over(
            "one machine: start 100 new units",
            small.ours,
            small.floor,
            time,
        ),
        Row::over(
            "one machine: start 1,000 new units",
            large.ours,
            large.floor,
            time,
        ),
        Row::over(
            "growth of that time, 100 to 1,000 units",
            growth,
            floor_growth,
            |growth| format!("× {growth:.1}"),
        )
        .reach("≤ × 10, or the floor's", growth <= floor_growth.max(10.0)),
        Row::over(
            "agent's resident memory, 1,000 units over 100",
            large.memory,
            small.memory,
            megabytes,
        )
        .ratio_at_most(10.0),
    ]
}
