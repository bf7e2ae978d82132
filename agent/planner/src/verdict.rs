//! Whether a command that waits has got what it asked for.
