//! The API over real sockets and the embedded store. The tests play the engine and the machines.

mod access;
mod backup;
mod batches;
mod deployments;
mod fleet1;
mod jobs;
mod limits;
mod reads;
mod rig;
mod routes;
mod trigger;
mod validation;
mod waits;
