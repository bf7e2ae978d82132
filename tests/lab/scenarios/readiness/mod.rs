//! A machine judges its copies, and its own fitness.
