//! Finds out where etcd's members are, and what this machine has of them.

use super::{DONE, Said};
use crate::shared::Shared;
use fleet_model::reboot::Answer;
use fleet_model::store_health::Voter;
use fleet_planner::quorum::{Member, Site, check};
use std::fs;
use std::net::{IpAddr, ToSocketAddrs};

/// Whether the store can do without this machine. The embedded one has nobody else to serve.
pub(super) fn judge(shared: &Shared) -> Said {
    match members(shared).map(|members| check(&members, &site(shared))) {
        Some(Err(why)) => (Answer::Needed, why),
        _ => DONE,
    }
}

/// `None` on the embedded store. It blocks for up to some seconds.
pub fn members(shared: &Shared) -> Option<Vec<Member>> {
    shared.config().etcd.as_ref()?;
    let own = own_address(shared);
    let member = |Voter { name, urls, serves }| Member {
        name,
        addresses: urls.iter().flat_map(|url| resolve(url, own)).collect(),
        serves,
    };
    Some(Vec::from_iter(
        shared.store.health().voters.into_iter().map(member),
    ))
}

/// Every machine has a loopback address, so that tells nothing. But /etc/hosts commonly gives one
/// to the machine's own name, which then stands for `own`.
fn resolve(url: &str, own: Option<IpAddr>) -> Vec<IpAddr> {
    let authority = url.split('/').nth(2).unwrap_or_default();
    let is_name = !authority.contains("localhost") && authority.starts_with(char::is_alphabetic);
    let found = authority.to_socket_addrs().into_iter().flatten();
    let telling = |ip: IpAddr| match ip.is_loopback() || ip.is_unspecified() {
        true => own.filter(|_| is_name),
        false => Some(ip),
    };
    found
        .filter_map(|it| telling(it.ip().to_canonical()))
        .collect()
}

fn own_address(shared: &Shared) -> Option<IpAddr> {
    shared.local().machine.ip.parse().ok()
}

fn site(shared: &Shared) -> Site {
    let mut addresses = Vec::from_iter(own_address(shared));
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    for address in interfaces.filter_map(|it| it.address) {
        addresses.extend(address.as_sockaddr_in().map(|it| IpAddr::from(it.ip())));
        addresses.extend(address.as_sockaddr_in6().map(|it| IpAddr::from(it.ip())));
    }
    let is_etcd = |process: fs::DirEntry| {
        fs::read(process.path().join("comm")).is_ok_and(|name| name == b"etcd\n")
    };
    Site {
        addresses,
        runs_etcd: fs::read_dir("/proc").map_or(true, |all| all.flatten().any(is_etcd)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_tells_machines_apart_counts() {
        let found = |url| resolve(url, Some([10, 0, 0, 9].into()));
        assert_eq!(
            found("https://10.0.0.1:2380/"),
            [IpAddr::from([10, 0, 0, 1])]
        );
        assert_eq!(found("http://[fd00::1]:2379")[0].to_string(), "fd00::1");
        for url in [
            "http://127.0.0.1:1",
            "http://[::]:1",
            "http://localhost:1",
            "unix:x",
            "",
        ] {
            assert!(found(url).is_empty(), "{url}");
        }
    }
}
