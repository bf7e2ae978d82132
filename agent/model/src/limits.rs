//! The limits on input. Past one, the answer is a refusal that names it.

/// Bytes in the canonical text of a unit.
pub const UNIT_TEXT: usize = 256 * 1024;
/// Bytes in a request body.
pub const REQUEST_BODY: usize = 16 * 1024 * 1024;
/// Bytes in the headers of a request.
pub const REQUEST_HEADERS: usize = 64 * 1024;
/// The [`effort`](crate::Rules::effort) of checking one unit's rules.
pub const UNIT_EFFORT: usize = 1 << 23;
/// The same for all units of a request, which keeps any refusal within a second.
pub const REQUEST_EFFORT: usize = 1 << 28;
/// Units in one `MachineOf` group.
pub const GROUP: usize = 64;
/// Bytes in one `File=`.
pub const FILE: usize = 64 * 1024;
/// Bytes in a unit's drop-ins and files together, the files counted in base64.
pub const EXTRAS: usize = 192 * 1024;
/// Bytes in an artifact: in its archive, or in the files of its folder.
pub const ARTIFACT: u64 = 1 << 30;
/// Bytes in the archive of such a folder, where each entry has a header.
pub const ARCHIVE: u64 = ARTIFACT + 2048 * ARTIFACT_ENTRIES;
/// Bytes in an artifact's files where the store has to carry it.
pub const ARTIFACT_IN_STORE: u64 = 16 << 20;
/// Bytes in the archive of that.
pub const ARCHIVE_IN_STORE: u64 = ARTIFACT_IN_STORE + (512 << 10);
/// Bytes in an artifact's files, once it is unpacked.
pub const UNPACKED: u64 = 4 << 30;
/// Files, folders and links in an artifact.
pub const ARTIFACT_ENTRIES: u64 = 250_000;
/// Bytes in a secret.
pub const SECRET: usize = 64 * 1024;
/// Secrets in a cluster. A new cluster key has them all in memory at once.
pub const SECRETS: usize = 1000;
/// Items of `Secret=` and `SecretEnvironment=` in one unit.
pub const SECRETS_OF_A_UNIT: usize = 64;
/// Numbered instances of one template.
pub const INSTANCES: u32 = 10_000;
/// Items of `Port=` in one unit.
pub const PORTS: usize = 32;
/// Units that one unit names in `Discover=`, and as many in `StartAfter=`.
pub const NAMED_UNITS: usize = 64;
/// Moves of one unit for `MoveAfterFailures=`. What fails on more machines is not their fault.
pub const FAILURE_MOVES: usize = 5;
/// Units that one rebalance moves, so that its record fits in any store.
pub const MOVES: usize = 2000;
/// The name that [`MOVES`] was released under.
pub const TRANSFERS: usize = MOVES;
