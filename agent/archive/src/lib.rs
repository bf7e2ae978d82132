//! The archives that carry units' code. Everything streams, so memory does not grow with a size.

pub mod bundle;
mod digest;
mod pack;
mod paths;
mod unpack;

pub use digest::{Digest, Hashing};
pub use pack::Source;
pub use unpack::{Limits, unpack};

use std::io::{self, ErrorKind};

/// Large enough that system calls cost little beside hashing.
pub const BUFFER: usize = 256 * 1024;

fn refusal(why: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

/// Adds the path to an error.
fn at(path: &std::path::Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path:?}: {error}"))
}
