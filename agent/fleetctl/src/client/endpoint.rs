//! The agent's address.

use anyhow::{Context, Result, bail};
use percent_encoding::percent_decode_str;
use std::fmt;
use ureq::http::Uri;

const EXAMPLES: &str = "give --endpoint as unix:///run/fleet.sock or https://HOST:PORT";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Unix {
        path: String,
    },
    Tcp {
        url: String,
        host: String,
        port: u16,
        tls: bool,
    },
}

impl Endpoint {
    pub fn parse(url: &str) -> Result<Self> {
        let Some((scheme, rest)) = url.split_once(":/") else {
            bail!("URL scheme undefined in {url:?}; {EXAMPLES}");
        };
        match scheme.to_ascii_lowercase().as_str() {
            "unix" | "file" => {
                let path = rest
                    .strip_prefix('/')
                    .map_or(format!("/{rest}"), String::from);
                let host = path.split('/').next().unwrap_or_default();
                if !path.starts_with('/') {
                    bail!(
                        "unable to connect to host {host:?} with scheme {scheme:?}; a socket's \
                         path needs three slashes, as in unix:///run/fleet.sock"
                    );
                }
                let path = percent_decode_str(&path).decode_utf8()?.into();
                Ok(Self::Unix { path })
            }
            scheme @ ("http" | "https") => {
                let invalid = || format!("{url:?} is not a valid URL; {EXAMPLES}");
                let uri: Uri = url.parse().ok().with_context(invalid)?;
                let authority = uri.authority().with_context(invalid)?;
                let tls = scheme == "https";
                let port = match authority.port_u16() {
                    Some(port) => port,
                    None if !authority.as_str().ends_with(authority.host()) => bail!(invalid()),
                    None if tls => 443,
                    None => 80,
                };
                Ok(Self::Tcp {
                    url: format!("{scheme}://{authority}{}", uri.path().trim_end_matches('/')),
                    host: authority.host().trim_matches(['[', ']']).into(),
                    port,
                    tls,
                })
            }
            _ => bail!("unsupported URL scheme {scheme:?}; {EXAMPLES}"),
        }
    }

    pub fn has_tls(&self) -> bool {
        matches!(self, Self::Tcp { tls: true, .. })
    }

    /// What stands in front of a route.
    pub fn base(&self) -> String {
        match self {
            Self::Unix { .. } => "http://domain-sock/fleet/v1".into(),
            Self::Tcp { url, .. } => format!("{url}/fleet/v1"),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix { path: place } | Self::Tcp { url: place, .. } => f.write_str(place),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_are_read_as_fleet_read_them() {
        let unix = Endpoint::Unix {
            path: "/run/a b".into(),
        };
        for url in ["unix:///run/a%20b", "file:///run/a b", "unix:/run/a b"] {
            assert_eq!(Endpoint::parse(url).unwrap(), unix);
        }
        let base = Endpoint::parse("https://[::1]:8/api/").unwrap().base();
        assert_eq!(base, "https://[::1]:8/api/fleet/v1");
        for (url, error) in [
            ("10.0.0.1:49153", "URL scheme undefined"),
            (
                "unix://var/run/x",
                r#"unable to connect to host "var" with scheme "unix""#,
            ),
            ("http://host:99999", "not a valid URL"),
            ("ftp://host", "unsupported URL scheme"),
        ] {
            assert!(
                Endpoint::parse(url)
                    .unwrap_err()
                    .to_string()
                    .contains(error),
                "{url}"
            );
        }
    }
}
