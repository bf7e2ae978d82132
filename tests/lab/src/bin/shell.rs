//! Throw-away hosts to try things on by hand: `tests/run --shell`.

use std::process::ExitCode;

use fleet_lab::{Lab, Suite};

const USAGE: &str = "usage: tests/run --shell [--bare | --cluster N] [--with PACKAGE]... [COMMAND]";

#[derive(Default)]
struct Options {
    bare: bool,
    cluster: Option<usize>,
    packages: Vec<String>,
    command: Vec<String>,
}

fn options(mut args: impl Iterator<Item = String>) -> Option<Options> {
    let mut options = Options::default();
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--bare" => options.bare = true,
            "--cluster" => options.cluster = Some(args.next()?.parse().ok()?),
            "--with" => options.packages.push(args.next()?),
            flag if flag.starts_with('-') => return None,
            _ => options.command = std::iter::once(arg).chain(args.by_ref()).collect(),
        }
    }
    let sensible = options
        .cluster
        .is_none_or(|size| (1..=26).contains(&size) && !options.bare);
    sensible.then_some(options)
}

fn main() -> ExitCode {
    let Some(options) = options(std::env::args().skip(1)) else {
        eprintln!("{USAGE}");
        return ExitCode::from(2);
    };
    let lab = Lab::new(Suite::from_env());
    if !options.packages.is_empty() {
        lab.add_packages(
            &options
                .packages
                .iter()
                .map(String::as_str)
                .collect::<Vec<_>>(),
        );
    }
    let host = match options.cluster {
        Some(size) => {
            let cluster = lab.cluster(size);
            lab.start_ssh(&cluster.hosts);
            let host = cluster.hosts[0].clone();
            host.put(
                ".ssh/config",
                "StrictHostKeyChecking accept-new\nLogLevel error\n",
            );
            eprintln!(
                "This is host a; `ssh b` leads to the next. etcd: {}",
                cluster.etcd.urls()[0]
            );
            host
        }
        None if options.bare => lab.bare_host("a"),
        None => lab.host("a"),
    };

    let script = match options.command.as_slice() {
        [] => "exec bash".to_owned(),
        words => words.join(" "),
    };
    let mut command = host.command(&script);
    command.envs(std::env::var_os("TERM").map(|term| ("TERM", term)));
    let code = command.status().expect("sh starts").code();
    ExitCode::from(code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1))
}
