//! `fleet-generator`, which systemd runs at boot and on every reload. It always exits 0: nothing
//! that goes wrong here is a reason to trouble the boot.

use fleet_generator::{BootView, LATE_DIR, ThisBoot, materialize, snapshot};
use std::env;
use std::ffi::OsString;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

const HELP: &str = "\
Usage: fleet-generator [--root DIR] NORMAL-DIR [EARLY-DIR LATE-DIR]

Writes the units in this machine's fleet snapshot to the last directory given.
systemd runs it at boot and on every reload; see systemd.generator(7).

  --root DIR  Read the snapshot and the machine's own units under DIR,
              and log to standard error instead of the kernel log
  --help      Show this help
  --version   Show the version";

fn main() {
    let arguments: Vec<OsString> = env::args_os().skip(1).collect();
    let (root, directories) = match arguments.as_slice() {
        [flag, ..] if flag == "--help" || flag == "-h" => return say(io::stdout(), HELP),
        [flag, ..] if flag == "--version" => {
            return say(
                io::stdout(),
                concat!("fleet-generator ", env!("CARGO_PKG_VERSION")),
            );
        }
        [flag, root, rest @ ..] if flag == "--root" => (Some(Path::new(root)), rest),
        rest => (None, rest),
    };
    let is_flag = |argument: &OsString| argument.as_encoded_bytes().starts_with(b"-");
    match directories {
        [late] | [_, _, late] if !directories.iter().any(is_flag) => match root {
            Some(root) => generate(root, Path::new(late), log_to_stderr),
            None => generate(Path::new("/"), Path::new(late), log_to_kernel),
        },
        _ => log_to_stderr(&"expected one or three directories; see fleet-generator --help"),
    }
}

fn generate(root: &Path, out_dir: &Path, log: fn(&dyn Display)) {
    if in_initrd(root) {
        return;
    }
    // A run by hand shows what a boot would get, but sees the mounts of a machine that is up.
    let by_systemd = out_dir == Path::new(LATE_DIR);
    if by_systemd && let Err(error) = BootView::record() {
        log(&format_args!("cannot note this boot's mounts: {error}"));
    }
    let mut snapshot = snapshot::load(root);
    if let Some(damage) = &snapshot.damage {
        log(damage);
    }
    let this_boot = match by_systemd {
        true => ThisBoot::read(root),
        false => ThisBoot::default(),
    };
    for entry in &mut snapshot.entries {
        this_boot.adjust(entry);
    }
    for problem in materialize(&snapshot.entries, root, out_dir) {
        log(&problem);
    }
}

fn in_initrd(root: &Path) -> bool {
    match env::var_os("SYSTEMD_IN_INITRD") {
        Some(value) => value == "1",
        None => root.join("etc/initrd-release").exists(),
    }
}

/// The journal is not up when generators first run, but it collects the kernel log later.
fn log_to_kernel(message: &dyn Display) {
    // 28 is the facility `daemon` at the level `warning`. One write makes one record.
    let record = format!("<28>fleet-generator[{}]: {message}\n", std::process::id());
    let kmsg = File::options().write(true).open("/dev/kmsg");
    if kmsg
        .and_then(|mut kmsg| kmsg.write_all(record.as_bytes()))
        .is_err()
    {
        log_to_stderr(message);
    }
}

fn log_to_stderr(message: &dyn Display) {
    say(io::stderr(), format_args!("fleet-generator: {message}"));
}

/// Unlike `println!`, does not panic when nobody is listening.
fn say(mut stream: impl Write, line: impl Display) {
    let _ = writeln!(stream, "{line}");
}
