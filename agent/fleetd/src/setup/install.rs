//! `fleetd install` and `uninstall`, which do what the packages do on a machine that takes none.

use super::files::{self, BOOT_LINK, GENERATOR, HOME, PROGRAMS, SYSUSERS, UNITS};
use super::files::{NEEDRESTART, SOFT_REBOOT_LINK, TMPFILES};
use super::{PACKAGE, SOCKET, fleet1_is_here, say, script};
use super::{put_back, require_root_and_systemd, set_aside, write};
use crate::config::DEFAULT_PATH;
use crate::system::{SERVICE, remove, run, systemctl};
use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};
use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

const CONFIG: &str = include_str!("../../../../packaging/fleet.conf");
const GROUP: &str = include_str!("../../../../packaging/fleet.sysusers");
const LAST_LISTS: &str = include_str!("../../../../packaging/fleet.tmpfiles");
const EXEMPTION: &str = include_str!("../../../../packaging/needrestart.conf");
const PLACE_SNAPSHOT: &str = include_str!("../../../../packaging/libexec/place-snapshot");
const STOP_UNITS: &str = include_str!("../../../../packaging/libexec/stop-units");
/// Gets links to these two, for sudo and for `fleetctl --tunnel`.
const ON_PATH: (&str, [&str; 2]) = ("/usr/local/bin", ["fleetd", "fleetctl"]);

pub fn install() -> Result<()> {
    require_root_and_systemd("install")?;
    ensure!(
        !Path::new(PACKAGE).exists(),
        "the package fleet-node is installed, and provides all of this; upgrade the package, or \
         remove it first"
    );
    let [fleetd, fleetctl, generator] = ["fleetd", "fleetctl", "fleet-generator"].map(program);
    let (fleetd, fleetctl, generator) = (fleetd?, fleetctl?, generator?);
    let helper = program("fleet-helper")?;
    // The link is made last, so an interrupted first install is still a first one.
    let first = !Path::new(BOOT_LINK).is_symlink();

    umask(Mode::from_bits_truncate(0o022));
    let programs = Path::new(PROGRAMS);
    write(&programs.join("fleetd"), &fleetd, 0o755)?;
    write(&programs.join("fleetctl"), &fleetctl, 0o755)?;
    write(&programs.join("fleet-helper"), &helper, 0o755)?;
    write(&programs.join("fleet-generator"), &generator, 0o755)?;
    // A copy, because generators run before /opt is mounted.
    write(Path::new(GENERATOR), &generator, 0o755)?;
    write(Path::new(SYSUSERS), GROUP.as_bytes(), 0o644)?;
    run("systemd-sysusers", &[SYSUSERS])?;
    if Path::new(DEFAULT_PATH).symlink_metadata().is_err() {
        write(Path::new(DEFAULT_PATH), CONFIG.as_bytes(), 0o644)?;
    }
    for (path, text) in files::units() {
        if path.symlink_metadata().is_ok() && !files::is_ours(&path) {
            set_aside(&path)?;
        }
        write(&path, text.as_bytes(), 0o644)?;
    }
    write(Path::new(NEEDRESTART), EXEMPTION.as_bytes(), 0o644)?;
    write(Path::new(TMPFILES), LAST_LISTS.as_bytes(), 0o644)?;
    want(SOFT_REBOOT_LINK)?;
    link_programs();
    if first {
        let placed = script("place-snapshot", PLACE_SNAPSHOT)?;
        ensure!(placed, "cannot create /etc/fleet/snapshot");
        systemctl(&["enable", "--force", SOCKET, SERVICE])?;
        want(BOOT_LINK)?;
    }
    systemctl(&["daemon-reload"])?;

    say(format_args!("Installed fleet-node in {HOME} and /etc"));
    if fleet1_is_here()? {
        say("fleet 1.0 is left running; `fleetd retire-fleet1` hands over from it");
    } else if first {
        systemctl(&["start", SOCKET, SERVICE])?;
    } else {
        systemctl(&["try-restart", SERVICE])?;
    }
    Ok(())
}

/// Creates a link in a `.wants` directory to the unit of the same name.
fn want(link: &str) -> Result<()> {
    let link = Path::new(link);
    if link.is_symlink() {
        return Ok(());
    }
    let unit = Path::new(UNITS).join(link.file_name().unwrap_or_default());
    fs::create_dir_all(link.with_file_name(""))
        .and_then(|()| symlink(unit, link))
        .with_context(|| format!("cannot create {}", link.display()))
}

