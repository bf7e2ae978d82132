//! The address that a machine publishes when `public_ip` is not set.

use nix::libc;
use std::net::{Ipv4Addr, Ipv6Addr};

/// A global unicast address of the default route's interface: IPv4 if there is one, or else IPv6.
pub fn default_ip() -> Option<String> {
    default_ipv4().or_else(|| {
        let ip = default_ipv6(&table("ipv6_route")?, &table("if_inet6")?);
        ip.map(|ip| ip.to_string())
    })
}

fn table(name: &str) -> Option<String> {
    // Not /proc/net, which `ProcSubset=pid` hides.
    let bytes = std::fs::read(format!("/proc/self/net/{name}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn default_ipv4() -> Option<String> {
    let routes = table("route")?;
    let interface = default_interface(&routes)?;
    nix::ifaddrs::getifaddrs()
        .ok()?
        // An address with a label is listed under `eth0:label`.
        .filter(|found| found.interface_name.split(':').next() == Some(interface))
        .filter_map(|found| Some(found.address?.as_sockaddr_in()?.ip()))
        .find(|ip| is_global_unicast(*ip))
        .map(|ip| ip.to_string())
}

fn default_interface(routes: &str) -> Option<&str> {
    const ANY: &str = "00000000";
    routes
        .lines()
        .filter_map(
            |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                // `*` is a route that leads nowhere, such as a blackhole.
                [interface, ANY, _, _, _, _, metric, ANY, ..] if interface != "*" => {
                    Some((metric.parse::<i64>().ok()?, interface))
                }
                _ => None,
            },
        )
        .min_by_key(|(metric, _)| *metric)
        .map(|(_, interface)| interface)
}

/// Of several addresses it takes the lowest, which is a public one before a unique local one.
fn default_ipv6(routes: &str, addresses: &str) -> Option<Ipv6Addr> {
    /// Such an address is about to go, or does not work yet.
    const UNSTABLE: u32 = libc::IFA_F_TEMPORARY
        | libc::IFA_F_DEPRECATED
        | libc::IFA_F_TENTATIVE
        | libc::IFA_F_DADFAILED;
    const GLOBAL: &str = "00";
    let hex = |field| u32::from_str_radix(field, 16).ok();

    let defaults = routes.lines().filter_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            // A route that leads nowhere is listed under `lo`.
            [_, "00", _, _, _, metric, _, _, _, interface] if interface != "lo" => {
                Some((hex(metric)?, interface))
            }
            _ => None,
        }
    });
    let (_, default) = defaults.min()?;
    let stable =
        addresses.lines().filter_map(
            |line| match line.split_whitespace().collect::<Vec<_>>()[..] {
                [ip, _, _, GLOBAL, flags, interface]
                    if interface == default && hex(flags)? & UNSTABLE == 0 =>
                {
                    u128::from_str_radix(ip, 16).ok()
                }
                _ => None,
            },
        );
    stable.min().map(Ipv6Addr::from)
}

/// Private addresses count.
fn is_global_unicast(ip: Ipv4Addr) -> bool {
    // An IPv6-only machine has one of these for its own translator (RFC 7335).
    let is_translated = matches!(ip.octets(), [192, 0, 0, 0..8]);
    !(is_translated
        || ip.is_unspecified()
        || ip.is_loopback()
        || ip.is_link_local()
        || ip.is_multicast()
        || ip.is_broadcast())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_route_with_the_lowest_metric_wins() {
        let routes = "\
            Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT\n\
            tun0 00000000 0100080A 0003 0 0 0 00000080 0 0 0\n\
            * 00000000 00000000 0201 0 0 0 00000000 0 0 0\n\
            wlan0 00000000 0101A8C0 0003 0 0 600 00000000 0 0 0\n\
            eth0 00000000 0100000A 0003 0 0 100 00000000 0 0 0\n\
            br0 000011AC 00000000 0001 0 0 0 0000FFFF 0 0 0\n";
        assert_eq!(default_interface(routes), Some("eth0"));
        assert_eq!(default_interface(""), None);
    }

    #[test]
    fn the_ipv6_address_is_a_lasting_one_on_the_default_route() {
        let any = "0".repeat(32);
        let route = |length, metric, interface| {
            format!(
                "{any} {length} {any} 00 {any} {metric} 00000001 00000000 00000003 {interface}\n"
            )
        };
        let routes = [
            route("40", "00000001", "br0"),
            route("00", "00000002", "lo"),
            route("00", "00000400", "wlan0"),
            route("00", "000000ff", "eth0"),
        ];
        let addresses = "\
            20010db8000000000000000000000001 03 40 00 80 wlan0\n\
            20010db8000000000000000000000002 02 40 00 01 eth0\n\
            20010db8000000000000000000000003 02 40 00 a0 eth0\n\
            20010db8000000000000000000000004 02 40 00 c0 eth0\n\
            fe800000000000000000000000000001 02 40 20 80 eth0\n";
        assert_eq!(default_ipv6(&routes.concat(), addresses), None);
        let addresses = format!(
            "{addresses}fd000000000000000000000000000001 02 40 00 80 eth0\n\
             20010db8000000000000000000000005 02 40 00 00 eth0\n"
        );
        let found = default_ipv6(&routes.concat(), &addresses);
        assert_eq!(found, "2001:db8::5".parse().ok());
        assert_eq!(default_ipv6(&routes[..2].concat(), &addresses), None);
    }

    #[test]
    fn private_addresses_count_and_local_ones_do_not() {
        assert!(is_global_unicast(Ipv4Addr::new(10, 0, 0, 2)));
        assert!(!is_global_unicast(Ipv4Addr::new(169, 254, 0, 2)));
        assert!(!is_global_unicast(Ipv4Addr::LOCALHOST));
        assert!(!is_global_unicast(Ipv4Addr::new(192, 0, 0, 1)));
    }
}
