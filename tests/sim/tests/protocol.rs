//! Histories in which two things meet in the store. Each runs with many timings.

use fleet_model::api::Verb::{Destroy, Load, Start, Stop};
use fleet_sim::{Fault::*, Script, check};

fn holds(machines: usize, script: impl Fn(Script, u64) -> Script) {
    for seed in 0..60 {
        let history = script(Script::new(seed, machines), seed).run();
        if let Err(violation) = check(&history) {
            panic!("{history}\nwith timing {seed}: {violation}");
        }
    }
}

#[test]
fn a_late_write_of_an_earlier_term_places_nothing_twice() {
    holds(3, |script, seed| {
        (0..3)
            .fold(script, |script, m| {
                script.fault(5_000, LateWrites, m, 2_000)
            })
            .command(5_100, Start, ("solo", 0))
            .command(5_700 + seed * 20, Start, ("db", 0))
            .drain(6_200, 0, true)
    });
}

#[test]
fn a_backup_with_the_presence_of_an_earlier_boot_moves_nothing() {
    holds(2, |script, _| {
        script
            .command(2_000, Start, ("shop@1", 0))
            .command(2_000, Start, ("shop@2", 0))
            .fault(10_000, Rewind, 0, 15_000)
            .fault(11_000, PowerCut, 0, 1_000)
    });
}

#[test]
fn an_emptied_prefix_stops_nothing() {
    holds(2, |script, _| {
        script
            .command(2_000, Start, ("db", 0))
            .command(2_000, Start, ("solo", 4))
            .fault(10_000, Emptied, 0, 0)
    });
}

#[test]
fn a_full_store_moves_nothing_from_a_machine_that_restarts_or_reboots() {
    for fault in [AgentRestart, PowerCut] {
        holds(2, |script, seed| {
            script
                .command(2_000, Start, ("shop@1", 0))
                .command(2_000, Start, ("db", 0))
                .fault(10_000, FullStore, 0, 30_000)
                .fault(11_000, fault, seed as usize % 2, 8_000)
        });
    }
}

#[test]
fn a_fenced_unit_does_not_overlap_when_etcd_ends_a_lease_early() {
    holds(2, |script, _| {
        script
            .command(2_000, Start, ("db", 0))
            .fault(12_000, Partition, 0, 20_000)
            .fault(12_001, LeaseRevoked, 0, 0)
    });
}

#[test]
fn a_shutdown_keeps_the_lease_for_a_fenced_unit_that_cannot_move() {
    holds(2, |script, seed| {
        script
            .command(2_000, Start, ("db", 3))
            .fault(12_000, Shutdown, 0, 20_000)
            .command(12_000 + seed * 50, Destroy, ("db", 3))
            .command(12_100 + seed * 50, Start, ("db", 0))
    });
}

#[test]
fn a_hold_that_is_accepted_during_a_stop_starts_no_second_copy() {
    holds(3, |script, seed| {
        script
            .command(2_000, Start, ("solo", 2))
            .fault(8_000, Rewind, 0, 6_000)
            .command(9_000, Start, ("solo", 3))
            .command(20_000 + seed * 250, Start, ("solo", 0))
    });
}

#[test]
fn a_prefix_that_is_emptied_as_the_first_unit_arrives_stops_nothing() {
    holds(2, |script, seed| {
        script
            .command(3_000, Start, ("solo", 0))
            .fault(3_030 + seed * 2, Emptied, 0, 0)
    });
}

#[test]
fn a_quick_reboot_with_a_full_disk_moves_nothing() {
    holds(2, |script, _| {
        script
            .command(2_000, Start, ("shop@1", 0))
            .command(2_000, Start, ("shop@2", 0))
            .fault(4_000, FullDisk, 0, 1_900)
            .fault(4_100, LeaseRevoked, 0, 0)
            .fault(5_900, PowerCut, 0, 100)
    });
}

#[test]
fn a_unit_that_was_fenced_during_a_hold_runs_again_once_that_is_accepted() {
    holds(1, |script, _| {
        script
            .command(2_000, Start, ("db", 0))
            .fault(8_000, Rewind, 0, 6_000)
            .command(9_000, Start, ("db", 0))
            .fault(13_900, NoBus, 0, 35_000)
            .fault(13_900, Partition, 0, 8_000)
    });
}

#[test]
fn a_rollout_is_not_done_while_its_version_waits_on_an_unfit_machine() {
    holds(2, |script, _| {
        script
            .drain(1_000, 0, true)
            .apply(2_000, ("shop@3", 0))
            .drain(9_000, 0, false)
            .fault(19_700, NoBus, 0, 14_000)
            .fault(23_500, Death, 1, 0)
            .apply(26_200, ("shop@3", 1))
    });
}

#[test]
fn a_rollout_is_not_done_while_its_version_waits_on_a_machine_that_is_set_aside() {
    holds(2, |script, seed| {
        script
            .drain(1_000, 0, true)
            .apply(2_000, ("shop@3", 0))
            .drain(9_000, 0, false)
            .zone(9_100, 0, "b")
            .fault(19_700, NoBus, 0, 24_000)
            .fault(23_500, Death, 1, 0)
            .apply(26_200, ("shop@3", 1))
            .garble(27_000 + seed * 200, "overrides/m0", 8_000)
    });
}

