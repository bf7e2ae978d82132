//! Times the planner alone on a very large cluster. Build it with `--release`.

use fleet_model::{Machine, MachineId, Overrides, Resources, State, Unit, UnitName, UnitText};
use fleet_planner::place::{Clock, Cluster, Settings, place, rebalance};
use std::error::Error;
use std::time::{Duration, Instant};

const MACHINES: usize = 5_000;
const UNITS: usize = 150_000;
/// Instances of each template.
const INSTANCES: usize = 100;
const CHANGES: usize = 300;
const CLOCK: Clock = Clock {
    now: Duration::ZERO,
    contact_since: Some(Duration::ZERO),
};

/// A third of the units are plain, a third have a `Conflicts=` glob, and a third are in pairs. With
/// `demands`, the plain ones reserve memory, and half of them are spread over zones.
fn unit(number: usize, demands: bool) -> Result<(UnitName, Unit), Box<dyn Error>> {
    let (template, instance) = (number / 6 / INSTANCES, number / 6 % INSTANCES);
    let (kind, rules) = match number % 6 {
        0 if demands => ("api", "Spread=zone\nReserveMemory=1G".into()),
        1 if demands => ("worker", format!("ReserveMemory={}M", 100 + template)),
        0 => ("api", String::new()),
        1 => ("worker", String::new()),
        2 => ("db", "Conflicts=%p@*.service".into()),
        3 => ("cache", format!("Conflicts=%p@* db{template}@*")),
        4 => ("main", String::new()),
        _ => ("side", format!("MachineOf=main{template}@%i.service")),
    };
    let text = UnitText::stored(format!(
        "[Service]\nExecStart=/bin/{kind}\n\n[X-Fleet]\n{rules}\n"
    ));
    let name = format!("{kind}{template}@{instance}.service").parse()?;
    Ok((name, Unit::new(text, State::Launched, 1)))
}

/// Random, as real ones are.
fn machine_id(number: usize) -> Result<MachineId, String> {
    format!("{:032x}", fastrand::Rng::with_seed(number as u64).u128(..)).parse()
}

/// Hands the planner these units and places them. The time includes reading their rules.
fn time(cluster: &mut Cluster, units: Vec<(UnitName, Unit)>) -> Result<Duration, String> {
    let (count, began) = (units.len(), Instant::now());
    for (name, unit) in units {
        cluster.set_unit(&name, Some(unit));
    }
    let decisions = place(cluster, CLOCK).decisions;
    let took = began.elapsed();
    match decisions
        .iter()
        .filter(|decision| decision.assignments.len() == 1)
        .count()
    {
        placed if placed == count => Ok(took),
        placed => Err(format!("only {placed} of {count} units were placed")),
    }
}

/// On a busy machine this says more than the wall clock.
fn time_on_cpu() -> Result<Duration, Box<dyn Error>> {
    let figures = std::fs::read_to_string("/proc/thread-self/schedstat")?;
    let nanos = figures.split(' ').next().unwrap_or_default().parse()?;
    Ok(Duration::from_nanos(nanos))
}

fn main() -> Result<(), Box<dyn Error>> {
    let demands = std::env::args().any(|word| word == "--demands");
    let unit = |number| unit(number, demands);
    let mut cluster = Cluster::new(Settings {
        alone: false,
        agent_ttl: Duration::from_secs(30),
        fence_grace: Duration::from_secs(10),
    });
    for number in 0..MACHINES {
        let machine = Machine {
            metadata: [("zone".into(), (number % 7).to_string())].into(),
            capacity: Resources {
                memory: (4 << 30) << (number % 4),
                cpu: 0,
            },
            ..Machine::default()
        };
        cluster.set_machine(&machine_id(number)?, Some(machine));
    }
    let units = (0..UNITS).map(unit).collect::<Result<_, _>>()?;
    let before = time_on_cpu()?;
    let took = time(&mut cluster, units)?;
    for (clock, took) in [("wall", took), ("CPU", time_on_cpu()? - before)] {
        let rate = UNITS as f64 / took.as_secs_f64();
        println!("{UNITS} units on {MACHINES} machines: {took:.2?} {clock}, {rate:.0} a second");
    }

    let mut times = Vec::new();
    for number in UNITS..UNITS + CHANGES {
        times.push(time(&mut cluster, vec![unit(number)?])?);
    }
    times.sort();
    let (median, slowest) = (times[CHANGES / 2], times[CHANGES - 1]);
    println!("one more unit, {CHANGES} times: median {median:.2?}, slowest {slowest:.2?}");

    let began = Instant::now();
    cluster.set_overrides(
        &machine_id(0)?,
        Overrides {
            drained: true,
            ..Overrides::default()
        },
    );
    let count = place(&mut cluster, CLOCK).decisions.len();
    println!("a drain of {count} units begins: {:.2?}", began.elapsed());

    for number in MACHINES..MACHINES + 100 {
        cluster.set_machine(&machine_id(number)?, Some(Machine::default()));
    }
    let before = time_on_cpu()?;
    let count = rebalance(cluster, usize::MAX).0.len();
    println!(
        "a rebalance of {count} units onto 100 new machines: {:.2?} CPU",
        time_on_cpu()? - before
    );
    Ok(())
}
