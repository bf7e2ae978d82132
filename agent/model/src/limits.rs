//! The limits on input. Past one, the answer is a refusal that names it.

/// Bytes in the canonical text of a unit.
pub const UNIT_TEXT: usize = 256 * 1024;
/// Bytes in a request body.
pub const REQUEST_BODY: usize = 16 * 1024 * 1024;
/// Bytes in the headers of a request.
pub const REQUEST_HEADERS: usize = 64 * 1024;
/// Units in one `MachineOf` group.
pub const GROUP: usize = 64;
