//! Neighbouring releases mix (P11).
