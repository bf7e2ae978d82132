//! A planned change does no harm (P9).
