//! Records that are unknown, unreadable or gone (P3, P11).
