//! Counts the TCP sockets on some local ports, from the kernel's tables.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};

// Not by way of `/proc/net`, which `ProcSubset=pid` hides.
const TABLE_4: &str = "/proc/self/net/tcp";
const TABLE_6: &str = "/proc/self/net/tcp6";

const ESTABLISHED: &str = "01";
const SYN_RECV: &str = "03";
const FIN_WAIT_1: &str = "04";
const FIN_WAIT_2: &str = "05";
const CLOSE_WAIT: &str = "08";
const LISTEN: &str = "0A";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub listening: bool,
    pub open: usize,
}

pub fn sample(ports: &[u16]) -> io::Result<Sample> {
    let mut sample = Sample::default();
    for table in tables()? {
        sample.add(table, ports)?;
    }
    Ok(sample)
}

/// Whether a socket in any state is on the `local` port, with its peer on the `remote` one.
pub fn has_end(local: u16, remote: u16) -> io::Result<bool> {
    for line in tables()?.flat_map(BufRead::lines) {
        let line = line?;
        let ports = line.split_ascii_whitespace().skip(1).take(2).map(port_of);
        if ports.eq([Some(local), Some(remote)]) {
            return Ok(true);
        }
    }
    Ok(false)
}

fn tables() -> io::Result<impl Iterator<Item = impl BufRead>> {
    let of_6 = match File::open(TABLE_6) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        table => Some(table?),
    };
    let tables = [File::open(TABLE_4)?].into_iter().chain(of_6);
    Ok(tables.map(BufReader::new))
}

fn port_of(address: &str) -> Option<u16> {
    u16::from_str_radix(address.split_once(':')?.1, 16).ok()
}

impl Sample {
    fn add(&mut self, mut table: impl BufRead, ports: &[u16]) -> io::Result<()> {
        // The kernel lists a socket twice if others come and go while the table is read.
        let mut open = BTreeSet::new();
        let mut line = String::new();
        while table.read_line(&mut line)? > 0 {
            if let Some(socket) = Socket::parse(&line, ports) {
                self.listening |= socket.state == LISTEN;
                if socket.is_open() {
                    open.insert([socket.local, socket.remote].concat());
                }
            }
            line.clear();
        }
        self.open += open.len();
        Ok(())
    }
}

/// A line of a table.
struct Socket<'a> {
    local: &'a str,
    remote: &'a str,
    state: &'a str,
    inode: &'a str,
}

impl<'a> Socket<'a> {
    /// `None` unless it is on one of the ports.
    fn parse(line: &'a str, ports: &[u16]) -> Option<Self> {
        let mut fields = line.split_ascii_whitespace();
        let local = fields.nth(1)?;
        port_of(local).filter(|port| ports.contains(port))?;
        Some(Self {
            local,
            remote: fields.next()?,
            state: fields.next()?,
            inode: fields.nth(5)?,
        })
    }

    fn is_open(&self) -> bool {
        match self.state {
            ESTABLISHED | SYN_RECV | CLOSE_WAIT => true,
            // With no inode the server has closed it, and the kernel finishes by itself.
            FIN_WAIT_1 | FIN_WAIT_2 => self.inode != "0",
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(local: u16, state: &str, inode: u32) -> (bool, usize) {
        let table = format!(
            "  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode\n   \
             0: 0100007F:{local:04X} 0100007F:1F90 {state} 00000000:00000000 00:00000000 00000000  1000        0 {inode} 1\n"
        );
        let mut sample = Sample::default();
        sample.add(table.as_bytes(), &[80, 8080]).unwrap();
        (sample.listening, sample.open)
    }

    #[test]
    fn only_connections_that_the_server_holds_or_will_accept_are_open() {
        assert_eq!(count(8080, "0A", 7), (true, 0));
        for (state, inode) in [
            ("01", 0),
            ("01", 7),
            ("03", 0),
            ("08", 7),
            ("04", 7),
            ("05", 7),
        ] {
            assert_eq!(count(80, state, inode), (false, 1), "{state}");
        }
        for state in ["04", "05", "06", "09"] {
            assert_eq!(count(80, state, 0), (false, 0), "{state}");
        }
    }

    #[test]
    fn a_socket_that_is_listed_twice_counts_once() {
        let row = |slot, peer| format!("{slot}: 0100007F:0050 {peer} 01 0:0 00:0 0 1000 0 0 1\n");
        let (one, other) = ("0100007F:9C40", "0200007F:9C40");
        let table = row(0, one) + &row(1, other) + &row(2, one);
        let mut sample = Sample::default();
        sample.add(table.as_bytes(), &[80]).unwrap();
        assert_eq!(sample.open, 2);
    }

    #[test]
    fn the_clients_end_is_not_counted() {
        assert_eq!(count(40_000, "01", 7), (false, 0));
    }
}
