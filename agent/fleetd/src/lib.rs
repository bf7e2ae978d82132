//! The fleet-node agent.
