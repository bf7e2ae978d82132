//! Reads this machine's own copy of a store that has no quorum, and so answers nobody.
//!
//! A second etcd serves a copy of the member's data as a store of one. The member is not changed.

use super::found::Contents;
use super::session::{Session, wait};
use crate::cluster::{etcd_unit, files};
use crate::store::{Etcd, EtcdSettings};
use crate::system::{remove, run, systemctl};
use anyhow::{Context, Result};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::time::Duration;

const UNIT: &str = "fleet-etcd-salvage.service";
const COPY: &str = "/var/lib/fleet-etcd/salvage";
/// For etcd to replay its log, and for the read.
const READ_TIME: Duration = Duration::from_secs(60);

/// `data` is the member's folder.
pub fn read(session: &Session, data: &str) -> Result<Contents> {
    clear_away()?;
    let contents = copy(data).and_then(|()| serve(session)).and_then(|store| {
        wait(READ_TIME, || Contents::of(&store))
            .with_context(|| format!("see `journalctl -u {UNIT}`"))
    });
    clear_away().and(contents)
}

fn clear_away() -> Result<()> {
    // Usually there is no such unit.
    let _ = systemctl(&["stop", UNIT]);
    remove(Path::new(COPY))
}

/// As one unit's commands, so that the member starts again even if this process is killed.
fn copy(data: &str) -> Result<()> {
    let member = etcd_unit::UNIT;
    let arguments = [
        "--quiet",
        "--collect",
        "--wait",
        &format!("--unit={UNIT}"),
        "--property=Type=oneshot",
        &format!("--property=ExecStartPre=systemctl stop {member}"),
        &format!("--property=ExecStopPost=systemctl start --no-block {member}"),
        "cp",
        "--archive",
        "--reflink=auto",
        data,
        COPY,
    ];
    let copied = run("systemd-run", &arguments).map(drop);
    copied.with_context(|| format!("cannot copy {data}; see `journalctl -u {UNIT}`"))
}

fn serve(session: &Session) -> Result<Etcd> {
    let listen = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (clients, peers) = (listen()?, listen()?);
    let clients_url = format!("https://{}", clients.local_addr()?);
    let peers_url = format!("https://{}", peers.local_addr()?);
    drop((clients, peers));
    let tls = format!("/run/credentials/{UNIT}");
    // Its root for peers is not the one that vouches for them, so it cannot disturb any.
    let command = format!(
        "--quiet --collect --unit={UNIT} --uid=fleet-etcd --property=RuntimeMaxSec=300 \
         --property=LoadCredential=key:{} --property=LoadCredential=cert:{} \
         --property=LoadCredential=root:{} --property=LoadCredential=other:{} \
         etcd --force-new-cluster --data-dir={COPY} \
         --listen-client-urls={clients_url} --advertise-client-urls={clients_url} \
         --cert-file={tls}/cert --key-file={tls}/key --trusted-ca-file={tls}/root --client-cert-auth \
         --listen-peer-urls={peers_url} --peer-cert-file={tls}/cert --peer-key-file={tls}/key \
         --peer-trusted-ca-file={tls}/other --peer-client-cert-auth",
        files::KEY,
        files::CERTIFICATE,
        files::MACHINES_ROOT,
        files::CLIENTS_ROOT,
    );
    run("systemd-run", &Vec::from_iter(command.split(' ')))?;
    let settings = EtcdSettings {
        endpoints: vec![clients_url],
        ..files::etcd_at(&[], Ipv4Addr::LOCALHOST.into())
    };
    Ok(Etcd::connect(settings, session.runtime.clone())?)
}
