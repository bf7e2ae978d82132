//! etcd with a stalled disk, full, or on the agent's own machine.
