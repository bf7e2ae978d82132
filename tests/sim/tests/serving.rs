//! Histories with `RunOnce=`, `StartAfter=`, `Canary=` and endpoints. Each runs with many timings.

use fleet_model::api::Verb::{Destroy, Load, Restart, Start, Submit};
use fleet_sim::{Fault::*, Script, check};

/// The checker accepts each history, and `also` accepts its trace.
fn holds_and(machines: usize, script: impl Fn(Script, u64) -> Script, also: fn(&str) -> bool) {
    for seed in 0..30 {
        let history = script(Script::new(seed, machines), seed).run();
        if let Err(violation) = check(&history) {
            panic!("{history}\nwith timing {seed}: {violation}");
        }
        assert!(also(&history.to_string()), "{history}\nwith timing {seed}");
    }
}

fn holds(machines: usize, script: impl Fn(Script, u64) -> Script) {
    holds_and(machines, script, |_| true);
}

fn on_all(script: Script, machines: usize, step: impl Fn(Script, usize) -> Script) -> Script {
    (0..machines).fold(script, step)
}

/// The editions of the release: the job of the third fails, and the instances of the fourth hang.
const FIRST: (&str, usize) = ("migrate", 0);
const SECOND: (&str, usize) = ("migrate", 1);
const BROKEN: (&str, usize) = ("migrate", 2);
const HANGING: (&str, usize) = ("migrate", 3);

#[test]
fn a_release_that_overtakes_another_waits_for_its_own_job() {
    holds(2, |script, _| {
        (script.apply(2_000, FIRST).apply(25_000, SECOND)).apply(29_000, BROKEN)
    });
}

#[test]
fn a_version_that_is_taken_back_while_its_start_is_held_starts_nowhere() {
    holds(2, |script, seed| {
        // The second instance goes back first, and the other waits for its turn meanwhile.
        (script.apply(2_000, FIRST).apply(25_000, SECOND))
            .apply(33_000 + seed * 300, BROKEN)
            .command(33_060 + seed * 300, Submit, ("site@1", 3))
            .apply(33_150 + seed * 300, FIRST)
    });
}

#[test]
fn a_new_version_takes_the_place_of_a_run_whose_outcome_is_unknown() {
    let script = |script: Script, _| {
        let script = script.apply(2_000, FIRST);
        on_all(script, 2, |it, m| it.fault(2_200, PowerCut, m, 500)).apply(20_000, SECOND)
    };
    holds_and(2, script, |it| it.contains("Began(site@2.service#1"));
}

#[test]
fn a_rollout_is_not_done_with_a_version_that_has_yet_to_start() {
    holds(2, |script, _| {
        (script.apply(2_000, FIRST).apply(25_000, HANGING))
            .command(27_000, Destroy, ("edge", 0))
            .command(27_000, Load, ("site@1", 0))
            .drain(27_000, 0, true)
            .command(27_500, Load, HANGING)
    });
}

#[test]
fn a_job_that_was_destroyed_does_not_run_again_for_its_namesake() {
    holds(1, |script, _| {
        (script.command(2_000, Start, ("seed", 0)))
            .fault(10_000, PowerCut, 0, 3_000)
            .command(11_000, Destroy, ("seed", 0))
            .command(11_500, Start, ("seed", 2))
    });
}

#[test]
fn a_job_is_done_again_once_its_record_can_be_read() {
    holds(2, |script, _| {
        let script = script.command(2_000, Start, ("seed", 0));
        let script = script.garble(10_000, "runs/seed.service", 10_000);
        on_all(script, 2, |it, m| it.fault(11_000, PowerCut, m, 500))
    });
}

#[test]
fn a_machine_does_not_bring_back_the_runs_of_a_destroyed_job() {
    holds(2, |script, seed| {
        let script = script.command(2_000, Start, ("seed", 0));
        let script = on_all(script, 2, |it, m| it.fault(10_000, Partition, m, 2_000));
        let script = on_all(script, 2, |it, m| it.fault(10_100, AgentRestart, m, 0));
        script.command(11_000 + seed * 30, Destroy, ("seed", 0))
    });
}

