//! Which file system a path leads to.

use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// A path within a file system. Within one boot, two processes that find the same location for a
/// path see the same files there, whatever bind mounts their sandboxes have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    /// `MAJOR:MINOR`.
    pub device: String,
    /// Such as `ext4`.
    pub kind: String,
    /// From the root of the file system.
    pub path: PathBuf,
}

impl Location {
    /// Where a directory is, or where it would be if it were created now.
    pub fn of(directory: &Path) -> io::Result<Self> {
        let unknown = || io::Error::other(format!("no mount holds {}", directory.display()));
        let existing = directory.ancestors().find(|it| it.is_dir());
        let existing = existing.ok_or_else(unknown)?;
        let mut resolved = existing.canonicalize()?;
        resolved.extend(directory.iter().skip(existing.iter().count()));

        // The longest mount point would not do: a later mount may hide it.
        let open = File::open(existing)?;
        let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", open.as_raw_fd()))?;
        let id = about.lines().find_map(|line| line.strip_prefix("mnt_id:"));
        let table = fs::read("/proc/self/mountinfo")?;
        id.and_then(|id| Self::find(&String::from_utf8_lossy(&table), id.trim(), &resolved))
            .ok_or_else(unknown)
    }

    fn find(mountinfo: &str, id: &str, resolved: &Path) -> Option<Self> {
        let mut mounts = mountinfo.lines();
        let mount = mounts.find(|line| line.split(' ').next() == Some(id))?;
        let mut fields = mount.split(' ').skip(2);
        let (device, root, point) = (fields.next()?, fields.next()?, fields.next()?);
        let mut path = unescape(root);
        path.extend(resolved.strip_prefix(unescape(point)).ok()?);
        Some(Self {
            device: device.to_owned(),
            kind: fields.skip_while(|it| *it != "-").nth(1)?.to_owned(),
            path,
        })
    }

    /// Whether a boot empties it.
    pub fn is_volatile(&self) -> bool {
        is_volatile(&self.kind)
    }
}

/// Whether a line of this fstab mounts a disk at or above `directory` after the generators have
/// run. The initrd mounts `/`, `/usr` and whatever has `x-initrd.mount` before that.
pub fn fstab_mounts_late(fstab: &str, directory: &Path) -> bool {
    fstab.lines().any(|line| {
        let mut fields = line.split_whitespace();
        let (Some(source), Some(point)) = (fields.next(), fields.next().map(unescape)) else {
            return false;
        };
        let kind = fields.next().unwrap_or_default();
        let mut options = fields.next().unwrap_or_default().split(',');
        !source.starts_with('#')
            && directory.starts_with(&point)
            && !["/", "/usr"].map(Path::new).contains(&point.as_path())
            && !is_volatile(kind)
            && !options.any(|it| it == "x-initrd.mount")
    })
}

fn is_volatile(kind: &str) -> bool {
    matches!(kind, "tmpfs" | "ramfs")
}

/// Both tables write these four characters in octal.
fn unescape(field: &str) -> PathBuf {
    let blanks = field.replace(r"\040", " ").replace(r"\011", "\t");
    blanks.replace(r"\012", "\n").replace(r"\134", r"\").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SNAPSHOT: &str = "/var/lib/fleet/snapshot";

    #[test]
    fn a_sandbox_changes_no_location_and_another_var_does() {
        let mountinfo = "\
            2 1 8:1 /my\\040root / rw shared:1 - btrfs /dev/sda1 rw\n\
            21 2 8:1 /my\\040root/var/lib/fleet /var/lib/fleet rw - btrfs /dev/sda1 rw\n\
            22 2 8:1 /deploy/var /var rw - btrfs /dev/sda1 rw\n\
            23 2 8:2 /my\\040root/var /var rw - btrfs /dev/sda2 rw\n";
        let [root, sandbox, bound, other_disk] = ["2", "21", "22", "23"]
            .map(|id| Location::find(mountinfo, id, Path::new(SNAPSHOT)).unwrap());
        assert_eq!(root.path, Path::new("/my root/var/lib/fleet/snapshot"));
        assert_eq!(root.kind, "btrfs");
        assert_eq!(root, sandbox);
        assert_ne!(root, bound);
        assert_ne!(root, other_disk);
    }

    #[test]
    fn a_location_follows_links_and_needs_no_directory() {
        let top = tempfile::tempdir().unwrap();
        let (real, link) = (top.path().join("real"), top.path().join("link"));
        std::os::unix::fs::symlink(&real, &link).unwrap();
        let (foreseen, dangling) = (real.join("a"), link.join("a"));
        let [foreseen, dangling] = [foreseen, dangling].map(|it| Location::of(&it).unwrap());
        fs::create_dir_all(real.join("a")).unwrap();
        assert_eq!(Location::of(&link.join("a")).unwrap(), foreseen);
        assert_ne!(dangling, foreseen);
    }

    #[test]
    fn only_a_late_disk_above_the_directory_counts_in_fstab() {
        for (line, late) in [
            ("/dev/sdb /var ext4 defaults 0 2", true),
            ("\tUUID=1\t/var/lib/fleet/\txfs", true),
            ("/srv/lib /var/lib none bind,nofail", true),
            ("/dev/sda / ext4 defaults 0 1", false),
            ("#/dev/sdb /var ext4 defaults", false),
            ("/dev/sdb /var/log ext4 defaults", false),
            ("/dev/sdb /va ext4 defaults", false),
            ("/dev/sdb /var ext4 rw,x-initrd.mount", false),
            ("tmpfs /var tmpfs defaults", false),
            ("/dev/sdc none swap sw", false),
            ("", false),
        ] {
            assert_eq!(fstab_mounts_late(line, Path::new(SNAPSHOT)), late, "{line}");
        }
    }
}
