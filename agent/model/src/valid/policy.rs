//! What each way into the store does about each flaw.
//!
//! The ways differ because each still accepts what it once did: a stored unit must stay importable,
//! and a script that worked must go on working. A new flaw is refused on all of them.

/// How content reaches the validator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WayIn {
    /// `PUT` and `/batch`, which send a text alone.
    Text,
    /// That text once more, with the drop-ins and files that the unit keeps or inherits.
    TextOverStored,
    Apply,
    /// As `Apply`, but the files of `File=` are not read, and what `lint` reports at its line is
    /// not reported twice.
    Lint,
    /// What some store once held. It is kept byte for byte, and under the rules that it records.
    Import,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Refuse,
    Warn,
    /// It cannot occur on this way, or another step deals with it.
    Pass,
}

/// A named rule: something that can be wrong with content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Flaw {
    /// For [`Warning::rule`](super::Warning::rule). It stays the same from release to release.
    pub name: &'static str,
    /// In the order of [`WayIn`].
    actions: [Action; 5],
}

use Action::{Pass, Refuse, Warn};

#[rustfmt::skip]
impl Flaw {
    //                                                                         Text    stored  Apply   Lint    Import
    pub const TOO_LARGE: Self =         Self::new("too-large",                [Refuse, Pass,   Refuse, Refuse, Refuse]);
    pub const NEWER_RULES: Self =       Self::new("newer-rules",              [Pass,   Pass,   Pass,   Pass,   Refuse]);
    pub const UNKNOWN_FIELD: Self =     Self::new("unknown-field",            [Pass,   Pass,   Warn,   Pass,   Pass]);
    pub const NO_SETTINGS: Self =       Self::new("no-settings",              [Refuse, Pass,   Refuse, Pass,   Refuse]);
    pub const ONLY_DROP_INS: Self =     Self::new("only-drop-ins",            [Pass,   Pass,   Refuse, Pass,   Warn]);
    pub const UNREADABLE_LINE: Self =   Self::new("unreadable-line",          [Pass,   Pass,   Refuse, Pass,   Warn]);
    pub const DROP_IN_NAME: Self =      Self::new("drop-in-name",             [Pass,   Warn,   Refuse, Refuse, Refuse]);
    pub const RESERVED_PREFIX: Self =   Self::new("reserved-prefix",          [Pass,   Warn,   Refuse, Refuse, Warn]);
    pub const TRIGGER_DROP_IN: Self =   Self::new("trigger-drop-in",          [Pass,   Pass,   Refuse, Refuse, Pass]);
    pub const BAD_RULES: Self =         Self::new("bad-rules",                [Refuse, Warn,   Refuse, Refuse, Refuse]);
    pub const BAD_METADATA: Self =      Self::new("bad-metadata",             [Refuse, Warn,   Refuse, Refuse, Warn]);
    pub const BAD_INSTANCE: Self =      Self::new("bad-instance",             [Pass,   Warn,   Refuse, Refuse, Warn]);
    pub const NO_TEMPLATE: Self =       Self::new("instances-need-template",  [Warn,   Pass,   Refuse, Refuse, Warn]);
    pub const NOT_APPLIED: Self =       Self::new("instances-need-apply",     [Warn,   Pass,   Pass,   Pass,   Pass]);
    pub const NO_SERVICE: Self =        Self::new("file-needs-service",       [Pass,   Warn,   Refuse, Refuse, Warn]);
    pub const MISSING_FILE: Self =      Self::new("missing-file",             [Pass,   Refuse, Refuse, Pass,   Warn]);
    pub const DAMAGED_FILE: Self =      Self::new("damaged-file",             [Pass,   Pass,   Refuse, Pass,   Refuse]);
    pub const UNUSED_FILE: Self =       Self::new("unused-file",              [Pass,   Warn,   Refuse, Pass,   Warn]);
    pub const LARGE_FILE: Self =        Self::new("large-file",               [Pass,   Pass,   Refuse, Pass,   Warn]);
    pub const UNKNOWN_KEY: Self =       Self::new("unknown-key",              [Warn,   Pass,   Warn,   Pass,   Warn]);
    pub const MISCASED_SECTION: Self =  Self::new("miscased-section",         [Warn,   Pass,   Warn,   Pass,   Warn]);
    pub const NO_BOOLEAN: Self =        Self::new("no-boolean",               [Warn,   Pass,   Warn,   Pass,   Warn]);
    pub const EMPTY_VALUE: Self =       Self::new("empty-value",              [Warn,   Pass,   Warn,   Warn,   Warn]);
}

impl Flaw {
    const fn new(name: &'static str, actions: [Action; 5]) -> Self {
        Self { name, actions }
    }

    pub(super) fn action(self, way: WayIn) -> Action {
        self.actions[way as usize]
    }
}
