//! `place` and `judge`, driven as the engine and a machine drive them.

mod aside;
mod demands;
mod drain;
mod groups;
mod holds;
mod loss;
mod rebalance;
mod rig;
mod road;
mod rules;
mod spread;
mod trust;
