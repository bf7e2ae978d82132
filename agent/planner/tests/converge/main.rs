//! Scripted histories of one machine, on a clock that the test sets.

mod cells;
mod changes;
mod fitness;
mod manual;
mod once;
mod readiness;
mod rig;
mod serving;
mod state_words;
