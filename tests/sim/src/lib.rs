//! A seeded simulator of a fleet-node cluster.
