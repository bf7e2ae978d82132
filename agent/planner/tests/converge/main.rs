//! Scripted histories of one machine, on a clock that the test sets.

mod fitness;
mod readiness;
mod rig;
mod state_words;
