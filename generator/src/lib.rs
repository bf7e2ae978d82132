//! The systemd generator that writes a machine's fleet units.
