//! An etcd that is stalled or full, or that shuts down with the machine.

mod local;
mod stalls;
