//! `fleet-etcd.service`, which runs this machine's member of etcd while it has a seat.

use super::authority::{Authority, random};
use super::files;
use crate::hostname;
use crate::system::systemctl;
use anyhow::Result;
use fleet_model::cluster::{CLIENT_PORT, PEER_PORT, Seat, url};
use std::net::IpAddr;
use std::path::Path;

pub const UNIT: &str = "fleet-etcd.service";
/// Each member that the machine ever runs has a new folder in this one.
pub const STATE: &str = "/var/lib/fleet-etcd";

const MEMBER: &str = "FLEET_MEMBER";
const DATA: &str = "ETCD_DATA_DIR";

/// The settings of one member.
pub struct Member {
    pub address: IpAddr,
    /// Where it serves clients, which is `address` once it is whole.
    pub listen: IpAddr,
    /// etcd's id for it. Without one, it founds a store of its own.
    pub id: Option<u64>,
    /// The addresses of all the other members.
    pub peers: Vec<IpAddr>,
    pub data: String,
}

impl Member {
    /// One that has no data yet.
    pub fn new(address: IpAddr, id: Option<u64>, members: &[Seat]) -> Result<Self> {
        let peers = members.iter().map(|it| it.address);
        Ok(Self {
            address,
            listen: address,
            id,
            peers: peers.filter(|it| *it != address).collect(),
            data: format!("{STATE}/{}", random(4)?),
        })
    }

    pub fn configure(&self) -> Result<()> {
        files::write(
            files::ETCD_SETTINGS,
            self.settings(&hostname::current()).as_bytes(),
        )
    }

    fn settings(&self, hostname: &str) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
        let name = Some(hostname.replace(|c| !is_plain(c), "-")).filter(|it| !it.is_empty());
        let (name, peer) = (
            name.unwrap_or("member".into()),
            url(self.address, PEER_PORT),
        );
        // etcd knows the others by their URLs. No hostname has an underscore here.
        let others = (self.peers.iter().enumerate())
            .map(|(index, address)| format!(",peer_{index}={}", url(*address, PEER_PORT)));
        // Were a founder to lose its data, `new` would have it found an empty store.
        let state = if self.id.is_some() { "existing" } else { "new" };
        let settings = [
            (
                MEMBER,
                self.id.map(|id| format!("{id:x}")).unwrap_or_default(),
            ),
            ("ETCD_NAME", name.clone()),
            (DATA, self.data.clone()),
            ("ETCD_LISTEN_CLIENT_URLS", url(self.listen, CLIENT_PORT)),
            ("ETCD_ADVERTISE_CLIENT_URLS", url(self.address, CLIENT_PORT)),
            ("ETCD_LISTEN_PEER_URLS", peer.clone()),
            ("ETCD_INITIAL_ADVERTISE_PEER_URLS", peer.clone()),
            (
                "ETCD_INITIAL_CLUSTER",
                format!("{name}={peer}{}", String::from_iter(others)),
            ),
            ("ETCD_INITIAL_CLUSTER_STATE", state.into()),
            // It keeps a restored store apart from the members of the one before.
            ("ETCD_INITIAL_CLUSTER_TOKEN", self.data.replace('/', "-")),
        ];
        let lines = settings
            .iter()
            .map(|(key, value)| format!("{key}={value}\n"));
        format!(
            "# Written by fleetd. Use `systemctl edit fleet-etcd`.\n{}",
            String::from_iter(lines)
        )
    }
}

/// The id of the member that this machine is set up to run.
pub fn member() -> Option<u64> {
    u64::from_str_radix(&setting(files::ETCD_SETTINGS, MEMBER)?, 16).ok()
}

/// The folder of the member that this machine is set up to run.
pub fn data() -> Option<String> {
    setting(files::ETCD_SETTINGS, DATA)
}

fn setting(file: &str, key: &str) -> Option<String> {
    let text = files::text(file).ok()?;
    let mut pairs = text.lines().filter_map(|line| line.split_once('='));
    pairs.find(|(it, _)| *it == key).map(|(_, it)| it.into())
}

/// Keeps the settings while others are tried, after undoing any earlier try. Returns the folder of
/// the member that they are for, if it has one.
pub fn begin_replacement() -> Result<Option<String>> {
    undo_replacement()?;
    let settings = files::text(files::ETCD_SETTINGS).unwrap_or_default();
    files::write(files::REPLACED_SETTINGS, settings.as_bytes())?;
    Ok(data().filter(|it| Path::new(it).exists()))
}

pub fn is_being_replaced() -> bool {
    Path::new(files::REPLACED_SETTINGS).exists()
}

pub fn keep_replacement() -> Result<()> {
    files::remove(files::REPLACED_SETTINGS)
}

/// Deletes the new member, and lets the old one run again if there was one.
pub fn undo_replacement() -> Result<()> {
    let Ok(settings) = files::text(files::REPLACED_SETTINGS) else {
        return Ok(());
    };
    systemctl(&["stop", UNIT])?;
    if let Some(new) =
        data().filter(|it| Some(it) != setting(files::REPLACED_SETTINGS, DATA).as_ref())
    {
        crate::system::remove(Path::new(&new))?;
    }
    match settings.is_empty() {
        true => stop()?,
        false => files::write(files::ETCD_SETTINGS, settings.as_bytes()).and_then(|()| start())?,
    }
    files::remove(files::REPLACED_SETTINGS)
}

/// Writes what a member needs besides its settings.
pub fn provide(authority: &Authority, revoked: &[String]) -> Result<()> {
    files::write(files::REVOKED, &authority.revocation_list(revoked)?)?;
    files::write_json(files::AUTHORITY, authority.sealed())
}

pub fn start() -> Result<()> {
    systemctl(&["start", "--no-block", UNIT]).map(drop)
}

pub fn is_running() -> bool {
    systemctl(&["is-active", "--quiet", UNIT]).is_ok()
}

/// Ends the member, and keeps its data.
pub fn stop() -> Result<()> {
    make_inactive()?;
    files::remove(files::AUTHORITY)?;
    files::remove(files::ETCD_SETTINGS)
}

/// Deletes the data of all members that the machine has run. The agent's sandbox hides them.
pub fn erase() -> Result<()> {
    make_inactive()?;
    systemctl(&["clean", "--what=state", UNIT])?;
    stop()
}

fn make_inactive() -> Result<()> {
    systemctl(&["stop", UNIT])?;
    // That fails unless systemd has the unit in memory, as it has one that has failed.
    let _ = systemctl(&["reset-failed", UNIT]);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hostname_cannot_add_a_setting_or_a_member() {
        let member = Member::new("2001:db8::1".parse().unwrap(), Some(255), &[]).unwrap();
        let settings = member.settings("a,b=c\nX=\"y");
        assert!(settings.contains("\nFLEET_MEMBER=ff\nETCD_NAME=a-b-c-X--y\n"));
        assert!(
            settings.contains("\nETCD_INITIAL_CLUSTER=a-b-c-X--y=https://[2001:db8::1]:7422\n")
        );
    }
}
