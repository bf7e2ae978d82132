//! `access` and `token`: who may use the cluster, and which machines may join it.

mod credentials;
mod expiry;
mod token;

pub use credentials::{Access, access};
pub use token::{Token, token};

use crate::{format, out, table};
use std::time::Duration;

pub fn print_table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) {
    let all = [header.map(String::from)].into_iter().chain(rows);
    out::document(&table::render(&Vec::from_iter(all.map(Vec::from))));
}

pub fn time(seconds: u64) -> String {
    format::timestamp(Duration::from_secs(seconds), false)
}
