//! The byte order mark, which Windows editors put at the start of a UTF-8 file.

const BOM: &str = "\u{feff}";

/// The text without the marks at its start. A file that was saved twice can have two.
pub fn strip(text: &str) -> &str {
    text.trim_start_matches(BOM)
}

/// The same for bytes that need not be UTF-8.
pub fn strip_bytes(mut bytes: &[u8]) -> &[u8] {
    while let Some(rest) = bytes.strip_prefix(BOM.as_bytes()) {
        bytes = rest;
    }
    bytes
}
