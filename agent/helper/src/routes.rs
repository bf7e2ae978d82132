//! The file in which the agent tells a forwarder where connections go.
//!
//! A running forwarder outlives an upgrade of the agent. So a field may be added within a format,
//! and the format's number rises only for a change that an older reader must not act on.

use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Routes {
    /// The unit or template that the backends are copies of. It is only shown.
    pub target: String,
    /// How long a connection waits for a backend that accepts it.
    pub wait_ms: u64,
    /// How long open connections may go on once the forwarder is told to stop.
    pub linger_ms: u64,
    /// Whether each connection to a backend begins with a PROXY header of version 2.
    pub proxy_protocol: bool,
    pub backends: Vec<Backend>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backend {
    pub address: SocketAddr,
    pub name: String,
}

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it has format {0}, and this fleet-helper reads only format {FORMAT}; restart it")]
    Format(u64),
    #[error("it is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl Routes {
    pub fn encode(&self) -> Vec<u8> {
        #[derive(Serialize)]
        struct File<'a> {
            format: u64,
            #[serde(flatten)]
            routes: &'a Routes,
        }
        let file = File {
            format: FORMAT,
            routes: self,
        };
        serde_json::to_vec(&file).expect("strings, numbers and lists always make JSON")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        #[derive(Deserialize)]
        struct Head {
            format: u64,
        }
        // The number comes first, since another format may have any shape.
        match serde_json::from_slice::<Head>(bytes)?.format {
            FORMAT => Ok(serde_json::from_slice(bytes)?),
            other => Err(DecodeError::Format(other)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = concat!(
        r#"{"format":1,"target":"web@.service","wait_ms":30000,"linger_ms":5000,"#,
        r#""proxy_protocol":true,"backends":[{"address":"10.0.0.1:80","name":"web@1.service"},"#,
        r#"{"address":"[fd00::2]:8080","name":"web@2.service"}]}"#
    );

    fn routes() -> Routes {
        let backend = |address: &str, name: &str| Backend {
            address: address.parse().unwrap(),
            name: name.to_owned(),
        };
        Routes {
            target: "web@.service".to_owned(),
            wait_ms: 30_000,
            linger_ms: 5000,
            proxy_protocol: true,
            backends: vec![
                backend("10.0.0.1:80", "web@1.service"),
                backend("[fd00::2]:8080", "web@2.service"),
            ],
        }
    }

    #[test]
    fn format_1_stays_as_released() {
        assert_eq!(String::from_utf8(routes().encode()).unwrap(), FORMAT_1);
        assert_eq!(Routes::decode(FORMAT_1.as_bytes()).unwrap(), routes());
    }

    #[test]
    fn unknown_fields_are_ignored() {
        let grown = FORMAT_1.replace('{', r#"{"weight":[2],"#);
        assert_eq!(Routes::decode(grown.as_bytes()).unwrap(), routes());
    }

    #[test]
    fn a_newer_format_is_refused_by_name_whatever_its_shape() {
        let error = Routes::decode(br#"{"backends":7,"format":2}"#).unwrap_err();
        assert!(error.to_string().starts_with("it has format 2,"), "{error}");
    }

    #[test]
    fn a_cut_file_is_malformed() {
        for length in 0..FORMAT_1.len() {
            let outcome = Routes::decode(&FORMAT_1.as_bytes()[..length]);
            assert!(matches!(outcome, Err(DecodeError::Malformed(_))));
        }
    }
}
