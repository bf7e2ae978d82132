//! Where the generator looked for the snapshot at boot, before most file systems were mounted.
//! From that the agent learns whether a boot can find the snapshot. Format 1.

use crate::mounts::Location;
use crate::snapshot::{EARLY_DIRECTORY, USUAL_DIRECTORY};
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::{fs, io};

const FILE: &str = "/run/fleet/boot-view";
const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BootView {
    format: u32,
    pub usual: Location,
    pub early: Location,
}

impl BootView {
    /// Where the two directories lead for this process.
    pub fn now() -> io::Result<Self> {
        let locate = |directory| Location::of(&Path::new("/").join(directory));
        Ok(Self {
            format: FORMAT,
            usual: locate(USUAL_DIRECTORY)?,
            early: locate(EARLY_DIRECTORY)?,
        })
    }

    /// Only the first call of a boot records anything: by a reload, all is mounted.
    pub fn record() -> io::Result<()> {
        if Path::new(FILE).exists() {
            return Ok(());
        }
        let text = serde_json::to_vec(&Self::now()?)?;
        crate::write_atomically(Path::new(FILE), &text, 0o644)
    }

    pub fn recorded() -> Option<Self> {
        Self::decode(&fs::read(FILE).ok()?)
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let view = serde_json::from_slice::<Self>(bytes).ok();
        view.filter(|view| view.format == FORMAT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_and_no_other() {
        let text = r#"{"format":1,"usual":{"device":"8:1","kind":"ext4","path":"/a"},
                       "early":{"device":"8:1","kind":"ext4","path":"/b"}}"#;
        let view = BootView::decode(text.as_bytes()).unwrap();
        assert_eq!(view.early.path, Path::new("/b"));
        assert_eq!(
            BootView::decode(text.replace(":1,", ":2,").as_bytes()),
            None
        );
    }
}
