//! The guards of the agents' transactions, by what each is for. A run can do without one, to show
//! that the checker notices.

use crate::history::Writer;
use fleet_protocol::schema::Key;
use fleet_protocol::store::Guard;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    /// The leader writes only in the term in which it decided.
    StillLeading,
    /// The leader decides about a unit only while its record is the one that it read.
    UnitUnchanged,
    /// The leader takes a unit only from a machine that is still absent.
    StillAbsent,
    /// A machine writes only while it is present.
    StillPresent,
    /// A machine's write follows its last one.
    ReceiptUnchanged,
    /// A command is stored only if no other has changed its units since it read them.
    CommandUnopposed,
}

impl Safeguard {
    pub const ALL: [Self; 6] = [
        Self::StillLeading,
        Self::UnitUnchanged,
        Self::StillAbsent,
        Self::StillPresent,
        Self::ReceiptUnchanged,
        Self::CommandUnopposed,
    ];

    pub(crate) fn is(self, writer: Writer, guard: &Guard) -> bool {
        let key = guard.key();
        let leased = matches!(guard, Guard::Leased(..));
        let is_vacancy = matches!(guard, Guard::WrittenAt(_, 0));
        self == match (writer, Key::parse(key)) {
            (Writer::Engine { .. }, Some(Key::Leader)) if !is_vacancy => Self::StillLeading,
            (Writer::Engine { .. }, Some(Key::Unit(_))) => Self::UnitUnchanged,
            (Writer::Engine { .. }, Some(Key::Machine(_))) if !leased => Self::StillAbsent,
            (Writer::Machine(_), Some(Key::Machine(_))) if leased => Self::StillPresent,
            (Writer::Machine(_), Some(Key::Receipt(_))) => Self::ReceiptUnchanged,
            (Writer::Client, Some(Key::Unit(_))) => Self::CommandUnopposed,
            _ => return false,
        }
    }
}