#[test]
fn a_move_ends_though_the_unit_has_lost_its_target() {
    holds(3, |script, seed| {
        (script.command(2_000, Start, ("base", 0)))
            .command(2_500, Start, ("finder", 0))
            .drain(20_000, seed as usize % 3, true)
            .command(23_000, Submit, ("base", 6))
    });
}

#[test]
fn a_list_that_changes_back_is_read_again() {
    holds(2, |script, seed| {
        (script.command(2_000, Start, ("base", 0)))
            .command(2_000, Start, ("finder", 2))
            .fault(20_000, Emptied, 0, 0)
            .fault(21_000 + seed * 100, AgentCrash, 0, 0)
    });
}

#[test]
fn a_late_watch_does_not_pass_an_emptied_store_off_as_a_shorter_list() {
    holds(2, |script, seed| {
        let late = seed as usize % 2;
        (script.apply(2_000, FIRST))
            .fault(25_000, SlowWatch, late, 30_000)
            .fault(26_000, PowerCut, 1 - late, 500)
            .fault(36_000, Emptied, 0, 0)
    });
}

fn paused(script: Script) -> Script {
    (script.apply(2_000, ("booth@1", 0))).apply(15_000, ("booth@1", 1))
}

#[test]
fn a_canary_counts_while_it_cannot_be_judged() {
    for key in ["units/booth@1.service", "machines/m0"] {
        holds(3, |script, _| paused(script).garble(17_000, key, 20_000));
    }
}

#[test]
fn a_canary_that_is_restarted_stays_the_only_one() {
    holds(3, |script, seed| {
        let canary = ["booth@1", "booth@2", "booth@3"][seed as usize % 3];
        let script = script.apply(2_000, ("booth@1", 0));
        // An instance that is still starting goes first.
        (script.command(14_000, Restart, (canary, 0)))
            .apply(15_000, ("booth@1", 1))
            .command(17_000 + seed * 700, Restart, (canary, 1))
    });
}

#[test]
fn a_canary_that_is_left_without_a_machine_makes_room_for_another() {
    holds(2, |script, _| {
        (paused(script).drain(16_000, 1, true)).fault(18_000, Shutdown, 0, 20_000)
    });
}

#[test]
fn instances_in_mid_update_do_not_all_become_canaries() {
    holds(3, |script, _| {
        (script
            .apply(2_000, ("booth@1", 3))
            .restart(10_000, "booth@"))
        .apply(10_100, ("booth@1", 0))
        .promote(50_000, "booth@")
    });
}

#[test]
fn a_canary_that_is_drained_keeps_its_version() {
    let script = |script, seed| paused(script).drain(40_000, seed as usize % 3, true);
    holds_and(3, script, |trace| {
        let (_, later) = trace
            .split_once("Began(booth@1.service#1")
            .unwrap_or_default();
        !later.contains("Began(booth@1.service#0")
    });
}

#[test]
fn a_restore_that_loses_a_request_repeats_no_run() {
    holds(2, |script, seed| {
        (script.command(5_000, Start, ("seed", 5)))
            .fault(5_150, Rewind, 0, 200 + seed * 20)
            .command(5_200, Start, ("seed", 5))
    });
}

#[test]
fn a_new_version_runs_once_the_record_can_be_read() {
    let script = |script: Script, _| {
        (script.apply(2_000, FIRST))
            .garble(24_000, "runs/migrate.service", 5_000)
            .apply(25_000, SECOND)
    };
    holds_and(2, script, |it| it.contains("Began(site@2.service#1"));
}

#[test]
fn a_request_in_the_last_moment_of_a_run_does_not_repeat_it() {
    let script = |script: Script, _| {
        (0..40).fold(script, |it, n| {
            it.command(2_000 + n * 61, Start, ("seed", 0))
        })
    };
    holds_and(2, script, |it| it.matches("Began(seed").count() == 1);
}

#[test]
fn a_copy_whose_assignment_was_unreadable_at_a_join_is_unlisted_as_it_leaves() {
    holds(2, |script, _| {
        (script.command(2_000, Start, ("base", 0)))
            .garble(15_000, "node/m0/units/base.service", 4_000)
            .fault(15_100, AgentCrash, 0, 0)
            .drain(16_000, 0, true)
            .fault(18_900, SlowWatch, 0, 500)
    });
}
