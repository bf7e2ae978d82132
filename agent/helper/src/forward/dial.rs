//! Opens the connections to backends that a search asks for.

use super::end;
use super::poller::{Poller, Token};
use super::search::Failure;
use crate::report::Recurring;
use crate::{net, words};
use socket2::Socket;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Instant;

pub struct Dialer<'a> {
    poller: &'a Poller,
    shortage: Recurring,
}

impl<'a> Dialer<'a> {
    pub fn new(poller: &'a Poller) -> Self {
        Self {
            poller,
            shortage: Recurring::default(),
        }
    }

    /// The socket's first event tells the outcome.
    pub fn dial(&mut self, to: SocketAddr, token: Token, now: Instant) -> Result<Socket, Failure> {
        let begun = net::begin_connect(to).and_then(|socket| {
            end::set_tcp_options(&socket)?;
            self.poller.watch_changes(&socket, token)?;
            Ok(socket)
        });
        begun.map_err(|error| {
            let failure = match net::is_shortage(&error) {
                true => Failure::Shortage,
                false => Failure::Backend,
            };
            // Each backend has its own supply of local ports, so another may still be reached.
            if failure == Failure::Shortage || error.kind() == ErrorKind::AddrNotAvailable {
                let cause = words::cause(error);
                self.shortage.warn(
                    now,
                    format_args!("cannot open a connection to {to}: {cause}"),
                );
            }
            failure
        })
    }
}
