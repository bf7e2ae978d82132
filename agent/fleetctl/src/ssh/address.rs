//! A host and port that are safe to hand to ssh. Machines publish their own addresses, so one
//! could hold anything.

use anyhow::{Result, anyhow};
use std::net::Ipv6Addr;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    host: String,
    port: Option<u16>,
}

impl Address {
    /// Reads `HOST`, `HOST:PORT`, `IPV6` or `[IPV6]:PORT`. `port` counts if the text has none.
    pub fn parse(text: &str, port: Option<u16>) -> Result<Self> {
        let invalid =
            || anyhow!("{text:?} is not a host name or an IP address, with or without a port");
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port.parse().map_err(|_| invalid())?))
            }
            _ => (text, port),
        };
        let host = host
            .strip_prefix('[')
            .and_then(|host| host.strip_suffix(']'))
            .unwrap_or(host);
        let plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        let name = !host.is_empty() && !host.starts_with('-') && host.chars().all(plain);
        if name || host.parse::<Ipv6Addr>().is_ok() {
            Ok(Self {
                host: host.into(),
                port,
            })
        } else {
            Err(invalid())
        }
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    /// The last of ssh's arguments ahead of the remote command.
    pub fn arguments(&self) -> Vec<String> {
        let port = self
            .port
            .into_iter()
            .flat_map(|port| ["-p".into(), port.to_string()]);
        port.chain(["--".into(), self.host.clone()]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_in_the_address_wins() {
        for (text, expected) in [
            ("a.example", "-p 7 -- a.example"),
            ("10.0.0.1:2222", "-p 2222 -- 10.0.0.1"),
            ("fd00::1", "-p 7 -- fd00::1"),
            ("[fd00::1]", "-p 7 -- fd00::1"),
            ("[fd00::1]:2222", "-p 2222 -- fd00::1"),
        ] {
            assert_eq!(
                Address::parse(text, Some(7)).unwrap().arguments().join(" "),
                expected
            );
        }
    }

    #[test]
    fn options_and_shell_syntax_are_no_addresses() {
        for text in [
            "",
            "-oProxyCommand=x",
            "-v",
            "[-v]:22",
            "a b",
            "a;b",
            "$(x)",
            "u@h",
            "h:x",
        ] {
            assert!(Address::parse(text, None).is_err(), "{text}");
        }
    }
}
