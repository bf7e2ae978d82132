//! Evening the load on request, and forecasts of a change.

use crate::rig::{Rig, TTL, id, name};
use crate::world::{World, service};
use fleet_model::moves::Stay;
use fleet_model::{MachineId, Overrides, State};
use fleet_planner::place::{forecast, rebalance};
use proptest::prelude::*;

#[test]
fn it_is_paced_like_a_drain_and_then_forgotten() {
    let mut rig = Rig::new(1);
    rig.crowd(&["web@1", "web@2", "web@3"], "");
    rig.join("m2", "");
    rig.join("m3", "");
    assert_eq!(rig.rebalance(), ["web@1 m1 m2", "web@2 m1 m3"]);
    rig.place();
    assert_eq!(rig.moving(), ["web@1"]);
    rig.change_leader();
    rig.arrive(&["web@1"]);
    assert_eq!(
        (rig.moving(), rig.rebalance.is_some()),
        (vec!["web@2"], true)
    );
    rig.arrive(&["web@2"]);
    assert_eq!(rig.rebalance, None);
    assert_eq!(
        ["web@1", "web@2", "web@3"].map(|unit| rig.on(unit)),
        [["m2"], ["m3"], ["m1"]]
    );
    assert!(rig.rebalance().is_empty());
    rig.finish();
}

#[test]
fn a_failure_ends_it() {
    let mut rig = Rig::new(1);
    rig.crowd(&["web@1", "web@2", "web@3", "web@4"], "");
    rig.join("m2", "");
    assert_eq!(rig.rebalance().len(), 2);
    rig.place();
    rig.confirm();
    rig.fails("web@1", 0, false);
    assert_eq!(
        rig.stays("web@2"),
        Some(Stay::Paused {
            unit: name("web@1")
        })
    );
    assert_eq!(rig.rebalance, None);
    rig.arrive(&["web@1"]);
    assert_eq!((rig.on("web@2"), rig.moving()), (vec!["m1"], vec![]));
    rig.finish();
}

#[test]
fn a_unit_whose_target_has_gone_stays() {
    let mut rig = Rig::new(1);
    rig.crowd(&["a", "b"], "");
    rig.join("m2", "");
    assert_eq!(rig.rebalance(), ["a m1 m2"]);
    rig.drain("m2", true);
    assert!(rig.place().rebalanced);
    rig.place();
    assert_eq!(rig.on("a"), ["m1"]);
    rig.finish();
}

#[test]
fn it_ends_when_a_failover_undoes_a_move() {
    let mut rig = Rig::new(1);
    rig.crowd(&["a", "b", "c", "d"], "");
    rig.join("m2", "");
    assert_eq!(rig.rebalance(), ["a m1 m2", "b m1 m2"]);
    rig.place();
    rig.arrive(&["a"]);
    rig.lapse("m2");
    rig.place();
    rig.arrive(&["b"]);
    assert_eq!((rig.on("a"), &rig.rebalance), (vec!["m1"], &None));
    rig.place();
    rig.finish();
}

#[test]
fn a_unit_is_not_sent_where_it_would_be_chased_back() {
    let mut rig = Rig::new(1);
    rig.crowd(&["a", "b"], "");
    rig.join("m2", "role=new");
    rig.start("new", "Replaces=a.service\nMachineMetadata=role=new");
    assert_eq!(rig.rebalance(), ["a m1 m2"]);
    rig.place();
    while rig.rebalance.is_some() && rig.clock.now < TTL * 20 {
        rig.confirm();
        rig.arrive(&["a"]);
    }
    assert_eq!((rig.on("a"), &rig.rebalance), (vec!["m1"], &None));
    rig.place();
    rig.finish();
}

#[test]
fn groups_move_whole_and_only_if_that_helps() {
    let mut rig = Rig::new(1);
    rig.crowd(&["a"], "");
    rig.crowd(&["a-side"], "MachineOf=a.service");
    rig.join("m2", "");
    assert!(rebalance(rig.reload(), 9).0.is_empty());
    rig.crowd(&["x", "y"], "MachineID=m1");
    assert_eq!(rebalance(rig.reload(), 1), (vec![], true));
    assert_eq!(rig.rebalance(), ["a-side m1 m2", "a m1 m2"]);
    rig.finish_moves(&["a", "a-side"]);
}

impl Rig {
    fn finish_moves(mut self, units: &[&str]) {
        self.place();
        self.arrive(units);
        assert_eq!((self.moving(), &self.rebalance), (vec![], &None));
        self.finish();
    }
}

#[test]
fn instances_are_not_brought_together_on_a_machine_or_in_a_zone() {
    let mut rig = Rig::empty(false);
    rig.join("m1", "zone=a");
    rig.join("m2", "zone=b");
    rig.start("web@1", "Spread=zone");
    rig.start("web@2", "Spread=zone");
    rig.place();
    rig.crowd(&["x", "y", "z"], "MachineID=m1");
    rig.join("m3", "zone=b");
    rig.join("m4", "");
    assert!(rebalance(rig.reload(), 9).0.is_empty());
    rig.join("m5", "zone=a");
    assert_eq!(rig.rebalance(), ["web@1 m1 m5"]);
    rig.finish_moves(&["web@1"]);
}

#[test]
fn a_move_that_would_by_now_bring_instances_together_is_dropped() {
    let mut rig = Rig::new(2);
    rig.start("web@1", "");
    rig.start("web@2", "");
    rig.place();
    rig.crowd(&["x", "y", "z"], "MachineID=m1");
    rig.join("m3", "");
    let (transfers, _) = rebalance(rig.reload(), 9);
    assert_eq!(transfers[0].to, id("m3"));
    rig.start("web@3", "");
    rig.place();

    rig.store_rebalance(transfers);
    assert!(rig.place().rebalanced);
    let homes = ["web@1", "web@2", "web@3"].map(|unit| rig.on(unit));
    assert_eq!(homes, [["m1"], ["m2"], ["m3"]]);
}

