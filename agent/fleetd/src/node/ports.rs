//! Finds a port for `Port=auto`.

use fleet_model::{Hash, UnitName};
use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener};
use std::ops::RangeInclusive;

/// The kernel gives these to outgoing connections, which could take a port while its unit restarts.
const EPHEMERAL: &str = "/proc/sys/net/ipv4/ip_local_port_range";
const USUAL_EPHEMERAL: RangeInclusive<u16> = 32768..=60999;
/// In order of preference. Programs have few fixed ports in the first, and many in the last.
const RANGES: [RangeInclusive<u16>; 3] = [61000..=65535, 20000..=32767, 1024..=19999];

pub fn free(unit: &UnitName, taken: &BTreeSet<u16>) -> Option<u16> {
    let text = std::fs::read_to_string(EPHEMERAL).unwrap_or_default();
    let mut ends = text.split_whitespace().map_while(|it| it.parse().ok());
    let ephemeral = (ends.next().zip(ends.next())).map_or(USUAL_EPHEMERAL, |(from, to)| from..=to);
    candidates(unit, ephemeral).find(|port| !taken.contains(port) && can_listen(*port))
}

/// Each unit begins its search at a place of its own. So a port that one has given up seldom goes
/// to another, where a forwarder with an old list would send connections.
fn candidates(unit: &UnitName, ephemeral: RangeInclusive<u16>) -> impl Iterator<Item = u16> {
    let hash = Hash::of(unit.as_str().as_bytes()).short();
    let place = usize::from_str_radix(&hash, 16).unwrap_or_default();
    let all = RANGES.into_iter().flat_map(move |range| {
        let size = range.clone().count();
        range.cycle().skip(place % size).take(size)
    });
    all.filter(move |port| !ephemeral.contains(port))
}

fn can_listen(port: u16) -> bool {
    let any: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
    let is_in_use =
        |ip| TcpListener::bind((ip, port)).is_err_and(|it| it.kind() == ErrorKind::AddrInUse);
    !any.into_iter().any(is_in_use)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_candidate_is_ephemeral_and_the_high_ones_come_first() {
        let unit = "web@1.service".parse().unwrap();
        let usual = Vec::from_iter(candidates(&unit, USUAL_EPHEMERAL));
        assert!(usual[..4536].iter().all(|port| *port >= 61000));
        assert!(!usual.iter().any(|port| USUAL_EPHEMERAL.contains(port)));
        assert!(candidates(&unit, 10000..=65535).all(|port| port < 10000));
        assert_eq!(candidates(&unit, 1024..=65535).next(), None);
    }

    #[test]
    fn a_port_that_is_taken_or_listened_on_is_passed_over() {
        let unit = "web@1.service".parse().unwrap();
        let first = free(&unit, &BTreeSet::new()).unwrap();
        assert_ne!(free(&unit, &[first].into()), Some(first));
        let _listener = TcpListener::bind((Ipv4Addr::LOCALHOST, first)).unwrap();
        assert_ne!(free(&unit, &BTreeSet::new()), Some(first));
    }
}
