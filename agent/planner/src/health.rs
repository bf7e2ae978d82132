//! Whether all is well with a cluster, and if not, what to attend to.
