//! What an error from etcd means: above all, whether the request can have had an effect.

use std::error::Error;
use std::{fmt, io, iter};
use tonic::{Code, Status};

/// Without `--cluster`, `defrag` treats one member, and the others raise the alarm again. The last
/// write is for the reason that [`Etcd::disarm`](super::Etcd::disarm) gives.
pub const FULL: &str = "etcd is full (database space exceeded), and takes no writes. To recover \
    every member, run `etcdctl compact --physical REVISION` with the revision that `etcdctl endpoint status \
    -w fields` shows, then `etcdctl defrag --cluster`, then `etcdctl alarm disarm`, and before any member \
    restarts, `etcdctl put recovered yes`";

#[derive(Clone, Debug)]
pub struct Fault {
    pub kind: Kind,
    pub cause: String,
}

/// Only after `Broken` and `Full` can a request have had an effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// There was no connection to send it on, or the member turned it away as overloaded.
    NotTaken,
    /// The member is cut off from the others, or they are holding an election.
    NoLeader,
    /// It was sent, and no clear answer came.
    Broken,
    /// Logging in again may help.
    Token,
    Refused,
    Full,
    LeaseEnded,
    /// The revision that was asked for is no longer there.
    Compacted,
    /// The answer was larger than the client accepts.
    Oversize,
}

impl Fault {
    pub fn new(kind: Kind, cause: impl Into<String>) -> Self {
        Self {
            kind,
            cause: cause.into(),
        }
    }

    /// Another member might do better.
    pub fn blames_member(&self) -> bool {
        matches!(self.kind, Kind::NotTaken | Kind::NoLeader | Kind::Broken)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl From<etcd_client::Error> for Fault {
    fn from(error: etcd_client::Error) -> Self {
        match error {
            etcd_client::Error::GRpcStatus(status) if status.source().is_some() => {
                from_transport(&status)
            }
            etcd_client::Error::GRpcStatus(status) => from_answer(&status),
            etcd_client::Error::LeaseKeepAliveError(cause) if cause == "lease not found" => {
                Self::new(Kind::LeaseEnded, cause)
            }
            error => Self::new(Kind::Broken, error.to_string()),
        }
    }
}

fn from_transport(status: &Status) -> Fault {
    let cause = root_cause(status);
    if !causes(status).any(|error| error.is::<tonic::ConnectError>()) {
        Fault::new(Kind::Broken, format!("the connection failed: {cause}"))
    } else if let Some(error) = causes(status).find_map(|error| error.downcast_ref()) {
        let advice = "check the URL, etcd_cafile and the server's certificate";
        let why = fleet_tls::explain(error, fleet_tls::Peer::Server);
        let why = why.unwrap_or_else(|| format!("{cause}; {advice}"));
        Fault::new(Kind::Refused, format!("TLS failed: {why}"))
    } else {
        Fault::new(Kind::NotTaken, cause)
    }
}

/// etcd's codes are coarse and differ between versions; its messages are its stable interface.
fn from_answer(status: &Status) -> Fault {
    const LOGIN: &str = "; check etcd_username and etcd_password";
    const ROLE: &str = "; the etcd user needs a role that reads and writes etcd_key_prefix";

    let message = status.message().trim_start_matches("etcdserver: ");
    let (kind, advice) = match (status.code(), message) {
        (_, "no leader") => (Kind::NoLeader, ""),
        (_, "too many requests") => (Kind::NotTaken, ""),
        (_, "requested lease not found") => (Kind::LeaseEnded, ""),
        (_, "mvcc: database space exceeded") => return Fault::new(Kind::Full, FULL),
        (_, "mvcc: required revision has been compacted")
        | (_, "mvcc: required revision is a future revision") => (Kind::Compacted, ""),
        (Code::Unauthenticated, _)
        | (_, "invalid auth token" | "user name is empty" | "revision of auth store is old")
        | (_, "auth: revision in header is old") => (Kind::Token, LOGIN),
        (_, text) if text.starts_with("authentication failed") => (Kind::Refused, LOGIN),
        (Code::PermissionDenied, _) => (Kind::Refused, ROLE),
        (Code::OutOfRange, text) if text.contains("message length too large") => {
            (Kind::Oversize, "")
        }
        (Code::InvalidArgument | Code::FailedPrecondition | Code::OutOfRange, _) => {
            (Kind::Refused, "")
        }
        (Code::ResourceExhausted, text) if text.contains("larger than max") => (Kind::Refused, ""),
        (Code::Unimplemented, _) => (Kind::Refused, "; this must be etcd 3.4 or later"),
        _ => (Kind::Broken, ""),
    };
    Fault::new(kind, format!("{message}{advice}"))
}

/// The innermost error, which is the one that says something: "Connection refused".
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // `io::Error::source` skips the error that it wraps.
    iter::successors(Some(error), |&error| {
        match error.downcast_ref::<io::Error>() {
            Some(error) => error.get_ref().map(|inner| inner as _),
            None => error.source(),
        }
    })
}
