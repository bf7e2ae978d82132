//! An etcd that is stalled or full, or that shuts down with the machine.

mod full;
mod local;
mod stalls;
