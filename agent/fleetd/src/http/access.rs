//! Who is asking, and what they may do.

use super::reply::{Failure, Result};
use crate::log::{self, Topic};
use hyper::StatusCode;
use std::fmt::Display;
use tokio::net::UnixStream;

#[derive(Clone, Debug)]
pub enum Access {
    Full,
    /// Names what is read-only: the socket or the certificate.
    ReadOnly(&'static str),
    Refused(Failure),
}

#[derive(Debug)]
pub struct Caller {
    who: String,
    access: Access,
}

impl Caller {
    /// `who` is for the journal.
    pub fn new(who: String, access: Access) -> Self {
        Self { who, access }
    }

    pub fn local(stream: &UnixStream, access: Access) -> Self {
        let who = match stream.peer_cred() {
            Ok(peer) => format!("uid {} (pid {})", peer.uid(), peer.pid().unwrap_or(0)),
            Err(error) => format!("a local process ({error})"),
        };
        Self { who, access }
    }

    pub fn may_read(&self) -> Result<()> {
        match &self.access {
            Access::Refused(failure) => Err(failure.clone()),
            Access::Full | Access::ReadOnly(_) => Ok(()),
        }
    }

    pub fn may_write(&self) -> Result<()> {
        match &self.access {
            Access::ReadOnly(what) => Err(Failure::new(
                StatusCode::FORBIDDEN,
                format!("{what} is read-only; send changes to /run/fleet.sock on a machine"),
            )),
            Access::Full | Access::Refused(_) => self.may_read(),
        }
    }

    /// A journal entry that says what this caller asked for.
    pub fn asked(&self, what: impl Display) -> log::Entry {
        log::info(Topic::Request, format!("{} asked: {what}", self.who))
            .field("FLEET_CALLER", &self.who)
    }
}
