//! "All is well" is true (P10).
