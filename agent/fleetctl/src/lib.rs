//! The fleet-node command-line client.
