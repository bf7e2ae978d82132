//! The agent's API, as typed calls.

mod deploy;
mod endpoint;
mod error;
mod http;
mod maintain;
mod reboot;
pub mod tls;
mod transport;
mod units;
mod why;

pub use error::Error;
pub use http::Client;
pub use transport::connect;
pub use units::Units;
