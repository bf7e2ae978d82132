//! One validator for every way in.
