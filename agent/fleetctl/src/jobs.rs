//! What every command says of the jobs that its change waits for, or cuts short.
//!
//! `copy` is a unit with its machine, in words.

use crate::out;

pub fn say_waiting(copy: &str) {
    out::note(format_args!(
        "Unit {copy} waits for a running job to finish"
    ));
}

pub fn say_cut(copy: &str) {
    out::warn(format_args!(
        "a job was cut short for {copy}, because its FinishSec= had run out"
    ));
}

/// For a change that waits for the job in which this command runs.
pub fn say_left_for_later(copy: &str) {
    out::line(format_args!("Unit {copy} follows when this job has ended"));
}
