//! Whether this machine has what a cluster needs: etcd, an address and free ports.

use super::pending::SOCKET;
use super::session::Session;
use crate::cluster::{etcd_unit, identity};
use crate::system::{run, systemctl};
use anyhow::{Context, Result, anyhow, bail, ensure};
use fleet_model::cluster::{API_PORT, CLIENT_PORT, PEER_PORT};
use nix::sys::statvfs::statvfs;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::path::Path;

/// `or` is another way out, with its comma.
pub fn check_etcd(or: &str) -> Result<()> {
    // Where the unit will look, which is not this shell's PATH.
    let folders = run("systemd-path", &["search-binaries-default"])?;
    let mut programs = folders.split(':').map(|it| Path::new(it).join("etcd"));
    let Some(program) = programs.find(|it| it.is_file()) else {
        let install = match Path::new("/etc/debian_version").exists() {
            true => "apt install etcd-server",
            false => "dnf install etcd",
        };
        bail!("etcd is not installed, and nothing was changed; run `{install}` first{or}");
    };
    let said = run(&program.to_string_lossy(), &["--version"])?;
    let version = said.lines().next().and_then(|it| it.split(' ').next_back());
    let version = version.unwrap_or_default();
    let numbers = Vec::from_iter(version.split('.').map_while(|it| it.parse::<u32>().ok()));
    ensure!(
        numbers[..] >= [3, 4][..],
        "{} is version {version:?}, and learners need 3.4; install a later one{or}",
        program.display()
    );
    check_room(or)
}

fn check_room(or: &str) -> Result<()> {
    /// etcd sets aside two log files of 64 MB before it starts.
    const NEEDED: u128 = 200_000_000;
    let folder = Path::new(etcd_unit::STATE)
        .ancestors()
        .find(|it| it.exists());
    let space = statvfs(folder.unwrap_or(Path::new("/")))?;
    let free = u128::from(space.blocks_available()) * u128::from(space.fragment_size());
    ensure!(
        free >= NEEDED,
        "etcd needs {} MB in {}, and {} MB are free; make room{or}",
        NEEDED / 1_000_000,
        etcd_unit::STATE,
        free / 1_000_000
    );
    Ok(())
}

/// The address that was asked for, or else the first of the configured and `likely` ones that the
/// machine has, or else its only one.
pub fn address(
    session: &Session,
    asked: Option<IpAddr>,
    likely: impl FnOnce() -> Option<IpAddr>,
) -> Result<IpAddr> {
    let all = identity::addresses();
    let listed = || Vec::from_iter(all.iter().map(IpAddr::to_string)).join(", ");
    if let Some(asked) = asked {
        let is_own = all.contains(&asked) || asked == Ipv4Addr::LOCALHOST;
        ensure!(
            is_own,
            "{asked} is not an address of this machine, which has: {}",
            listed()
        );
        return Ok(asked);
    }
    let configured = (session.config.public_ip.as_ref()).and_then(|it| it.parse().ok());
    let preferred = [session.config.cluster, configured, likely()];
    match (
        preferred.into_iter().flatten().find(|it| all.contains(it)),
        &all[..],
    ) {
        (Some(address), _) | (None, &[address]) => Ok(address),
        (None, []) => bail!("this machine has no address; bring its network up first"),
        _ => bail!(
            "this machine has several addresses; give --address with one of {}",
            listed()
        ),
    }
}

pub fn default_route_address() -> Option<IpAddr> {
    crate::config::default_ip()?.parse().ok()
}

/// Checks that the ports are free, and listens on the store's until the result is dropped.
pub fn claim_ports(address: IpAddr, store: bool) -> Result<Vec<TcpListener>> {
    let bind = |address: IpAddr, port: u16| {
        let bound = TcpListener::bind((address, port)).map_err(|error| anyhow!(error.kind()));
        bound.with_context(|| {
            format!(
                "a cluster needs TCP port {port}; stop what `ss -ltnp 'sport = {port}'` shows there"
            )
        })
    };
    if systemctl(&["is-active", "--quiet", SOCKET]).is_err() {
        bind(Ipv4Addr::UNSPECIFIED.into(), API_PORT)?;
    }
    match store && !etcd_unit::is_running() {
        true => Ok(vec![bind(address, CLIENT_PORT)?, bind(address, PEER_PORT)?]),
        false => Ok(Vec::new()),
    }
}
