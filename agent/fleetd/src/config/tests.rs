//! The parser, from text to settings.
