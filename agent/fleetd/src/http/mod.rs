//! HTTP on the sockets that systemd passes: connections, TLS, who may do what, and the limits on
//! what a client sends. What a request means is for the handler to say.

pub mod access;
pub mod body;
pub mod certificate;
mod cluster;
mod connection;
pub mod credential;
pub mod json;
pub mod limit;
mod listener;
pub mod origin;
pub mod query;
pub mod reply;
pub mod server;
pub mod stream;
pub mod tls;

pub use cluster::SOCKET_NAME as CLUSTER_SOCKET;
pub use listener::serve;