/// The program of this name from the folder that this one is in.
fn program(name: &str) -> Result<Vec<u8>> {
    let path = std::env::current_exe()?.with_file_name(name);
    let advice = "install all the programs with `cargo install --locked --git URL fleetd fleetctl \
                  fleet-generator`";
    let bytes = fs::read(&path).with_context(|| format!("{advice}: {}", path.display()))?;
    let version = run(&path.to_string_lossy(), &["--version"])?;
    ensure!(
        version.ends_with(concat!(" ", env!("CARGO_PKG_VERSION"))),
        "{} is of another release ({version}); {advice}",
        path.display()
    );
    Ok(bytes)
}

/// Never replaces anything, and a read-only /usr is no reason to fail.
fn link_programs() {
    let (folder, names) = ON_PATH;
    for name in names {
        let (link, target) = (Path::new(folder).join(name), Path::new(PROGRAMS).join(name));
        if fs::read_link(&link).is_ok_and(|found| found == target) {
            continue;
        }
        if let Err(error) = symlink(&target, &link) {
            let (link, target) = (link.display(), target.display());
            say(format_args!("Did not create {link}: {error}; use {target}"));
        }
    }
}

pub fn uninstall() -> Result<()> {
    require_root_and_systemd("uninstall")?;
    let units: Vec<_> = files::units().map(|(path, _)| path).collect();
    let units: Vec<_> = units.iter().filter(|path| files::is_ours(path)).collect();
    ensure!(
        !units.is_empty() || Path::new(PROGRAMS).exists(),
        "`fleetd install` has put nothing on this machine; a package is removed by the package \
         manager"
    );
    let fleet1 = fleet1_is_here()?;
    let package = Path::new(PACKAGE).exists();
    if files::is_ours(&Path::new(UNITS).join(SERVICE)) && !fleet1 && !package {
        ensure!(
            script("stop-units", STOP_UNITS)?,
            "not all units could be stopped, so nothing was removed; run `fleetd uninstall` again"
        );
        systemctl(&["disable", "--quiet", SOCKET, SERVICE])?;
        // The record of what has been started. Without it, a reinstall starts the units again.
        for entry in fs::read_dir("/run/fleet").into_iter().flatten().flatten() {
            // fleet 1.0's units may still run from there.
            if entry.file_name() != "units" {
                remove(&entry.path())?;
            }
        }
        for folder in ["/run/fleet/units", "/run/fleet"] {
            let _ = fs::remove_dir(folder);
        }
        remove(Path::new("/run/fleet.sock"))?;
    }
    for path in [
        BOOT_LINK,
        SOFT_REBOOT_LINK,
        GENERATOR,
        SYSUSERS,
        TMPFILES,
        NEEDRESTART,
    ] {
        remove(Path::new(path))?;
    }
    // These go only if they are empty.
    let folders = Path::new(NEEDRESTART).ancestors().skip(1).take(2);
    for folder in folders.chain(Path::new(SOFT_REBOOT_LINK).parent()) {
        let _ = fs::remove_dir(folder);
    }
    units.into_iter().try_for_each(|path| remove(path))?;
    if fleet1 {
        files::units().try_for_each(|(path, _)| put_back(&path))?;
    }
    let (folder, names) = ON_PATH;
    for link in names.map(|name| Path::new(folder).join(name)) {
        if fs::read_link(&link).is_ok_and(|target| target.starts_with(PROGRAMS)) {
            remove(&link)?;
        }
    }
    systemctl(&["daemon-reload"])?;
    if package && !fleet1 {
        // The links that enable them still lead to the files that were just removed.
        systemctl(&["reenable", SOCKET, SERVICE])?;
        systemctl(&["restart", SERVICE])?;
        say("The package's agent has taken over; units are left running");
    }
    remove(Path::new(PROGRAMS))?;
    // These too go only if they are empty.
    for folder in [HOME, fleet_model::assets::ARTIFACTS_DIR] {
        let _ = fs::remove_dir(folder);
    }
    say("Removed the files of `fleetd install`; /etc/fleet and /var/lib/fleet are kept");
    Ok(())
}
