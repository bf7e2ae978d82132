//! The commands for a cluster of its own: `init`, `join`, `leave`, `backup` and `restore`.
//!
//! Each may be killed at any point and run again. It notes in [`pending`] that it has begun, and one
//! write decides whether the machine is in the cluster. A second run discards what came before that
//! write, or repeats what comes after it.

mod args;
mod arrive;
mod backup;
mod found;
mod init;
mod join;
mod leave;
mod machine;
mod own_units;
mod pending;
mod restore;
mod salvage;
mod session;

pub use args::Command;

use anyhow::Result;
use session::Session;
use std::path::Path;

impl Command {
    /// `config` is the agent's file of settings, if that is not the usual one.
    pub fn run(self, config: Option<&Path>) -> Result<()> {
        let begin = |name| Session::begin(name, config);
        match self {
            Self::Help(text) => {
                super::say(text.trim_end());
                Ok(())
            }
            Self::Init(args) => init::run(&begin("init")?, &args),
            Self::Join(args) => join::run(&begin("join")?, &args),
            Self::Leave { force } => leave::run(&begin("leave")?, force),
            Self::Backup(file) => backup::run(&begin("backup")?, &file),
            Self::Restore(args) => restore::run(&begin("restore")?, &args),
        }
    }
}
