//! A rolling reboot, as functions of the cluster and of one record.
//!
//! | Part | Job |
//! |---|---|
//! | `request` | Whether a request is taken. |
//! | `preview` | What it will take down. |
//! | `stages` | The leader's next write. |
//! | `waits` | What each stage waits for, and what makes it fail. |
//! | `duty` | What the machine in hand has to do. |

mod duty;
mod jobs;
mod preview;
mod request;
mod stages;
mod timer;
mod waits;

pub use duty::{Duty, duty};
pub use preview::preview;
pub use request::{Admitted, Earlier, admit};
pub use stages::{Next, advance};
pub use timer::Timer;
