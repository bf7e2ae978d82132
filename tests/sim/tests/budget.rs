//! Histories in which two planned changes meet. Each runs with many timings.

use fleet_model::api::Verb::Start;
use fleet_sim::{Fault, Script, check};

/// Editions of the `shop` family. With the last, `shop@1` and `shop@2` crash.
const FIRST: (&str, usize) = ("shop@1", 0);
const SOUND: (&str, usize) = ("shop@1", 2);
const CRASHES: (&str, usize) = ("shop@1", 3);

/// The three instances are ready by 10,000 ms. `script` gets a delay of up to six seconds.
fn holds(script: impl Fn(Script, u64) -> Script) {
    for seed in 0..30 {
        let running = Script::new(seed, 3).apply(2_000, FIRST);
        let history = script(running, seed * 200).run();
        if let Err(violation) = check(&history) {
            panic!("{history}\nwith timing {seed}: {violation}");
        }
    }
}

#[test]
fn a_drain_begins_in_mid_rollout() {
    holds(|script, delay| script.apply(10_000, SOUND).drain(10_000 + delay, 2, true));
}

#[test]
fn the_old_version_is_applied_in_mid_rollout() {
    holds(|script, delay| script.apply(10_000, SOUND).apply(15_000 + delay, FIRST));
}

#[test]
fn a_bad_version_is_applied_in_a_drain_that_is_then_called_off() {
    holds(|script, delay| {
        let script = script.drain(10_000, 1, true).apply(10_100, CRASHES);
        script.drain(10_200 + delay, 1, false)
    });
}

#[test]
fn a_disk_fills_in_mid_rollout() {
    holds(|script, delay| {
        let script = script.apply(10_000, SOUND);
        script.fault(10_000 + delay / 20, Fault::FullDisk, 0, 8_000)
    });
}

#[test]
fn a_version_that_is_back_already_does_not_run_again_for_going_back() {
    holds(|script, delay| {
        let (bad, good) = (("everywhere", 3), ("everywhere", 1));
        let script = script.apply(10_000, bad).apply(20_000, good);
        let script = script.apply(21_000, bad);
        script.command(21_000 + delay / 4, Start, bad)
    });
}

#[test]
fn a_sidekick_that_could_not_be_read_gives_its_instance_no_turn_out_of_order() {
    holds(|script, delay| {
        let script = script.apply(10_000, SOUND);
        script
            .garble(10_020 + delay, "node/m0/units/aide@1.service", 8_000)
            .apply(17_000, ("shop@1", 1))
    });
}

#[test]
fn a_failed_update_counts_while_its_rollout_cannot_be_read() {
    holds(|script, delay| {
        let script = script
            .apply(10_000, CRASHES)
            .garble(10_060, "rollouts/app", 20_000);
        script.drain(12_000 + delay, 1, true)
    });
}

#[test]
fn a_new_leader_ends_no_rollout_whose_unit_it_cannot_read() {
    holds(|script, delay| {
        let script = script.apply(10_000, CRASHES);
        let script = script.garble(10_100, "units/shop@2.service", 20_000);
        (0..3).fold(script, |script, m| {
            script.fault(10_110 + delay / 20, Fault::AgentRestart, m, 0)
        })
    });
}

#[test]
fn an_instance_that_moved_while_its_rollout_could_not_be_read_takes_a_turn_like_any_other() {
    holds(|script, delay| {
        let script = script.apply(10_000, SOUND);
        let script = script.garble(10_060, "rollouts/app", 25_000);
        script.drain(12_000 + delay, 1, true)
    });
}

#[test]
fn a_slow_watch_does_not_make_a_rollout_pass_over_a_machine_that_is_back() {
    for (leader, absent) in [(0, 1), (1, 0), (2, 0)] {
        holds(|script, delay| {
            let script = script.apply(10_000, ("everywhere", 0));
            let turn = 20_000 + absent as u64 * 6_500;
            script
                .apply(20_000, ("everywhere", 1))
                .fault(turn + 1_000, Fault::PowerCut, absent, 9_500)
                .fault(turn + 7_300 + delay / 20, Fault::SlowWatch, leader, 6_000)
        });
    }
}

#[test]
fn a_version_that_failed_goes_no_further_when_the_plan_that_said_so_is_lost() {
    holds(|script, delay| {
        let (bad, good) = (("everywhere", 3), ("everywhere", 1));
        let script = script.apply(10_000, bad).apply(20_000, good);
        let script = script.fault(19_900, Fault::AgentFreeze, 1, 3_000);
        let script = script.apply(26_000 + delay / 4, bad);
        [35_000, 50_000].into_iter().fold(script, |script, at| {
            script.garble(at, "plans/everywhere.service", 8_000)
        })
    });
}

#[test]
fn a_unit_that_nobody_could_read_when_its_rollout_failed_goes_back_too() {
    holds(|script, delay| {
        let script = (0..3).fold(script, |script, m| {
            script.fault(10_025 + delay / 200, Fault::AgentCrash, m, 0)
        });
        let script = script.apply(10_000, CRASHES);
        script.garble(10_100, "units/shop@2.service", 6_000)
    });
}

#[test]
fn a_copy_that_was_not_ready_yet_counts_through_a_lost_plan_a_reboot_and_a_further_version() {
    holds(|script, delay| {
        let version = |edition| ("everywhere", edition);
        script
            .apply(10_000, version(0))
            .apply(20_000, version(1))
            .garble(21_000, "plans/everywhere.service", 1_000)
            .fault(23_000, Fault::PowerCut, 0, 9_000)
            .apply(23_500 + delay / 2, version(2))
    });
}