#[test]
fn a_new_leader_that_cannot_read_a_hold_starts_no_second_copy() {
    holds(2, |script, _| {
        script
            .command(2_000, Start, ("solo", 0))
            .fault(7_600, Emptied, 0, 0)
            .command(8_000, Start, ("solo", 0))
            .garble(8_100, "node/m0/hold", 5_000)
            .fault(8_200, AgentRestart, 0, 0)
            .fault(8_200, AgentRestart, 1, 0)
    });
}

#[test]
fn a_machine_that_a_full_store_kept_out_has_time_to_join_though_nothing_was_written() {
    holds(2, |script, seed| {
        script
            .command(2_000, Start, ("solo", 5))
            .fault(10_000, FullStore, 0, 8_000)
            .fault(11_000, LeaseRevoked, seed as usize % 2, 0)
            .command(18_001, Destroy, ("solo", 5))
    });
}

#[test]
fn a_machine_whose_lease_lapsed_is_lost_to_a_leader_that_hears_of_it_after_a_full_store() {
    holds(2, |script, seed| {
        let m = seed as usize % 2;
        script
            .command(2_000, Start, ("solo", 5))
            .fault(10_000, SlowWatch, 1 - m, 4_000)
            .fault(11_000, LeaseRevoked, m, 0)
            .fault(11_001, FullStore, 0, 2_990)
            .command(14_001, Destroy, ("solo", 5))
    });
}

#[test]
fn a_unit_that_is_saved_only_after_the_store_was_emptied_is_kept() {
    holds(1, |script, seed| {
        script
            .fault(1_000, FullDisk, 0, 2_000)
            .command(2_000, Start, ("everywhere", 0))
            .fault(2_900, AgentFreeze, 0, 4_000 + seed)
            .fault(3_500, Emptied, 0, 0)
    });
}

#[test]
fn all_is_not_well_while_a_machine_that_has_rebooted_shows_the_statuses_of_its_last_boot() {
    holds(1, |script, _| {
        script
            .command(2_000, Start, ("solo", 0))
            .fault(12_000, PowerCut, 0, 3_000)
            .fault(15_001, NoBus, 0, 9_000)
            .health(22_000)
    });
}

#[test]
fn a_sidekick_does_not_start_while_its_peer_cannot_be_read() {
    holds(1, |script, _| {
        script
            .fault(3_000, NoBus, 0, 3_000)
            .apply(3_100, ("shop@1", 0))
            .garble(3_600, "node/m0/units/shop@1.service", 9_000)
            .fault(3_700, AgentRestart, 0, 0)
    });
}

#[test]
fn a_restore_is_noticed_after_a_boot_though_the_receipt_cannot_be_read() {
    holds(1, |script, _| {
        script
            .fault(2_000, Rewind, 0, 4_000)
            .apply(2_100, ("api@1", 0))
            .command(2_500, Start, ("everywhere", 0))
            .fault(5_000, PowerCut, 0, 15_000)
            .garble(19_500, "node/m0/receipt", 8_000)
    });
}

#[test]
fn all_is_not_well_while_a_machine_cannot_act_on_the_store_that_was_accepted() {
    holds(1, |script, _| {
        let script = script
            .command(2_000, Start, ("solo", 0))
            .fault(9_000, Rewind, 0, 3_000)
            .command(9_500, Stop, ("solo", 0))
            .fault(12_000, NoBus, 0, 3_000);
        (0..120).fold(script, |script, step| {
            let at = 13_000 + step * 250;
            script.fault(at, NoBus, 0, 300).health(at)
        })
    });
}

#[test]
fn a_start_that_the_removal_of_a_requirement_cancels_is_no_failure() {
    holds(1, |script, _| {
        script
            .command(2_000, Start, ("pair", 0))
            .command(2_000, Start, ("mate", 2))
            .fault(12_000, Partition, 0, 4_200)
            .command(17_000, Start, ("pair", 0))
            .command(17_000, Start, ("mate", 2))
            .command(17_200, Destroy, ("mate", 2))
    });
}

#[test]
fn a_start_that_a_closed_gate_fails_while_there_is_no_agent_is_made_again() {
    holds(1, |script, seed| {
        script
            .command(2_000, Load, ("side", 1))
            .command(2_000, Start, ("tail", 0))
            .command(2_100, Start, ("app", 0))
            .command(2_250, Start, ("app", 1))
            .fault(2_270 + seed, AgentCrash, 0, 0)
    });
}

#[test]
fn a_fenced_unit_that_starts_and_is_fenced_while_its_agent_stands_still_has_not_failed() {
    holds(1, |script, seed| {
        script
            .command(5_000, Start, ("db", 3))
            .fault(5_030 + seed, AgentFreeze, 0, 8_000)
    });
}
