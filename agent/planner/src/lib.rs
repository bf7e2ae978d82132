//! The pure decisions of fleet-node: where units go and what a machine does next.
