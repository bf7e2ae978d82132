//! Shows what the agent has to say about a request that it accepted.

use crate::out;
use fleet_model::{Flaw, KEYS, Warning};
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// One command may send the same units several times.
static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Prints each warning on stderr, once.
pub fn show<'a>(warnings: impl IntoIterator<Item = &'a Warning>) {
    let mut shown = SHOWN.lock().unwrap_or_else(PoisonError::into_inner);
    for line in warnings.into_iter().map(Warning::to_string) {
        if shown.insert(line.clone()) {
            out::warn(line);
        }
    }
}

/// For the answer to a command that has read unit files.
pub fn show_new(warnings: &[Warning]) {
    show(warnings.iter().filter(|it| !is_found_in_files(it)));
}

/// Whether fleetctl says this itself before it sends anything, also to an agent that would not.
pub fn is_found_in_files(Warning { rule, subject, .. }: &Warning) -> bool {
    // An older agent may not know a key that this program does.
    let is_unknown_here = subject.as_ref().is_some_and(|key| KEYS.get(key).is_none());
    rule == Flaw::MISCASED_SECTION.name || (rule == Flaw::UNKNOWN_KEY.name && is_unknown_here)
}
