//! The check that runs a command.

use crate::process::{Unit, eventually};
use nix::sys::signal::Signal::SIGTERM;
use std::fs;

/// Leaves a process behind that holds the pipe, and notes its number.
const BACKGROUND: &str = "sleep 60 & echo $! >draft; mv draft pid";

/// The first attempt decides, and is the only one.
fn once(timeout_ms: u32, command: &[&str]) -> Unit {
    Unit::check(
        &format!("--ready-timeout 0 --interval 60000 --timeout {timeout_ms} exec"),
        command,
    )
}

fn shell(script: &str) -> Unit {
    once(60_000, &["sh", "-c", script])
}

fn answer(unit: &Unit) -> String {
    unit.status().replace("failing: not ready within 0 s: ", "")
}

fn await_end_of_background(unit: &Unit) {
    let pid = fs::read_to_string(unit.path("pid")).unwrap();
    let stat = || fs::read_to_string(format!("/proc/{}/stat", pid.trim()));
    eventually("the group is killed", || {
        !stat().is_ok_and(|stat| !stat.contains(") Z "))
    });
}

#[test]
fn the_command_inherits_no_status_socket_input_or_blocked_signal() {
    let unit = shell(r#"echo noise; [ -z "$NOTIFY_SOCKET" ] && [ /dev/stdin -ef /dev/null ]"#);
    assert_eq!(answer(&unit), "passing");
    assert_eq!(unit.log(), "");
    let unit = once(60_000, &["grep", "-q", "^SigBlk:.0*$", "/proc/self/status"]);
    assert_eq!(answer(&unit), "passing");
}

#[test]
fn a_failure_gives_the_status_and_the_last_line() {
    let unit = shell("echo first; echo no response >&2; echo; exit 1");
    assert_eq!(answer(&unit), "exit status 1: no response");
    assert_eq!(answer(&shell("kill -TERM $$")), "killed by SIGTERM");
    let unit = once(60_000, &["./missing"]);
    assert_eq!(
        answer(&unit),
        "cannot run ./missing: no such file or directory"
    );
}

#[test]
fn a_flood_is_one_failure() {
    assert_eq!(answer(&once(60_000, &["yes"])), "the output is over 1 MiB");
}

#[test]
fn a_process_that_is_left_behind_does_not_hang_the_check_and_is_killed() {
    let unit = shell(BACKGROUND);
    assert_eq!(answer(&unit), "passing");
    await_end_of_background(&unit);
}

#[test]
fn a_timeout_kills_the_whole_group() {
    let unit = once(
        1000,
        &["sh", "-c", &format!("{BACKGROUND}; echo stuck; wait")],
    );
    assert_eq!(answer(&unit), "no answer within 1 s: stuck");
    await_end_of_background(&unit);
}

#[test]
fn a_stop_interrupts_the_command_and_kills_the_whole_group() {
    let mut unit = shell(&format!("{BACKGROUND}; wait"));
    eventually("it runs", || unit.path("pid").exists());
    unit.signal(SIGTERM);
    assert_eq!(unit.status(), "leaving");
    assert_eq!(unit.exit_code(), 0);
    await_end_of_background(&unit);
}

#[test]
fn the_first_answer_is_sent_though_the_next_attempt_hangs() {
    let script = "[ -e tried ] && exec sleep 60; touch tried; exit 3";
    let mut unit = Unit::check("--timeout 60000 exec sh -c", &[script]);
    assert_eq!(unit.status(), "waiting: exit status 3");
    unit.signal(SIGTERM);
    assert_eq!(unit.exit_code(), 0);
}
