//! What keeps an archive within its folder. Packing and unpacking apply the same rules.

use crate::refusal;
use std::io;
use std::path::{Component, Path, PathBuf};

/// The path without any `./`, unless it could leave the folder.
pub fn inside(path: &Path) -> io::Result<PathBuf> {
    let parts = path.components().filter(|it| *it != Component::CurDir);
    let plain = |part| match part {
        Component::Normal(name) => Ok(name),
        _ => Err(refusal(format!(
            "the path {path:?} leaves the artifact's folder; pack it with relative paths"
        ))),
    };
    parts.map(plain).collect()
}

/// `link` is [`inside`], and none of its parents is a link.
///
/// The target may only go up first and then down. Going up from a real folder is exact, and going
/// down meets only links that obey this rule. After another link, `..` could lead anywhere.
pub fn check_link(link: &Path, target: &Path) -> io::Result<()> {
    let parts = || target.components().filter(|it| *it != Component::CurDir);
    let ups = parts().take_while(|it| *it == Component::ParentDir).count();
    let goes_down = (parts().skip(ups)).all(|it| matches!(it, Component::Normal(_)));
    match goes_down && ups < link.components().count() {
        true => Ok(()),
        false => Err(refusal(format!(
            "the link {link:?} leads to {target:?}, which may be outside the artifact; put a copy \
             in its place, or use a relative link with any \"..\" first"
        ))),
    }
}