#[test]
fn a_forecast_lists_what_moves_stops_and_starts() {
    let mut rig = Rig::empty(false);
    rig.join("m1", "role=web");
    rig.crowd(&["moves"], "MachineMetadata=role=web");
    rig.crowd(&["stops"], "MachineMetadata=role=web\nMachineID=m1");
    rig.crowd(&["keeps"], "");
    rig.start("starts", "MachineMetadata=role=db");
    rig.join("m2", "role=web");
    rig.place();
    let overrides = Overrides {
        metadata: [("role".into(), Some("db".into()))].into(),
        drained: false,
        unknown: Default::default(),
    };
    let shifts = forecast(rig.reload(), |cluster| {
        cluster.set_overrides(&id("m1"), overrides)
    });
    let shifts = shifts.iter().map(|it| {
        (
            it.name.stem(),
            it.from.clone(),
            it.to.clone(),
            it.pending.is_some(),
        )
    });
    assert_eq!(
        shifts.collect::<Vec<_>>(),
        [
            ("moves", vec![id("m1")], vec![id("m2")], false),
            ("starts", vec![], vec![id("m1")], false),
            ("stops", vec![id("m1")], vec![], true),
        ]
    );
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn free_units_end_even_with_the_fewest_moves(mut loads in prop::collection::vec(0..12usize, 1..7)) {
        let mut rig = Rig::empty(false);
        for (machine, &load) in loads.iter().enumerate() {
            let machine = format!("m{machine}");
            rig.join(&machine, "");
            (0..load).for_each(|unit| rig.start(&format!("{machine}-{unit}"), ""));
            rig.place();
            rig.lapse(&machine);
            rig.clock.contact_since = None;
        }
        (0..loads.len()).for_each(|machine| rig.join(&format!("m{machine}"), ""));
        let (transfers, _) = rebalance(rig.reload(), usize::MAX);

        let (total, count) = (loads.iter().sum::<usize>(), loads.len());
        let mut sorted = loads.clone();
        sorted.sort_by(|a, b| b.cmp(a));
        let share = |rank| total / count + usize::from(rank < total % count);
        let fewest: usize = sorted.iter().enumerate().map(|(rank, load)| load.saturating_sub(share(rank))).sum();
        prop_assert_eq!(transfers.len(), fewest);
        for transfer in transfers {
            let index = |id: &str| id[1..].parse::<usize>().unwrap();
            loads[index(transfer.from.as_str())] -= 1;
            loads[index(transfer.to.as_str())] += 1;
        }
        prop_assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1);
    }

    #[test]
    fn no_move_worsens_a_spread(
        pinned in prop::collection::vec(0..9usize, 2..6),
        homes in prop::collection::vec((0..2usize, 0..6usize), 1..12),
        late in prop::collection::vec((0..2usize, 0..6usize), 0..3),
    ) {
        let mut world = World::new(pinned.len());
        let machines: Vec<String> = (1..=pinned.len()).map(|it| format!("m{it}")).collect();
        for (index, machine) in machines.iter().enumerate() {
            world.set_metadata(machine, "zone", ["a", "b", "c"][index % 3]);
            for number in 0..pinned[index] {
                let text = service("v1", &format!("MachineID={machine}"));
                world.want(&format!("{machine}-{number}"), Some(&text), State::Launched);
            }
        }
        let mut number = 0;
        let mut start_on = |world: &mut World, (template, home): (usize, usize)| {
            number += 1;
            let home = &machines[home % machines.len()];
            // Only the machine with this metadata suits the unit, until all others get it too.
            world.set_metadata(home, &format!("has{number}"), "yes");
            let (template, spread) = [("api", ""), ("web", "Spread=zone")][template];
            let text = service("v1", &format!("MachineMetadata=has{number}=yes\n{spread}"));
            world.want(&format!("{template}@{number}"), Some(&text), State::Launched);
            world.settle();
            machines.iter().for_each(|it| world.set_metadata(it, &format!("has{number}"), "yes"));
        };
        homes.into_iter().for_each(|home| start_on(&mut world, home));
        world.run(7);
        world.rebalance();
        // These arrive when the moves have been worked out, but not all made.
        late.into_iter().for_each(|home| start_on(&mut world, home));

        let mut before = crowding(&world);
        for _ in 0..100 {
            world.run(1);
            let now = crowding(&world);
            prop_assert!(now.iter().zip(before).all(|(now, before)| *now <= before), "{before:?} {now:?}");
            before = now;
        }
        prop_assert_eq!(&world.store.rebalance, &None);
    }
}

/// How many pairs of instances share a machine, for `api@` and `web@`, and a zone, for `web@`. An
/// instance that is moving counts where it is going.
fn crowding(world: &World) -> [usize; 3] {
    let pairs = |prefix: &str, place: &dyn Fn(&MachineId) -> String| {
        let plans = world
            .store
            .plans
            .iter()
            .filter(|it| it.0.prefix() == prefix);
        let homes = plans
            .filter_map(|(_, it)| it.machines.first().or_else(|| it.moving()?.booked.as_ref()));
        let places: Vec<String> = homes.map(place).collect();
        let shared = |(at, one)| places[..at].iter().filter(|other| *other == one).count();
        places.iter().enumerate().map(shared).sum()
    };
    let zone = |id: &MachineId| format!("{:?}", world.store.overrides[id].metadata["zone"]);
    let machine = MachineId::to_string;
    [
        pairs("api", &machine),
        pairs("web", &machine),
        pairs("web", &zone),
    ]
}
