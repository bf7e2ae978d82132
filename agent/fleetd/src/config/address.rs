//! The address that a machine publishes when `public_ip` is not set.

use std::net::Ipv4Addr;

/// The first global unicast IPv4 address of the default route's interface.
pub fn default_ip() -> Option<String> {
    // Not /proc/net, which `ProcSubset=pid` hides.
    let routes = std::fs::read("/proc/self/net/route").ok()?;
    let routes = String::from_utf8_lossy(&routes);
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

/// Private addresses count.
fn is_global_unicast(ip: Ipv4Addr) -> bool {
    !(ip.is_unspecified()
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
    fn private_addresses_count_and_local_ones_do_not() {
        assert!(is_global_unicast(Ipv4Addr::new(10, 0, 0, 2)));
        assert!(!is_global_unicast(Ipv4Addr::new(169, 254, 0, 2)));
        assert!(!is_global_unicast(Ipv4Addr::LOCALHOST));
    }
}
