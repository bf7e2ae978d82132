//! What each wait means: whether a command has got what it asked for, and when waiting longer
//! will not help. No command may wait for what cannot happen.

mod goal;
mod jobs;
mod moves;
mod obstacles;
mod together;

pub use goal::{Cluster, Facts, Wanted, verdict};
pub use jobs::group_of;
pub use moves::Moves;
pub use obstacles::{Obstacles, Timer};
pub use together::Unanswered;
