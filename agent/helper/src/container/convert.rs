//! Runs Podman's generator on a folder that has nothing but one unit's files.

use fleet_model::UnitName;
use fleet_model::assets::CONFIGS_DIR;
use fleet_model::quadlet::{self, Conversion, Converted, Kind};
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::{fs, io};

pub fn convert(generator: &Path, conversion: &Conversion) -> Result<Converted, String> {
    let failed = |error: io::Error| format!("cannot use a folder in /run: {error}");
    let work = tempfile::Builder::new()
        .prefix("fleet-quadlet-")
        .tempdir_in("/run");
    let work = work.map_err(failed)?;
    let (sources, out) = (work.path().join("in"), work.path().join("out"));
    ([&sources, &out].into_iter().try_for_each(fs::create_dir)).map_err(failed)?;
    for (name, text) in &conversion.files {
        if !quadlet::is_file_name(name) {
            return Err(format!("{name:?} is no name of a Quadlet file"));
        }
        fs::write(sources.join(name), text).map_err(failed)?;
    }
    let mut command = Command::new(generator);
    command.env("QUADLET_UNIT_DIRS", &sources);
    let output = super::output(command.arg("-no-kmsg-log").arg(&out))?;
    let sources = sources.display().to_string();

    let mut units = BTreeMap::<UnitName, String>::new();
    for file in fs::read_dir(&out).map_err(failed)?.flatten() {
        if let Ok(name) = file.file_name().to_string_lossy().parse() {
            let text = fs::read_to_string(file.path()).map_err(failed)?;
            units.insert(name, relocated(&text, &sources));
        }
    }
    // Podman 4 exits with 0 whatever it has refused.
    let is_whole = output.status.success() && units.len() == conversion.files.len();
    let mut text = None;
    // The other containers and pods are only there to be named.
    for file in conversion.files.keys() {
        if let Some((stem, kind)) = Kind::split(file).filter(|(_, kind)| kind.is_unit()) {
            let unit = units.remove(kind.service(stem).as_str());
            text = text.or(unit.filter(|_| *file == conversion.own));
        }
    }
    match text.filter(|_| is_whole) {
        Some(text) => Ok(Converted {
            text,
            shared: units,
        }),
        None => Err(complaint(
            &String::from_utf8_lossy(&output.stderr),
            &sources,
        )),
    }
}

/// The folder of the sources is about to go. systemd would miss the `SourcePath=` and ask for a
/// reload for ever, and a relative path is meant to be one of `Config=`.
fn relocated(text: &str, sources: &str) -> String {
    let source_path = format!("SourcePath={sources}/");
    let lines = text.split_inclusive('\n');
    let text: String = lines.filter(|it| !it.starts_with(&source_path)).collect();
    text.replace(sources, &format!("{CONFIGS_DIR}/%n"))
}

fn complaint(log: &str, sources: &str) -> String {
    let lines = log.lines().map(|line| match line.split_once("]: ") {
        Some((program, words)) if program.starts_with("quadlet-generator[") => words,
        _ => line,
    });
    // With a fault of its own, the generator can go on with a long trace.
    let lines = Vec::from_iter(lines.filter(|it| !it.starts_with("Warning: ")).take(5));
    let words = lines.join("\n").replace(&format!("{sources}/"), "");
    match words.is_empty() {
        true => "Quadlet made no unit of it, and gave no cause".into(),
        false => format!("Quadlet says: {words}"),
    }
}
