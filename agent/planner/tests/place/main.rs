//! `place` and `judge`, driven as the engine and a machine drive them.

mod groups;
mod holds;
mod loss;
mod rig;
mod rules;
mod spread;
mod trust;
