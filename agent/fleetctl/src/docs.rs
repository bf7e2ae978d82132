//! Writes the man pages and shell completions that the packages ship.

use crate::cli;
use anyhow::{Context, Result};
use clap_complete::Shell;
use std::{fs, io, path::Path};

pub fn generate(dir: &Path) -> Result<()> {
    write_all(dir).with_context(|| format!("cannot write the documents under {}", dir.display()))
}

fn write_all(dir: &Path) -> io::Result<()> {
    let folder = |name| {
        let path = dir.join(name);
        fs::create_dir_all(&path).map(|()| path)
    };
    clap_mangen::generate_to(cli::command(), folder("man")?)?;
    for (shell, name, file) in [
        (Shell::Bash, "bash", "fleetctl"),
        (Shell::Zsh, "zsh", "_fleetctl"),
        (Shell::Fish, "fish", "fleetctl.fish"),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut cli::command(), "fleetctl", &mut script);
        fs::write(folder(name)?.join(file), script)?;
    }
    Ok(())
}
