//! The names that earlier releases had for public items.

use crate::{FileBytes, Reason, Rule, Unit, deploy, moves};

#[deprecated = "renamed to `DeployMetadata`"]
pub type Book = deploy::DeployMetadata;
#[deprecated = "renamed to `FileBytes`"]
pub type Secret = FileBytes;
#[deprecated = "renamed to `PlannedMove`"]
pub type Transfer = moves::PlannedMove;
#[deprecated = "renamed to `MoveState`"]
pub type Travel = moves::MoveState;

impl Reason {
    #[deprecated = "renamed to `is_transient`"]
    pub fn is_passing(&self) -> bool {
        self.is_transient()
    }
}

impl Rule {
    #[deprecated = "renamed to `is_transient`"]
    pub fn is_passing(&self) -> bool {
        self.is_transient()
    }
}

impl moves::Stage {
    #[deprecated = "renamed to `is_transient`"]
    pub fn is_passing(&self) -> bool {
        self.is_transient()
    }
}

impl Unit {
    #[deprecated = "renamed to `for_machine`"]
    pub fn without_book(&self) -> Self {
        self.for_machine()
    }
}

#[deprecated = "renamed to `NamedMachine`"]
pub type Host = crate::why::NamedMachine;
