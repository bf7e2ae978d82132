//! The header of the PROXY protocol, version 2, which tells a backend who the client is.

use socket2::Socket;
use std::io;
use std::net::{IpAddr, SocketAddr};

const SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
const LOCAL: u8 = 0x20;
const PROXY: u8 = 0x21;
const UNSPECIFIED: u8 = 0x00;
const TCP_4: u8 = 0x11;
const TCP_6: u8 = 0x21;

pub fn header_for(client: &Socket) -> io::Result<Vec<u8>> {
    let (source, destination) = (client.peer_addr()?, client.local_addr()?);
    Ok(header(source.as_socket().zip(destination.as_socket())))
}

/// Takes the client's address and the one that it connected to. A Unix socket has neither.
fn header(ends: Option<(SocketAddr, SocketAddr)>) -> Vec<u8> {
    let Some((source, destination)) = ends else {
        return [SIGNATURE, &[LOCAL, UNSPECIFIED, 0, 0]].concat();
    };
    let v6 = |ip| match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    };
    // A dual-stack socket shows an IPv4 client as a mapped address.
    let (family, ips) = match (source.ip().to_canonical(), destination.ip().to_canonical()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => (TCP_4, [from.octets(), to.octets()].concat()),
        (from, to) => (TCP_6, [v6(from), v6(to)].concat()),
    };
    let ports = [source, destination]
        .map(|end| end.port().to_be_bytes())
        .concat();
    let length = (ips.len() + ports.len()) as u8;
    [SIGNATURE, &[PROXY, family, 0, length], &ips, &ports].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_signature(source: &str, destination: &str) -> Vec<u8> {
        header(Some((
            source.parse().unwrap(),
            destination.parse().unwrap(),
        )))
        .split_off(12)
    }

    #[test]
    fn a_mapped_address_is_sent_as_ipv4() {
        let expected = [0x21, 0x11, 0, 12, 10, 0, 0, 1, 10, 0, 0, 2, 1, 2, 0, 80];
        assert_eq!(after_signature("10.0.0.1:258", "10.0.0.2:80"), expected);
        assert_eq!(
            after_signature("[::ffff:10.0.0.1]:258", "[::ffff:10.0.0.2]:80"),
            expected
        );
    }

    #[test]
    fn ipv6_has_its_own_family_and_length() {
        let expected = [
            &[0x21, 0x21, 0, 36][..],
            &[0; 15],
            &[1],
            &[0; 15],
            &[2],
            &[1, 2, 0, 80],
        ];
        assert_eq!(after_signature("[::1]:258", "[::2]:80"), expected.concat());
    }
}
